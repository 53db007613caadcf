"""The trellis payload: a path through a random code that both ends derive from the seed.

An agent's action is a function of the last few payload bits up to its own, so decoding is a
sliding window with no search. In a fleet there is one more label than actions, which means "keep".
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.codes.compilable import compilable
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
    def label_of_point(self) -> Integers:
        return _filled(self.table)

    def points(self, nodes: Integers) -> Integers:
        """Where in the marginal's table each node's first branch falls."""
        return draws(self.label_key, nodes).astype(np.uint16)

    def labels(self, windows: Integers) -> Integers:
        """Each agent's. A node's branches take evenly spaced points, wrapping at the end."""
        own_bits = self.own_bits
        points = self.points(self.offsets + (windows >> own_bits))
        points += (windows << (SCALE_BITS - own_bits)).astype(np.uint16)
        if len(points) < _TABLE_PAYS_FROM_DRAWS:
            return self.table.searchsorted(points, side="right")
        return self.label_of_point.take(points)


@compilable
def _filled(table: Integers) -> Integers:
    labels, start = np.empty(SCALE, np.uint16), 0
    for label in range(len(table)):
        labels[start : table[label]], start = label, table[label]
    return labels


@compilable
def _windows(words: Integers, ends: Integers, window_bits: int) -> Integers:
    last = ends[1:] - 1
    windows: Integers = words[last >> 3] >> (7 - (last & 7)) & ((1 << window_bits) - 1)
    return windows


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
    table = (marginal := cited_marginal(shared)).table
    if fleet := shared.state.fleet:
        table = fleet.steps.table if fleet.goes_by_steps(marginal) else table
        table = np.append(table * fleet.changing >> SCALE_BITS, SCALE)
    keys = shared.key(Purpose.TRELLIS_OFFSET), shared.key(Purpose.TRELLIS_LABEL)
    return _trellis(table.tobytes(), agents, payload_bits, window_bits, *keys)


@lru_cache(maxsize=2)
def _trellis(
    table: bytes, agents: int, payload_bits: int, window_bits: int, offset_key: int, label_key: int
) -> Trellis:
    """An encoder decodes what it has just made, and so asks again."""
    offset_bits = min(_LONGEST_OFFSET_BITS, index_bits(agents) + 1)
    ends, offsets = (
        _ends(agents, payload_bits, window_bits),
        strides(np.uint64(offset_key), agents, offset_bits),
    )
    return Trellis(
        np.frombuffer(table, np.int64), window_bits, *ends, offsets, offset_bits, label_key
    )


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
    actions = trellis.labels(_windows(words, trellis.ends, trellis.window_bits))
    if not (fleet := shared.state.fleet):
        return Decoded(actions, shared.state.model.after(actions))
    shares, keeps = cited_shares(shared), actions == shared.action_count
    drawn = (actions + label_bases(shared, fleet)) % shared.action_count
    clusters, drawn = np.where(keeps, fleet.standing, drawn), drawn[~keeps]
    actions = shares.sample(clusters, shared.key(Purpose.SAMPLE))
    return Decoded(actions, shares.after(drawn), fleet=fleet.after(clusters, len(drawn)))
