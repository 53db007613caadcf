"""Sets of positions, coded near their entropy with Rice codes of the gaps between them."""

import numpy as np

from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter


def rice_width(count: int, size: int) -> int:
    """floor(log2) of the mean gap, which both ends can work out from the count."""
    return max(0, ((size - count) // count).bit_length() - 1)


def _gaps(positions: Integers) -> Integers:
    gaps = positions.copy()
    gaps[1:] -= positions[:-1] + 1
    return gaps


def positions_bits(positions: Integers, size: int) -> int:
    """The length of what `write_positions` would write."""
    count = len(positions)
    count_bits = 2 * (count + 1).bit_length() - 1
    if not count:
        return count_bits
    width = rice_width(count, size)
    return count_bits + count * (width + 1) + int((_gaps(positions) >> width).sum())


def write_positions(writer: BitWriter, positions: Integers, size: int) -> None:
    """All remainders come before all quotients, so that arrays can be read without a loop."""
    writer.write_count(len(positions))
    if not len(positions):
        return
    width = rice_width(len(positions), size)
    gaps = _gaps(positions)
    writer.write_array(gaps & ((1 << width) - 1), width)
    ends = ((gaps >> width) + 1).cumsum()
    unary = np.zeros(ends[-1], np.bool_)
    unary[ends - 1] = True
    writer.write_flags(unary)


def read_positions(reader: BitReader, size: int) -> Integers:
    count = reader.read_count(size)
    if not count:
        return np.zeros(0, np.int64)
    width = rice_width(count, size)
    remainders = reader.read_array(count, width)
    start = reader.position
    longest = count + ((size - count) >> width)
    ends = reader.read_flags(min(longest, reader.left_bits)).nonzero()[0][:count]
    if len(ends) < count and reader.position - start < longest:
        raise reader.truncated()
    if len(ends) == count:
        reader.position = start + int(ends[-1]) + 1
        order = np.arange(count)
        positions: Integers = ((ends - order) << width) + remainders.cumsum() + order
        if positions[-1] < size:
            return positions
    raise reader.malformed(f"a position is past {size}")


def write_mask(writer: BitWriter, flags: Flags) -> None:
    """The shortest of four forms: all set, one bit each, the set ones, or the clear ones."""
    size, count = len(flags), np.count_nonzero(flags)
    if count == size:
        write_full_mask(writer)
        return
    inverted = 2 * count > size
    # Listing can save at most a few bits of a short or an even mask, so it is not tried.
    if 3 * min(count, size - count) + 20 < size or count == 0:
        positions = (~flags if inverted else flags).nonzero()[0]
        if positions_bits(positions, size) + 1 < size:
            writer.write(0b110 | int(inverted), 3)
            write_positions(writer, positions, size)
            return
    writer.write(0b10, 2)
    writer.write_flags(flags)


def write_full_mask(writer: BitWriter) -> None:
    writer.write_bits("0")


def read_mask(reader: BitReader, size: int) -> Flags:
    flags = read_mask_unless_full(reader, size)
    return np.ones(size, np.bool_) if flags is None else flags


def read_mask_unless_full(reader: BitReader, size: int) -> Flags | None:
    if not reader.read(1):
        return None
    if not reader.read(1):
        return reader.read_flags(size)
    inverted = bool(reader.read(1))
    flags = np.full(size, inverted)
    flags[read_positions(reader, size)] = not inverted
    return flags
