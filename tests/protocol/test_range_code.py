import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from bitbandit_protocol.codes.compilable import Compilable
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.codes.range_code import (
    Code,
    Interval,
    first_point,
    read_symbols,
    write_symbols,
)

ROOMY_BYTES = 10**6
SEEDS = range(60)


def case(seed, most=120):
    """Symbols, their table and a first interval. Some tables have parts of 1 in SCALE."""
    random = np.random.default_rng(seed)
    count = random.choice([1, 2, 3, 9, 300, 4097])
    shares = random.dirichlet(np.full(count, random.choice([0.05, 1.0, 50.0])))
    parts = 1 + random.multinomial(SCALE - count, shares)
    size = random.integers(1, most)
    # A run of the first or the last symbol makes runs of 00 or ff, and so long carries.
    symbols = (
        random.choice(count, size, p=parts / SCALE),
        random.integers(count, size=size),
        np.where(random.random(size) < 0.9, count - 1, random.integers(count, size=size)),
        np.where(random.random(size) < 0.9, 0, random.integers(count, size=size)),
    )[seed % 4]
    start, stop = sorted((random.choice(17, 2, replace=False) * SCALE // 16).tolist())
    return symbols, np.append(0, parts.cumsum()), Interval(start, stop)


def round_trip(symbols, bounds, first, allowance_bytes, reserve=0):
    payload, written = write_symbols(symbols, Code((bounds,), first, reserve), allowance_bytes)
    full = len(payload) == allowance_bytes
    read = read_symbols(payload, Code((bounds,), first, reserve), len(symbols), full)
    return payload, written, read.tolist()


def every_allowance(symbols, bounds, first):
    return range(1, int(ideal_bytes(symbols, bounds, first)) + 5)


def ideal_bytes(symbols, bounds, first):
    parts = np.append(np.diff(bounds)[symbols], first.stop - first.start)
    return np.log2(SCALE / parts).sum() / 8


@pytest.mark.parametrize("seed", SEEDS)
def test_symbols_round_trip_within_a_byte_and_a_thousandth_of_their_ideal_length(seed):
    symbols, bounds, first = case(seed, most=5000)
    payload, written, read = round_trip(symbols, bounds, first, ROOMY_BYTES)
    assert (written, read) == (len(symbols), symbols.tolist())
    assert first.start <= first_point(payload) < first.stop
    assert len(payload) <= 1 + 1.001 * ideal_bytes(symbols, bounds, first)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cut_gives_back_the_written_symbols_as_a_prefix(seed):
    symbols, bounds, first = case(seed)
    counts = []
    for allowance in every_allowance(symbols, bounds, first):
        payload, written, read = round_trip(symbols, bounds, first, allowance)
        assert len(payload) <= allowance
        assert read[:written] == symbols[:written].tolist()
        assert first.start <= first_point(payload) < first.stop
        if written < len(symbols):
            assert len(payload) == allowance
            # The cut is no earlier than it must be.
            assert 1.001 * ideal_bytes(symbols[: written + 1], bounds, first) > allowance
        counts.append(written)
    assert all(fewer <= more for fewer, more in pairwise(counts))
    assert counts[-1] == len(symbols)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_a_reserve_no_extra_symbol_is_read(seed):
    symbols, bounds, first = case(seed)
    reserve = int(np.diff(bounds).min())
    for allowance in every_allowance(symbols, bounds, first):
        _, written, read = round_trip(symbols, bounds, first, allowance, reserve)
        assert read == symbols[:written].tolist()


def outcomes():
    """What the writer and the reader give, the reader also for payloads that nothing wrote."""
    results = []
    for seed in SEEDS:
        symbols, bounds, first = case(seed)
        for reserve in (0, int(np.diff(bounds).min())):
            for allowance in (1, 2, 3, 7, 30, ROOMY_BYTES):
                results.append(round_trip(symbols, bounds, first, allowance, reserve))
            for noise in (b"", b"\xff" * 9, np.random.default_rng(seed).bytes(9)):
                for full in {False, bool(noise)}:
                    read = read_symbols(
                        noise, Code((bounds,), Interval(0, SCALE), reserve), 50, full
                    )
                    assert ((read >= 0) & (read < len(bounds) - 1)).all()
                    results.append(read.tolist())
    return results


def outcomes_before_and_after_compiling():
    import numba

    uncompiled = outcomes()
    Compilable.compile_with(numba.njit)
    return uncompiled, outcomes()


def test_the_compiled_and_the_uncompiled_loops_agree():
    # Compiling lasts for the life of a process, and importing the decision maker does it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        uncompiled, compiled = child.submit(outcomes_before_and_after_compiling).result()
    assert uncompiled == compiled
