"""The trellis payload: a path through a random code that both ends derive from the seed.

An agent's action is a function of the last few payload bits up to its own, so decoding is a
sliding window with no search. In a fleet there is one more label than actions, which means "keep".
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS, Purpose, draws_of, strides
from bitbandit_protocol.errors import Invalid, Truncated
from bitbandit_protocol.link.setup import LONGEST_WINDOW_BITS
from bitbandit_protocol.payloads.fleet import Fleet
from bitbandit_protocol.payloads.indices import cited_shares
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound
from bitbandit_protocol.payloads.shares import Shares

_LONGEST_OFFSET_BITS = 12
_TABLE_PAYS_FROM_DRAWS = 1000


class Trellis(NamedTuple):
    """One round's code. Agent i's own bits end at `ends[i + 1]`; `ends[0]` bits lead them all.

    An agent's node is its offset plus its window without its own bits. Each node has a random point
    in `table`, and its branches take evenly spaced points from there, wrapping at the end.
    """

    # Where each label's part of SCALE stops.
    table: Integers
    ends: Integers
    window_bits: int
    offset_bits: int
    offset_key: np.uint64
    label_key: np.uint64


@compilable
def label_of_point(table: Integers) -> Integers:
    labels, start = np.empty(SCALE, np.uint16), 0
    for label in range(len(table)):
        labels[start : table[label]], start = label, table[label]
    return labels


@compilable
def _labels(
    padded: bytes,
    table: Integers,
    ends: Integers,
    window_bits: int,
    offset_bits: int,
    offset_key: np.uint64,
    label_key: np.uint64,
) -> Integers:
    """Each agent's. `padded` is the payload after two zero bytes."""
    data, last, own_bits = (
        np.frombuffer(padded, np.uint8).astype(np.int64),
        ends[1:] - 1,
        ends[1:] - ends[:-1],
    )
    # words[j] is the three bytes that end with byte j of the payload.
    words = data[:-2] << 16 | data[1:-1] << 8 | data[2:]
    windows = words[last >> 3] >> (7 - (last & 7)) & ((1 << window_bits) - 1)
    nodes = strides(offset_key, len(last), offset_bits) + (windows >> own_bits)
    points = draws_of(label_key, nodes.view(np.uint64), SCALE_BITS)
    points = points + (windows << (SCALE_BITS - own_bits)) & SCALE - 1
    is_few = len(points) < _TABLE_PAYS_FROM_DRAWS
    labels: Integers = (
        np.searchsorted(table, points, side="right").astype(np.int32)
        if is_few
        else label_of_point(table)[points].astype(np.int32)
    )
    return labels


@lru_cache(maxsize=4)
def _layout(
    agents: int, payload_bits: int, for_one: int, shortest: int, longest: int
) -> tuple[Integers, int, int]:
    """A trellis's `ends`, `window_bits` and `offset_bits`."""
    window_bits = min(longest, max(shortest, for_one - index_bits(agents)))
    window_bits = max(window_bits, -(-payload_bits // agents) + 2)
    # Without a lead the first agents would have too few paths to choose from.
    lead_bits = max(1, min(window_bits // 2 - 1, payload_bits // 4))
    ends = lead_bits + np.arange(agents + 1) * (payload_bits - lead_bits) // agents
    return ends, window_bits, min(_LONGEST_OFFSET_BITS, index_bits(agents) + 1)


@lru_cache(maxsize=1)
def trellis_of(shared: SharedRound) -> Trellis:
    """An encoder decodes what it has just made, and so asks again."""
    agents, payload_bits = shared.agents, 8 * shared.allowance_bytes
    if payload_bits <= 0:
        raise Invalid("the frame is a trellis path, and the frame cap leaves no room for one")
    if payload_bits > agents * (LONGEST_WINDOW_BITS - 2):
        raise Invalid("the frame is a trellis path at a budget that has room for raw actions")
    for_one, shortest, longest = shared.setup.window_bits
    if shared.state.fleet:
        # Most labels mean "keep", so a search needs more of them to find the changes it wants.
        longest = min(longest + 2, LONGEST_WINDOW_BITS)
    table = (marginal := cited_marginal(shared)).table
    if fleet := shared.state.fleet:
        table = fleet.steps.table if fleet.goes_by_steps(marginal) else table
        table = np.append(table * fleet.changing >> SCALE_BITS, SCALE)
    return Trellis(
        table,
        *_layout(agents, payload_bits, for_one, shortest, longest),
        np.uint64(shared.key(Purpose.TRELLIS_OFFSET)),
        np.uint64(shared.key(Purpose.TRELLIS_LABEL)),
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
    actions = _labels(bytes(2) + payload, *trellis_of(shared))
    if not (fleet := shared.state.fleet):
        return Decoded(actions, shared.state.model.after(actions))
    shares, keeps = cited_shares(shared), actions == shared.action_count
    drawn = (actions + label_bases(shared, fleet)) % shared.action_count
    clusters, drawn = np.where(keeps, fleet.standing, drawn), drawn[~keeps]
    actions = shares.sample(clusters, shared.key(Purpose.SAMPLE))
    return Decoded(actions, shares.after(drawn), fleet=fleet.after(clusters, len(drawn)))
