"""Canonical Huffman codes, and streams of symbols written in them."""

from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np
from bitarray import bitarray
from bitarray.util import canonical_decode

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, fixed_width_bits


def huffman_lengths(weights: Sequence[float]) -> tuple[int, ...]:
    """Code lengths by the two-queue method. Ties go to the lower symbol, and to a leaf.

    bitarray's own construction leaves ties to the heap, and the format needs them pinned.
    """
    count = len(weights)
    totals = list(weights)
    leaves = deque(sorted(range(count), key=totals.__getitem__))
    merged: deque[int] = deque()
    parents = [0] * (2 * count - 1)
    for node in range(count, 2 * count - 1):
        total = 0.0
        for _ in range(2):
            from_leaves = leaves and (not merged or totals[leaves[0]] <= totals[merged[0]])
            child = (leaves if from_leaves else merged).popleft()
            parents[child] = node
            total += totals[child]
        totals.append(total)
        merged.append(node)
    depths = [0] * len(parents)
    for node in range(len(parents) - 2, -1, -1):
        depths[node] = depths[parents[node]] + 1
    return tuple(depths[:count])


def is_complete(lengths: Sequence[int]) -> bool:
    """Kraft's sum is exactly 1: every string of bits starts with a codeword."""
    return sum(1 << (32 - length) for length in lengths) == 1 << 32


class PrefixCode:
    """Codewords count up from zero, in order of length and then of symbol."""

    def __init__(self, lengths: tuple[int, ...]) -> None:
        self.lengths = np.array(lengths, np.int32)
        self._order = sorted(range(len(lengths)), key=lengths.__getitem__)
        self._counts = np.bincount(self.lengths).tolist()
        self._fixed_width = lengths[0] if min(lengths) == max(lengths) else None

    @cached_property
    def _codewords(self) -> dict[int, bitarray]:
        codewords = {}
        value, previous = -1, 0
        lengths = self.lengths.tolist()
        for symbol in self._order:
            value = (value + 1) << (lengths[symbol] - previous)
            previous = lengths[symbol]
            codewords[symbol] = bitarray(f"{value:0{previous}b}", endian="big")
        return codewords

    def encode(self, symbols: Integers) -> bitarray:
        if self._fixed_width is not None:
            return fixed_width_bits(symbols, self._fixed_width)
        bits = bitarray(endian="big")
        bits.encode(self._codewords, symbols.tolist())
        return bits

    def read_up_to(self, reader: BitReader, count: int) -> Integers:
        """`count` symbols, or as many whole ones as the reader holds."""
        if (width := self._fixed_width) is not None:
            whole = min(count, reader.left_bits // width) if width else count
            return reader.read_array(whole, width)
        symbols: list[int] = []
        decoder = canonical_decode(reader.bits[reader.position :], self._counts, self._order)
        # The code is complete, so the only error is an unfinished last codeword.
        with suppress(ValueError):
            symbols.extend(islice(decoder, count))
        packed = bytes(symbols) if len(self.lengths) <= 256 else array("H", symbols)
        values: Integers = np.asarray(memoryview(packed))
        reader.position += int(self.lengths.take(values).sum())
        return values

    def read(self, reader: BitReader, count: int) -> Integers:
        symbols = self.read_up_to(reader, count)
        if len(symbols) < count:
            raise reader.truncated()
        return symbols


@lru_cache(maxsize=256)
def prefix_code(lengths: tuple[int, ...]) -> PrefixCode:
    return PrefixCode(lengths)
