"""Regret when the overall reward rate swings, while each context's best action stays the same."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.rig import Row
from bitbandit import LocalBandit

CONTEXTS, ACTIONS, AGENTS, ROUNDS, SEEDS = 4, 8, 500, 600, 3
DAY_ROUNDS = 100
_PHASES = 2 * np.pi * np.arange(ROUNDS) / DAY_ROUNDS
# For each round, the factor on every mean.
SEASONS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "steady": lambda random: np.ones(ROUNDS),
    "slow swing of 20%": lambda random: 1 + 0.2 * np.sin(_PHASES),
    "slow swing of 50%": lambda random: 1 + 0.5 * np.sin(_PHASES),
    "steps of 50%": lambda random: np.where(_PHASES % (2 * np.pi) < np.pi, 1.5, 0.5),
    "each round shares its luck": lambda random: random.uniform(0.5, 1.5, ROUNDS),
}


class Thompson:
    """Plain Thompson sampling, with no budget."""

    def __init__(self, seed: int) -> None:
        self._random, self._counts = np.random.default_rng(seed), np.ones((2, CONTEXTS, ACTIONS))

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        failures, successes = self._counts[:, contexts]
        return self._random.beta(successes, failures).argmax(axis=1)

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        np.add.at(self._counts, (rewards.astype(int), contexts, actions), 1)


class Defaults:
    """Default settings, and a budget that fits raw actions."""

    def __init__(self, seed: int) -> None:
        self._bandit = LocalBandit(actions=list(range(ACTIONS)), bits_per_agent=3, seed=seed)

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        return self._bandit.decide(contexts).action_indices

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        self._bandit.reward(self._bandit.rounds, rewards)


def regret(player: Thompson | Defaults, season: str, seed: int) -> float:
    """Per thousand agents, over the whole run."""
    random, total = np.random.default_rng([seed, 1]), 0.0
    means = random.permuted(np.tile(np.linspace(0.1, 0.3, ACTIONS), (CONTEXTS, 1)), axis=1)
    for factor in SEASONS[season](random):
        contexts = random.integers(CONTEXTS, size=AGENTS)
        actions = player.decide(contexts)
        chances = factor * means[contexts, actions]
        player.learn(contexts, actions, random.random(AGENTS) < chances)
        total += factor * means.max() - chances.mean()
    return 1000 * total / ROUNDS


def measure() -> Iterator[Row]:
    for season in SEASONS:
        ours, plain = (
            np.mean([regret(player(seed), season, seed) for seed in range(SEEDS)])
            for player in (Defaults, Thompson)
        )
        yield {
            "Regret per 1,000 agents": season,
            "bitbandit": f"{ours:.2f}",
            "Thompson sampling, no budget": f"{plain:.2f}",
            "ratio": f"{ours / plain:.2f}",
        }
