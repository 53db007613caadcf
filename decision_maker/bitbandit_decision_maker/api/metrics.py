"""Each bandit's totals for Prometheus, read from the database so that replicas agree."""

from collections.abc import Iterator

import sqlalchemy as sa
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from pydantic_core import from_json

from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.store.tables import bandits, channels
from bitbandit_serving.storage.database import Database

_PROGRESS = sa.select(bandits.c.name, bandits.c.progress)
_METERS = sa.select(bandits.c.name, channels.c.controller, channels.c.document).join(
    channels, channels.c.handle == bandits.c.handle
)


def bandit_metrics(database: Database) -> Iterator[Metric]:
    with database.transaction() as transaction:
        progress, meters = transaction.rows(_PROGRESS), transaction.rows(_METERS)
    rounds = CounterMetricFamily("bitbandit_rounds", "Rounds played.", labels=["bandit"])
    rewards = CounterMetricFamily("bitbandit_rewards", "Rewards counted.", labels=["bandit"])
    total = GaugeMetricFamily("bitbandit_reward_sum", "Their sum.", labels=["bandit"])
    for name, document in progress:
        totals = from_json(document)
        rounds.add_metric([name], totals["rounds"])
        rewards.add_metric([name], totals["ledger"]["rewards_counted"])
        total.add_metric([name], totals["ledger"]["reward_sum"])
    sizes = CounterMetricFamily(
        "bitbandit_link_bytes",
        "Bytes of frames and reports.",
        labels=["bandit", "controller", "direction", "layer"],
    )
    for name, controller, document in meters:
        summary = Meter(**from_json(document)["meter"]).summary()
        for direction in ("to_controller", "from_controller"):
            for layer, size_bytes in summary[direction].items():
                if layer != "total":
                    sizes.add_metric([name, controller, direction, layer], size_bytes)
    yield from (rounds, rewards, total, sizes)
