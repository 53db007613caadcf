"""Agents that come back: regret, bytes, ids and the cost of switching."""

from typing import NamedTuple

import numpy as np
import pytest

import bitbandit
from bitbandit import Invalid
from bitbandit.simulation.environment import load_environment
from bitbandit_decision_maker.round import enrolment
from bitbandit_decision_maker.round.in_flight import InFlight
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.link.frames import Header, Kind
from tests import lossy
from tests.two_ends import LocalBandit

BLOCK = load_environment("paper-block")
both_schemes = pytest.mark.parametrize("scheme", ["cluster", "trellis"])


class Run(NamedTuple):
    """Each is by round, as a mean over agents."""

    regrets: np.ndarray
    switches: np.ndarray
    bits: np.ndarray
    kinds: set


def staying(count, agents, stay, rounds, seed=0):
    random = np.random.default_rng(seed)
    contexts = random.integers(count, size=(rounds, agents))
    for number in range(1, rounds):
        contexts[number] = np.where(
            random.random(agents) < stay, contexts[number - 1], contexts[number]
        )
    return contexts


def run(means, contexts, bits, seed=0, **settings):
    bandit = LocalBandit(
        actions=[*range(means.shape[1])], bits_per_agent=bits, seed=seed, **settings
    )
    random, decisions = np.random.default_rng(seed + 1), []
    for each in contexts:
        decisions.append(decision := bandit.decide(each))
        bandit.reward(
            decision.round, random.random(len(each)) < means[each, decision.action_indices]
        )
    actions = np.array([each.action_indices for each in decisions])
    return Run(
        (means.max(axis=1)[contexts] - means[contexts, actions]).mean(axis=1),
        (actions[1:] != actions[:-1]).mean(axis=1),
        np.array([8 * each.payload_bytes for each in decisions]) / contexts.shape[1],
        {Header.read(each.frame).kind for each in decisions},
    )


@pytest.mark.parametrize(("scheme", "most"), [("cluster", 0.7), ("trellis", 0.6)])
def test_a_fleet_has_far_less_regret_than_sending_only_changes(scheme, most):
    """Changes only has 0.0413 in this row of the reference, and strangers over 0.2."""
    runs = [
        run(BLOCK.means, staying(16, 200, 0.99, 400, s), 0.25, s, scheme=scheme) for s in range(3)
    ]
    assert np.mean([each.regrets for each in runs]) <= most * 0.0413


@both_schemes
def test_fresh_contexts_are_coded_as_strangers(scheme):
    assert Kind.MOVES not in run(BLOCK.means, staying(16, 300, 0, 60), 2, scheme=scheme).kinds


@both_schemes
def test_a_settled_fleet_with_ties_goes_quiet_and_then_follows_a_change_of_every_context(scheme):
    means = np.full((8, 8), 0.2)
    means[np.arange(8), np.arange(8)] = means[np.arange(8), np.arange(8) - 1] = 0.7
    contexts = np.tile(np.arange(1000) % 8, (310, 1))
    contexts[300:] = (contexts[300:] + 4) % 8
    played = run(means, contexts, 2, scheme=scheme)
    assert played.bits[250:300].mean() < 0.05
    assert played.regrets[250:300].max() < 0.001
    assert played.bits.max() <= 2
    assert played.regrets[303:].max() < 0.01


def test_drifting_features_are_seen_to_persist():
    bandit, random = (
        LocalBandit(actions=[0, 1], bits_per_agent=0.2, seed=0),
        np.random.default_rng(0),
    )
    levels = random.normal(size=200)
    for _ in range(60):
        levels += random.normal(0, 0.01, 200)
        decision = bandit.decide([{"level": level} for level in levels.tolist()])
        bandit.reward(decision.round, rewards := decision.action_indices == (levels > 0))
    assert rewards.mean() > 0.95


@both_schemes
@pytest.mark.parametrize(("stay", "bits", "cost"), [(0, 2, 0.1), (0, 2, 1), (0.97, 1, 1)])
def test_knowing_the_cost_of_switching_earns_more_net_of_it(scheme, stay, bits, cost):
    means, contexts = (
        np.random.default_rng(3).uniform(0.2, 0.6, (20, 8)),
        staying(20, 300, stay, 120),
    )
    runs = (run(means, contexts, bits, scheme=scheme, switch_cost=told) for told in (0, cost))
    unaware, aware = (each.regrets.mean() + cost * each.switches.mean() for each in runs)
    assert aware < 0.9 * unaware


@both_schemes
def test_a_dear_switch_is_still_made_if_it_pays_in_every_context(scheme):
    means = np.tile([0.2, 0.2, 0.5, 0.2], (6, 1))
    played = run(means, staying(6, 200, 0, 100), 2, scheme=scheme, switch_cost=1)
    assert played.regrets[-10:].mean() < 0.02
    assert played.switches.sum() < 2


@both_schemes
@pytest.mark.parametrize("agents", [1, 100])
def test_a_switch_that_cannot_pay_is_not_made(scheme, agents):
    played = run(0.2 + 0.6 * np.eye(4), staying(4, agents, 0, 200), 2, scheme=scheme, switch_cost=1)
    assert played.switches[100:].mean() < 0.005


@both_schemes
@pytest.mark.long
def test_a_fleet_loses_a_fifth_of_its_frames_and_reports(scheme):
    def regret(loss, **settings):
        settings |= {"scheme": scheme, "stay": 0.99, "report_loss": loss, "bits_per_agent": 0.5}
        runs = [lossy.run(BLOCK, 300, 200, loss, seed, **settings) for seed in range(3)]
        assert all(each.wrong == 0 and each.decoded == each.arrived for each in runs)
        return np.mean([each.regret for each in runs])

    assert regret(0.2, delivery="external") <= 1.5 * regret(0)


@pytest.mark.parametrize("scheme", ["cluster", "trellis", "paper-cluster"])
def test_ids_come_in_any_order_and_keep_their_actions_while_away(scheme):
    bits, random = 3 if scheme == "paper-cluster" else 0.25, np.random.default_rng(0)
    bandit = LocalBandit(actions=[*range(8)], bits_per_agent=bits, scheme=scheme, seed=0)
    for _ in range(200):
        ids = random.permutation(300)[:100]
        decision = bandit.decide(ids % 8, ids=ids)
        rewards = decision.action_indices == ids % 8
        bandit.reward(decision.round, rewards[::-1], ids=ids[::-1])
    assert rewards.mean() > 0.9
    assert bandit.meter.summary()["to_controller"]["roster"] < 200 * 55 + 300 * 3


def test_ids_travel_once_and_a_new_order_costs_nothing():
    bandit, ids = LocalBandit(actions=[1, 2], bits_per_agent=1), [f"sign-{n}" for n in range(100)]
    bandit.decide(ids, ids=ids)
    first = bandit.meter.roster_bytes
    decision = bandit.decide(ids[::-1], ids=ids[::-1])
    assert bandit.meter.roster_bytes == first < 250
    assert decision.frame_bytes - decision.payload_bytes == 5


def test_ids_that_never_return_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(enrolment, "_ROOMY_IDS", 50)
    bandit = LocalBandit(actions=[1, 2], bits_per_agent=1)
    for number in range(1, 60):
        bandit.decide([0, 0], ids=["steady", number])
        bandit.reward(max(1, number - 1), [1], ids=["steady"])
        assert len(bandit.decision_maker.channels["default"].roster.ids) <= 50


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda b: b.decide([1, 2], ids=["a"]), "1 ids for 2 contexts"),
        (lambda b: b.decide([1, 2], ids=[7, "7"]), "lists '7' more than once"),
        (lambda b: b.decide([1, 2], ids=["a", 1.5]), r"ids\[1\]: 1.5 is not a name"),
        (lambda b: b.decide([1, 2], ids="ab"), "flat list"),
        (lambda b: b.reward(1, [1, 0]), "by `ids` alone"),
        (lambda b: b.reward(1, [1], ids=["c"]), "'c' is not in this round"),
        (lambda b: b.reward(1, [2], ids=["b"]), "reward of the id 'b' is 2"),
        (lambda b: b.reward(2, [1], ids=["a"]), "decided without `ids`"),
        (lambda b: b.configure(scheme="marginal", switch_cost=1), "cannot honour switch_cost"),
    ],
)
def test_a_misuse_of_ids_is_named_and_changes_nothing(call, cause):
    bandit = LocalBandit(actions=[1, 2], bits_per_agent=1)
    bandit.decide([1, 2], ids=["a", "b"])
    bandit.decide([1])
    with pytest.raises(Invalid, match=cause):
        call(bandit)
    assert (bandit.rounds, bandit.rewards_counted) == (2, 0)


def test_an_agent_keeps_its_noise_when_others_come_and_go():
    everyone = Steadiness(1.0, 500, 7, 0.5, np.arange(1000)).lots(1000)
    some = np.delete(np.arange(1001), [3, 500])
    assert np.array_equal(Steadiness(1.0, 500, 7, 0.5, some).lots(999)[:-1], everyone[some[:-1]])


def test_ids_are_checked_alike_whatever_came_before():
    bandit = bitbandit.LocalBandit(actions=[1, 2], bits_per_agent=1)
    bandit.decide(["x"], ids=["a"])
    for odd in (np.array(["a"]), np.array(["a", "b"])):
        with pytest.raises(bitbandit.Invalid, match="ids"):
            bandit.decide(["x"], ids=[odd])


def test_an_empty_final_call_ends_the_wait_of_a_round_with_ids():
    bandit = bitbandit.LocalBandit(actions=[1, 2], bits_per_agent=1)
    number = bandit.decide(["x", "y"], ids=["a", "b"]).round
    bandit.reward(number, [1], ids=["b"])
    bandit.reward(number, [], final=True)
    assert (bandit.rewards_counted, bandit.reward_sum) == (2, 1)


def test_no_play_stays_in_flight_after_round_numbers_skip():
    flight, actions, ids = InFlight(np.zeros(2)), np.array([0, 1, 1]), np.arange(2)
    flight.add_round(actions, ids, 1)
    flight.add_round(actions, ids, 100)
    flight.change(actions, ids, 100, waits=False)
    assert flight.plays == pytest.approx([1, 2])
