import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bitbandit
from bitbandit.simulation.environment import load_environment
from bitbandit_decision_maker.registry import BUILT_IN
from bitbandit_decision_maker.request.contexts import ContextTable
from tests.data import play, share_best, shared
from tests.labelled_rows import DATASETS, labelled_rows, one_pass
from tests.player import Ours
from tests.two_ends import LocalBandit

both_schemes = pytest.mark.parametrize("scheme", ["cluster", "trellis"])


class Clock:
    seconds = 0.0

    def __call__(self):
        return self.seconds


def pulls(bandit, context="x"):
    maker = bandit.decision_maker
    return maker.learner.pulls(ContextTable([context]), maker.live, maker.rounds)[0].tolist()


def mean(bandit, context="x"):
    maker = bandit.decision_maker
    return maker.learner.estimates(ContextTable([context]), maker.live, maker.rounds)[0][0, 0]


@pytest.mark.parametrize(("default", "counted", "late_mean"), [(0, 4, 3 / 6), (None, 1, 3 / 4)])
def test_clicks_wait_for_the_default_and_a_late_reward_replaces_it(default, counted, late_mean):
    clock = Clock()
    bandit = LocalBandit(
        actions=["a"], bits_per_agent=1, learner="thompson", default_reward=default, clock=clock
    )
    bandit.decide(["x"] * 4)
    bandit.reward(1, [1], agents=[2])
    clock.seconds = 599
    assert (bandit.rewards_counted, pulls(bandit)) == (1, [0])
    clock.seconds = 600
    assert (bandit.rewards_counted, pulls(bandit)) == (counted, [counted])
    bandit.reward(1, [1, None, 1, None])
    assert (bandit.rewards_counted, bandit.reward_sum) == (max(counted, 2), 2)
    assert mean(bandit) == pytest.approx(late_mean)


@both_schemes
def test_reporting_only_successes_is_as_good_as_reporting_everything_late(scheme):
    world = load_environment("paper-deterministic")

    def regret(seed, only_successes):
        clock, random, late, total = Clock(), np.random.default_rng(seed), [], 0
        bandit = LocalBandit(
            actions=world.actions, bits_per_agent=2, scheme=scheme, seed=seed, clock=clock
        )
        for number in range(1, 201):
            clock.seconds = 60 * number
            if len(late) == 10:
                bandit.reward(number - 10, late.pop(0))
            contexts = world.draw_contexts(random, 100)
            actions = bandit.decide(contexts).action_indices
            rewards = world.draw_rewards(random, contexts, actions)
            total += world.gaps[contexts, actions].sum()
            if only_successes:
                bandit.reward(number, rewards[rewards > 0], rewards.nonzero()[0])
            else:
                late.append(rewards)
        return total

    assert regret(0, True) + regret(1, True) == pytest.approx(
        regret(0, False) + regret(1, False), rel=0.1
    )


@both_schemes
@pytest.mark.parametrize("learner", BUILT_IN.learners)
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, -5), (1e12, 0), (1, 1e9)])
def test_gaussian_rewards_at_any_scale(scheme, learner, scale, offset):
    means, random = np.eye(6)[[1, 4]], np.random.default_rng(0)
    bandit = LocalBandit(
        actions=list(range(6)),
        bits_per_agent=1.5,
        scheme=scheme,
        learner=learner,
        reward_model="gaussian",
        seed=1,
    )
    for _ in range(60):
        contexts = random.integers(2, size=100)
        earned = means[contexts, bandit.decide(contexts).action_indices]
        bandit.reward(bandit.rounds, offset + scale * random.normal(earned))
    assert earned.mean() > 0.9
    assert (mean(bandit, "0") - offset) / scale == pytest.approx(0, abs=1.5)


def test_changing_actions_keeps_counts_and_a_pending_rounds_meaning():
    bandit = LocalBandit(actions=["b", "c"], bits_per_agent=2, learner="thompson", seed=1)
    first, pending = bandit.decide(["x"] * 50), bandit.decide(["x"] * 30)
    bandit.reward(1, [1] * 50)
    bandit.configure(actions=["a", "b", "c"], scheme="trellis")
    assert pulls(bandit) == [0, first.actions.count("b"), first.actions.count("c")]
    bandit.reward(2, [0] * 30)
    played = first.actions + pending.actions
    bandit.configure(actions=["c"])
    bandit.configure(actions=["c", "b"])
    assert pulls(bandit) == [played.count("c"), played.count("b")]
    with pytest.raises(bitbandit.Invalid, match="learner cannot change"):
        bandit.configure(learner="pooled")


@pytest.mark.parametrize(
    ("scheme", "learner", "bits"),
    [(scheme, "thompson", 3) for scheme in BUILT_IN.schemes]
    + [
        (s, learner, bits)
        for s in ("cluster", "trellis")
        for learner in BUILT_IN.learners
        for bits in (0.1, 1)
    ],
)
def test_a_new_best_action_takes_over(scheme, learner, bits):
    means = np.array([[0.5, 0.2, 0.3, 0.1, 0.9], [0.2, 0.5, 0.1, 0.3, 0.9]])
    bandit = LocalBandit(
        actions=list("abcd"), bits_per_agent=bits, scheme=scheme, learner=learner, seed=2
    )
    play(bandit, means, 50, 1000)
    bandit.configure(actions=list("abcde"))
    assert share_best(means, play(bandit, means, 50, 200)[-30:]) > 0.9


@both_schemes
@settings(max_examples=50)
@given(
    st.sampled_from([0.05, 0.1, 0.5, 1, 2.5, 5]),
    st.integers(1, 600),
    st.integers(3, 20),
    st.sampled_from([0, 0.2]),
    st.sampled_from(list(BUILT_IN.learners)),
    st.integers(0, 999),
)
def test_no_barred_or_retired_action_is_served(scheme, bits, agents, count, holdout, learner, seed):
    random = np.random.default_rng(seed)
    means, barred = random.random((6, count)), random.random((6, count)) < random.random()
    means[barred], barred[:, 0] = 1, False
    bandit = LocalBandit(
        actions=list(range(count)),
        bits_per_agent=bits,
        scheme=scheme,
        learner=learner,
        holdout=holdout,
        seed=seed,
    )
    play(bandit, means, agents, 3)
    lists = {row: [a for a in np.flatnonzero(barred[row]) if a != count - 1] for row in range(6)}
    bandit.configure(actions=list(range(count - 1)), barred=lists, fallback_action=0)
    for contexts, decision in play(bandit, means, agents, 12):
        assert not barred[contexts, decision.action_indices].any()
        assert str(count - 1) not in decision.actions
        assert decision.payload_bytes <= decision.budget_bytes


@both_schemes
@pytest.mark.parametrize(("bits", "least_share"), [(0.05, 0), (0.5, 0.15), (1.2, 0.9)])
def test_an_action_barred_in_one_context_is_still_played_in_the_other(scheme, bits, least_share):
    means = np.array([[0.3, 0.2, 1.0], [0.3, 0.2, 0.9]])
    bandit = LocalBandit(
        actions=list("xyz"),
        bits_per_agent=bits,
        scheme=scheme,
        barred={0: ["z"]},
        fallback_action="x",
        seed=1,
    )
    played = play(bandit, means, 400, 100)
    assert not any((each.action_indices[contexts == 0] == 2).any() for contexts, each in played)
    shares = [(each.action_indices[contexts == 1] == 2).mean() for contexts, each in played[-30:]]
    assert np.mean(shares) >= least_share


def test_barred_needs_a_fallback_that_is_allowed_everywhere():
    base = {"actions": ["a", "z"], "bits_per_agent": 1, "barred": {"c": ["z"]}}
    for more, cause in (
        ({}, "needs a fallback_action"),
        ({"fallback_action": "z"}, "is barred in 'c'"),
    ):
        with pytest.raises(bitbandit.Invalid, match=cause):
            LocalBandit(**base, **more)


@both_schemes
@pytest.mark.parametrize("learner", BUILT_IN.learners)
def test_a_half_life_recovers_from_a_change(scheme, learner):
    before, after = (
        0.3 + 0.5 * np.eye(4)[[0, 1]],
        0.3 + 0.5 * np.eye(4)[[0, 1]] * 0.4 + 0.6 * np.eye(4)[[2, 3]],
    )
    bandit = LocalBandit(
        actions=list("abcd"),
        bits_per_agent=1.5,
        scheme=scheme,
        learner=learner,
        half_life_rounds=20,
        seed=1,
    )
    play(bandit, before, 100, 300)
    assert share_best(after, play(bandit, after, 100, 300)[-50:]) > 0.85


def test_old_evidence_has_half_its_weight_whatever_order_it_came_in():
    bandit = LocalBandit(actions=["a"], bits_per_agent=1, half_life_rounds=2)
    for _ in range(3):
        bandit.decide(["x"] * 8)
    bandit.reward(3, [1] * 8)
    bandit.reward(1, [1] * 8)
    assert pulls(bandit) == [12]


@both_schemes
def test_the_holdout_measures_lift(scheme):
    means = 0.2 + 0.6 * np.eye(4)[[0, 3]]
    bandit = LocalBandit(
        actions=list("abcd"), bits_per_agent=1.5, scheme=scheme, holdout=0.1, seed=1
    )
    play(bandit, means, 1000, 100)
    lift = bandit.decision_maker.ledger.lift.summary()
    assert lift["holdout_rewards"] == pytest.approx(10_000, rel=0.03)
    assert lift["holdout_mean"] == pytest.approx(0.35, abs=0.015)
    assert lift["lift"] == pytest.approx(0.445, abs=0.02)
    assert lift["high"] - lift["low"] == pytest.approx(0.0195, abs=0.002)


def test_exploration_vanishes_as_one_over_the_round():
    means = np.eye(2)[:1]
    bandit = LocalBandit(actions=["a", "b"], bits_per_agent=1, exploration=4, seed=1)
    played = play(bandit, means, 20_000, 40)
    assert [played[n - 1][1].action_indices.mean() for n in (4, 10, 40)] == pytest.approx(
        [0.5, 0.2, 0.05], abs=0.01
    )


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-8, 0), (1e6, 1.7e15)])
def test_the_linear_learner_scales_raw_numbers(scale, offset):
    bandit, random = (
        LocalBandit(actions=["low", "high"], bits_per_agent=1, learner="linear", seed=1),
        np.random.default_rng(0),
    )
    for _ in range(20):
        values = random.normal(size=100)
        contexts = [
            {"x": offset + scale * v, "same": 3, "os": "ab"[n % 2], "gap": None}
            for n, v in enumerate(values)
        ]
        right = bandit.decide(contexts).action_indices == (values > 0)
        bandit.reward(bandit.rounds, right)
    assert right.mean() > 0.93


def test_objects_are_names_under_thompson_and_numbers_are_refused():
    bandit = LocalBandit(actions=["a"], bits_per_agent=1, learner="thompson")
    bandit.reward(
        bandit.decide([{"os": "x", "new": True}, {"new": True, "os": "x", "n": None}, "p"]).round,
        [1] * 3,
    )
    assert pulls(bandit, '{"new":true,"os":"x"}') == [2]
    with pytest.raises(bitbandit.Invalid, match="thompson learner does not take"):
        bandit.decide([{"age": 30}])
    for bad in (float("inf"), 10**400, [1], {"a": 1}):
        with pytest.raises(bitbandit.Invalid):
            LocalBandit(actions=["a"], bits_per_agent=1, learner="linear").decide(
                [{"x": 1.5}, {"x": bad}]
            )


@pytest.mark.shared_data
@pytest.mark.parametrize(("name", "least"), [("letter-rows", 0.55), ("nursery-rows", 0.89)])
def test_real_rows(name, least):
    rows, labels = labelled_rows(shared(f"{name}.csv.gz"), DATASETS[name])
    player = Ours(0, labels.max() + 1, learner="linear", scheme="perfect", bits_per_agent=5)
    assert one_pass(player, rows, labels)[0] >= least


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_one_odd_context_among_alike_ones_is_found(noise, seed):
    means, random = np.tile([5.0, 0, 0, 0], (20, 1)), np.random.default_rng(seed)
    means[-1, 3], right = 10, []
    bandit = LocalBandit(actions=[0, 1, 2, 3], bits_per_agent=2, reward_model="gaussian", seed=seed)
    for number in range(1, 201):
        contexts = random.integers(20, size=100)
        actions = bandit.decide(contexts).action_indices
        bandit.reward(number, random.normal(means[contexts, actions], noise))
        right += (actions[contexts == 19] == 3).tolist()
    assert np.mean(right[-300:]) > 0.85


@pytest.mark.parametrize("learner", ["pooled", "thompson"])
@pytest.mark.long
def test_a_large_rare_reward_is_not_given_up_on(learner):
    for seed in range(10):
        bandit = LocalBandit(
            actions=["steady", "rare"],
            bits_per_agent=1,
            reward_model="gaussian",
            learner=learner,
            seed=seed,
        )
        random = np.random.default_rng(seed)
        for number in range(1, 201):
            rare = bandit.decide([0] * 50).action_indices
            bandit.reward(number, np.where(rare, 100 * (random.random(50) < 0.05), 1))
        assert rare.mean() > 0.8


@pytest.mark.parametrize("learner", ["pooled", "thompson"])
@pytest.mark.parametrize("later", [None, 50])
def test_a_late_reward_keeps_its_weight_when_the_half_life_changes(learner, later):
    bandit = LocalBandit(
        actions=["a"], bits_per_agent=1, learner=learner, half_life_rounds=1, reward_wait_seconds=0
    )
    bandit.decide(["x"] * 64)
    for _ in range(3):
        bandit.reward(bandit.decide(["x"]).round, [1])
    bandit.configure(half_life_rounds=later)
    bandit.reward(1, [1] * 64)
    assert bandit.decision_maker.learner.table[1, :, 0] == pytest.approx([8 + 1.75] * 2)


@pytest.mark.parametrize("key", ['{"age":17,"os":"x"}', '{"os": "x", "age": 17.0}'])
def test_an_object_is_barred_however_it_is_spelled(key):
    bandit = LocalBandit(
        actions=["a", "b"],
        bits_per_agent=1,
        scheme="perfect",
        learner="linear",
        barred={key: ["b"]},
        fallback_action="a",
        seed=1,
    )
    actions = bandit.decide(
        [{"age": 17, "os": "x"}, {"os": "x", "age": 17.0}, {"age": 18}] * 50
    ).actions
    assert (set(actions[0::3] + actions[1::3]), set(actions[2::3])) == ({"a"}, {"a", "b"})


def test_a_shortened_wait_falls_due_before_an_older_longer_one():
    bandit = LocalBandit(actions=["a"], bits_per_agent=1, clock=(clock := Clock()))
    bandit.decide([1] * 3)
    bandit.configure(reward_wait_seconds=1)
    bandit.decide([1] * 10)
    clock.seconds = 100
    assert bandit.rewards_counted == 10
