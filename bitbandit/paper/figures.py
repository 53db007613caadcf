"""The paper's figures as data. Each is drawn, and written as CSV, from the same curves."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bitbandit.paper.experiments import (
    AGENTS,
    EVEN,
    OUR_SCHEMES,
    RATES,
    SIZE,
    Results,
    target_policies,
)
from bitbandit.simulation.environment import load_environment
from bitbandit.theory.rate_distortion import floor_regret, information_bits, rate_distortion
from bitbandit_decision_maker.coding.paper.policy_codebooks import cluster_policies
from bitbandit_protocol.arrays import Floats, Integers


@dataclass(frozen=True)
class Curve:
    """`style` is a matplotlib format, or "bar". `spread` is one standard deviation over seeds."""

    label: str
    x: Floats | Integers
    y: Floats
    spread: Floats | None = None
    style: str = "-"


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    curves: list[Curve] = field(default_factory=list)


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    panels: list[Panel]


def _by_round(label: str, seeds: Floats, first_round: int = 1) -> Curve:
    rounds, seeds = np.arange(first_round, seeds.shape[1] + 1), seeds[:, first_round - 1 :]
    return Curve(label, rounds, seeds.mean(axis=0), seeds.std(axis=0))


def _level(label: str, value: float, rounds: int = 200) -> Curve:
    return Curve(label, np.array([1, rounds]), np.full(2, value), style="--")


def _bars(label: str, values: Floats) -> Curve:
    return Curve(label, np.arange(len(values)), values, style="bar")


def _rate_distortion() -> Figure:
    targets, curves = target_policies(), []
    for name, target in targets.items():
        rates = np.linspace(0, information_bits(target, EVEN), 40)
        points = [rate_distortion(target, EVEN, rate_bits=rate) for rate in rates]
        curves.append(Curve(name, np.array([point.distortion_bits for point in points]), rates))
    panels = [Panel("Rate-distortion function", "KL(Q‖π), bits", "rate, bits", curves)]
    for name, target in targets.items():
        sent = rate_distortion(target, EVEN, rate_bits=1).policy
        bars = [_bars("π", target[8]), _bars("Q", sent[8])]
        panels.append(Panel(f"{name}, state 8, R = 1", "action", "probability", bars))
    return Figure(
        "figure-02-rate-distortion", "Section 4.1, Figure 2: the cost of a policy.", panels
    )


def _state_representation() -> Figure:
    random = np.random.default_rng(0)
    policies = random.dirichlet(np.full(8, 0.7), 20)
    centroids, labels, _ = cluster_policies(policies, np.full(20, 1 / 20), policies[:4])
    panels = []
    for cluster, centroid in enumerate(centroids):
        curves = [
            Curve(f"_state {s}", np.arange(8), policies[s], style=":")
            for s in (labels == cluster).nonzero()[0]
        ]
        curves.append(Curve("centroid", np.arange(8), centroid, style="o-"))
        panels.append(Panel(f"Cluster {cluster}", "action", "probability", curves))
    caption = (
        "Appendix C.1, Figure 5: 20 random policies (dotted) in 4 clusters, and Eq. 8's centroids."
    )
    return Figure("figure-05-clusters", caption, panels)


def _rates(results: Results, group: str, cluster_bits: int) -> Panel:
    curves = [
        _by_round(agent, results.series(group, agent, "played_rate"))
        for agent in ("perfect", "comm")
    ]
    curves.append(_level("paper-cluster", cluster_bits))
    curves.append(
        _level("paper-cluster, measured all in", results.all_in_bits(group, "paper-cluster"))
    )
    return Panel("Rate", "round", "bits per agent", curves)


def _state_regret(results: Results, group: str, state: int) -> Panel:
    curves = [
        _by_round(label, results.series(group, label, "regret")[:, :, state].cumsum(axis=1))
        for label in results.labels(group)
    ]
    return Panel(f"State {state}", "round", "cumulative regret", curves)


def _state_rewards(results: Results, group: str) -> Panel:
    def total(agent: str, name: str) -> Floats:
        totals: Floats = results.series(group, agent, name).sum(axis=(0, 1))
        return totals

    bars = [_bars(agent, total(agent, "reward") / total(agent, "visits")) for agent in AGENTS]
    return Panel("Mean reward", "state", "reward", bars)


def _posteriors(results: Results, group: str) -> list[Panel]:
    return [
        Panel(title, "round", unit, [_by_round(a, results.series(group, a, name)) for a in AGENTS])
        for name, title, unit in (
            ("target_best", "π(a*|s), mean over states", "probability"),
            ("played_best", "Q(a*|s), mean over states", "probability"),
            ("divergence", "KL(Q‖π)", "nats"),
        )
    ]


def _lemmas(results: Results) -> Figure:
    world, labels = load_environment("paper-block"), results.labels("lemmas")
    regrets = {label: results.regret_per_agent("lemmas", label) for label in labels}
    least = floor_regret(world.means, world.frequencies, 2.5)
    floor = _level("floor at 2.5 bits, fresh contexts", least, 300)
    each = [*(_by_round(label, regrets[label], 15) for label in labels), floor]
    total = [_by_round(label, regrets[label].cumsum(axis=1)) for label in labels]
    panels = [
        Panel("Each round, from round 15", "round", "regret per agent", each),
        Panel("Cumulative", "round", "regret per agent", total),
    ]
    caption = (
        "Lemmas 3.1 and 3.2: comm with 1,000 agents on the block environment, where H(A*) = 3 bits."
    )
    return Figure("lemmas", caption, panels)


def _beside_ours(results: Results) -> Figure:
    panels = []
    for group, bits in RATES.items():
        keys = [(group, agent) for agent in AGENTS if agent != "marginal"]
        keys += [(f"ours, {group}", scheme) for scheme in OUR_SCHEMES]
        regrets = {key[1]: results.series(*key, "regret").sum(axis=2) for key in keys}
        curves = [_by_round(label, each.cumsum(axis=1)) for label, each in regrets.items()]
        panels.append(Panel(f"{group.title()}, R = {bits:g}", "round", "cumulative regret", curves))
    caption = (
        "Our schemes, cluster and trellis, with the default learner, beside the paper's agents. "
        "perfect takes 4 bits, and paper-cluster rounds R up and pays nothing for its codebooks."
    )
    return Figure("our-schemes", caption, panels)


def figures(results: Results) -> Iterator[Figure]:
    def states(group: str) -> list[Panel]:
        return [_state_regret(results, group, state) for state in range(SIZE)]

    first = "deterministic"
    drift = [
        _by_round("paper-cluster", results.series(first, "paper-cluster", "drift")),
        _level("β", 0.2),
    ]
    yield _beside_ours(results)
    yield _rate_distortion()
    yield Figure(
        "figure-03-rates",
        "Section 4.2, Figure 3: rates, and the drift that triggers a new codebook.",
        [_rates(results, first, 3), Panel("KL(π last‖π)", "round", "nats", drift)],
    )
    yield Figure(
        "figure-04-regret",
        "Section 4.2, Figure 4: regret in state 10, and reward in every state.",
        [_state_regret(results, first, 10), _state_rewards(results, first)],
    )
    yield _state_representation()
    yield Figure(
        "figure-06-posteriors",
        "Appendix C.2, Figure 6: finding the best action.",
        _posteriors(results, first),
    )
    yield Figure(
        "figure-08-states", "Appendix C.2, Figure 8: regret in every state.", states(first)
    )
    yield Figure(
        "figure-09-block",
        "Appendix C.3, Figure 9: rates and rewards on the block environment, at R = 2.",
        [_rates(results, "block", 2), _state_rewards(results, "block")],
    )
    yield Figure(
        "figure-10-block-posteriors",
        "Appendix C.3, Figure 10: finding the best action.",
        _posteriors(results, "block"),
    )
    yield Figure(
        "figure-12-block-states", "Appendix C.3, Figure 12: regret in every state.", states("block")
    )
    yield Figure(
        "figure-14-classes",
        "Appendix C.4, Figure 14: paper-cluster with 50 agents and 1 to 4 bits.",
        states("classes"),
    )
    yield _lemmas(results)
