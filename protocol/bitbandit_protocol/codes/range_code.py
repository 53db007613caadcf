"""A range coder: symbols at their ideal lengths, cut off where the payload ends.

The payload is a binary fraction, and each symbol narrows an interval around it. A table gives each
symbol its part of SCALE. Symbols stop where the interval would be too narrow for the payload's
digits to point into, so a cut costs no bits to signal. Symbols use the tables in turn.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.compilable import compilable_loop
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS

# The interval's width is kept from this to 2^32, by taking in a byte at a time.
_LEAST_WIDTH = 1 << 24
# A reader first indexes each table in 2^8 steps, or in fewer if it has few symbols to read.
_STEP_BITS, _FEW_STEP_BITS, _FEW_SYMBOLS = 8, 5, 256


class Interval(NamedTuple):
    """Where the symbols start, in parts of SCALE. Its choice can say which table they use."""

    start: int
    stop: int


@compilable_loop
def _write(
    symbols: Any, bounds: Any, turns: int, reserve: int, first: Any, size: int, data: Any
) -> int:
    """Fills `data`, which has 5 spare bytes, and returns how many of the symbols fit in `size`."""
    position, written = 4, 0
    low, width = first[0] << SCALE_BITS, first[1] - first[0] << SCALE_BITS
    for symbol in symbols:
        unit = width >> SCALE_BITS
        narrowed = unit * (bounds[symbol + 1] - bounds[symbol])
        if position > size:
            needed = min(narrowed, unit * (SCALE if written % turns else reserve))
            if needed >> 8 * (position - size) == 0:
                break
        low, width, written = low + unit * bounds[symbol], narrowed, written + 1
        while width < _LEAST_WIDTH:
            # A byte leaves the top of `low`, with any carry into those before it.
            place, carry = position - 4, low >> 24
            while carry:
                carry += data[place]
                data[place], carry, place = carry & 0xFF, carry >> 8, place - 1
            low, width, position = (low & 0xFFFFFF) << 8, width << 8, position + 1
    # The interval's first point that has no digit past the end, or sooner if one has fewer.
    step = 1 << (32 if written == len(symbols) else 8 * max(0, position - size))
    while -low % step >= width:
        step >>= 8
    place, carry = position - 1, low + -low % step
    while carry:
        carry += data[place]
        data[place], carry, place = carry & 0xFF, carry >> 8, place - 1
    return written


@compilable_loop
def _read(
    data: bytes, bounds: Any, turns: int, reserve: int, first: Any, size: int, end: int, out: Any
) -> int:
    """Fills `out`, and returns how many symbols there are before the cut or the symbol `end`."""
    position, length, last_point, turn, value = 4, len(data), SCALE - 1, 0, 0
    for place in range(4):
        value = value << 8 | (data[place] if place < length else 0)
    value, width = value - (first[0] << SCALE_BITS), first[1] - first[0] << SCALE_BITS
    # The symbol at evenly spaced points of each table, from which a search starts.
    step_bits = _FEW_STEP_BITS if len(out) < _FEW_SYMBOLS else _STEP_BITS
    steps, shift = 1 << step_bits, SCALE_BITS - step_bits
    near, symbol = [0] * (turns * steps), 0
    for step in range(turns * steps):
        if step and not step & steps - 1:
            while bounds[symbol] < SCALE:
                symbol += 1
            symbol += 1
        while bounds[symbol + 1] <= (step & steps - 1) << shift:
            symbol += 1
        near[step] = symbol
    for place in range(len(out)):
        unit = width >> SCALE_BITS
        point = value // unit
        if point > last_point:
            point = last_point
        symbol = near[turn << step_bits | point >> shift]
        while bounds[symbol + 1] <= point:
            symbol += 1
        start = bounds[symbol]
        value, width = value - unit * start, unit * (bounds[symbol + 1] - start)
        if symbol == end or (
            position > size
            and min(width, unit * (SCALE if turn else reserve)) >> 8 * (position - size) == 0
        ):
            return place
        turn = turn + 1 if turn + 1 < turns else 0
        if value >= width:
            value = width - 1
        out[place] = symbol
        while width < _LEAST_WIDTH:
            value = value << 8 | (data[position] if position < length else 0)
            width, position = width << 8, position + 1
    return len(out)


class Code(NamedTuple):
    """Each table's symbol s has the parts from `table[s]` up to `table[s + 1]`.

    After a cut, a reader may find a few more symbols in the last bits. A `reserve` stops that: the
    cut then comes as soon as a symbol of that many parts would not fit in the first table's turn.
    """

    tables: tuple[Integers, ...]
    first: Interval
    reserve: int = 0
    # Whether symbol 0 of the first table ends the list.
    has_end: bool = False

    def laid_out(self) -> tuple[Integers, int, int, tuple[int, int]]:
        """For the loops: the tables end to end, their number, the reserve and `first`."""
        tables, (start, stop), reserve, _ = self
        bounds = tables[0] if len(tables) == 1 else np.concatenate(tables)
        return bounds, len(tables), reserve or SCALE, (start, stop)

    def starts(self, symbols: int) -> Integers:
        """For each of these symbols, where its table starts in `laid_out`."""
        starts = np.array([[0, *accumulate(map(len, self.tables[:-1]))]], np.int32)
        return starts.repeat(symbols // len(self.tables) + 1, axis=0).ravel()[:symbols]


def write_symbols(symbols: Integers, code: Code, allowance_bytes: int) -> tuple[bytes, int]:
    """The payload, and how many of the symbols it holds."""
    if len(code.tables) > 1:
        symbols = (symbols + code.starts(len(symbols))).astype(np.int32)
    data = np.zeros(min(allowance_bytes, 2 * len(symbols) + 2) + 5, np.uint8)
    written = _write(symbols, *code.laid_out(), allowance_bytes, data)
    payload = data.tobytes()[:allowance_bytes]
    return payload if written < len(symbols) else payload.rstrip(b"\0"), written


def first_point(payload: bytes) -> int:
    """Which part of SCALE the payload starts in."""
    return int.from_bytes(payload[:2].ljust(2, b"\0"))


def read_symbols(payload: bytes, code: Code, most: int, full: bool) -> Integers:
    """Only a `full` payload is ever cut. A shorter one is read as if zeros followed it."""
    size, end = len(payload) if full else 2**62, 0 if code.has_end else -1
    symbols = np.empty(most, np.int32)
    symbols = symbols[: _read(payload, *code.laid_out(), size, end, symbols)]
    return symbols if len(code.tables) == 1 else symbols - code.starts(len(symbols))
