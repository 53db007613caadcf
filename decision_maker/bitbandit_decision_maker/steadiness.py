"""Draws for a fleet, in which each change of mind costs bits."""

import math
from dataclasses import dataclass

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS, draws, strides
from bitbandit_protocol.limits import MAX_IDS

# A fleet is settled by this round, if its contexts last this many rounds.
_SETTLED_BY_ROUND = 300
_LASTING_ROUNDS = 10
# Draws lose up to this share of their scatter: once settled, or well below this many bits an agent.
_NARROWING = 0.6
_SCARCE_BITS = 0.6
# In a settled fleet, in deviations: how much less is hoped of every action, and how much more of
# the one that an agent holds. Then a change waits until the evidence has about doubled, as in UCB2.
_CAUTION = 0.2
_LOYALTY = 1.2
# An agent's noise is drawn again this many times whenever the bandit's age doubles.
_REDRAWS = 2


@dataclass(slots=True)
class Steadiness:
    """`stay` is the chance that a context lasts another round. `key` is the same in every round."""

    stay: float
    round: int
    key: int
    bits_per_agent: float
    # Each agent's place in the roster, if agents have ids.
    slots: Integers | None = None

    @property
    def _settled(self) -> float:
        return self.stay**_LASTING_ROUNDS * min(1.0, self.round / _SETTLED_BY_ROUND)

    @property
    def scatter(self) -> float:
        scarcity = 1 / (1 + (self.bits_per_agent / _SCARCE_BITS) ** 4)
        return 1 - _NARROWING * max(self.stay * scarcity, self._settled)

    @property
    def caution(self) -> float:
        return _CAUTION * self._settled

    @property
    def loyalty(self) -> float:
        return _LOYALTY * self._settled

    def lots(self, groups: int) -> Integers:
        """Each agent keeps its noise for a while, whoever else comes or goes.

        They take turns to draw again. In a huge round, a group of agents shares one lot.
        """
        slots = self.slots
        if slots is None or len(slots) != groups:
            slots = np.arange(groups)
        phases = strides(np.uint64(self.key), int(slots[-1]) + 1, SCALE_BITS).take(slots)
        epochs = phases + int(_REDRAWS * math.log2(self.round) * SCALE) >> SCALE_BITS
        return draws(self.key, epochs * MAX_IDS + slots)
