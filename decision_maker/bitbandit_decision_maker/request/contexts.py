"""A round's contexts: its distinct names, and which one each agent has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.features import FeatureNames, names_of_features
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_AGENTS, MAX_NAME_CHARACTERS
from bitbandit_protocol.names import as_name

ContextList = Sequence[Any] | Integers
_KERNEL_PAYS_FROM_AGENTS = 500


@dataclass(frozen=True)
class Contexts:
    """`names` are in order of first appearance, so a list and an array give the same frames."""

    names: list[str]
    of_agent: Integers

    def __len__(self) -> int:
        return len(self.of_agent)

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.of_agent, minlength=len(self.names))

    def agent_names(self) -> list[str]:
        return [self.names[index] for index in self.of_agent.tolist()]

    @classmethod
    def of_names(cls, names: list[str]) -> Self:
        distinct, of_agent = _factorise(names)
        keep = isinstance(names, FeatureNames) and len(distinct) == len(names)
        return cls(names if keep else distinct, of_agent)

    @classmethod
    def checked(cls, values: ContextList, numeric_features: bool = False) -> Self:
        """A caller's contexts: names, an integer array, or objects of features."""
        if isinstance(values, str | bytes | dict) or getattr(values, "ndim", 1) != 1:
            raise Invalid("contexts must be a flat list with one entry for each agent")
        if not 1 <= len(values) <= MAX_AGENTS:
            raise Invalid(f"contexts has {len(values)} agents; a round takes 1 to {MAX_AGENTS}")
        if hasattr(values, "__array__"):
            array = np.asarray(values)
            if array.dtype.kind in "iu":
                numbers, of_agent = _factorise_integers(array)
                return cls(list(map(str, numbers)), of_agent)
            values = array.tolist()
        assert not isinstance(values, np.ndarray)
        kinds = set(map(type, values))
        if kinds == {str} or kinds == {int}:
            distinct, of_agent = _factorise(values)
            if kinds == {int}:
                return cls(list(map(as_name, distinct)), of_agent)
            if max(map(len, distinct)) <= MAX_NAME_CHARACTERS and "".join(distinct).isascii():
                return cls(distinct, of_agent)
            return cls(list(map(as_name, distinct)), of_agent)
        if kinds == {dict}:
            return cls.of_names(names_of_features(values, numeric_features))
        objects = iter(
            names_of_features([v for v in values if isinstance(v, dict)], numeric_features)
        )
        names = []
        try:
            for value in values:
                names.append(next(objects) if isinstance(value, dict) else as_name(value))
        except Invalid as error:
            raise Invalid(f"contexts[{len(names)}]: {error}") from None
        return cls.of_names(names)


def _factorise(values: Sequence[Any]) -> tuple[list[Any], Integers]:
    distinct = list(dict.fromkeys(values))
    places = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(places.__getitem__, values), np.int32, len(values))


def _factorise_integers(values: Integers) -> tuple[list[int], Integers]:
    if len(values) < _KERNEL_PAYS_FROM_AGENTS:
        return _factorise(values.tolist())
    distinct, of_agent = _first_appearances(values.astype(np.int64))
    return distinct.astype(values.dtype).tolist(), of_agent


@kernel
def _first_appearances(values: Integers) -> tuple[Integers, Integers]:
    """An open-addressed hash table, at most half full."""
    bits = 1
    while 1 << bits < 2 * len(values):
        bits += 1
    slots = np.zeros(1 << bits, np.int32)
    distinct = np.empty(len(values), np.int64)
    of_agent = np.empty(len(values), np.int32)
    count, last_slot = 0, len(slots) - 1
    for agent, value in enumerate(values):
        slot = (value * 0x2545F4914F6CDD1D >> (64 - bits)) & last_slot
        while slots[slot] and distinct[slots[slot] - 1] != value:
            slot = (slot + 1) & last_slot
        if not slots[slot]:
            distinct[count] = value
            count += 1
            slots[slot] = count
        of_agent[agent] = slots[slot] - 1
    return distinct[:count], of_agent
