"""The trellis payload: a path through a random code that both ends derive from the seed.

An agent's action is a function of the last few payload bits up to its own, so decoding is a
sliding window with no search. In a fleet there is one more label than actions, which means "keep".
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS, Purpose, draws, strides
from bitbandit_protocol.errors import Invalid, Truncated
from bitbandit_protocol.link.setup import LONGEST_WINDOW_BITS
from bitbandit_protocol.payloads.fleet import Fleet
from bitbandit_protocol.payloads.indices import cited_shares
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound
from bitbandit_protocol.payloads.shares import Shares

_LONGEST_OFFSET_BITS = 12
_TABLE_PAYS_FROM_DRAWS = 1000


@dataclass(frozen=True)
class Trellis:
    """One round's code. Agent i's own bits end at `ends[i + 1]`; `ends[0]` bits lead them all."""

    # Where each label's part of SCALE stops.
    table: Integers
    window_bits: int
    ends: Integers
    own_bits: Integers
    offsets: Integers
    offset_bits: int
    label_key: int

    @cached_property
    def _action_of_point(self) -> Integers:
        frequencies = np.diff(self.table, prepend=0)
        if len(frequencies) > 256:
            return np.arange(len(frequencies), dtype=np.uint16).repeat(frequencies)
        # Filling bytes is many times quicker than NumPy's repeat.
        runs = (bytes([action]) * count for action, count in enumerate(frequencies.tolist()))
        return np.frombuffer(b"".join(runs), np.uint8)

    def points(self, nodes: Integers) -> Integers:
        """Where in the marginal's table each node's first branch falls."""
        return draws(self.label_key, nodes).astype(np.uint16)

    def labels(self, points: Integers, branches: Integers, own_bits: Integers | int) -> Integers:
        """The action on each branch. Siblings take evenly spaced points, wrapping at the end."""
        points = points + (branches << SCALE_BITS >> own_bits).astype(np.uint16)
        if points.size < _TABLE_PAYS_FROM_DRAWS:
            return self.table.searchsorted(points, side="right")
        return self._action_of_point.take(points)


@lru_cache(maxsize=4)
def _ends(agents: int, payload_bits: int, window_bits: int) -> tuple[Integers, Integers]:
    # Without a lead the first agents would have too few paths to choose from.
    lead_bits = max(1, min(window_bits // 2 - 1, payload_bits // 4))
    ends = lead_bits + np.arange(agents + 1) * (payload_bits - lead_bits) // agents
    return ends, np.diff(ends)


def trellis_of(shared: SharedRound) -> Trellis:
    agents, payload_bits = shared.agents, 8 * shared.allowance_bytes
    if payload_bits <= 0:
        raise Invalid("the frame is a trellis path, and the frame cap leaves no room for one")
    if payload_bits > agents * (LONGEST_WINDOW_BITS - 2):
        raise Invalid("the frame is a trellis path at a budget that has room for raw actions")
    for_one, shortest, longest = shared.setup.window_bits
    if shared.state.fleet:
        # Most labels mean "keep", so a search needs more of them to find the changes it wants.
        longest = min(longest + 2, LONGEST_WINDOW_BITS)
    window_bits = min(longest, max(shortest, for_one - index_bits(agents)))
    window_bits = max(window_bits, -(-payload_bits // agents) + 2)
    offset_bits = min(_LONGEST_OFFSET_BITS, index_bits(agents) + 1)
    offsets = strides(shared.key(Purpose.TRELLIS_OFFSET), agents, offset_bits)
    ends, own_bits = _ends(agents, payload_bits, window_bits)
    label_key = shared.key(Purpose.TRELLIS_LABEL)
    table = (marginal := cited_marginal(shared)).table
    if fleet := shared.state.fleet:
        table = fleet.steps.table if fleet.goes_by_steps(marginal) else table
        table = np.append(table * fleet.changing >> SCALE_BITS, SCALE)
    return Trellis(table, window_bits, ends, own_bits, offsets, offset_bits, label_key)


def label_bases(shared: SharedRound, fleet: Fleet) -> Integers:
    """The action that each agent's labels count from."""
    by_steps = fleet.goes_by_steps(cited_marginal(shared))
    return fleet.bases if by_steps else np.zeros(shared.agents, np.int32)


def cited_marginal(shared: SharedRound) -> Marginal:
    model = shared.state.model
    if not isinstance(marginal := model.marginal if isinstance(model, Shares) else model, Marginal):
        raise Invalid("the frame is for the trellis scheme, and this bandit does not use it")
    return marginal


def read_trellis(shared: SharedRound, payload: bytes) -> Decoded:
    if len(payload) < shared.allowance_bytes:
        raise Truncated(
            f"the frame is truncated: its payload has {len(payload)} of "
            f"{shared.allowance_bytes} bytes"
        )
    trellis = trellis_of(shared)
    # words[j] is the four bytes that end with byte j of the payload.
    padded = bytes(3) + payload
    words = np.ndarray((len(payload),), ">u4", padded, 0, (1,)).astype(np.int64)
    last, own_bits = trellis.ends[1:] - 1, trellis.own_bits
    windows = words.take(last >> 3) >> (7 - (last & 7)) & ((1 << trellis.window_bits) - 1)
    nodes = trellis.offsets + (windows >> own_bits)
    actions = trellis.labels(trellis.points(nodes), windows & ((1 << own_bits) - 1), own_bits)
    if not (fleet := shared.state.fleet):
        return Decoded(actions, shared.state.model.after(actions))
    shares, keeps = cited_shares(shared), actions == shared.action_count
    drawn = (actions + label_bases(shared, fleet)) % shared.action_count
    clusters, drawn = np.where(keeps, fleet.standing, drawn), drawn[~keeps]
    actions = shares.sample(clusters, shared.key(Purpose.SAMPLE))
    return Decoded(actions, shares.after(drawn), fleet=fleet.after(clusters, len(drawn)))
