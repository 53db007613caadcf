"""Rewards on the link: exact ones at about their entropy, and rounded ones with no bias."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.exact_rewards import read_exact_rewards, with_exact_rewards
from bitbandit_protocol.codes.rounded_rewards import Rounding, read_rounded, round_rewards
from bitbandit_protocol.codes.whole_numbers import read_whole_numbers, write_whole_numbers

_WHOLE = st.integers(-(2**53) + 1, 2**53 - 1) | st.integers(-5, 300)
_FRACTIONS = st.builds(
    lambda k, d: k / d, st.integers(-999, 10**7), st.sampled_from([1, 7, 100, 360])
)
_ANY = st.floats(-1e100, 1e100) | st.floats(width=32, allow_nan=False, allow_infinity=False)


def exact_bits(rewards):
    data = with_exact_rewards(BitWriter(), rewards)
    np.testing.assert_array_equal(read_exact_rewards(BitReader(data), len(rewards)), rewards)
    return 8 * len(data)


@given(st.lists(_WHOLE, min_size=1, max_size=40))
def test_whole_numbers_come_back(values):
    write_whole_numbers(writer := BitWriter(), np.array(values))
    assert read_whole_numbers(BitReader(writer.to_bytes()), len(values)).tolist() == values


@given(
    st.lists(_FRACTIONS | st.just(np.nan), min_size=1) | st.lists(_ANY, min_size=1),
    st.integers(1, 9),
)
def test_exact_rewards_come_back(values, repeats):
    assert exact_bits(np.tile(values, repeats)) <= 67 * len(values) * repeats + 16


@pytest.mark.parametrize(
    ("draw", "most_bits"),
    [
        (lambda r, n: (r.random(n) < 0.8) * 1.0, 0.75),
        (lambda r, n: r.random(n).round(2), 7.1),
        (lambda r, n: r.random(n).round(2).astype(np.float32).astype(float), 7.1),
        (lambda r, n: r.poisson(30, n) * 1.0, 4.8),
        (lambda r, n: r.binomial(19, 0.6, n) / 19, 3.4),
        (lambda r, n: r.integers(1, 50, n) / r.integers(50, 100, n), 13),
        (lambda r, n: r.choice([np.pi, np.e, -1e50], n, p=[0.9, 0.07, 0.03]), 0.7),
        (lambda r, n: r.lognormal(2, 0.5, n).round(2) * r.integers(1, 4, n), 13.5),
    ],
    ids=["binary", "decimals", "float32", "counts", "shares", "ratios", "repeated", "totals"],
)
def test_everyday_rewards_cost_about_their_entropy(draw, most_bits):
    assert exact_bits(draw(np.random.default_rng(0), 2000)) <= most_bits * 2000


@pytest.mark.parametrize("share", [1, 0.05])
def test_a_price_in_cents_takes_at_most_20_bits(share):
    random = np.random.default_rng(0)
    prices = (random.random(10_000) < share) * random.lognormal(3, 1, 10_000).round(2)
    assert exact_bits(prices) <= 20 * np.count_nonzero(prices)


@pytest.mark.parametrize("allowance_bytes", [1, 4, 10, 30])
@pytest.mark.parametrize("unbounded", [False, True])
def test_each_agent_is_read_as_its_own_reward_on_average(unbounded, allowance_bytes):
    random = np.random.default_rng(1)
    rewards = 1000 + random.pareto(0.8, 80) if unbounded else random.beta(4, 1, 80)
    rewards[:4] = np.nan, 0, 1, 1e6 if unbounded else 1e-3
    read = []
    for key in range(600):
        rounding = Rounding(80, 79, np.nanmean(rewards), unbounded, key, allowance_bytes)
        rounded = round_rewards(rounding, rewards)
        assert len(rounded.payload) <= allowance_bytes
        values, left_out = read_rounded(rounding, rounded)
        assert np.isnan(values[~left_out]).tolist() == np.isnan(rewards[~left_out]).tolist()
        assert unbounded or 0 <= np.nanmin(values) <= np.nanmax(values) <= 1
        read.append(values)
    errors = np.array(read)[:, 1:] - rewards[1:]
    counts, spread = (~np.isnan(errors)).sum(axis=0), np.nanstd(errors)
    assert (
        np.abs(np.nanmean(errors, axis=0))
        <= 6 * np.maximum(spread, np.nanstd(errors, axis=0)) / counts**0.5
    ).all()
    assert abs(np.nanmean(errors)) <= 4 * spread / counts.sum() ** 0.5
    # The outlier, which is dearest to code, is left out no more often than the rest.
    assert counts[2] >= counts.mean() - 4 * counts.mean() ** 0.5
