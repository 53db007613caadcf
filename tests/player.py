"""Our bandit behind the interface that the benchmarks give every library."""

import numpy as np

from bitbandit import LocalBandit


class Ours:
    def __init__(self, contexts: int, actions: int, **settings: object) -> None:
        self.bandit = LocalBandit(
            **{"actions": list(range(actions)), "bits_per_agent": 2, "seed": 1} | settings
        )

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        return self.bandit.decide(contexts).action_indices

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        self.bandit.reward(self.bandit.rounds, rewards)
