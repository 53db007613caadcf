"""The indices payload: a cluster index for each agent, range-coded under the tracked shares.

Each action is a cluster, so every action can be named in every round and no codebook is sent. If
the bits run out, the agents who are left all join one cluster.
"""

from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.codes.randomness import SCALE, Purpose, scattered_order
from bitbandit_protocol.codes.range_code import (
    Code,
    Interval,
    first_point,
    read_symbols,
    write_symbols,
)
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.payloads.marginal import floored_bounds
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound
from bitbandit_protocol.payloads.shares import Shares


class Table(IntEnum):
    """What the indices are coded under. With a choice, the shares cannot trap themselves."""

    TRACKED = 0
    # Flatter, so that rare clusters can become common.
    SQUARE_ROOT = 1
    # All actions alike: raw actions, for as many agents as fit.
    ACTIONS_ALIKE = 2
    # The even cluster and the commonest action change places.
    SWAPPED = 3


class Mode(NamedTuple):
    table: Table
    # Whether agents with no index sample the marginal, or join the first agent's cluster.
    rest_samples: bool = False


# Each mode's share of the payload's first interval, in 32nds.
_MODE_SHARES = {
    Mode(Table.TRACKED): 22,
    Mode(Table.TRACKED, True): 2,
    Mode(Table.SQUARE_ROOT): 1,
    Mode(Table.SQUARE_ROOT, True): 1,
    Mode(Table.ACTIONS_ALIKE): 2,
    Mode(Table.ACTIONS_ALIKE, True): 2,
    Mode(Table.SWAPPED): 1,
    Mode(Table.SWAPPED, True): 1,
}
_STOPS = accumulate((share * SCALE // 32 for share in _MODE_SHARES.values()), initial=0)
_INTERVALS = dict(zip(_MODE_SHARES, map(Interval._make, pairwise(_STOPS)), strict=True))
# The mode of a payload that starts in each 32nd, and each mode's bits by table and `rest_samples`.
_MODE_AT = [mode for mode, share in _MODE_SHARES.items() for _ in range(share)]
MODE_BITS = np.log2(32 / np.array(list(_MODE_SHARES.values()))).reshape(-1, 2)
# One byte has room for its mode and one of this many actions.
_ONE_BYTE_ACTIONS = 14


def cited_shares(shared: SharedRound) -> Shares:
    if not isinstance(shared.state.model, Shares):
        raise Invalid("the frame holds range-coded indices, and this bandit does not use them")
    return shared.state.model


def bounds_of(shared: SharedRound, table: Table) -> Integers:
    """Where each cluster's part of SCALE starts, and where the last one stops."""
    named = cited_shares(shared).named
    return table_bounds(named.weights, int(table), first_named(shared)) if table else named.bounds


def first_named(shared: SharedRound) -> int:
    """One byte names only a few actions, from this one on, so that each comes within reach now
    and then. It is -1 if all can be named.
    """
    if shared.allowance_bytes == 1 and shared.action_count > _ONE_BYTE_ACTIONS:
        return shared.key(Purpose.ROTATION) % shared.action_count
    return -1


@compilable
def table_bounds(weights: Integers, table: int, first_named: int) -> Integers:
    even, weights = len(weights) - 1, weights.copy()
    if table == Table.SQUARE_ROOT:
        # A double's square root, rounded down, is exact for whole numbers of this size.
        weights = np.sqrt(weights).astype(np.int64)
    elif table == Table.SWAPPED:
        top = weights[:even].argmax()
        weights[even], weights[top] = weights[top], weights[even]
    elif table == Table.ACTIONS_ALIKE and first_named >= 0:
        weights = ((np.arange(even + 1) - first_named) % even < _ONE_BYTE_ACTIONS).astype(np.int64)
        weights[even] = 0
    elif table == Table.ACTIONS_ALIKE:
        bounds = np.arange(even + 2) * (SCALE - 1) // even
        bounds[-1] = SCALE
        return bounds
    return floored_bounds(weights)


def agent_order(shared: SharedRound) -> Integers:
    """The order of the indices, so that those who are cut off are a fair sample of the round."""
    return scattered_order(shared.agents, shared.key(Purpose.ROTATION))


def _code(shared: SharedRound, mode: Mode) -> Code:
    return Code((bounds_of(shared, mode.table),), _INTERVALS[mode])


def write_indices(shared: SharedRound, mode: Mode, clusters: Integers) -> tuple[bytes, int]:
    """`clusters` are in `agent_order`. Returns the payload, and how many of them it holds."""
    return write_symbols(clusters, _code(shared, mode), shared.allowance_bytes)


@compilable
def _placed(indices: Integers, order: Integers, rest: int) -> tuple[Integers, int]:
    """Each agent's cluster, and the highest of them."""
    clusters = np.full(len(order), rest, np.int32)
    clusters[order[: len(indices)]] = indices
    return clusters, clusters.max()


def read_indices(shared: SharedRound, payload: bytes) -> Decoded:
    if not shared.allowance_bytes:
        raise Invalid("the frame holds indices, and the frame cap leaves no room for them")
    shares, mode = cited_shares(shared), _MODE_AT[first_point(payload) * 32 // SCALE]
    full = len(payload) == shared.allowance_bytes
    indices = read_symbols(payload, _code(shared, mode), shared.agents, full)
    rest = shares.marginal_cluster if mode.rest_samples or not len(indices) else indices.item(0)
    clusters, highest = _placed(indices, agent_order(shared), rest)
    is_mixed = highest >= shared.action_count
    actions = shares.sample(clusters, shared.key(Purpose.SAMPLE)) if is_mixed else clusters
    return Decoded(actions, shares.after(indices, shared.agents), clusters, shares)
