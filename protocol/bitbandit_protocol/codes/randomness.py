"""Shared randomness: SplitMix64 in counter mode, keyed by seed, round and purpose.

Integers only, so that both ends draw the same numbers on any machine.
"""

import math
from enum import IntEnum
from functools import lru_cache

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.compilable import compilable

SCALE_BITS = 16
SCALE = 1 << SCALE_BITS

_MASK = 2**64 - 1
_STEP = 0x9E3779B97F4A7C15
_FIRST_FACTOR = 0xBF58476D1CE4E5B9
_SECOND_FACTOR = 0x94D049BB133111EB


class Purpose(IntEnum):
    SAMPLE = 0
    ROTATION = 1
    TRELLIS_OFFSET = 2
    TRELLIS_LABEL = 3
    UNIFORM_AGENT = 4
    UNIFORM_ACTION = 5
    # The decision maker's own draws, which the controller never needs.
    LEARNER = 6
    ENCODER = 7
    # Shared again.
    ROUNDING = 8
    SIMULATION = 9


def word(key: int, counter: int) -> int:
    """Output number `counter`, from 0, of SplitMix64 seeded with `key`."""
    value = (key + (counter + 1) * _STEP) & _MASK
    value = ((value ^ value >> 30) * _FIRST_FACTOR) & _MASK
    value = ((value ^ value >> 27) * _SECOND_FACTOR) & _MASK
    return value ^ value >> 31


@lru_cache(maxsize=64)
def round_key(seed: int, round_number: int, purpose: Purpose) -> int:
    return word(_round_seed(seed, round_number), purpose)


_round_seed = lru_cache(maxsize=16)(word)


def draws(key: int, counters: Integers, bits: int = SCALE_BITS) -> Integers:
    """The top `bits` bits, 31 at most, of `word(key, counter)` for each counter."""
    return draws_of(np.uint64(key), counters.astype(np.uint64), bits)


@compilable
def draws_of(key: np.uint64, counters: Integers, bits: int) -> Integers:
    """`draws`, for compiled callers. The counters are unsigned."""
    values = (counters + np.uint64(1)) * np.uint64(_STEP) + key
    values = (values ^ values >> np.uint64(30)) * np.uint64(_FIRST_FACTOR)
    # The last step of `word` leaves its top 31 bits as they are.
    values = (values ^ values >> np.uint64(27)) * np.uint64(_SECOND_FACTOR) >> np.uint64(64 - bits)
    points: Integers = values.view(np.int64)
    return points


@compilable
def strides(key: np.uint64, count: int, bits: int) -> Integers:
    """The top `bits` bits of key + n * STEP for each n below `count`: evenly spread, and cheap."""
    values = np.arange(count).view(np.uint64) * np.uint64(_STEP) + key >> np.uint64(64 - bits)
    points: Integers = values.view(np.int64)
    return points


def cumulative_table(weights: Integers) -> Integers:
    """Running totals rescaled to end exactly at SCALE. A draw picks the first entry above it."""
    totals = weights.cumsum(dtype=np.int64)
    table: Integers = totals * SCALE // totals[-1]
    return table


@lru_cache(maxsize=4)
def _golden_strides(count: int) -> Integers:
    """Twice over, so that a slice may start anywhere."""
    stride = count * 40503 >> 16
    while math.gcd(stride, count) != 1:
        stride += 1
    return np.tile((np.arange(count) * stride % count).astype(np.int32), 2)


def scattered_order(count: int, key: int) -> Integers:
    """Every number below `count`: from a random place, in strides of `count` over the golden ratio.

    Any start of this order is spread evenly, over sorted and over repeating patterns alike.
    The result is shared, so it must not be changed.
    """
    place = key % count
    return _golden_strides(count)[place : place + count]
