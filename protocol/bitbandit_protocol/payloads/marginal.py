"""A marginal over actions that follows what was played, at no cost in bits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.errors import Invalid

WEIGHT_SCALE = 1 << 24
# A round of this many agents moves the marginal half-way to its own action frequencies.
HALF_WAY_AGENTS = 300
# One part in this many of the table is spread evenly, so that every action stays reachable.
EVEN_PART = 128


@compilable
def floored_bounds(weights: Integers) -> Integers:
    """Where each one's part of SCALE starts, and where the last one stops."""
    count, totals = len(weights), weights.cumsum()
    least = max(1, SCALE // (EVEN_PART * count))
    bounds = np.arange(count + 1) * least
    stops = bounds[1:]
    stops += totals * SCALE // totals[-1] * (SCALE - least * count) // SCALE
    return bounds


@compilable
def _blended(weights: Integers, actions: Integers, weight: int) -> Integers:
    played = weight * np.bincount(actions, None, len(weights))
    blend: Integers = weights * HALF_WAY_AGENTS + played * WEIGHT_SCALE
    return blend // int(HALF_WAY_AGENTS + played.sum())


@dataclass(slots=True, eq=False)
class Marginal:
    weights: Integers
    _bounds: Integers | None = None

    @classmethod
    def uniform(cls, action_count: int) -> Self:
        return cls(np.full(action_count, WEIGHT_SCALE // action_count, np.int64))

    @property
    def action_count(self) -> int:
        return len(self.weights)

    @property
    def bounds(self) -> Integers:
        if self._bounds is None:
            self._bounds = floored_bounds(self.weights)
        return self._bounds

    @property
    def table(self) -> Integers:
        return self.bounds[1:]

    @property
    def frequencies(self) -> Integers:
        """Each action's part of SCALE. None is zero."""
        return self.bounds[1:] - self.bounds[:-1]

    def after(self, actions: Integers, weight: int = 1) -> Self:
        return type(self)(_blended(self.weights, actions.astype(np.int32, copy=False), weight))

    @property
    def packed(self) -> bytes:
        return self.weights.astype(">u4").tobytes()

    @classmethod
    def unpack(cls, data: bytes, action_count: int) -> Self:
        if len(data) != 4 * action_count or not any(data):
            raise Invalid(f"the state is malformed: it is not {action_count} weights")
        return cls(np.frombuffer(data, ">u4").astype(np.int64))
