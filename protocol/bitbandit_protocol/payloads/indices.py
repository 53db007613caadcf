"""The indices payload: a cluster index for each agent, range-coded under the tracked shares.

Each action is a cluster, so every action can be named in every round and no codebook is sent. If
the bits run out, the agents who are left all join one cluster.
"""

import math
from enum import IntEnum
from functools import cache, lru_cache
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
# One byte has room for its mode and one of this many actions.
_ONE_BYTE_ACTIONS = 14


@cache
def mode_bits(mode: Mode) -> float:
    return math.log2(32 / _MODE_SHARES[mode])


def cited_shares(shared: SharedRound) -> Shares:
    if not isinstance(shared.state.model, Shares):
        raise Invalid("the frame holds range-coded indices, and this bandit does not use them")
    return shared.state.model


def bounds_of(shared: SharedRound, table: Table) -> Integers:
    """Where each cluster's part of SCALE starts, and where the last one stops."""
    shares = cited_shares(shared)
    weights, even = shares.named.weights, shares.even_cluster
    match table:
        case Table.TRACKED:
            return shares.named.bounds
        case Table.SQUARE_ROOT:
            # A double's square root, rounded down, is exact for whole numbers of this size.
            return floored_bounds(np.sqrt(weights).astype(np.int64))
        case Table.ACTIONS_ALIKE if shared.allowance_bytes == 1 and even > _ONE_BYTE_ACTIONS:
            # A few actions, from a random one on, so that each comes within reach now and then.
            window = (
                np.arange(even) - shared.key(Purpose.ROTATION) % even
            ) % even < _ONE_BYTE_ACTIONS
            return floored_bounds(np.append(window, False).astype(np.int64))
        case Table.ACTIONS_ALIKE:
            return _alike_bounds(even)
        case Table.SWAPPED:
            weights, top = weights.copy(), weights[:even].argmax()
            weights[even], weights[top] = weights[top], weights[even]
            return floored_bounds(weights)


@lru_cache(maxsize=16)
def _alike_bounds(action_count: int) -> Integers:
    return np.append(np.arange(action_count + 1) * (SCALE - 1) // action_count, SCALE)


def agent_order(shared: SharedRound) -> Integers:
    """The order of the indices, so that those who are cut off are a fair sample of the round."""
    return scattered_order(shared.agents, shared.key(Purpose.ROTATION))


def _code(shared: SharedRound, mode: Mode) -> Code:
    return Code((bounds_of(shared, mode.table),), _INTERVALS[mode])


def write_indices(shared: SharedRound, mode: Mode, clusters: Integers) -> tuple[bytes, int]:
    """`clusters` are in `agent_order`. Returns the payload, and how many of them it holds."""
    return write_symbols(clusters, _code(shared, mode), shared.allowance_bytes)


@compilable
def _place(clusters: Integers, order: Integers, indices: Integers) -> None:
    clusters[order[: len(indices)]] = indices


def read_indices(shared: SharedRound, payload: bytes) -> Decoded:
    if not shared.allowance_bytes:
        raise Invalid("the frame holds indices, and the frame cap leaves no room for them")
    shares, point = cited_shares(shared), first_point(payload)
    mode = next(mode for mode, interval in _INTERVALS.items() if point < interval.stop)
    full = len(payload) == shared.allowance_bytes
    indices = read_symbols(payload, _code(shared, mode), shared.agents, full)
    rest = shares.marginal_cluster if mode.rest_samples or not len(indices) else indices[0]
    clusters = np.full(shared.agents, rest, np.int32)
    _place(clusters, agent_order(shared), indices)
    actions = shares.sample(clusters, shared.key(Purpose.SAMPLE))
    return Decoded(actions, shares.after(indices, shared.agents), clusters, shares)
