"""A range coder: symbols at their ideal lengths, cut off where the payload ends.

The payload is a binary fraction, and each symbol narrows an interval around it. A table gives each
symbol its part of SCALE. Symbols stop where the interval would be too narrow for the payload's
digits to point into, so a cut costs no bits to signal.
"""

from typing import Any, NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.compilable import compilable_loop
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS

# The interval's width is kept from this to 2^32, by taking in a byte at a time.
_LEAST_WIDTH = 1 << 24


class Interval(NamedTuple):
    """Where the symbols start, in parts of SCALE. Its choice can say which table they use."""

    start: int
    stop: int


@compilable_loop
def _write(
    symbols: Any, bounds: Any, low: int, width: int, reserve: int, size: int, data: Any
) -> int:
    """Fills `data`, which has 5 spare bytes, and returns how many of the symbols fit in `size`."""
    position, written = 4, 0
    for symbol in symbols:
        unit = width >> SCALE_BITS
        narrowed = unit * (bounds[symbol + 1] - bounds[symbol])
        if position > size and (unit * reserve or narrowed) >> 8 * (position - size) == 0:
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
def _read(data: Any, bounds: Any, value: int, width: int, reserve: int, size: int, out: Any) -> int:
    """Fills `out`, and returns how many symbols there are before the cut."""
    position, length, last_point = 4, len(data), SCALE - 1
    # The symbol at every 256th point, from which a search starts.
    near, symbol = [0] * 256, 0
    for step in range(256):
        while bounds[symbol + 1] <= step << 8:
            symbol += 1
        near[step] = symbol
    for place in range(len(out)):
        unit = width >> SCALE_BITS
        point = value // unit
        if point > last_point:
            point = last_point
        symbol = near[point >> 8]
        while bounds[symbol + 1] <= point:
            symbol += 1
        start = bounds[symbol]
        value, width = value - unit * start, unit * (bounds[symbol + 1] - start)
        if position > size and (unit * reserve or width) >> 8 * (position - size) == 0:
            return place
        if value >= width:
            value = width - 1
        out[place] = symbol
        while width < _LEAST_WIDTH:
            value = value << 8 | (data[position] if position < length else 0)
            width, position = width << 8, position + 1
    return len(out)


def write_symbols(
    symbols: Integers, bounds: Integers, first: Interval, allowance_bytes: int, reserve: int = 0
) -> tuple[bytes, int]:
    """The payload, and how many of the symbols it holds.

    Symbol s has the parts from `bounds[s]` up to `bounds[s + 1]`. After a cut, a reader may find a
    few more symbols in the last bits. With `reserve` set to the least part of any symbol it cannot,
    since the cut then comes as soon as that one would not fit.
    """
    data = np.zeros(min(allowance_bytes, 2 * len(symbols) + 2) + 5, np.uint8)
    low, width = first.start << SCALE_BITS, first.stop - first.start << SCALE_BITS
    written = _write(symbols, bounds, low, width, reserve, allowance_bytes, data)
    payload = data[:allowance_bytes].tobytes()
    return payload if written < len(symbols) else payload.rstrip(b"\0"), written


def first_point(payload: bytes) -> int:
    """Which part of SCALE the payload starts in."""
    return int.from_bytes(payload[:2].ljust(2, b"\0"))


def read_symbols(
    payload: bytes, bounds: Integers, first: Interval, most: int, full: bool, reserve: int = 0
) -> Integers:
    """Only a `full` payload is ever cut. A shorter one is read as if zeros followed it."""
    value = int.from_bytes(payload[:4].ljust(4, b"\0")) - (first.start << SCALE_BITS)
    width, size = first.stop - first.start << SCALE_BITS, len(payload) if full else 2**62
    symbols, data = np.empty(most, np.int32), np.frombuffer(payload, np.uint8)
    return symbols[: _read(data, bounds, value, width, reserve, size, symbols)]
