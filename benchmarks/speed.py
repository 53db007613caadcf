"""Agents decided and learned from, per CPU second, in one process."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.rig import Row, per_second, random_means
from tests.player import Ours

SIZES = [
    (100, 16, 16),
    (10_000, 16, 16),
    (10_000, 64, 32),
    (10_000, 256, 64),
    (10_000, 1024, 128),
    (10_000, 4096, 256),
]
PLAYERS = {
    "cluster": partial(Ours, scheme="cluster"),
    "trellis": partial(Ours, scheme="trellis"),
    "NumPy": peers.PlainNumpy,
    "MABWiser": peers.Mabwiser,
    "bayesianbandits": peers.BayesianBandits,
    "Vowpal Wabbit": peers.VowpalWabbit,
}


class Timed:
    """A player in a world. Only the player's own calls are timed."""

    def __init__(self, make: Callable, agents: int, contexts: int, actions: int) -> None:
        self.player, self.agents = make(contexts, actions), agents
        self.means, self.random = random_means(contexts, actions), np.random.default_rng(0)

    def rate(self, seconds: float, clock: Callable[[], float] = time.process_time) -> float:
        spent, rounds = 0.0, 0
        while spent < seconds:
            contexts = self.random.integers(len(self.means), size=self.agents)
            start = clock()
            actions = self.player.decide(contexts)
            spent += clock() - start
            rewards = (self.random.random(self.agents) < self.means[contexts, actions]) * 1.0
            start = clock()
            self.player.learn(contexts, actions, rewards)
            spent, rounds = spent + clock() - start, rounds + 1
        return rounds * self.agents / spent


def side_by_side(
    players: dict[str, Timed], clock: Callable[[], float] = time.process_time
) -> dict[str, float]:
    """After a warm-up, the median of three turns each, so that noise falls on all alike."""
    turns = [{name: each.rate(0.25, clock) for name, each in players.items()} for _ in range(4)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in players}


def measure() -> Iterator[Row]:
    for size in SIZES:
        rates = side_by_side({name: Timed(make, *size) for name, make in PLAYERS.items()})
        library = max(list(rates.values())[3:])
        yield {
            "N, L × K": "{:,}, {} × {}".format(*size),
            **{name: per_second(rate) for name, rate in rates.items()},
            "Ours to NumPy": ", ".join(
                f"{rates[s] / rates['NumPy']:.1f}x" for s in ("cluster", "trellis")
            ),
            "Ours to the fastest library": ", ".join(
                f"{rates[s] / library:.1f}x" for s in ("cluster", "trellis")
            ),
        }
