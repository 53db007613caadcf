"""`plan` and `evaluate` are right, or say that they cannot tell."""

import json

import numpy as np
import polars as pl
import pytest

import bitbandit
from bitbandit import Client, Invalid, LocalBandit
from bitbandit.logs.log import Columns, read_log
from bitbandit.logs.plans import gain_in
from bitbandit_decision_maker.analysis.planning import gain_known_to
from tests.data import play, shared
from tests.logged_worlds import POLICIES, logged, score_advice

OBD = {"context": [f"user_feature_{n}" for n in range(4)], "action": "item_id", "reward": "click"}


def even(count):
    return np.full(count, 1 / count)


def own_action(contexts, segments=4):
    return 0.05 + 0.25 * np.eye(segments)[np.arange(contexts) % segments]


def gain_of(frame, **columns):
    return gain_in(
        read_log(frame, Columns.named(**{"action": "action", "reward": "reward"} | columns)), {}
    )[0]


@pytest.mark.parametrize("policy", POLICIES)
def test_intervals_hold_the_truth_in_seeded_worlds(policy):
    tally = score_advice(range(48), policy)
    assert tally["held"] >= 0.9 * (tally["gain"] + tally["no-gain"])
    assert (tally["wrongly none"], tally["gain"] > 0) == (0, policy != "rule")
    assert min(tally["inverse_propensity"], tally["self_normalised"], tally["doubly_robust"]) >= 43


def test_a_rule_that_only_plays_the_best_cannot_tell():
    plan = bitbandit.plan(logged(even(8), own_action(8), "rule", 40_000, 24))
    assert (plan.verdict, plan.unseen_share) == ("too-thin", pytest.approx(0.75))
    assert "75% of the pairs" in plan.advice
    assert "rows in which the action is chosen at random" in plan.advice


@pytest.mark.parametrize("seed", range(6))
def test_three_contexts_are_not_said_to_need_no_bits(seed):
    means = np.array([[0.8, 0.2, 0.2], [0.8, 0.2, 0.2], [0.2, 0.8, 0.2]])
    play(bandit := LocalBandit(actions=range(3), bits_per_agent=1, seed=seed), means, 100, 25, seed)
    gain = gain_known_to(bandit.decision_maker)
    assert (gain.verdict, gain.base) == ("gain", pytest.approx(0.6, abs=0.06))
    assert gain.low < 0.2 < gain.high


@pytest.mark.parametrize(("policy", "rows"), [("bandit", 100_000), ("uniform", 100_000)])
def test_400_contexts_in_4_segments(policy, rows):
    gain = gain_of(logged(even(400), own_action(400), policy, rows, 1), context="context")
    assert 0.05 < gain.low < 0.1875 < gain.high


def test_propensities_make_a_sparse_log_usable():
    frame = logged(even(1000), own_action(1000), "rule with 5% exploration", 200_000, 24)
    assert gain_of(frame, context="context").verdict == "too-thin"
    weighted = gain_of(frame, context="context", propensity="p")
    assert 0 < weighted.low < 0.1875 < weighted.high


def test_a_plan_honours_bars_and_the_usual_round():
    means = np.array([[0.8, 0.5, 0.1]] * 2)
    bars = {"barred": {"0": ["0"]}, "fallback_action": "2"}
    (bandit := LocalBandit(actions=range(3), bits_per_agent=2, **bars)).learn(
        logged(even(2), means, "uniform", 30_000, 0)
    )
    play(bandit, means, 400, 3)
    bandit.decide(["0"])
    plan = bandit.plan()
    assert (plan.agents, plan.reward_with_no_bits) == (400, pytest.approx(0.5, abs=0.02))
    assert plan.schemes["cluster"]["budgets"][-1]["reward"] == pytest.approx(0.65, abs=0.02)
    assert "assumes 400 agents" in repr(plan)
    assert "<th>Bits</th>" in plan._repr_html_()


def feature_log(rows, by_rule=False, effect=0.4):
    random = np.random.default_rng(0)
    age, income = random.normal(40, 10, rows), random.lognormal(10, 0.3, rows)
    actions = (income > 22_000) * 1 if by_rule else random.integers(2, size=rows)
    rewards = random.random(rows) < 0.3 + effect * (actions == (age > 40))
    return pl.DataFrame({"age": age, "income": income, "action": actions, "reward": rewards})


def test_a_plan_for_numeric_features():
    gain = gain_of(feature_log(20_000), context=["age", "income"])
    assert 0.15 < gain.low < 0.2 < gain.high < 0.25
    assert gain_of(feature_log(60_000, effect=0), context="age,income").verdict == "no-gain"
    assert gain_of(feature_log(20_000, by_rule=True), context="age,income").verdict == "too-thin"
    bandit = LocalBandit(actions=[0, 1], bits_per_agent=1, learner="linear")
    bandit.learn(feature_log(20_000), context=["age", "income"])
    known = gain_known_to(bandit.decision_maker)
    assert 0 < known.low < 0.2 < known.high < 0.4


@pytest.mark.parametrize("pattern", ["store number", "checkerboard"])
def test_a_pattern_that_the_model_misses_is_not_taken_for_no_gain(pattern):
    random, rows = np.random.default_rng(0), 60_000
    store, x, y = random.integers(200, size=rows), *random.random((2, rows))
    best = store % 2 if pattern == "store number" else (4 * x // 1 + 4 * y // 1) % 2
    actions = random.integers(2, size=rows)
    rewards = random.random(rows) < 0.3 + 0.3 * (actions == best)
    frame = pl.DataFrame({"store": store, "x": x, "y": y, "action": actions, "reward": rewards})
    gain = gain_of(frame, context="store,x,y")
    assert 0.05 < gain.low < 0.15 < gain.high


def test_a_policy_and_a_rate_that_drift_together_invent_no_gain():
    random, rows = np.random.default_rng(0), 40_000
    contexts, is_late = random.integers(2, size=rows), np.arange(rows) >= rows / 2
    chances = np.where(contexts == is_late, 0.9, 0.1)
    actions = 1 * (random.random(rows) < chances)
    frame = pl.DataFrame({"context": contexts, "action": actions}).with_columns(
        reward=random.random(rows) < 0.2 + 0.3 * is_late, p=np.where(actions, chances, 1 - chances)
    )
    assert gain_of(frame, context="context", propensity="p").low == 0


@pytest.mark.parametrize(
    ("small", "large", "meant"),
    [
        ("18.5", "1,200.5", [18.5, 1200.5]),
        ("18,5", "1.200,5", [18.5, 1200.5]),
        ("18,5", "1 200,5", [18.5, 1200.5]),
        ("5%", "50%", [0.05, 0.5]),
        ("192.168.100.200", "192.168.100.201", ["192.168.100.200", "192.168.100.201"]),
    ],
)
def test_a_feature_may_have_thousands_marks_or_percent_signs(tmp_path, small, large, meant):
    (log := tmp_path / "log.csv").write_text(f"x;os;action;reward\n{small};i;a;1\n{large};i;b;0\n")
    (bandit := bitbandit.LocalBandit(actions=["a", "b"], bits_per_agent=1)).learn(
        log, context=["x", "os"]
    )
    assert [json.loads(each["context"])["x"] for each in bandit.policy()["contexts"]] == meant


def test_one_odd_cell_does_not_turn_measurements_into_categories(tmp_path):
    text = feature_log(500).write_csv()
    (file := tmp_path / "log.csv").write_text(text + "41 years,20000,1,true\n")
    with pytest.raises(Invalid, match="41 years"):
        bitbandit.plan(file, context="age,income")


def test_claims_of_a_log_are_checked():
    skewed = pl.DataFrame({"action": ["a"] * 900 + ["b"] * 100, "reward": 1, "p": 0.5})
    with pytest.raises(Invalid, match="'a' has 900 rows, and 'b' has 100"):
        bitbandit.evaluate(skewed, always="a", uniform=True)
    with pytest.raises(Invalid, match=r"'a' has 900 of 1,000 rows, .* allow about 500"):
        bitbandit.evaluate(skewed, always="a", propensity="p")
    for frame, context in (
        (logged(even(4), own_action(4), "rule", 4000, 24), "context"),
        (feature_log(4000, by_rule=True), "age,income"),
    ):
        with pytest.raises(Invalid, match="depend on the context"):
            bitbandit.evaluate(frame, always=0, context=context, uniform=True)


@pytest.mark.shared_data
def test_real_logs_with_rare_clicks():
    path, thompson = shared("obd-random.csv.gz"), shared("obd-thompson.csv.gz")
    silent = bitbandit.evaluate(path, always=14, uniform=True, **OBD)
    assert silent.inverse_propensity.value == 0
    assert 0.01 < silent.inverse_propensity.high < 0.04
    (bandit := LocalBandit(actions=range(80), bits_per_agent=2)).learn(path, **OBD)
    # The same rows, saved in another way and order.
    own = bitbandit.evaluate(pl.read_csv(path).sort("item_id"), bandit, uniform=True, **OBD)
    assert own.cross_fitted
    assert own.doubly_robust.low < 0.0038 and own.doubly_robust.value < 0.02
    assert not bitbandit.evaluate(
        thompson, bandit, propensity="propensity_score", **OBD
    ).cross_fitted


def test_a_policy_is_valued_at_its_budget():
    means = 0.2 + 0.6 * np.eye(4)
    bandit = LocalBandit(actions=range(4), bits_per_agent=0.5, scheme="trellis", seed=1)
    bandit.learn(logged(even(4), means, "uniform", 8000, 0))
    other = logged(even(4), means, "uniform", 20_000, 1)
    free, own = (
        bitbandit.evaluate(other, bandit, uniform=True, at_budget=at) for at in (False, True)
    )
    earned = np.mean([means[c, d.action_indices] for c, d in play(bandit, means, 1000, 30)[20:]])
    assert free.doubly_robust.value == pytest.approx(0.8, abs=0.02)
    assert own.doubly_robust.value == pytest.approx(earned, abs=0.02)
    assert "at 0.5 bits per agent" in repr(own)


@pytest.mark.parametrize("kind", ["csv", "dsjson"])
def test_a_trellis_export_is_valued_without_flattery(rig, tmp_path, kind):
    path = rig.create(scheme="trellis", holdout=0.3)
    for _ in range(8):
        rig.round(path, 200)
    export = rig.decision_maker.get(f"{path}/decisions", params={"format": kind}).content
    (file := tmp_path / "log").write_bytes(export)
    with Client(rig.decision_maker_process.url, None) as client:
        own = bitbandit.evaluate(file, client.bandit(path.rpartition("/")[2]))
        other = client.bandit(rig.create().rpartition("/")[2])
        assert other.learn(file) == 1600
    assert (own.cross_fitted, own.self_normalised.value) == (True, pytest.approx(1, abs=0.02))
    _, low, high = bitbandit.evaluate(file, always="a").doubly_robust
    assert 0.35 < low < 0.5 < high < 0.65
    assert [each["context"] for each in rig.show(f"{other.calls.path}/policy")["contexts"]] == list(
        "0123"
    )
