import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.budget import budget_bytes
from bitbandit_protocol.codes.masks import positions_bits, read_mask, write_mask, write_positions
from bitbandit_protocol.codes.prefix_codes import huffman_lengths, is_complete, prefix_code
from bitbandit_protocol.codes.randomness import SCALE, draws, word
from bitbandit_protocol.errors import BudgetOverflow, Invalid
from bitbandit_protocol.payloads.codebook import Centroid, Codebook


@pytest.mark.parametrize(
    ("agents", "bits", "expected"),
    [
        (400, 1.1, 55),
        (100, 2, 25),
        (1, 0.01, 1),
        (100, 0.25, 4),
        (80, 0.1, 1),
        (3, 1e-300, 1),
        (8, 1000.0, 1000),
    ],
)
def test_budget_is_exact_decimal_arithmetic(agents, bits, expected):
    assert budget_bytes(agents, bits) == expected


def test_writer_refuses_overflow_and_keeps_what_it_had():
    writer = BitWriter(1)
    writer.write(0b101, 3)
    with pytest.raises(BudgetOverflow):
        writer.write(0, 6)
    assert writer.to_bytes() == b"\xa0"


def test_generator_is_splitmix64():
    assert [word(0, n) for n in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    key = 2**64 - 5
    assert draws(key, np.arange(50), 31).tolist() == [word(key, n) >> 33 for n in range(50)]


@given(st.integers(1, 3000), st.floats(0, 1), st.integers(0, 99))
def test_masks_round_trip_near_their_entropy(size, share, seed):
    flags = np.random.default_rng(seed).random(size) < share
    writer = BitWriter()
    write_mask(writer, flags)
    reader = BitReader(writer.to_bytes())
    assert (read_mask(reader, size) == flags).all()
    reader.finish()
    p = np.clip(flags.mean(), 1e-9, 1 - 1e-9)
    assert len(writer.bits) <= 1.12 * size * -(p * np.log2(p) + (1 - p) * np.log2(1 - p)) + 30

    writer = BitWriter()
    write_positions(writer, flags.nonzero()[0], size)
    assert len(writer.bits) == positions_bits(flags.nonzero()[0], size)


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=40), st.integers(0, 99))
def test_huffman_codes_are_optimal_and_round_trip(weights, seed):
    lengths, heap, least = huffman_lengths(weights), sorted(weights), 0
    while len(heap) > 1:
        least += (pair := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, pair)
    assert is_complete(lengths)
    assert np.dot(lengths, weights) == least

    symbols = np.random.default_rng(seed).integers(len(weights), size=37)
    reader = BitReader(prefix_code(lengths).encode(symbols).tobytes())
    assert prefix_code(lengths).read(reader, 37).tolist() == symbols.tolist()
    reader.finish()


@pytest.mark.parametrize("count", [3, 6, 7])
def test_a_quantised_uniform_policy_fills_the_scale_and_is_what_is_sampled(count):
    for centroid in (Centroid(tuple(range(count))), Centroid.quantised(np.ones(count) / count, 8)):
        codebook = Codebook(count, (centroid,), (0,))
        assert centroid.table()[-1] == SCALE
        assert codebook.probabilities.sum() == 1
        sampled = np.bincount(codebook.sample(np.zeros(200_000, int), 5)) / 200_000
        assert sampled == pytest.approx(codebook.probabilities[0], abs=0.004)


def test_a_change_keeps_drops_and_adds_clusters():
    old = Codebook(9, (Centroid((0,)), Centroid((1, 2)), Centroid((8,))), (1, 2, 2))
    dense = Centroid.quantised(np.arange(9.0), 32)
    new = Codebook(9, (dense, Centroid((8,)), Centroid((0,))), (1, 1, 0), 2, True).arranged_after(
        old
    )
    writer = BitWriter()
    old.write_change(writer, new)
    assert old.read_change(BitReader(writer.to_bytes())) == new
    assert new.centroids[new.default] == Centroid((0,))
    assert Codebook.unpack(new.packed, 9) == new


def test_an_incomplete_code_is_refused():
    with pytest.raises(Invalid, match="complete prefix code"):
        Codebook.unpack(Codebook(4, (Centroid((0,)), Centroid((1,))), (1, 2)).packed, 4)
