"""The guard: what goes before another payload when some actions must not be served.

It can shut actions for the whole round, narrow the holdout's choice, and give single agents another
action than the payload does. The controller never learns why.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.carrying import renumbered, widened_fleet, widened_shares
from bitbandit_protocol.payloads.indices import cited_shares
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound
from bitbandit_protocol.payloads.shares import Shares

_KIND_BITS = 3
# Each patch costs the reader a pass over the round.
MOST_PATCHES = 64


class Patch(NamedTuple):
    action: int
    agents: Flags


@dataclass(frozen=True)
class Guard:
    """`is_open` is over the set-up's actions, and `is_uniform` over its uniform ones."""

    inner: Kind
    is_open: Flags | None = None
    is_uniform: Flags | None = None
    patches: tuple[Patch, ...] = ()

    def pack(self, setup: Setup, size_bytes: int = 0) -> bytes:
        """Padded to `size_bytes` if it is shorter. The padding's count may add a byte more."""
        writer = BitWriter()
        writer.write(self.inner, 1 + _KIND_BITS)
        for mask in (self.is_open, self.is_uniform):
            writer.write(mask is not None, 1)
            if mask is not None:
                write_mask(writer, mask)
        writer.write_count(len(self.patches))
        for action, agents in self.patches:
            writer.write(action, index_bits(len(setup.actions)))
            write_mask(writer, agents)
        spare = max(0, size_bytes - len(writer.to_bytes()) - 8)
        while -(-(len(writer.bits) + 2 * (spare + 1).bit_length() - 1) // 8) + spare < size_bytes:
            spare += 1
        writer.write_count(spare)
        return writer.to_bytes() + bytes(spare)

    @classmethod
    def read(cls, setup: Setup, agents: int, payload: bytes) -> tuple[Self, bytes]:
        """And the payload that it guards."""
        reader, count = BitReader(payload), len(setup.actions)
        if reader.read(1):
            patch = _read_action(reader, count, min(index_bits(count), reader.left_bits))
            reader.finish()
            nobody = np.zeros(len(setup.uniform_actions), np.bool_)
            return cls(Kind.RAW, None, nobody, (Patch(patch, np.ones(agents, np.bool_)),)), b""
        if (inner := Kind(reader.read(_KIND_BITS))) in (Kind.CONTROL, Kind.REPORT, Kind.GUARDED):
            raise reader.malformed(f"it guards a {inner.name.lower()} message")
        is_open, is_uniform = (
            read_mask(reader, size) if reader.read(1) else None
            for size in (count, len(setup.uniform_actions))
        )
        if is_open is not None and not is_open.any():
            raise reader.malformed("it shuts every action")
        patches = tuple(
            Patch(_read_action(reader, count, index_bits(count)), read_mask(reader, agents))
            for _ in range(reader.read_count(MOST_PATCHES))
        )
        spare = reader.read_count(len(payload))
        if reader.read(reader.left_bits % 8) or any(reader.read_bytes(spare)):
            raise reader.malformed("its guard's padding is not zero")
        return cls(inner, is_open, is_uniform, patches), reader.read_rest()

    def uniform_actions(self, setup: Setup) -> tuple[int, ...]:
        actions = np.array(setup.uniform_actions, np.intp)
        actions = actions if self.is_uniform is None else actions[self.is_uniform]
        return tuple((actions if self.is_open is None else actions[self.is_open[actions]]).tolist())

    def inside(self, shared: SharedRound, size_bytes: int) -> SharedRound:
        """The round as the guarded payload sees it."""
        setup, state = replace(shared.setup, uniform_actions=()), shared.state
        if self.is_open is not None:
            cited_shares(shared)
            sources = self.is_open.nonzero()[0]
            names = tuple(map(setup.actions.__getitem__, sources.tolist()))
            setup, state = replace(setup, actions=names, fallback=None), renumbered(state, sources)
        return replace(shared, setup=setup, state=state, guard_bytes=size_bytes)

    def outside(self, shared: SharedRound, inner: Decoded) -> Decoded:
        actions, model, fleet = inner.actions.copy(), inner.model, inner.fleet
        if self.is_open is not None:
            assert isinstance(model, Shares)
            sources = self.is_open.nonzero()[0]
            actions, model = (
                sources.take(actions),
                widened_shares(cited_shares(shared), model, sources),
            )
            if fleet and shared.state.fleet:
                fleet = widened_fleet(shared.state.fleet, fleet, sources)
        for action, agents in self.patches:
            actions[agents] = action
            if fleet:
                slots: Integers = (
                    agents.nonzero()[0] if fleet.slots is None else fleet.slots[agents]
                )
                (clusters := fleet.clusters.copy())[slots] = action
                fleet = replace(fleet, clusters=clusters)
        return Decoded(actions, model, None, None, inner.codebook_bits, inner.pad_bits, fleet)


def _read_action(reader: BitReader, count: int, width: int) -> int:
    if (action := reader.read(width)) >= count:
        raise reader.malformed(f"it names action {action} of {count}")
    return action


def nameable_actions(shared: SharedRound) -> int:
    """How many of the first actions `one_for_all` has room to name."""
    return min(shared.action_count, 1 << min(16, 8 * shared.allowance_bytes) >> 1)


def one_for_all(shared: SharedRound, action: int) -> bytes:
    """The shortest guarded payload: every agent plays this action, the holdout too."""
    (writer := BitWriter()).write(1, 1)
    writer.write(action, index_bits(nameable_actions(shared)))
    return writer.to_bytes()
