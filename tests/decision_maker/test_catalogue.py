"""Bars by feature, exclusions, attributes, and actions that come and go."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitbandit import Client, Invalid
from tests.carried import Carried
from tests.catalogues import gain_with_bars, regret_after_replacing, shop_regret
from tests.two_ends import LocalBandit

DRINKS = {"actions": ["water", "wine"], "bits_per_agent": 1, "fallback_action": "water", "seed": 0}


@settings(max_examples=60)
@given(
    scheme=st.sampled_from(["cluster", "trellis", "perfect"]),
    bits=st.sampled_from([0.05, 0.3, 1, 2, 5]),
    agents=st.sampled_from([1, 7, 60, 400]),
    holdout=st.sampled_from([0, 0.3]),
    fleet=st.sampled_from([None, "positions", "ids"]),
    seed=st.integers(0, 999),
)
def test_nothing_barred_excluded_or_retired_is_served(scheme, bits, agents, holdout, fleet, seed):
    """Each forbidden action pays most, so the learner wants it."""
    random, live = np.random.default_rng(seed), list(range(8))
    bars = random.random((5, 99)) < 0.3
    bars[:, 0] = False
    keys = {f'{{"site":"s{site}"}}': np.flatnonzero(bars[site, :8]) for site in range(5)}
    bars[:, 8:] = False
    chosen = {"scheme": scheme, "bits_per_agent": 5 if scheme == "perfect" else bits, "seed": seed}
    bandit = LocalBandit(actions=live, holdout=holdout, barred=keys, fallback_action=0, **chosen)
    sites = random.integers(5, size=agents)
    for number in range(16):
        if number % 5 == 4:
            live = [*live[:1], *live[2:], 8 + number]
            bandit.configure(actions=live)
        sites = sites if fleet else random.integers(5, size=agents)
        out = random.random((agents if number % 2 else 1, len(live))) < 0.3 * (number % 3 > 0)
        out[:, 0] = False
        lists = [np.array(live)[row].tolist() for row in out]
        order = random.permutation(agents) if fleet == "ids" else np.arange(agents)
        decision = bandit.decide(
            [{"site": f"s{site}", "os": "ios"} for site in sites[order]],
            order if fleet == "ids" else None,
            exclude=lists if number % 2 else lists[0],
        )
        actions = np.array(decision.actions, int)
        assert set(actions) <= set(live)
        assert not bars[sites[order], actions].any()
        assert not out[np.arange(agents) % len(out), decision.action_indices].any()
        ids = {"ids": order} if fleet == "ids" else {}
        bandit.reward(decision.round, bars.any(axis=0)[actions], **ids)


@pytest.mark.parametrize("scheme", ["cluster", "trellis"])
def test_a_lossy_link_serves_nothing_forbidden_while_actions_change(tmp_path, scheme):
    bars = {"barred": {"0": ["1"]}, "fallback_action": "0", "holdout": 0.1, "max_frame_bytes": 24}
    link, served_rounds = Carried(tmp_path, loss=0.2, damage=0.05, scheme=scheme, **bars), 0
    contexts, live = np.arange(40) % 4, ["0", "1", "2", "3"]
    for number in range(90):
        if number % 15 == 14:
            live = [*live[:2], live[3], f"new{number}"]
            link.maker.configure("b", {"actions": live})
        if served := link.play(
            contexts, exclude=[live[2:3] if each == 1 else [] for each in contexts]
        ):
            actions, served_rounds = np.array(live)[served.actions], served_rounds + 1
            assert served.setup.actions == tuple(live)
            assert "1" not in actions[contexts == 0] and live[2] not in actions[contexts == 1]
            link.reward(served.number, (actions != "0").tolist())
        link.carry_reports()
    link.close()
    assert served_rounds > 30


@pytest.mark.parametrize(
    ("key", "barred", "free"),
    [
        ('{"age":"under-18"}', {"age": "under-18", "os": "ios"}, {"age": "adult", "os": "ios"}),
        ('{"age": 17}', {"age": 17.0, "os": "ios"}, {"age": 18, "os": "ios"}),
        ('{"age":"17"}', {"age": 17}, {"age": 71}),
        ('{"minor":true}', {"minor": 1, "os": "ios"}, {"minor": 0, "os": "ios"}),
        ('{"x":0.1}', {"x": np.float32(0.1)}, {"x": 0.2}),
        ('{"town":"Orle\\u0301ans"}', {"town": "Orléans"}, {"town": "Orleans"}),
        ("under-18", {"age": "under-18"}, {"age": "adult"}),
        ('{"age":"under-18"}', "under-18", "adult"),
        ("1.10", "1.10", "1.1"),
        ('{"age":null}', {"os": "ios"}, {"age": 30}),
        ('{"a":true,"b":"x"}', {"b": "x", "c": 1, "a": True}, {"b": "y", "a": True}),
    ],
)
def test_a_bar_matches_on_features(key, barred, free):
    bandit = LocalBandit(barred={key: ["wine"]}, **DRINKS)
    for _ in range(12):
        actions = np.array((decision := bandit.decide([barred, free] * 50)).actions)
        assert set(actions[::2]) == {"water"}
        bandit.reward(decision.round, actions == "wine")
    assert np.mean(actions[1::2] == "wine") > 0.7


def test_a_slip_in_a_bar_or_an_exclusion_is_refused():
    with pytest.raises(Invalid, match="not the JSON of an object"):
        LocalBandit(barred={"{'age': 'under-18'}": ["wine"]}, **DRINKS)
    with pytest.raises(Invalid, match="barred names 'wien'"):
        LocalBandit(barred={"x": ["wien"]}, **DRINKS)
    bandit = LocalBandit(**DRINKS)
    for exclude, cause in (
        (["wien"], "'wien', which is not one"),
        ([["wine"]], "1 lists for 2 agents"),
        (["wine", "water"], "leaves no action"),
        ("wine", "must be a list"),
    ):
        with pytest.raises(Invalid, match=cause):
            bandit.decide(["x", "y"], exclude=exclude)
    assert bandit.rounds == 0


def test_a_barred_action_may_be_retired_and_is_still_barred_when_it_returns():
    bandit = LocalBandit(barred={"x": ["wine"]}, **DRINKS)
    bandit.configure(actions=["water", "tea"])
    bandit.configure(actions=["wine", "water"])
    assert set(bandit.decide(["x"] * 50).actions) == {"water"}


@pytest.mark.parametrize("scheme", ["cluster", "trellis"])
def test_bars_cost_only_the_agents_they_concern(scheme):
    with_bars, without = (
        gain_with_bars(scheme, 0, each, "scattered", 50) for each in (True, False)
    )
    assert with_bars > 0.8 * without > 0


def test_attributes_halve_the_regret_and_noise_costs_little():
    nothing, kinds, noise = (shop_regret(0, each, rounds=80) for each in (None, "kinds", "noise"))
    assert kinds < 0.5 * nothing
    assert noise < 1.1 * nothing


def test_replacing_ten_of_a_thousand_actions_is_cheap():
    (kept, _), (changed, sent_bytes) = (
        np.mean([regret_after_replacing(seed, count) for seed in range(4)], axis=0)
        for count in (0, 10)
    )
    assert sent_bytes < 200 + sum(len(f"new-{number}") for number in range(10))
    assert changed < 1.05 * kept


def test_a_fleet_keeps_its_actions_through_a_change():
    bandit = LocalBandit(actions=list("abcd"), bits_per_agent=0.25, seed=0)
    contexts = np.arange(200) % 3
    for _ in range(80):
        before = bandit.decide(contexts)
        bandit.reward(before.round, before.action_indices == contexts)
    bandit.configure(actions=list("ecba"))
    assert np.mean(np.array(bandit.decide(contexts).actions) == before.actions) > 0.9


def test_an_action_is_remembered_while_its_rewards_are_awaited():
    bandit = LocalBandit(actions=["first"], bits_per_agent=1)
    decision = bandit.decide(["x"] * 10, exclude=[None] * 10)
    for start in (0, 300, 600):
        bandit.configure(actions=range(start, start + 300))
    bandit.reward(decision.round, [1] * 10)
    bandit.configure(actions=["first"])
    assert bandit.policy()["contexts"][0]["counts"] == [10]


def test_retired_actions_give_up_their_room():
    bandit = LocalBandit(actions=range(4000), bits_per_agent=1)
    for start in range(4000, 24_000, 4000):
        bandit.configure(actions=range(start, start + 4000))
    assert len(bandit.decision_maker.catalogue) == 8000
    assert min(map(int, bandit.decide(["x"] * 20).actions)) >= 20_000


def test_propensities_stay_exact_under_exclusions(rig):
    path = rig.create(holdout=0.3, bits_per_agent=2)
    body = {"contexts": [0] * 3000, "exclude": [["a"], []] * 1500}
    rig.decision_maker.post(f"{path}/rounds", json=body).raise_for_status()
    rows = [
        line.split(",") for line in rig.decision_maker.get(f"{path}/decisions").text.split()[1:]
    ]
    assert "a" not in {row[3] for row in rows[::2]} | {row[3] for row in rows if row[7] == "1"}
    for action in "bcd":
        weight = sum(1 / float(row[5]) for row in rows if row[3] == action)
        assert weight == pytest.approx(3000, rel=0.2)


def test_the_services_take_attributes_exclusions_and_changes(rig):
    with Client(rig.decision_maker_process.url, rig.controller_process.url) as client:
        items = {f"item-{number}": {"kind": "secret"} for number in range(200)}
        bandit = client.create("catalogue", actions=items, bits_per_agent=1)
        assert bandit.info()["actions"] == list(items)
        kept_out = list(items)[1:]
        assert bandit.decide(["x"] * 5, exclude=kept_out).actions == ["item-0"] * 5
        before = bandit.wire()["to_controller"]["setup"]
        bandit.configure(actions=dict(list(items.items())[1:]) | {"new": {"kind": "secret"}})
        assert bandit.decide(["x"] * 50, exclude=kept_out).actions == ["new"] * 50
        assert bandit.wire()["to_controller"]["setup"] - before < 100
