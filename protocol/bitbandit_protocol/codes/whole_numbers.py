"""Lists of whole numbers, in the shortest of three codes: fixed width, Rice and Exp-Golomb."""

from enum import IntEnum

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter

# No number's size reaches 2 to this power, so that each is exact as a double.
MOST_BITS = 53
_WIDTH_BITS = 6


class _Code(IntEnum):
    FIXED = 0
    RICE = 1
    EXP_GOLOMB = 2


def _folded(values: Integers) -> Integers:
    """0, -1, 1, -2 and so on become 0, 1, 2, 3."""
    return values << 1 ^ values >> 63


def _unfolded(values: Integers) -> Integers:
    return values >> 1 ^ -(values & 1)


def write_signed(writer: BitWriter, value: int) -> None:
    writer.write_count(2 * abs(value) - (value < 0))


def read_signed(reader: BitReader, most: int) -> int:
    folded = reader.read_count(2 * most)
    return folded >> 1 ^ -(folded & 1)


def _runs(code: _Code, highs: Integers) -> Integers:
    """How many zeros each number's unary part has."""
    if code == _Code.EXP_GOLOMB:
        lengths: Integers = np.frexp(highs + 1.0)[1].astype(np.int64) - 1
        # A double may round up to the next power of two.
        lengths -= highs + 1 >> lengths == 0
        return lengths
    return highs


def _best_code(values: Integers) -> tuple[float, _Code, int]:
    """Its bits, the code, and the width of the low part."""
    widest, mean, count = int(values.max()).bit_length(), float(values.mean()), len(values)
    options = [(float(widest * count), _Code.FIXED, widest)]
    for code, typical in ((_Code.RICE, mean), (_Code.EXP_GOLOMB, float(np.median(values)))):
        for width in {max(0, int(typical).bit_length() - less) for less in (0, 1, 2)}:
            zeros = _runs(code, values >> width).sum(dtype=float)
            options.append((count * (width + 1) + zeros * (1 + (code != _Code.RICE)), code, width))
    return min(options)


def write_whole_numbers(writer: BitWriter, values: Integers) -> None:
    """They are counted from the least, or both ways from the median."""
    least, middle = int(values.min()), int(np.median(values))
    ways = (least, values - least), (middle, _folded(values - middle))
    (_, code, width), folds = min((_best_code(ways[folds][1]), folds) for folds in (0, 1))
    origin, offsets = ways[folds]
    writer.write(folds << 2 | code, 3)
    writer.write(width, _WIDTH_BITS)
    write_signed(writer, origin)
    writer.write_array(offsets & (1 << width) - 1, width)
    if code == _Code.FIXED:
        return
    runs = _runs(code, highs := offsets >> width)
    (unary := np.zeros(int(runs.sum()) + len(runs), np.bool_))[(runs + 1).cumsum() - 1] = True
    writer.write_flags(unary)
    if code == _Code.EXP_GOLOMB:
        for plane in range(int(runs.max())):
            writer.write_flags((highs[runs > plane] + 1 >> plane & 1).astype(np.bool_))


def read_whole_numbers(reader: BitReader, count: int) -> Integers:
    folds, code, width = reader.read(1), reader.read(2), reader.read(_WIDTH_BITS)
    origin, room = read_signed(reader, 2**MOST_BITS), MOST_BITS + 2 - width
    if code > max(_Code) or room < 0:
        raise reader.malformed("its numbers are in an unknown code")
    offsets: Integers = reader.read_array(count, width).astype(np.int64)
    if code != _Code.FIXED:
        start = reader.position
        ends = reader.read_flags(reader.left_bits).nonzero()[0][:count]
        if len(ends) < count:
            raise reader.truncated()
        reader.position, highs = start + int(ends[-1]) + 1, np.diff(ends, prepend=-1) - 1
        if (longest := int(highs.max())) > (room if code == _Code.EXP_GOLOMB else 2**room):
            raise reader.malformed("a number is too large")
        if code == _Code.EXP_GOLOMB:
            runs, highs = highs, (1 << highs) - 1
            for plane in range(longest):
                longer = runs > plane
                highs[longer] += reader.read_flags(int(longer.sum())).astype(np.int64) << plane
        offsets |= highs << width
    values = origin + (_unfolded(offsets) if folds else offsets)
    if np.abs(values).max() >= 2**MOST_BITS:
        raise reader.malformed("a number is too large")
    return values
