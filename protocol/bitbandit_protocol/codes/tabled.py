"""Symbols under a table of their own frequencies, which goes before them. They end a message."""

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.bits import BitReader
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS
from bitbandit_protocol.codes.range_code import Code, Interval

MOST_SYMBOLS = 4096


def level_bits(count: int) -> int:
    """The width of each entry in the table for this many symbols in all."""
    return 4 if count < 1024 else 5


def levels_of(counts: Integers, width: int) -> Integers:
    """Frequencies in half octaves, with the commonest at the top."""
    top = (1 << width) - 1
    levels: Integers = np.rint(top + 2 * np.log2(counts / counts.max())).clip(0).astype(np.int64)
    return levels


def bounds_of(levels: Integers) -> Integers:
    totals = np.append(0, (2 + (levels & 1) << (levels >> 1)).cumsum())
    bounds: Integers = totals * (SCALE - len(levels)) // totals[-1] + np.arange(len(totals))
    return bounds


def lengths_of(levels: Integers) -> Floats:
    lengths: Floats = SCALE_BITS - np.log2(np.diff(bounds_of(levels)))
    return lengths


def code_of(levels: Integers, reserve: int = 0) -> Code:
    return Code((bounds_of(levels),), Interval(0, SCALE), reserve)


def skip_padding(reader: BitReader) -> None:
    if reader.read(reader.left_bits % 8):
        raise reader.malformed("its pad bits are not zero")
