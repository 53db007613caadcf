"""Choosing which agents of a fleet move, and where to, within a number of bits.

A move costs its gap and its new cluster's index. An agent moves if it gains more than a price times
that cost. If moves are plenty, it pays to take them close together and stop when the bits run out.
"""

import math
from functools import cache

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import Choices
from bitbandit_decision_maker.coding.fleet.keeping import Keeping
from bitbandit_decision_maker.kernels import inlined, kernel
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS
from bitbandit_protocol.payloads.fleet import LEVELS
from bitbandit_protocol.payloads.indices import agent_order
from bitbandit_protocol.payloads.moves import (
    END_PARTS,
    TABLES,
    MoveMode,
    cited_fleet,
    cluster_code,
    gap_bounds,
    intervals,
    low_bits,
    write_moves,
)
from bitbandit_protocol.payloads.shared_round import SharedRound

# Plans are compared on this many of the agents who would gain by a move.
_SAMPLED_AGENTS = 128
_SAMPLED_SCORES = 2**15
# Prices of a bit, as shares of those agents' mean gain.
_PRICES = np.array([0, *(0.01 * 1.6 ** np.arange(12))])
# The whole round is then tried at these multiples of the plan's price.
_NEARBY_PRICES = 1.15 ** np.arange(-5, 6)
# Leaving a barred action counts as this many typical gains, so that sums stay exact.
_MOST_GAINS = 1e3
_END_BITS = math.log2(SCALE / END_PARTS)


def _lengths(bounds: Integers) -> Floats:
    lengths: Floats = SCALE_BITS - np.log2(bounds[1:] - bounds[:-1])
    return lengths


@cache
def _gap_lengths() -> Floats:
    """By level and by a gap's high part, its bits with those of the low part."""
    return np.array([_lengths(gap_bounds(level))[1:] + low_bits(level) for level in range(LEVELS)])


@cache
def _gap_lines() -> Floats:
    """By level: a gap's bits as a straight line, with those of no gap and those an agent."""
    lengths, sizes = _gap_lengths(), 2.0 ** np.array(list(map(low_bits, range(LEVELS))))
    slopes = (lengths[:, 1] - lengths[:, 0]) / sizes
    return np.column_stack((lengths[:, 0] - slopes * (sizes - 1) / 2, slopes))


@cache
def _mode_lengths(last_level: int, pins: bool) -> Floats:
    """By table and level."""
    modes = intervals(last_level)
    spans = [[modes[MoveMode(level, table, pins)] for level in range(LEVELS)] for table in TABLES]
    lengths: Floats = SCALE_BITS - np.log2(np.diff(spans)[..., 0])
    return lengths


def move_payload(shared: SharedRound, keeping: Keeping) -> tuple[bytes, bool]:
    """The payload, and whether it holds every move that is worth making."""
    order, last_level = agent_order(shared), cited_fleet(shared).level
    groups, kept = keeping.groups.take(order), keeping.scores_of(keeping.standing).take(order)
    most = _MOST_GAINS * keeping.gain
    places = _restless(keeping.choices[0], groups, kept, most)
    pins = keeping.pins and bool((keeping.standing >= shared.action_count).any())
    if not len(places):
        return write_moves(shared, MoveMode(last_level, pins=pins), places, places), True
    codes = [cluster_code(shared, table) for table in TABLES]
    lengths = np.array([_lengths(bounds) for bounds, _ in codes])
    bases = np.array([bases[order.take(places)] for _, bases in codes])
    rooms = 8 * shared.allowance_bytes - _mode_lengths(last_level, pins)
    size = min(_SAMPLED_AGENTS, _SAMPLED_SCORES // shared.action_count)
    sample = places[:: (step := -(-len(places) // size))]
    table, level, price = _plan(
        keeping.choices,
        (groups[sample], kept[sample], bases[:, ::step].copy(), len(places) / len(sample)),
        lengths,
        _gap_lines(),
        rooms,
        int(places[-1]),
    )
    chosen, clusters = _choose(
        keeping.choices,
        (groups[places], kept[places], bases[table], places),
        lengths[table],
        _gap_lengths()[level],
        low_bits(level),
        price,
        rooms[table, level],
    )
    mode = MoveMode(level, TABLES[table], pins)
    payload = write_moves(shared, mode, places[chosen], clusters[chosen])
    return payload, not price and len(chosen) == len(places)


@kernel
def _restless(draws: Floats, groups: Integers, kept: Floats, most: float) -> Integers:
    """The agents who would gain by a move. `kept` is raised where that gain is over `most`."""
    places, count = np.empty(len(groups), np.int32), 0
    for agent, group in enumerate(groups):
        top = draws[group, 0]
        for action in range(1, draws.shape[1]):
            top = max(top, draws[group, action])
        kept[agent] = max(kept[agent], top - most)
        places[count] = agent
        count += top > kept[agent]
    return places[:count]


@inlined
def _best_move(
    choices: Choices, group: int, base: int, lengths: Floats, price: float
) -> tuple[int, float, float, float]:
    """The cluster, its score, its index's bits, and the bits that the agent is charged."""
    draws, context_of_group, evens, caps = choices
    context, even = context_of_group[group], draws.shape[1]
    place, score, spent, charged = even, np.float64(evens[context]), lengths[even], lengths[even]
    for action in range(even):
        bits = lengths[action - base + even * (action < base)]
        capped = min(bits, caps[context, action])
        if draws[group, action] - price * capped > score - price * charged:
            place, score, spent, charged = action, np.float64(draws[group, action]), bits, capped
    return place, score, np.float64(spent), np.float64(charged)


@kernel
def _plan(
    choices: Choices,
    sample: tuple[Integers, Floats, Integers, float],
    lengths: Floats,
    gap_lines: Floats,
    rooms: Floats,
    span: int,
) -> tuple[int, int, float]:
    """The table, level and price that gain most, and of those the one that spends least."""
    groups, kept, bases, weight = sample
    count, mean_gain = len(groups), 0.0
    gains, spent, charged = np.empty(count), np.empty(count), np.empty(count)
    best, best_worth = (0, 0, 0.0), -np.inf
    for share in _PRICES:
        price, fits = share * mean_gain, False
        for table in range(len(lengths)):
            for agent in range(count):
                _, score, spent[agent], charged[agent] = _best_move(
                    choices, groups[agent], bases[table, agent], lengths[table], price
                )
                gains[agent] = score - kept[agent]
            for level in range(len(gap_lines)):
                each, slope, gain, bits = gap_lines[level, 0], gap_lines[level, 1], 0.0, 0.0
                for agent in range(count):
                    moves = gains[agent] > price * (charged[agent] + each - slope)
                    gain, bits = (
                        gain + moves * gains[agent],
                        bits + moves * (spent[agent] + each - slope),
                    )
                bits, room = weight * bits + slope * span + 1e-9, rooms[table, level]
                worth = (
                    gain * min(1.0, room / bits) * (1 - 1e-6 * (bits - room) / (bits + abs(room)))
                )
                fits |= bits <= room
                if worth > best_worth:
                    best, best_worth = (table, level, price), worth
        if fits and not share:
            break
        mean_gain = mean_gain or gains.mean()
    return best


@kernel
def _choose(
    choices: Choices,
    restless: tuple[Integers, Floats, Integers, Integers],
    lengths: Floats,
    gap_lengths: Floats,
    shift: int,
    price: float,
    room: float,
) -> tuple[Integers, Integers]:
    """Which of the restless agents move, and each one's best cluster."""
    groups, kept, bases, places = restless
    count, spent = len(groups), np.empty(len(groups))
    clusters, gains, rates = np.empty(count, np.int32), np.empty(count), np.empty(count)
    for agent in range(count):
        clusters[agent], score, spent[agent], charged = _best_move(
            choices, groups[agent], bases[agent], lengths, price
        )
        gains[agent] = score - kept[agent]
        rates[agent] = gains[agent] / (charged + gap_lengths[0])
    best, chosen, best_count, best_gain = (
        np.empty(count, np.int32),
        np.empty(count, np.int32),
        0,
        0.0,
    )
    for factor in _NEARBY_PRICES:
        left, gain, last, taken = room, 0.0, -1, 0
        for agent in range(count):
            high = places[agent] - last - 1 >> shift
            if left < _END_BITS or high >= len(gap_lengths):
                break
            bits = gap_lengths[high] + spent[agent]
            if rates[agent] > factor * price and bits <= left:
                left, gain, last = left - bits, gain + gains[agent], places[agent]
                chosen[taken], taken = agent, taken + 1
        if gain > best_gain:
            best, chosen, best_count, best_gain = chosen, best, taken, gain
        if not price:
            break
    return best[:best_count], clusters
