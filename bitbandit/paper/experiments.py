"""The paper's experiments: their settings, and their results over seeds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bitbandit.paper.traces import Trace, trace
from bitbandit.simulation.environment import load_environment
from bitbandit.simulation.parallel import run_all
from bitbandit.simulation.run import Experiment
from bitbandit_protocol.arrays import Floats, Integers

AGENTS = ("perfect", "comm", "paper-cluster", "marginal")
OUR_SCHEMES = ("cluster", "trellis")
# Bits per agent, by environment.
RATES = {"deterministic": 2.5, "block": 2.0}
SIZE = 16
EVEN = np.full(SIZE, 1 / SIZE)
Key = tuple[str, str]


def target_policies(seed: int = 0) -> dict[str, Floats]:
    """The three targets of section 4.1."""
    rest = np.full((SIZE, SIZE), 0.01 / (SIZE - 1))
    own, block = np.eye(SIZE, dtype=bool), np.eye(SIZE, dtype=bool)[np.arange(SIZE) // 4]
    noisy = np.where(own, 0.99, np.random.default_rng(seed).uniform(0, 0.05, (SIZE, SIZE)))
    return {
        "Deterministic": np.where(own, 0.99, rest),
        "Random Deterministic": noisy / noisy.sum(axis=1, keepdims=True),
        "Block": np.where(block, 0.99, rest),
    }


def settings() -> dict[Key, Experiment]:
    """Each bandit experiment by group and label."""
    thompson = {"learner": "thompson"}
    found = {}
    for group, rate in RATES.items():
        world = load_environment(f"paper-{group}")
        for agent in AGENTS:
            bits = math.log2(SIZE) if agent == "perfect" else rate
            found[group, agent] = Experiment(world, agent, bits, 100, 200, 0, thompson)
        for scheme in OUR_SCHEMES:
            found[f"ours, {group}", scheme] = Experiment(world, scheme, rate, 100, 200, 0)
    cluster = found["deterministic", "paper-cluster"]
    found["threshold", "2"] = replace(cluster, settings=thompson | {"codebook_threshold": 2})
    for bits in (1, 2, 3, 4):
        found["classes", f"B = {bits}"] = replace(cluster, bits=bits, agents=50)
    for rate in (2.5, 3.5):
        found["lemmas", f"{rate} bits"] = replace(
            found["block", "comm"], bits=rate, agents=1000, rounds=300
        )
    return found


@dataclass(frozen=True)
class Results:
    seeds: list[int]
    traces: dict[Key, list[Trace]]

    def of_runs(self, places: Integers) -> "Results":
        """The seeds at these places, each as often as it is named."""
        chosen = {key: [runs[place] for place in places] for key, runs in self.traces.items()}
        return Results([self.seeds[place] for place in places], chosen)

    def labels(self, group: str) -> list[str]:
        return [label for each, label in self.traces if each == group]

    def series(self, group: str, label: str, name: str) -> Floats:
        """Seed by round, and by context for those that have one."""
        return np.array([each.series[name] for each in self.traces[group, label]])

    def regret_per_agent(self, group: str, label: str) -> Floats:
        """Seed by round."""
        regret, visits = (
            self.series(group, label, name).sum(axis=2) for name in ("regret", "visits")
        )
        per_agent: Floats = regret / visits
        return per_agent

    def total_regret(self, group: str, label: str) -> float:
        return float(self.series(group, label, "regret").sum(axis=(1, 2)).mean())

    def all_in_bits(self, group: str, label: str) -> float:
        return float(np.mean([each.all_in_bits_per_agent for each in self.traces[group, label]]))


def run(seeds: int, done_one: Callable[[], None]) -> Results:
    chosen, numbers = settings(), list(range(1, seeds + 1))
    tasks = [replace(each, seed=seed) for each in chosen.values() for seed in numbers]
    traces = iter(run_all(trace, tasks, done_one))
    return Results(numbers, {key: [next(traces) for _ in numbers] for key in chosen})
