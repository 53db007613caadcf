"""A fleet's ids, in the order that they joined, and one round's share of them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, pairwise, repeat
from typing import Any

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.rosters import Joiners, RosterMark, read_mark, write_mark
from bitbandit_protocol.names import as_names
from bitbandit_protocol.payloads.fleet import Fleet

IdList = Iterable[Any]
_last_checked: list[list[str]] = [[]]


@dataclass
class Roster:
    """It only grows, so it holds every roster that it has been. `marks` are those, by size."""

    mark: RosterMark
    ids: list[str] = field(default_factory=list)
    slot_of: dict[str, int] = field(default_factory=dict)
    marks: dict[int, RosterMark] = field(default_factory=dict)
    characters: int = 0
    # A fleet often gives the same list of ids again and again.
    _last_asked: tuple[list[str], Integers] | None = None

    @classmethod
    def begun(cls, generation: int) -> "Roster":
        return cls(RosterMark(generation, 0, 0))

    def grow_to(self, mark: RosterMark, batches: Iterable[Joiners]) -> bool:
        """False, with no change, unless some of the batches lead from here to there."""
        leading_on: dict[RosterMark, Joiners | None] = {self.mark: None}
        for batch in sorted(batches, key=lambda each: each.before.size):
            if batch.before in leading_on:
                leading_on[batch.after] = batch
        if mark not in leading_on:
            return False
        path = []
        while step := leading_on[mark]:
            path.append(step)
            mark = step.before
        for joiners in reversed(path):
            self.add(joiners)
        return True

    def add(self, joiners: Joiners) -> None:
        assert joiners.before == self.mark
        self.slot_of.update(zip(joiners.ids, count(len(self.ids))))
        self.ids += joiners.ids
        self._last_asked = None
        self.characters += sum(map(len, joiners.ids))
        self.mark = self.marks[len(self.ids)] = joiners.after

    def has_been(self, mark: RosterMark) -> bool:
        return self.marks.get(mark.size) == mark

    def joiners(self, handle: int, start: int, stop: int) -> Joiners:
        """The ids between two of its sizes."""
        before = self.marks.get(start, RosterMark(self.mark.generation, 0, 0))
        return Joiners.of(handle, before, self.ids[start:stop])

    def batches(self, handle: int) -> list[Joiners]:
        return [self.joiners(handle, start, stop) for start, stop in pairwise([0, *self.marks])]

    def slots(self, ids: list[str]) -> Integers:
        """-1 for an id that it lacks."""
        if not (last := self._last_asked) or (last[0] is not ids and last[0] != ids):
            slots = np.fromiter(map(self.slot_of.get, ids, repeat(-1)), np.int32, len(ids))
            last = self._last_asked = ids, slots
        return last[1].copy()


@dataclass(frozen=True)
class RoundIds:
    """The ids of a round's agents, who are in the order of their slots."""

    roster: Roster
    mark: RosterMark
    slots: Integers

    @classmethod
    def of(cls, roster: Roster, fleet: Fleet) -> "RoundIds":
        assert fleet.roster
        slots = np.arange(fleet.roster.size) if fleet.slots is None else fleet.slots
        return cls(roster, fleet.roster, slots)

    @cached_property
    def names(self) -> list[str]:
        if len(self.slots) == self.mark.size:
            return self.roster.ids[: self.mark.size]
        return list(map(self.roster.ids.__getitem__, self.slots.tolist()))

    def places(self, ids: list[str]) -> Integers:
        """Each id's position in the round, or -1."""
        slots = self.roster.slots(ids)
        if len(self.slots) == len(self.roster.ids):
            return slots
        places = self.slots.searchsorted(slots).clip(max=len(self.slots) - 1)
        return np.where(self.slots[places] == slots, places, -1)

    @cached_property
    def packed(self) -> bytes:
        """For storage. `unpack_slots` reads it."""
        (members := np.zeros(self.mark.size, np.bool_))[self.slots] = True
        write_mark(writer := BitWriter(), self.mark)
        write_mask(writer, members)
        return writer.to_bytes()


def unpack_slots(data: bytes) -> tuple[RosterMark, Integers]:
    mark = read_mark(reader := BitReader(data))
    return mark, read_mask(reader, mark.size).nonzero()[0]


def checked_ids(values: IdList) -> list[str]:
    """The result may be shared, so it must not be changed."""
    # A fleet often gives the same ids again, and comparing them is quicker than checking.
    # Joining is the quickest test that all are text, since other things may equal a string too.
    with suppress(TypeError):
        if type(values) is list and "".join(values) and values == (last := _last_checked[0]):
            return last
    ids = _last_checked[0] = _distinct_names(values)
    return ids


def _distinct_names(values: IdList) -> list[str]:
    ids = as_names(values, "ids")
    if len(set(ids)) < len(ids):
        ((repeated, _),) = Counter(ids).most_common(1)
        raise Invalid(f"`ids` lists {repeated!r:.80} more than once")
    return ids
