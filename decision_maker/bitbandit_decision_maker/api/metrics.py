"""Each bandit's totals for Prometheus, read from the database so that replicas agree."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from bitbandit_decision_maker.store import totals
from bitbandit_serving.storage.database import Database


def bandit_metrics(database: Database) -> Iterator[Metric]:
    with database.transaction() as transaction:
        ledgers, meters = totals.ledgers(transaction), totals.meters(transaction)
    rounds = CounterMetricFamily("bitbandit_rounds", "Rounds played.", labels=["bandit"])
    rewards = CounterMetricFamily("bitbandit_rewards", "Rewards counted.", labels=["bandit"])
    # A gauge, since rewards may be negative. Prometheus keeps the ending _sum for histograms.
    total = GaugeMetricFamily("bitbandit_reward_earned", "Sum of the rewards.", labels=["bandit"])
    for name, played, ledger in ledgers:
        rounds.add_metric([name], played)
        rewards.add_metric([name], ledger.rewards_counted)
        total.add_metric([name], ledger.reward_sum)
    sizes = CounterMetricFamily(
        "bitbandit_link_bytes",
        "Bytes of frames and reports.",
        labels=["bandit", "controller", "direction", "layer"],
    )
    for name, controller, meter in meters:
        summary = meter.summary()
        for direction in ("to_controller", "from_controller"):
            for layer, size_bytes in summary[direction].items():
                if layer != "total":
                    sizes.add_metric([name, controller, direction, layer], size_bytes)
    yield from (rounds, rewards, total, sizes)
