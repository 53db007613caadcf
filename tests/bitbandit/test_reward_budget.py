"""`reward_bits_per_agent`, and `final`."""

import numpy as np
import pytest

from bitbandit import Invalid
from bitbandit_decision_maker.request.contexts import ContextTable
from tests.two_ends import LocalBandit
from tests.valued_rewards import HEADER_BYTES, WORLDS, regret


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.long
def test_a_bit_and_a_half_learn_nearly_as_well_as_exact_rewards(world):
    exact, rounded = (sum(regret(world, s, bits) for s in range(3)) for bits in (None, 1.5))
    assert rounded <= 1.15 * exact


def timed(**settings):
    now = [0.0]
    settings = {"actions": [1, 2], "bits_per_agent": 1, "reward_wait_seconds": 10} | settings
    return LocalBandit(clock=lambda: now[0], **settings), now


@pytest.mark.parametrize("cap", [None, 51, 11])
def test_many_calls_share_one_budget(cap):
    bandit, _ = timed(reward_bits_per_agent=0.5, delivery="external", max_frame_bytes=cap)
    rewards = np.random.default_rng(0).random(1000)
    bandit.decide([0] * 1000)
    for start in range(0, 1000, 10):
        assert bandit.meter.reports == 0
        bandit.reward(1, rewards[start : start + 10], range(start, start + 10))
    assert (bandit.rewards_counted, bandit.reward_sum) == (1000, pytest.approx(rewards.sum()))
    assert bandit._kept.served[1].spending.payload_bytes <= 63
    assert bandit.meter.report_bytes <= (cap or 63 + HEADER_BYTES) * bandit.meter.reports
    assert 200 < bandit.decision_maker.learner.action_pulls().sum() < 700


@pytest.mark.parametrize("bits", [0.2, 8])
def test_rewards_after_the_wait_replace_defaults_in_the_totals_whether_or_not_they_fit(bits):
    bandit, now = timed(reward_bits_per_agent=bits, default_reward=0.5)
    rewards = np.random.default_rng(0).random(200)
    bandit.decide([0] * 200)
    bandit.reward(1, rewards[:100], range(100))
    now[0] = 11
    assert (bandit.rewards_counted, bandit.reward_sum) == (
        200,
        pytest.approx(rewards[:100].sum() + 50),
    )
    for agent in range(100, 110):
        bandit.reward(1, [rewards[agent]], [agent])
    assert (bandit.rewards_counted, bandit.reward_sum) == (
        200,
        pytest.approx(rewards[:110].sum() + 45),
    )
    assert bandit._kept.served[1].spending.payload_bytes <= 25 * bits


@pytest.mark.parametrize(
    "settings", [{}, {"delivery": "external"}, {"reward_bits_per_agent": 1}, {"max_frame_bytes": 9}]
)
def test_final_applies_the_default_at_once(settings):
    bandit, _ = timed(**settings)
    bandit.decide([0] * 100)
    bandit.reward(1, [1] * 20, range(0, 100, 5), final=True)
    assert (bandit.rewards_counted, bandit.reward_sum) == (100, 20)
    assert bandit.record(1).settled


@pytest.mark.parametrize("bits", [1.5, 8])
def test_late_rewards_that_do_not_fit_are_not_learned_as_zeros(bits):
    bandit, _ = timed(actions=[1], reward_bits_per_agent=bits, reward_model="gaussian")
    random = np.random.default_rng(0)
    for number in range(1, 21):
        bandit.decide([0] * 100)
        bandit.reward(number, random.normal(10, 1, 50), range(50), final=True)
        for start in (50, 75):
            bandit.reward(number, random.normal(10, 1, 25), range(start, start + 25))
    maker = bandit.decision_maker
    means, _ = maker.learner.estimates(ContextTable(["0"]), maker.live, 21)
    assert means[0, 0] == pytest.approx(10, abs=0.6)


def test_sparse_revenue_is_learned_on_a_few_bytes():
    def late_share_best(seed):
        bandit, _ = timed(
            bits_per_agent=2, reward_bits_per_agent=1, reward_model="gaussian", seed=seed
        )
        random, contexts, shares = np.random.default_rng(seed), np.arange(32) % 2, []
        for number in range(1, 151):
            is_best = bandit.decide(contexts).action_indices == contexts
            prices = (400 + 1200 * is_best) * random.uniform(0.9, 1.1, 32)
            bandit.reward(number, (random.random(32) < 0.05) * prices)
            shares.append(is_best.mean())
        return np.mean(shares[-50:])

    # By chance, about one run in a hundred sees no sale from the best actions while it explores.
    shares = sorted(map(late_share_best, range(20)))
    assert shares[1] > 0.85


def test_a_pushed_budget_needs_room_for_its_header():
    with pytest.raises(Invalid, match="must be at least 48"):
        timed(reward_bits_per_agent=1, max_frame_bytes=20)
