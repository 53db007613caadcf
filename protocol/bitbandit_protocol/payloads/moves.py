"""The moves payload: agents keep their clusters, and it lists those who move.

A move is three range-coded symbols: the high and the low part of the gap since the last move, and
the new cluster. Gaps are taken to be geometric, with a mean that the mode's level sets.
"""

from functools import cache
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.codes.randomness import SCALE, Purpose
from bitbandit_protocol.codes.range_code import (
    Code,
    Interval,
    first_point,
    read_symbols,
    write_symbols,
)
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.payloads.fleet import LEVELS, Fleet
from bitbandit_protocol.payloads.indices import Table, agent_order, bounds_of, cited_shares
from bitbandit_protocol.payloads.marginal import floored_bounds
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound

TABLES = (Table.TRACKED, Table.ACTIONS_ALIKE)
# The part of SCALE of the symbol that ends the list.
END_PARTS = SCALE // 32
# How likely each mode is taken to be. Any other change of level, or choice, has the weight 1.
_WEIGHT_BY_CHANGE_OF_LEVEL, _TRACKED_WEIGHT, _NO_PINS_WEIGHT = {0: 32, 1: 8}, 3, 15
# A gap's high part is below this, and each is rarer than the last by these sixteenths.
HIGH_PARTS = 512
_RATIOS = (1, 4, 8, 12)


class MoveMode(NamedTuple):
    level: int
    table: Table = Table.TRACKED
    # Whether agents who sample in this round then keep the action that they drew.
    pins: bool = False


def low_bits(level: int) -> int:
    return max(0, level - len(_RATIOS) + 1)


@cache
def gap_bounds(level: int) -> Integers:
    """Symbol 0 ends the list, and symbol h + 1 is the high part h."""
    ratio, spare = _RATIOS[min(level, len(_RATIOS) - 1)], SCALE - END_PARTS - HIGH_PARTS
    left = accumulate(range(HIGH_PARTS), lambda rest, _: rest * ratio >> 4, initial=spare)
    # What is left falls to 0 long before the last, so the bounds end at SCALE.
    return np.array([0, *(END_PARTS + high + spare - rest for high, rest in enumerate(left))])


@cache
def intervals(last_level: int) -> dict[MoveMode, Interval]:
    """The last level comes first, so that an empty payload moves nobody."""
    levels = [(last_level + step) % LEVELS for step in range(LEVELS)]
    weights = {
        MoveMode(level, table, pins): _WEIGHT_BY_CHANGE_OF_LEVEL.get(abs(level - last_level), 1)
        * (_TRACKED_WEIGHT if table == Table.TRACKED else 1)
        * (1 if pins else _NO_PINS_WEIGHT)
        for level, table, pins in product(levels, TABLES, (False, True))
    }
    total = sum(weights.values())
    stops = (running * SCALE // total for running in accumulate(weights.values(), initial=0))
    return dict(zip(weights, map(Interval._make, pairwise(stops)), strict=True))


def cited_fleet(shared: SharedRound) -> Fleet:
    if shared.state.fleet is None:
        raise Invalid("the frame lists moves, and its state does not remember the agents")
    return shared.state.fleet


def cluster_code(shared: SharedRound, table: Table) -> tuple[Integers, Integers]:
    """The bounds of a move's last symbol, and the action that each agent's symbols count from."""
    fleet = cited_fleet(shared)
    if table == Table.TRACKED and fleet.goes_by_steps(cited_shares(shared).marginal):
        return floored_bounds(np.concatenate((fleet.steps.weights, [0]))), fleet.bases
    return bounds_of(shared, table), np.zeros(shared.agents, np.int32)


@compilable
def _turned(symbols: Integers, places: Integers, action_count: int) -> Integers:
    turns = (symbols + places) % action_count - symbols
    turned: Integers = symbols + turns * (symbols < action_count)
    return turned


def _code(shared: SharedRound, mode: MoveMode, bounds: Integers) -> Code:
    lows = np.arange(0, SCALE + 1, SCALE >> low_bits(mode.level))
    tables = gap_bounds(mode.level), lows, bounds
    return Code(tables, intervals(cited_fleet(shared).level)[mode], END_PARTS, has_end=True)


@compilable
def _symbols(
    places: Integers, clusters: Integers, bases: Integers, shift: int, action_count: int
) -> Integers:
    """Three for each move: its gap's high part, the low part, and its cluster. Then the end."""
    symbols, last = np.zeros(3 * len(places) + 1, np.int32), -1
    for move, turned in enumerate(_turned(clusters, -bases, action_count)):
        gap, last = places[move] - last - 1, places[move]
        symbols[3 * move], symbols[3 * move + 1] = (gap >> shift) + 1, gap & (1 << shift) - 1
        symbols[3 * move + 2] = turned
    return symbols


@compilable
def _places(symbols: Integers, shift: int) -> Integers:
    whole = symbols[: len(symbols) // 3 * 3].astype(np.int64)
    places: Integers = ((whole[::3] - 1 << shift) + whole[1::3] + 1).cumsum() - 1
    return places


def write_moves(shared: SharedRound, mode: MoveMode, places: Integers, clusters: Integers) -> bytes:
    """`places` rise, in `agent_order`. The last moves are left out if they do not fit."""
    (bounds, bases), shift = cluster_code(shared, mode.table), low_bits(mode.level)
    places, clusters = places.astype(np.int32), clusters.astype(np.int32)
    own_bases, code = bases.take(agent_order(shared).take(places)), _code(shared, mode, bounds)
    symbols = _symbols(places, clusters, own_bases, shift, shared.action_count)
    while True:
        payload, written = write_symbols(symbols, code, shared.allowance_bytes)
        if written >= len(symbols) - 1:
            return payload
        symbols = np.append(symbols[: written // 3 * 3], np.int32(0))


def read_moves(shared: SharedRound, payload: bytes) -> Decoded:
    shares, fleet, point = cited_shares(shared), cited_fleet(shared), first_point(payload)
    mode = next(mode for mode, each in intervals(fleet.level).items() if point < each.stop)
    (bounds, bases), full = cluster_code(shared, mode.table), len(payload) == shared.allowance_bytes
    symbols = read_symbols(payload, _code(shared, mode, bounds), 3 * shared.agents, full)
    places = _places(symbols, low_bits(mode.level))
    if len(places) and places[-1] >= shared.agents:
        raise Invalid(f"the frame is malformed: it moves an agent past the {shared.agents}th")
    clusters, agents = fleet.standing.copy(), agent_order(shared).take(places)
    clusters[agents] = moved = _turned(
        symbols[2::3].copy(), bases.take(agents), shared.action_count
    )
    actions = shares.sample(clusters, shared.key(Purpose.SAMPLE))
    fleet = fleet.after(actions if mode.pins else clusters, len(moved), mode.level)
    return Decoded(actions, shares.after(moved), clusters, shares, fleet=fleet)
