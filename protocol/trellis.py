"""The trellis payload: a path through a random code that both ends derive from the seed.

An agent's action is a function of the last few payload bits up to its own, so decoding is a
sliding window with no search.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from protocol.arrays import Integers
from protocol.budget import index_bits
from protocol.control import LONGEST_WINDOW_BITS
from protocol.errors import Invalid, Truncated
from protocol.marginal import Marginal
from protocol.payload import Decoded, Slot
from protocol.randomness import SCALE, SCALE_BITS, Purpose, draws

_LONGEST_OFFSET_BITS = 12
_TABLE_PAYS_FROM_DRAWS = 2000


@dataclass(frozen=True)
class Trellis:
    """One round's code. Agent i's own bits end at `ends[i + 1]`; `ends[0]` bits lead them all."""

    marginal: Marginal
    window_bits: int
    ends: Integers
    offsets: Integers
    offset_bits: int
    label_key: int

    @classmethod
    def of(cls, slot: Slot) -> "Trellis":
        agents, payload_bits = slot.agents, 8 * slot.allowance_bytes
        if payload_bits > agents * (LONGEST_WINDOW_BITS - 2):
            raise Invalid("the frame is a trellis path at a budget that has room for raw actions")
        for_one, shortest, longest = slot.setup.window_bits
        window_bits = min(longest, max(shortest, for_one - index_bits(agents)))
        window_bits = max(window_bits, -(-payload_bits // agents) + 2)
        # Without a lead the first agents would have too few paths to choose from.
        lead_bits = max(1, min(window_bits // 2 - 1, payload_bits // 4))
        ends = lead_bits + np.arange(agents + 1) * (payload_bits - lead_bits) // agents
        offset_bits = min(_LONGEST_OFFSET_BITS, index_bits(agents) + 2)
        offsets = draws(slot.key(Purpose.TRELLIS_OFFSET), np.arange(agents), offset_bits)
        label_key = slot.key(Purpose.TRELLIS_LABEL)
        return cls(cited_marginal(slot), window_bits, ends, offsets, offset_bits, label_key)

    @cached_property
    def _action_of_point(self) -> Integers:
        frequencies = self.marginal.frequencies
        return np.arange(len(frequencies), dtype=np.uint16).repeat(frequencies)

    def labels(self, nodes: Integers, branches: Integers, own_bits: Integers | int) -> Integers:
        """The action on each branch. Siblings take evenly spaced points of the marginal's table."""
        points = (draws(self.label_key, nodes) + (branches << SCALE_BITS >> own_bits)) & (SCALE - 1)
        if points.size < _TABLE_PAYS_FROM_DRAWS:
            return self.marginal.table.searchsorted(points, side="right")
        return self._action_of_point.take(points)


def cited_marginal(slot: Slot) -> Marginal:
    if not isinstance(slot.state, Marginal):
        raise Invalid("the frame is for the trellis scheme, and this bandit does not use it")
    return slot.state


def read_trellis(slot: Slot, payload: bytes) -> Decoded:
    if len(payload) < slot.allowance_bytes:
        raise Truncated(
            f"the frame is truncated: its payload has {len(payload)} of "
            f"{slot.allowance_bytes} bytes"
        )
    trellis = Trellis.of(slot)
    ends = trellis.ends[1:]
    # words[j] is the four bytes that end with byte j of the payload.
    padded = bytes(3) + payload
    words = np.ndarray(len(payload), ">u4", padded, strides=1).astype(np.int64)
    last = ends - 1
    windows = words.take(last >> 3) >> (7 - (last & 7)) & ((1 << trellis.window_bits) - 1)
    own_bits = ends - trellis.ends[:-1]
    nodes = trellis.offsets + (windows >> own_bits)
    actions = trellis.labels(nodes, windows & ((1 << own_bits) - 1), own_bits)
    return Decoded(actions, trellis.marginal.after(actions))
