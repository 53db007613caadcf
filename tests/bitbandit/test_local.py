import numpy as np
import pytest

import bitbandit
from bitbandit_decision_maker.request.contexts import ContextTable
from tests.two_ends import LocalBandit


def thompson(**settings):
    return LocalBandit(
        **{"actions": ["a", "b"], "bits_per_agent": 1, "seed": 1, "learner": "thompson"} | settings
    )


def beta_parameters(bandit, context):
    maker = bandit.decision_maker
    alpha, beta = maker.learner.beta_parameters(ContextTable([context]), maker.live, maker.rounds)
    return alpha[0].tolist(), beta[0].tolist()


def test_a_reward_counts_once():
    bandit = thompson()
    bandit.decide(["x"])
    bandit.reward(1, [1])
    bandit.reward(1, [1])
    with pytest.raises(bitbandit.Conflict, match="agent 0 already has the reward 1"):
        bandit.reward(1, [0])
    with pytest.raises(bitbandit.Unknown, match="round 99"):
        bandit.reward(99, [1])
    assert (bandit.rewards_counted, bandit.reward_sum) == (1, 1)


def test_half_a_reward_is_half_a_success():
    bandit = thompson(actions=["a"])
    bandit.reward(bandit.decide(["x"]).round, [0.5])
    assert beta_parameters(bandit, "x") == ([1.5], [1.5])


@pytest.mark.parametrize("bad", [-1, 29.99, float("nan"), float("inf")])
def test_a_bad_reward_is_refused_by_position(bad):
    bandit = thompson()
    bandit.decide(["x", "y"])
    with pytest.raises(bitbandit.Invalid, match=r"(position |\[)1.*reward_model"):
        bandit.reward(1, [1, bad])
    bandit.reward(1, [0, 0])
    assert (bandit.rewards_counted, bandit.reward_sum) == (2, 0)


def test_the_order_of_rewards_does_not_matter():
    counts = []
    for order in ((1, 2), (2, 1)):
        bandit = thompson()
        rewards = {n: bandit.decide(["x"] * 9).action_indices for n in (1, 2)}
        for number in order:
            bandit.reward(number, rewards[number])
        counts.append(beta_parameters(bandit, "x"))
    assert counts[0] == counts[1]
    assert np.sum(counts[0]) == 4 + 18


@pytest.mark.parametrize("agents", [10, 2000])
@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_numbers_strings_and_arrays_are_the_same_names(agents, dtype):
    numbers = (np.arange(agents) * 37 % 11 - 3).astype(dtype)
    frames = set()
    for contexts in (numbers, numbers.tolist(), list(map(str, numbers)), numbers.astype(str)):
        bandit = thompson(actions=[1, "2", "007"])
        bandit.reward(1, bandit.decide(contexts).action_indices == numbers % 3)
        frames.add((decision := bandit.decide(contexts)).frame)
        assert set(decision.actions) <= {"1", "2", "007"}
    assert len(frames) == 1


@pytest.mark.parametrize(
    ("contexts", "cause"),
    [
        ([], "0 agents"),
        ("abc", "flat list"),
        (np.zeros((2, 2), int), "flat list"),
        ([1, True], r"contexts\[1\]: True is not a name"),
        (np.array([1.0]), "1.0 is not a name"),
        (["a", None], r"contexts\[1\]"),
        (["x" * 257], "over 256 characters"),
        (["\ud800"], "not valid Unicode"),
    ],
)
def test_bad_contexts_are_refused(contexts, cause):
    bandit = thompson()
    with pytest.raises(bitbandit.Invalid, match=cause):
        bandit.decide(contexts)
    assert bandit.rounds == 0


def test_an_omitted_seed_is_random_and_shown():
    assert len({thompson(seed=None).settings.seed for _ in range(3)} - {None}) == 3
