"""A round's contexts: a table of the distinct ones, and which row each agent has."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.features import (
    Features,
    all_respelled,
    object_of_name,
    respelled,
)
from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import ContextList, FeatureColumns, plain_contexts
from bitbandit_protocol.limits import MAX_AGENTS
from bitbandit_protocol.names import as_names
from bitbandit_protocol.plain import flat


class ContextTable:
    """Distinct contexts, given by name or by features. The other form is made on demand.

    `quantity_names` are the features that a caller gave as numbers.
    """

    def __init__(self, given: list[str] | Features, quantity_names: Sequence[str] = ()) -> None:
        self.given, self.quantity_names = given, quantity_names
        self._may_have_objects = isinstance(given, Features) or "{" in "".join(given)

    def __len__(self) -> int:
        return len(self.given)

    @property
    def names(self) -> list[str]:
        return self.given if isinstance(self.given, list) else self._names_of_objects

    @cached_property
    def _names_of_objects(self) -> list[str]:
        return self.features.names()

    @cached_property
    def features(self) -> Features:
        return self.given if isinstance(self.given, Features) else Features.of_names(self.given)

    @cached_property
    def is_object(self) -> Flags:
        """Which contexts are objects of features, or the names of such."""
        if isinstance(given := self.given, Features):
            return np.ones(len(given), np.bool_)
        objects = (name[:1] == "{" and "" not in object_of_name(name) for name in given)
        return np.fromiter(objects, np.bool_, len(given))

    @property
    def has_objects(self) -> bool:
        return self._may_have_objects and bool(np.count_nonzero(self.is_object))

    def take(self, rows: Integers) -> "ContextTable":
        """`rows` must rise."""
        return self if len(rows) == len(self) else self.repeated(rows)

    def repeated(self, rows: Integers) -> "ContextTable":
        """A row may come twice, so this is only for asking a learner, and never for teaching it."""
        if isinstance(given := self.given, Features):
            return ContextTable(given.take(rows))
        return ContextTable([given[row] for row in rows.tolist()])


@dataclass(slots=True)
class Contexts:
    """Checked rows are in order of first appearance, so lists and arrays play alike."""

    table: ContextTable
    of_agent: Integers

    def __len__(self) -> int:
        return len(self.of_agent)

    @property
    def names(self) -> list[str]:
        return self.table.names

    @property
    def counts(self) -> Integers:
        return _counts(self.of_agent, len(self.table.given))

    def agent_names(self) -> list[str]:
        return [self.names[index] for index in self.of_agent.tolist()]

    @classmethod
    def of_names(cls, names: Sequence[str], quantity_names: Sequence[str] = ()) -> Self:
        distinct, of_agent = factorise(names)
        return cls(ContextTable(distinct, quantity_names), of_agent)

    @classmethod
    def of_features(cls, features: Features) -> Self:
        rows = np.hstack((features.places, features.values.view(np.int64)))
        firsts, of_agent = _first_appearances(rows)
        distinct = features if len(firsts) == len(features) else features.take(firsts)
        return cls(ContextTable(distinct, features.quantity_names), of_agent)

    @classmethod
    def of_spellings(cls, names: list[str]) -> Self:
        """From names, in any spelling."""
        given = cls.of_names(names)
        if (own := all_respelled(given.names)) is given.names:
            return given
        return cls.of_names(own).taken(given.of_agent)

    def taken(self, agents: Integers) -> Self:
        return type(self)(self.table, self.of_agent.take(agents))

    @classmethod
    def checked(cls, given: ContextList) -> Self:
        """A caller's contexts: names, whole numbers, objects of features, or a table of them.

        Rounds and logs both come through here, so a context means the same in each.
        """
        values = given if isinstance(given, FeatureColumns) else flat(given, "contexts")
        if not 1 <= len(values) <= MAX_AGENTS:
            raise Invalid(f"contexts has {len(values)} agents; a round takes 1 to {MAX_AGENTS}")
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
            firsts, of_agent = _first_appearances(values.astype(np.int64).reshape(-1, 1))
            return cls(ContextTable(list(map(str, values.take(firsts).tolist()))), of_agent)
        with suppress(Invalid):
            if contexts := cls._of_one_kind(values):
                return contexts
        if not isinstance(values, list):
            values = values.objects() if isinstance(values, FeatureColumns) else values.tolist()
        return cls.of_values(plain_contexts(values))

    @classmethod
    def of_values(cls, values: list[Any]) -> Self:
        """From names and objects that have been checked."""
        features = Features.of_objects([value for value in values if isinstance(value, dict)])
        if len(features) == len(values):
            return cls.of_features(features)
        objects = iter(features.names())
        names = [next(objects) if isinstance(each, dict) else respelled(each) for each in values]
        return cls.of_names(names, features.quantity_names)

    @classmethod
    def _of_one_kind(cls, values: Any) -> Self | None:
        """In bulk, which is quick, but cannot say where a fault is."""
        if isinstance(values, FeatureColumns):
            return cls.of_features(Features.of_columns(values))
        if isinstance(values, np.ndarray):
            return None
        kinds = set(map(type, values))
        if kinds == {dict}:
            return cls.of_features(Features.of_objects(values))
        if kinds not in ({str}, {int}):
            return None
        distinct, of_agent = factorise(values)
        names = as_names(distinct, "contexts")
        if (own := all_respelled(names)) is names:
            return cls(ContextTable(names), of_agent)
        return cls.of_names(own).taken(of_agent)


def factorise(values: Sequence[Any]) -> tuple[list[Any], Integers]:
    distinct = list(dict.fromkeys(values))
    places = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(places.__getitem__, values), np.int32, len(values))


@kernel
def _counts(of_agent: Integers, rows: int) -> Integers:
    return np.bincount(of_agent, None, rows)


@kernel
def _first_appearances(rows: Integers) -> tuple[Integers, Integers]:
    """Where each distinct row first stands, and which of those each row is.

    It uses an open-addressed hash table that is at most half full.
    """
    count, width = rows.shape
    bits = 1
    while 1 << bits < 2 * count:
        bits += 1
    slots = np.zeros(1 << bits, np.int32)
    firsts, of_row = np.empty(count, np.int32), np.empty(count, np.int32)
    found, last_slot = 0, len(slots) - 1
    for row in range(count):
        mixed = 0
        for column in range(width):
            mixed = ((mixed ^ mixed >> 32) + rows[row, column]) * 0x2545F4914F6CDD1D
        slot = mixed >> (64 - bits) & last_slot
        while slots[slot]:
            first, same = firsts[slots[slot] - 1], True
            for column in range(width):
                same &= rows[first, column] == rows[row, column]
            if same:
                break
            slot = (slot + 1) & last_slot
        if not slots[slot]:
            firsts[found] = row
            found += 1
            slots[slot] = found
        of_row[row] = slots[slot] - 1
    return firsts[:found], of_row
