"""Default settings get the right answer in small worlds that nobody tuned for."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bitbandit import LocalBandit
from tests.data import play, share_best, shared
from tests.labelled_rows import DATASETS, labelled_rows, one_pass


def minutely(action_count, bits_per_agent, seed=0, **chosen):
    """A bandit that plays a round a minute, so the default wait for rewards is ten rounds."""
    bandit = LocalBandit(
        actions=list(range(action_count)),
        bits_per_agent=bits_per_agent,
        seed=seed,
        clock=lambda: 60.0 * bandit.rounds,
        **chosen,
    )
    return bandit


def paying_best(best, action_count):
    """Means of 0.8 for each given action, and 0.2 for the others."""
    return np.where(np.arange(action_count) == np.asarray(best)[..., None], 0.8, 0.2)


def best_shares(bandit, rounds, random):
    """Play pairs of contexts and best actions. Returns the share that got its best, by round."""
    shares = []
    for contexts, best in rounds:
        decision = bandit.decide(contexts)
        right = decision.action_indices == best
        chances = np.where(right, 0.8, 0.2)
        if bandit.settings.reward_model == "gaussian":
            bandit.reward(decision.round, 1000 + 50 * random.normal(chances))
        else:
            bandit.reward(decision.round, random.random(len(right)) < chances)
        assert decision.payload_bytes <= decision.budget_bytes
        shares.append(right.mean())
    return np.array(shares)


class LabelPlayer:
    def __init__(self, bandit):
        self.bandit = bandit

    def decide(self, rows):
        return self.bandit.decide(list(rows)).action_indices

    def learn(self, rows, actions, rewards):
        self.bandit.reward(self.bandit.rounds, rewards)


def reward_on_rows(name, bits_per_agent, **chosen):
    rows, labels = labelled_rows(shared(f"{name}.csv.gz"), DATASETS[name])
    bandit = minutely(labels.max() + 1, bits_per_agent, **chosen)
    return one_pass(LabelPlayer(bandit), rows, labels)[0]


@pytest.mark.parametrize("seed", range(3))
def test_two_bits_name_the_best_of_eight_actions_for_four_contexts(seed):
    means = paying_best(np.random.default_rng(seed).permutation(8)[:4], 8)
    assert share_best(means, play(minutely(8, 2, seed), means, 1000, 200, seed)[-40:]) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_repeating_contexts_get_their_best_when_raw_actions_fit(seed):
    contexts = np.arange(1000) % 3
    rounds = [(contexts, contexts)] * 200
    assert (
        best_shares(minutely(4, 2, seed), rounds, np.random.default_rng(seed))[-40:].mean() > 0.97
    )


@pytest.mark.long
def test_rare_rewards_seldom_leave_a_context_stuck_on_a_wrong_action():
    stuck = 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        means = random.uniform(0.01, 0.04, (2, 16))
        means[[0, 1], random.permutation(16)[:2]] = 0.06
        played = play(minutely(16, 1, seed), means, 200, 600, seed)[-100:]
        contexts = np.concatenate([contexts for contexts, _ in played])
        actions = np.concatenate([decision.action_indices for _, decision in played])
        stuck += any(np.mean(actions[contexts == c] == means[c].argmax()) < 0.5 for c in (0, 1))
    assert stuck <= 2


def test_contexts_pay_off_among_hundreds_of_actions_with_rare_clicks():
    random = np.random.default_rng(0)
    means = np.exp(random.normal(0, 0.6, 300) + random.normal(0, 0.4, (8, 300)))
    means *= 0.003 / means.mean()
    played = play(minutely(300, 2), means, 5000, 150)[-30:]
    earned = np.mean([means[contexts, each.action_indices] for contexts, each in played])
    assert earned >= 0.015


@pytest.mark.shared_data
def test_a_scarce_budget_earns_what_raw_actions_for_some_agents_would():
    assert reward_on_rows("letter-rows", 2, learner="linear") >= 0.23


@pytest.mark.shared_data
@pytest.mark.parametrize(
    ("name", "bits_per_agent", "least"), [("nursery-rows", 3, 0.88), ("letter-rows", 5, 0.60)]
)
def test_the_default_learner_uses_features(name, bits_per_agent, least):
    assert reward_on_rows(name, bits_per_agent) >= least


@pytest.mark.parametrize("seed", range(3))
def test_the_best_action_is_back_after_ten_rounds_with_no_rewards(seed):
    bandit, means = minutely(4, 2, seed), np.array([[0.5, 0.4, 0.3, 0.2]])
    play(bandit, means, 200, 3, seed)
    for _ in range(10):
        bandit.decide(np.zeros(200, int))
    assert share_best(means, play(bandit, means, 200, 100, seed + 1)[-10:]) > 0.9


@pytest.mark.parametrize("learner", ["linear", "pooled"])
def test_a_new_action_cannot_take_the_fleet_while_its_rewards_are_in_flight(learner):
    random, bandit = np.random.default_rng(0), minutely(20, 5, learner=learner)
    means, shares = np.append(random.uniform(0.025, 0.035, 20), 0.002), []
    for number in range(70):
        if number == 60:
            bandit.configure(actions=list(range(21)))
        decision = bandit.decide([{"os": f"os{n}"} for n in random.integers(3, size=500)])
        # Only clicks are reported, so each round waits its full ten minutes.
        clicked = (random.random(500) < means[decision.action_indices]).nonzero()[0].tolist()
        bandit.reward(decision.round, [1] * len(clicked), clicked)
        shares.append(np.mean(decision.action_indices == 20))
    assert 0 < np.mean(shares[60:]) < 0.25


def test_marginal_honours_the_codebook_threshold():
    sent = []
    for threshold in (0.001, 0.2, 100):
        bandit = minutely(8, 1, scheme="marginal", codebook_threshold=threshold)
        play(bandit, np.linspace(0.3, 0.5, 8)[None], 100, 60)
        sent.append(bandit.meter.codebooks)
    assert sent[0] > sent[1] > sent[2]


@pytest.mark.parametrize(
    "nuisance",
    [
        pytest.param(lambda random: {}, id="alone"),
        pytest.param(lambda random: {"age": random.normal(40, 12)}, id="a number"),
        pytest.param(lambda random: {"user": f"u{random.integers(50_000)}"}, id="user ids"),
    ],
)
def test_the_xor_of_two_features_is_learned(nuisance):
    random = np.random.default_rng(0)
    rounds = (
        ([{"a": f"a{a}", "b": f"b{b}"} | nuisance(random) for a, b in bits], bits.sum(1) % 2)
        for bits in random.integers(2, size=(100, 500, 2))
    )
    assert best_shares(minutely(2, 1), rounds, random)[-20:].mean() > 0.95


def unique_objects(segments, random):
    return [{"segment": f"s{segment}", "level": random.normal()} for segment in segments]


def test_objects_that_never_repeat_do_not_fill_the_table():
    random, bandit, sizes = np.random.default_rng(0), minutely(4, 2), []
    for _ in range(2):
        segments = random.integers(4, size=(20, 1000))
        shares = best_shares(bandit, ((unique_objects(s, random), s) for s in segments), random)
        sizes.append(len(bandit.decision_maker.learner.row_of))
    assert sizes[1] == sizes[0] <= 2000
    assert shares.mean() > 0.95


@pytest.mark.parametrize("reward_model", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("as_objects", [False, True], ids=["names", "unique objects"])
def test_a_change_of_means_is_noticed_with_no_setting(as_objects, reward_model):
    random = np.random.default_rng(0)
    rounds = (
        (unique_objects(segments, random) if as_objects else segments, (segments + (n >= 150)) % 4)
        for n, segments in enumerate(random.integers(4, size=(200, 200)))
    )
    shares = best_shares(minutely(4, 2, reward_model=reward_model), rounds, random)
    assert shares[140:150].mean() > 0.9
    assert shares[190:].mean() > 0.9


def test_an_action_that_dies_is_given_up_when_only_successes_are_reported():
    random, bandit, shares = np.random.default_rng(0), minutely(4, 2), []
    for number in range(260):
        means = np.array([0.5 * (number < 200), 0.3, 0.2, 0.1])
        decision = bandit.decide(np.zeros(200, int))
        if paid := (random.random(200) < means[decision.action_indices]).nonzero()[0].tolist():
            bandit.reward(decision.round, [1] * len(paid), paid)
        shares.append(np.mean(decision.action_indices == 0))
    assert np.mean(shares[190:200]) > 0.9
    assert np.mean(shares[250:]) < 0.1


def test_rewards_that_come_after_an_outage_count():
    bandit, contexts = minutely(4, 2), np.zeros(200, int)
    bandit.reward(bandit.decide(contexts).round, np.zeros(200))
    silent = [bandit.decide(contexts) for _ in range(15)]
    assert bandit.rewards_counted == 200
    for decision in silent:
        bandit.reward(decision.round, decision.action_indices == 2)
    assert bandit.rewards_counted == 16 * 200
    assert bandit.reward_sum == sum(np.sum(each.action_indices == 2) for each in silent) > 0
    assert np.mean(bandit.decide(contexts).action_indices == 2) > 0.9


def ordered_contexts(order, frequencies, agents, rounds, random):
    """Round by agent."""
    if order in ("shuffled", "sorted"):
        drawn = random.choice(len(frequencies), (rounds, agents), p=frequencies)
        return np.sort(drawn) if order == "sorted" else drawn
    period = np.arange(len(frequencies)).repeat(
        np.rint(frequencies / frequencies.min()).astype(int)
    )
    shifts = np.arange(rounds)[:, None] * (order == "rotating")
    return period[(np.arange(agents) + shifts) % len(period)]


@pytest.mark.parametrize("scheme", ["cluster", "trellis"])
@settings(max_examples=20, phases=[Phase.generate])
@given(
    context_count=st.integers(2, 8),
    skew=st.sampled_from([0, 1, 2]),
    action_count=st.integers(2, 40),
    spare_bits=st.sampled_from([0.1, 0.2, 0.4]),
    agents=st.integers(100, 1000),
    order=st.sampled_from(["shuffled", "sorted", "repeating", "rotating"]),
    seed=st.integers(0, 1000),
)
def test_regret_vanishes_when_the_budget_covers_the_entropy_of_the_best_action(
    scheme, context_count, skew, action_count, spare_bits, agents, order, seed
):
    """Lemma 3.2."""
    random = np.random.default_rng(seed)
    weights = np.arange(1, context_count + 1) ** skew
    contexts = ordered_contexts(order, weights / weights.sum(), agents, 200, random)
    best = np.resize(random.permutation(action_count), context_count)[contexts]
    shares = np.unique(best, return_counts=True)[1] / best.size
    bits_per_agent = round(float(-shares @ np.log2(shares)) + spare_bits, 2)
    bandit = minutely(action_count, bits_per_agent, seed, scheme=scheme)
    assert best_shares(bandit, zip(contexts, best, strict=True), random)[-40:].mean() > 0.97
