"""Rewards on the link, with nothing lost, at about their entropy. NaN is an agent with none."""

import math
from functools import cache

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes import tabled
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.codes.masks import (
    read_mask,
    read_mask_unless_full,
    write_full_mask,
    write_mask,
)
from bitbandit_protocol.codes.numbers import read_numbers, write_numbers
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.codes.range_code import Code, Interval, read_symbols, write_symbols

# The forms' codewords.
_ONES, _CODED_ONES, _NUMBERS, _REPEATED = "0", "10", "110", "111"
_CHANCE_BITS = 5
_ZERO_AND_ONE: Floats = np.array([0.0, 1.0])
# Range coding is slow without a compiler. It is tried up to this many, or if it saves a third.
_FEW = 4096
# Below this share a list of positions is as short. Chances must also be uneven enough to pay for
# the form's own 12 bits or so: being d agents from even saves about 3 * d^2 / count bits.
_RARE, _TABLE_COST = 0.1, 4
_GLIMPSED = 4 * tabled.MOST_SYMBOLS


def _coded(writer: BitWriter, symbols: Integers | Floats, code: Code) -> bytes:
    return writer.to_bytes() + write_symbols(symbols.astype(np.int32), code, 2**40)[0]


@cache
def _ones_code(chance: int) -> Code:
    return Code(
        (np.array([0, SCALE - (2 * chance + 1 << 15 - _CHANCE_BITS), SCALE]),), Interval(0, SCALE)
    )


@compilable
def _census(rewards: Floats) -> tuple[int, int, int]:
    """How many are missing, how many are 0, and how many are 1."""
    missing, zeros = np.count_nonzero(np.isnan(rewards)), np.count_nonzero(rewards == 0)
    return int(missing), int(zeros), int(np.count_nonzero(rewards == 1))


def with_exact_rewards(head: BitWriter, rewards: Floats) -> bytes:
    """`head`, and then the rewards in their shortest form."""
    (missing, zeros, ones), values = _census(rewards), rewards
    if missing:
        write_mask(head, present := ~np.isnan(rewards))
        values = rewards[present]
    else:
        write_full_mask(head)
    is_binary = zeros + ones == len(values)
    if is_binary and _codes_ones(len(values), ones):
        chance = (ones << _CHANCE_BITS) // len(values)
        head.write_bits(_CODED_ONES)
        head.write(chance, _CHANCE_BITS)
        return _coded(head, values, _ones_code(chance))
    if is_binary:
        head.write_bits(_ONES)
        write_mask(head, values != 0)
        return head.to_bytes()
    write_mask(writer := _begun(head, _NUMBERS), nonzero := values != 0)
    write_numbers(writer, values[nonzero])
    plain = writer.to_bytes()
    return min(plain, _as_repeated(head, values, len(plain)) or plain, key=len)


def _codes_ones(count: int, successes: int) -> bool:
    """A mask does about as well at even chances, and when one kind is rare."""
    rarer = min(successes, count - successes)
    return count <= _FEW and _RARE * count < rarer < count / 2 - math.sqrt(_TABLE_COST * count)


def _begun(head: BitWriter, form: str) -> BitWriter:
    """A copy of `head`, so that another form can be tried too."""
    (writer := BitWriter()).write_bits(head.bits)
    writer.write_bits(form)
    return writer


def _as_repeated(head: BitWriter, values: Floats, to_beat: int) -> bytes | None:
    if len(np.unique(values[:_GLIMPSED])) > min(tabled.MOST_SYMBOLS, len(values) // 2):
        return None
    distinct, symbols, counts = np.unique(values + 0.0, return_inverse=True, return_counts=True)
    if len(distinct) > tabled.MOST_SYMBOLS:
        return None
    (writer := _begun(head, _REPEATED)).write_count(len(distinct) - 1)
    write_numbers(writer, distinct)
    levels = tabled.levels_of(counts, width := tabled.level_bits(len(values)))
    writer.write_array(levels, width)
    size = (len(writer.bits) + counts @ tabled.lengths_of(levels)) / 8
    if size > (to_beat if len(values) <= _FEW else to_beat * 2 / 3):
        return None
    return _coded(writer, symbols, tabled.code_of(levels))


def read_exact_rewards(reader: BitReader, agents: int) -> Floats:
    """They run to the end of the reader."""
    present = read_mask_unless_full(reader, agents)
    count, form = agents if present is None else int(np.count_nonzero(present)), ""
    while form not in (_ONES, _CODED_ONES, _NUMBERS, _REPEATED):
        form += "01"[reader.read(1)]
    values: Floats
    if form in (_ONES, _NUMBERS):
        values = (nonzero := read_mask(reader, count)).astype(np.float64)
        if form == _NUMBERS:
            if not nonzero.any():
                raise reader.malformed("it has a list of no numbers")
            values[nonzero] = read_numbers(reader, int(np.count_nonzero(nonzero)))
        reader.finish()
    else:
        if form == _CODED_ONES:
            distinct = _ZERO_AND_ONE
            code = _ones_code(reader.read(_CHANCE_BITS))
        else:
            distinct = read_numbers(reader, reader.read_count(tabled.MOST_SYMBOLS - 1) + 1)
            code = tabled.code_of(
                reader.read_array(len(distinct), tabled.level_bits(count)).astype(np.int64)
            )
        tabled.skip_padding(reader)
        values = distinct.take(read_symbols(reader.read_rest(), code, count, False))
    if present is None:
        return values
    (rewards := np.full(agents, np.nan))[present] = values
    return rewards
