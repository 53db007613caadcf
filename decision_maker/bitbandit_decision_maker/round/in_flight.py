"""How many rewards each action is still waiting for."""

from dataclasses import dataclass, field

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Floats, Integers

# A round that is lost never settles, so its plays fade out of the count. They fade by rounds and
# not by the clock, so that the same inputs give the same frames.
_HALF_LIFE_ROUNDS = 64
_NEGLIGIBLE_PLAYS = 1e-3


@dataclass
class InFlight:
    # By id, as of the latest round.
    plays: Floats = field(default_factory=lambda: np.zeros(0))

    def widen(self, action_count: int) -> None:
        self.plays = np.pad(self.plays, (0, action_count - len(self.plays)))

    def add_round(self, actions: Integers, ids: Integers, rounds_later: int) -> None:
        """`rounds_later` is over 1 only if a restore has made round numbers skip."""
        kept = 0.5 ** (rounds_later / _HALF_LIFE_ROUNDS)
        _add(self.plays, kept, actions.astype(np.int32, copy=False), ids, 1.0)

    def change(self, actions: Integers, ids: Integers, age_rounds: int, waits: bool) -> None:
        """Count a round's plays in as its wait starts, or out as it ends. `ids` is by action."""
        weight = (1 if waits else -1) * 0.5 ** (age_rounds / _HALF_LIFE_ROUNDS)
        _add(self.plays, 1.0, actions.astype(np.int32, copy=False), ids, weight)


@kernel
def _add(plays: Floats, kept: float, actions: Integers, ids: Integers, weight: float) -> None:
    plays *= kept
    for action, count in enumerate(np.bincount(actions)):
        if ids[action] >= 0:
            plays[ids[action]] += weight * count
    for action, count in enumerate(plays):
        plays[action] = count if count >= _NEGLIGIBLE_PLAYS else 0
