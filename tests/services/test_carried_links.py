"""A link that the user carries heals itself, and what it loses is not evidence."""

import json
from base64 import b64decode
from contextlib import closing

import numpy as np
import pytest

from bitbandit_controller.store.agents import Asked
from bitbandit_decision_maker.api import views
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.errors import Refusal
from tests.carried import Carried
from tests.rig import assert_problem

CONTEXTS = np.arange(40) % 4


def learned(link):
    """The learner's count of rewards, and their mean."""
    bandit = link.bandit
    pulls, sums = bandit.learner.cells(ContextTable(["0"]), bandit.live, bandit.rounds)[:2].sum(
        axis=(1, 2)
    )
    return pulls, sums / max(1, pulls)


def rewarded_round(link, ids=None):
    """The share of agents who were served their best action, or None."""
    share = None
    if served := link.play(CONTEXTS, ids):
        share = (rewards := served.actions == CONTEXTS).mean()
        link.reward(served.number, rewards, ids=ids)
    link.carry_reports()
    return share


@pytest.mark.parametrize("calls", [1, 20])
@pytest.mark.parametrize("last_is_lost", [False, True])
def test_lost_parts_of_a_report_are_not_failures(tmp_path, calls, last_is_lost):
    with closing(Carried(tmp_path, max_frame_bytes=13)) as link:
        link.play([0] * 100)
        rewards = 0.9 + np.resize([0.03, -0.03], 100)
        for agents in np.split(np.arange(100), calls):
            link.reward(1, rewards[agents], agents)
        reports = link.reports()[:: 1 if last_is_lost else -1]
        assert len(reports) >= 20
        for report in reports[:-4]:
            link.carry(link.maker, report)
        link.wait(2000)
        link.carry_reports()
        count, mean = learned(link)
        assert count == link.bandit.ledger.rewards_counted >= 75
        assert mean == pytest.approx(0.9, abs=0.002)


@pytest.mark.parametrize("bits", [None, 1.5])
def test_successes_alone_are_learned_at_their_true_rate_under_loss(tmp_path, bits):
    random = np.random.default_rng(0)
    with closing(Carried(tmp_path, 0.3, max_frame_bytes=30, reward_bits_per_agent=bits)) as link:
        for _ in range(60):
            if served := link.play([0] * 300):
                for agents in np.array_split((random.random(300) < 0.3).nonzero()[0], 3):
                    link.reward(served.number, np.ones(len(agents)), agents)
            link.carry_reports()
            link.wait(700)
            link.carry_reports()
        count, mean = learned(link)
        assert count > 4000
        assert mean == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("ids", [None, range(40)])
@pytest.mark.parametrize("cap", [None, 11])
def test_a_wiped_controller_serves_again_within_five_rounds(tmp_path, cap, ids):
    with closing(Carried(tmp_path, max_frame_bytes=cap)) as link:
        assert None not in [rewarded_round(link, ids) for _ in range(10)]
        link.wipe_controller()
        assert None not in [rewarded_round(link, ids) for _ in range(8)][2:]


def test_a_fresh_setup_frame_alone_mends_a_wiped_controller(tmp_path):
    with closing(Carried(tmp_path)) as link:
        for _ in range(5):
            rewarded_round(link, range(40))
        link.wipe_controller()
        with link.maker.store.open("b") as session:
            frame = views.bandit_view(session, link.maker.key_for)["setup_frame"]
        link.carry(link.controller, b64decode(frame))
        assert link.play(CONTEXTS, range(40))


@pytest.mark.parametrize(("cap", "ids"), [(51, None), (11, None), (51, range(40)), (11, range(40))])
def test_it_learns_through_loss_damage_and_a_wipe_with_no_operator(tmp_path, cap, ids):
    actions = [f"channel-{n}" for n in range(8)]
    with closing(Carried(tmp_path, 0.2, 0.1, max_frame_bytes=cap, actions=actions)) as link:
        for _ in range(2):
            shares = [rewarded_round(link, ids) for _ in range(120)]
            served = [share for share in shares[-40:] if share is not None]
            assert len(served) > 20
            assert np.mean(served) > 0.9
            link.wipe_controller()
        assert max(link.sizes) <= cap


def test_a_setup_is_repeated_with_restraint_until_it_is_confirmed(tmp_path):
    actions = [f"action-{n:03}" for n in range(48)]
    with closing(Carried(tmp_path, max_frame_bytes=51, actions=actions)) as link:
        counts = [len(link.decide(CONTEXTS)[1]) for _ in range(70)]
        assert [n for n, count in enumerate(counts) if count > 1] == [0, 2, 4, 8, 16, 32, 64]
        assert [rewarded_round(link) is None for _ in range(3)] == [True, False, False]
        assert {len(link.decide(CONTEXTS)[1]) for _ in range(70)} == {1}


def test_a_round_with_any_of_its_messages_missing_or_flipped_is_not_served(tmp_path):
    with closing(Carried(tmp_path)) as link:
        rewarded_round(link, range(40))
        record, (*roster, frame) = link.decide(CONTEXTS, range(1, 41))
        for message in roster:
            for bit in range(8 * len(message)):
                with pytest.raises(Refusal):
                    link.controller.receive(
                        (int.from_bytes(message) ^ 1 << bit).to_bytes(len(message)), 0
                    )
        for message in reversed(roster):
            with pytest.raises(Refusal, match="ids"):
                link.controller.receive(frame, 0)
            link.controller.receive(message, 0)
        link.controller.receive(frame, 0)
        assert (
            link.controller.fetch_agents("b", [Asked("40", 0)], 0)["40", 0].round == record.number
        )


def test_a_damaged_frame_does_not_cost_a_fleet_its_state(tmp_path):
    with closing(Carried(tmp_path)) as link:
        for _ in range(5):
            rewarded_round(link)
        _, (frame,) = link.decide(CONTEXTS)
        link.carry(link.controller, frame[:1] + bytes([frame[1] ^ 3]) + frame[2:])
        link.carry_reports()
        assert link.decide(CONTEXTS)[0].header.citation.state_age == 2


def test_messages_reports_and_a_deletion_over_rest(rig):
    path, maker, controller = (
        rig.create(delivery="external", max_frame_bytes=11),
        rig.decision_maker,
        rig.controller,
    )

    def carried(messages):
        return [
            controller.post("/v1/frames", content=b64decode(each)).status_code for each in messages
        ]

    controller.delete("/v1/reports", params={"through": 2**60})
    assert carried(rig.decide(path, [1, 2])["messages"][-1:]) == [409]
    (lack,) = controller.get("/v1/reports").json()["reports"]
    assert maker.post("/v1/reports", content=b64decode(lack["report"])).status_code == 204
    controller.delete("/v1/reports", params={"through": lack["id"]})
    reply = rig.decide(path, [1, 2])
    assert (reply["messages"][-1], {*carried(reply["messages"])}) == (reply["frame"], {204})
    assert rig.actions(path, 2) == rig.show(f"{path}/rounds/2")["actions"]
    assert {*carried(json.loads(maker.delete(path).headers["Bitbandit-Messages"])["default"])} == {
        204
    }
    assert_problem(controller.get(f"{path}/rounds/2"), 404, "no bandit")


@pytest.mark.parametrize("cap", [None, 11])
def test_a_rounds_messages_may_come_in_any_order(tmp_path, cap):
    with closing(Carried(tmp_path, max_frame_bytes=cap)) as link:
        for number in range(1, 21):
            ids = range(number, number + 40)
            _, messages = link.decide(CONTEXTS, ids)
            for message in link.random.sample(messages, len(messages)):
                link.carry(link.controller, message)
            link.reward(number, np.ones(40), ids=ids)
            link.carry_reports()
            assert link.bandit.channels["default"].state_number == number


def test_a_lost_members_frame_costs_only_its_own_round(tmp_path):
    with closing(Carried(tmp_path)) as link:
        for _ in range(5):
            rewarded_round(link, range(40))
        _, (_, frame) = link.decide(CONTEXTS[1:], range(1, 40))
        link.carry(link.controller, frame)
        assert link.reports() == []
        assert link.play(CONTEXTS, range(40)).frame[0] & 7 == 2


def test_ids_are_sent_again_to_a_wiped_controller_that_was_given_only_its_first_setup(tmp_path):
    with closing(Carried(tmp_path)) as link:
        _, (setup, *_) = link.decide(CONTEXTS, range(40))
        for _ in range(5):
            rewarded_round(link, range(40))
        link.wipe_controller()
        link.carry(link.controller, setup)
        assert None not in [rewarded_round(link, range(40)) for _ in range(6)][3:]
