"""The encoders' searches and the regression's solver, against plain and slow ways to the same."""

from itertools import product

import numpy as np
import pytest

from bitbandit_decision_maker.coding.cluster.assignment import best_plan, ceiling
from bitbandit_decision_maker.coding.trellis.viterbi import best_path
from bitbandit_decision_maker.learning import ridge
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.decoding import decode
from bitbandit_protocol.payloads.trellis import trellis_of
from tests.two_ends import LocalBandit

NOBODY_KEEPS = np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.int32)


def a_trellis_round(agents, bits):
    bandit = LocalBandit(actions=range(40), bits_per_agent=bits, scheme="trellis", seed=agents)
    return bandit.record(bandit.decide([0] * agents).round).shared()


def worth(shared, draws, payload):
    return draws[np.arange(len(draws)), decode(shared, Kind.TRELLIS, payload).actions].sum()


def searched(shared, draws):
    groups = np.arange(len(draws), dtype=np.int32)
    return best_path(draws, groups, NOBODY_KEEPS, *trellis_of(shared)).tobytes()


@pytest.mark.parametrize(("agents", "bits"), [(1, 1), (3, 2.5), (5, 1.5), (30, 0.25), (7, 2.2)])
def test_no_payload_earns_more_than_the_trellis_path(agents, bits):
    shared = a_trellis_round(agents, bits)
    draws = np.random.default_rng(agents).random((agents, 40), np.float32)
    payloads = map(bytes, product(range(256), repeat=shared.allowance_bytes))
    best = max(worth(shared, draws, each) for each in payloads)
    assert worth(shared, draws, searched(shared, draws)) == pytest.approx(best)


def test_a_round_of_many_stretches_earns_as_much_for_each_agent_as_one_of_one():
    means = []
    for agents in (4_000, 100_000):
        shared = a_trellis_round(agents, 2)
        draws = np.random.default_rng(0).random((agents, 40), np.float32)
        means.append(worth(shared, draws, searched(shared, draws)) / agents)
    assert means[1] == pytest.approx(means[0], abs=0.003)


@pytest.mark.parametrize("seed", range(20))
def test_no_plan_earns_more_than_the_ceiling_at_any_price(seed):
    random = np.random.default_rng(seed)
    scores = random.random((9, 50), np.float32)
    caps = random.choice(np.array([1, 3, 99], np.float32), scores.shape)
    lengths = -np.log2(random.dirichlet(np.ones(9))).astype(np.float32)
    rate, rest_score = random.uniform(0.1, 3), random.uniform(0.4, 0.7)
    earned, _, _ = best_plan(scores, caps, lengths, rate, rest_score, 0.4)
    for price in (0.0, 0.01, 0.1, 0.3, 2.0):
        assert earned <= ceiling(scores, caps, lengths, rate, rest_score, price) + 1e-6


def test_the_ridge_solver_equals_the_textbooks_formula():
    """Columns are the intercept, two quantities, one that never varies, and a category."""
    random = np.random.default_rng(0)
    rows = np.ones((3, 200, 5))
    rows[..., 1:3] = random.normal([5, -100], [3, 0.1], (3, 200, 2))
    rows[..., 4] = random.random((3, 200)) < 0.3
    rewards = rows[..., 1] * [[1], [-1], [0]] + random.normal(size=(3, 200))
    products, moments = rows.mT @ rows, (rows.mT @ rewards[..., None])[..., 0].copy()
    units = ridge.standard_units(products, np.array([1, 2, 3]))
    weights, covariances = ridge.posterior(products, moments, units, rewards.mean(), rewards.std())

    standard, varying = rows.copy(), rows[..., 1:3]
    standard[..., 1:3] = (varying - varying.mean(axis=(0, 1))) / varying.std(axis=(0, 1))
    standard[..., 3] = 0
    targets = (rewards - rewards.mean()) / rewards.std()
    expected = np.linalg.inv(standard.mT @ standard + 2 * np.eye(5))
    assert np.tril(covariances) == pytest.approx(np.tril(expected), abs=1e-9)
    assert weights == pytest.approx((expected @ standard.mT @ targets[..., None])[..., 0], abs=1e-7)


@pytest.mark.parametrize("scheme", ["cluster", "trellis"])
def test_a_vanishingly_small_first_reward_does_not_stop_the_learning(scheme):
    bandit = LocalBandit(
        actions=range(5), bits_per_agent=1, reward_model="gaussian", scheme=scheme, seed=1
    )
    bandit.reward(bandit.decide([0]).round, [1e-160])
    assert np.isfinite(bandit.policy()["contexts"][0]["means"]).all()
    for _ in range(30):
        decision = bandit.decide([1] * 20)
        bandit.reward(decision.round, decision.action_indices == 3)
    assert np.mean(decision.action_indices == 3) > 0.7
