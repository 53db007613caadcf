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
SCHEMES, STAY = ("cluster", "trellis"), 0.99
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

    def __init__(
        self, make: Callable, agents: int, contexts: int, actions: int, stay: float = 0
    ) -> None:
        self.player, self.agents, self.stay = make(contexts, actions), agents, stay
        self.means, self.random = random_means(contexts, actions), np.random.default_rng(0)
        self.contexts = self.random.integers(contexts, size=agents)

    def rate(self, seconds: float, clock: Callable[[], float] = time.process_time) -> float:
        spent, rounds = 0.0, 0
        while spent < seconds:
            fresh = self.random.integers(len(self.means), size=self.agents)
            stays = self.random.random(self.agents) < self.stay
            self.contexts = contexts = np.where(stays, self.contexts, fresh)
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


class _WithIds(Ours):
    """Every round has the same ids, in the order given."""

    def __init__(self, contexts: int, actions: int, ids: list[str], **settings: object) -> None:
        super().__init__(contexts, actions, **settings)
        self.ids = ids

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        return self.bandit.decide(contexts, self.ids.copy()).action_indices

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        self.bandit.reward(self.bandit.rounds, rewards, ids=self.ids.copy())


def fleets() -> Iterator[Row]:
    for size in SIZES:
        makers = {name: PLAYERS[name] for name in (*SCHEMES, "NumPy")}
        ids = [f"device-{number}" for number in range(size[0])]
        makers |= {f"{s} ids": partial(_WithIds, ids=ids, scheme=s) for s in SCHEMES}
        rates = side_by_side({name: Timed(make, *size, STAY) for name, make in makers.items()})
        yield {
            "A fleet: N, L × K": "{:,}, {} × {}".format(*size),
            **{name: per_second(rates[name]) for name in (*SCHEMES, "NumPy")},
            "Ours to NumPy": ", ".join(f"{rates[s] / rates['NumPy']:.2f}x" for s in SCHEMES),
            "With ids, to without": ", ".join(
                f"{rates[f'{s} ids'] / rates[s]:.2f}" for s in SCHEMES
            ),
        }


def measure() -> Iterator[Row]:
    for size in SIZES:
        rates = side_by_side({name: Timed(make, *size) for name, make in PLAYERS.items()})
        library = max(list(rates.values())[3:])
        yield {
            "N, L × K": "{:,}, {} × {}".format(*size),
            **{name: per_second(rate) for name, rate in rates.items()},
            "Ours to NumPy": ", ".join(f"{rates[s] / rates['NumPy']:.2f}x" for s in SCHEMES),
            "Ours to the fastest library": ", ".join(f"{rates[s] / library:.1f}x" for s in SCHEMES),
        }
    yield from fleets()
