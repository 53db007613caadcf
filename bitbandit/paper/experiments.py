"""The paper's experiments: their settings, and their results over seeds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bitbandit.paper.traces import Trace, trace
from bitbandit.simulation.environment import load_environment
from bitbandit.simulation.parallel import run_all
from bitbandit.simulation.run import Experiment
from bitbandit_protocol.arrays import Floats

AGENTS = ("perfect", "comm", "paper-cluster", "marginal")
SIZE = 16
EVEN = np.full(SIZE, 1 / SIZE)
Key = tuple[str, str]


def target_policies() -> dict[str, Floats]:
    """The three targets of section 4.1."""
    rest = np.full((SIZE, SIZE), 0.01 / (SIZE - 1))
    own, block = np.eye(SIZE, dtype=bool), np.eye(SIZE, dtype=bool)[np.arange(SIZE) // 4]
    noisy = np.where(own, 0.99, np.random.default_rng(0).uniform(0, 0.05, (SIZE, SIZE)))
    return {
        "Deterministic": np.where(own, 0.99, rest),
        "Random Deterministic": noisy / noisy.sum(axis=1, keepdims=True),
        "Block": np.where(block, 0.99, rest),
    }


def settings() -> dict[Key, Experiment]:
    """Each bandit experiment by group and label."""
    thompson = {"learner": "thompson"}
    found = {}
    for group, rate in (("deterministic", 2.5), ("block", 2.0)):
        world = load_environment(f"paper-{group}")
        for agent in AGENTS:
            bits = math.log2(SIZE) if agent == "perfect" else rate
            found[group, agent] = Experiment(world, agent, bits, 100, 200, 0, thompson)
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
    traces: dict[Key, list[Trace]]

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

    def all_in_bits(self, group: str, label: str) -> float:
        return float(np.mean([each.all_in_bits_per_agent for each in self.traces[group, label]]))


def run(seeds: int, done_one: Callable[[], None]) -> Results:
    chosen = settings()
    tasks = [replace(each, seed=seed) for each in chosen.values() for seed in range(1, seeds + 1)]
    traces = iter(run_all(trace, tasks, done_one))
    return Results({key: [next(traces) for _ in range(seeds)] for key in chosen})
