"""What a state remembers of agents that come back: who they are, and what each last played."""

import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.codes.bits import BitReader
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.limits import MAX_IDS
from bitbandit_protocol.link.rosters import RosterMark
from bitbandit_protocol.payloads.marginal import HALF_WAY_AGENTS, Marginal

LEVELS = 16
_FIRST_LEVEL = 2
# Steps are used when two of them are this much likelier to be equal than two actions are.
_STEPS_MARGIN = 3, 2
# Every field has a fixed width, so that one state's bytes line up with the next one's.
_HEAD = struct.Struct(">BHQIII")


@dataclass(eq=False)
class Fleet:
    """Each agent has a slot: its position in the round, or its place in the roster of ids."""

    # Each slot's cluster, numbered as in `Shares`. It is kept while its agent is away.
    clusters: Integers
    # How often an agent's action has lately moved by each number of places, wrapping at the end.
    steps: Marginal
    # Which slots are in the round, and whose they are. Both are None if agents go by position.
    members: Flags | None = None
    roster: RosterMark | None = None
    # How far apart the last list of moves expected them to be.
    level: int = _FIRST_LEVEL
    # The parts of SCALE of agents who have changed lately in a round.
    changing: int = SCALE // 2

    @classmethod
    def empty(cls, action_count: int) -> Self:
        return cls(np.zeros(0, np.int32), Marginal.uniform(action_count))

    def resized(self, slots: int) -> Self:
        """An agent with no last action samples the marginal."""
        if slots == len(self.clusters):
            return self
        clusters = np.full(slots, self.steps.action_count + 1, np.int32)
        clusters[: len(self.clusters)] = self.clusters[:slots]
        return replace(self, clusters=clusters)

    @cached_property
    def slots(self) -> Integers | None:
        """Those of the round's agents, or None if every slot is in the round."""
        return None if self.members is None or self.members.all() else self.members.nonzero()[0]

    @cached_property
    def standing(self) -> Integers:
        """The cluster of each of the round's agents."""
        return self.clusters if self.slots is None else self.clusters.take(self.slots)

    def after(
        self, standing: Integers, changed: int | None = None, level: int | None = None
    ) -> Self:
        """`changed` is how many agents count as having changed, if not just those who did."""
        standing = standing.astype(np.int32, copy=False)
        clusters: Integers = standing
        moved, turns = _changes(self.standing, standing, self.steps.action_count)
        steps, changed = self.steps.after(turns), moved if changed is None else changed
        blend = HALF_WAY_AGENTS * self.changing + SCALE * changed
        changing = min(SCALE - 1, blend // (HALF_WAY_AGENTS + len(standing)))
        if self.slots is not None:
            (clusters := self.clusters.copy())[self.slots] = standing
        level = self.level if level is None else level
        return type(self)(clusters, steps, self.members, self.roster, level, changing)

    def goes_by_steps(self, marginal: Marginal) -> bool:
        """Whether a new action is easier to guess from the last, as when actions are levels."""
        steps, actions = _coincidences(self.steps.bounds), _coincidences(marginal.bounds)
        return steps * _STEPS_MARGIN[1] > actions * _STEPS_MARGIN[0]

    @cached_property
    def bases(self) -> Integers:
        """Where each agent's steps count from. One who samples has no last action."""
        return np.where(self.standing < self.steps.action_count, self.standing, np.int32(0))

    @property
    def packed(self) -> bytes:
        mark = self.roster or (0, 0, 0)
        entries = self.clusters << 1 if self.members is None else self.clusters << 1 | self.members
        head = _HEAD.pack(self.level, self.changing, *mark, len(entries))
        kind = _entry_type(self.steps.action_count)
        return head + self.steps.packed + entries.astype(kind).tobytes()

    @classmethod
    def read(cls, reader: BitReader, action_count: int) -> Self:
        level, changing, *mark, slots = _HEAD.unpack(reader.read_bytes(_HEAD.size))
        roster, kind = RosterMark(*mark) if any(mark) else None, _entry_type(action_count)
        if level >= LEVELS or slots > MAX_IDS or (roster and roster.size != slots):
            raise reader.malformed("its fleet has a field out of range")
        steps = Marginal.unpack(reader.read_bytes(4 * action_count), action_count)
        entries = np.frombuffer(reader.read_bytes(slots * kind.itemsize), kind).astype(np.int32)
        members = (entries & 1).astype(np.bool_)
        if (entries >> 1 > action_count + 1).any() or (members.any() and not roster):
            raise reader.malformed("its fleet has an entry out of range")
        return cls(entries >> 1, steps, members if roster else None, roster, level, changing)


@compilable
def _changes(old: Integers, new: Integers, action_count: int) -> tuple[int, Integers]:
    """How many agents changed, and by how many places each went from one action to another."""
    moved = (new != old).nonzero()[0]
    old, new = old[moved], new[moved]
    return len(moved), ((new - old) % action_count)[np.maximum(old, new) < action_count]


@compilable
def _coincidences(bounds: Integers) -> int:
    """The chance that two draws are equal, in parts of SCALE squared."""
    return int(((bounds[1:] - bounds[:-1]) ** 2).sum())


def _entry_type(action_count: int) -> np.dtype[np.unsignedinteger]:
    return np.dtype(">u1" if action_count + 1 < 128 else ">u2")
