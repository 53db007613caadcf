"""The trellis's state: a marginal over actions that follows what was played, at no cost in bits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.randomness import SCALE, cumulative_table
from bitbandit_protocol.errors import Invalid

_WEIGHT_SCALE = 1 << 24
# A round of this many agents moves the marginal half-way to its own action frequencies.
HALF_WAY_AGENTS = 300
# One part in this many of the table is spread evenly, so that every action stays reachable.
EVEN_PART = 128


@dataclass(frozen=True, eq=False)
class Marginal:
    weights: Integers

    @classmethod
    def uniform(cls, action_count: int) -> Self:
        return cls(np.full(action_count, _WEIGHT_SCALE // action_count, np.int64))

    @cached_property
    def table(self) -> Integers:
        count = len(self.weights)
        least = max(1, SCALE // (EVEN_PART * count))
        shares = cumulative_table(self.weights) * (SCALE - least * count) // SCALE
        return shares + np.arange(least, least * count + 1, least)

    @cached_property
    def frequencies(self) -> Integers:
        """Each action's part of SCALE. None is zero."""
        frequencies = self.table.copy()
        frequencies[1:] -= self.table[:-1]
        return frequencies

    def after(self, actions: Integers) -> Self:
        played = np.bincount(actions, minlength=len(self.weights))
        blend = self.weights * HALF_WAY_AGENTS + played * _WEIGHT_SCALE
        return type(self)(blend // (HALF_WAY_AGENTS + len(actions)))

    @property
    def packed(self) -> bytes:
        return self.weights.astype(">u4").tobytes()

    @classmethod
    def unpack(cls, data: bytes, action_count: int) -> Self:
        if len(data) != 4 * action_count or not any(data):
            raise Invalid(f"the state is malformed: it is not {action_count} weights")
        return cls(np.frombuffer(data, ">u4").astype(np.int64))
