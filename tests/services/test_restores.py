"""Either end is put back from an older copy. The two settle it, and play on."""

import base64
import shutil
import time
from contextlib import closing

import pytest

from bitbandit import Client
from bitbandit_controller.store.endpoint import Controller
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.announcing import setup_frame
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Conflict, Invalid, Occupied
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards
from tests.rig import assert_problem, eventually, kill, restart, running

CONTEXTS = ["adult", "child"] * 20


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with running(tmp_path_factory.mktemp("restores")) as services:
        yield services


def copy_of(service, folder):
    kill(service)
    shutil.copytree(service.data_dir, folder)
    restart(service)
    return folder


def put_back(service, folder):
    kill(service, wipe=True)
    shutil.copytree(folder, service.data_dir)
    restart(service)


def play(rig, path, contexts=CONTEXTS, **options):
    """One round, on which the ends must agree."""
    reply = rig.decide(path, contexts, **options)
    number = reply["round"]
    assert reply["delivered"]
    assert rig.actions(path, number) == rig.show(f"{path}/rounds/{number}")["actions"]
    assert rig.reward(path, number, [1] * len(contexts)).status_code == 200
    return number


def carry(rig, frame):
    return rig.controller.post("/v1/frames", content=base64.b64decode(frame))


def carry_reports(rig, path):
    for each in rig.controller.get(f"{path}/reports").json()["reports"]:
        rig.decision_maker.post("/v1/reports", content=base64.b64decode(each["report"]))
        rig.controller.delete(f"{path}/reports", params={"through": each["id"]})


def test_a_decision_maker_put_back_two_rounds_plays_on_with_new_numbers(rig, tmp_path):
    barring = {"barred": {"child": ["a", "b"]}, "fallback_action": "d", "bits_per_agent": 2}
    barred, same, changed = rig.create(**barring), rig.create(), rig.create()
    far = rig.create(delivery="external")
    client = Client(rig.decision_maker_process.url, rig.controller_process.url)
    carried = client.create("carried", actions=list("abcd"), bits_per_agent=1, delivery="external")
    assert carry(rig, rig.show(far)["setup_frame"]).status_code == 204

    def play_far(contexts):
        reply = rig.decide(far, contexts)
        return reply["round"], carry(rig, reply["frame"])

    for path in (barred, same, changed):
        play(rig, path)
    play_far(CONTEXTS)
    rig.reward(far, 1, [1] * 40)
    carry_reports(rig, far)
    rig.decide(late := rig.create(), CONTEXTS)
    older = copy_of(rig.decision_maker_process, tmp_path / "older")
    assert rig.reward(late, 1, [1] * 40).status_code == 200
    rig.decision_maker.patch(changed, json={"actions": list("xyz")}).raise_for_status()
    for _ in range(2):
        for path in (barred, same, changed):
            play(rig, path)
        play_far(CONTEXTS)
        carried.decide(CONTEXTS)
    put_back(rig.decision_maker_process, older)

    key = {"headers": {"Idempotency-Key": "next"}}
    assert play(rig, barred, CONTEXTS[::-1], **key) == 4
    assert rig.decide(barred, CONTEXTS[::-1], **key)["round"] == 4
    assert not {"a", "b"} & set(rig.actions(barred, 4)[::2])
    # Even where the new round 2 would have had the very bytes of the lost one.
    assert [play(rig, same), play(rig, changed), play(rig, changed)] == [4, 4, 5]
    for path in (barred, same, changed):
        assert rig.actions(path, 1) == rig.show(f"{path}/rounds/1")["actions"]
        assert [rig.controller.get(f"{path}/rounds/{n}").status_code for n in (2, 3)] == [404, 404]
    assert rig.show(f"{same}/rounds/2")["delivered"] is False
    assert rig.show(same)["rewards_counted"] == 80

    # The rewards that came after the copy count once they are given again.
    play(rig, late)
    assert rig.reward(late, 1, [1] * 40).status_code == 200
    assert rig.show(late)["rewards_counted"] == 80

    with client:
        decision = carried.decide(["other"] * 7)
    assert (decision.round, decision.actions) == (
        3,
        rig.show("/v1/bandits/carried/rounds/3")["actions"],
    )

    assert_problem(play_far(["other"] * 7)[1], 409, "round 2 is already known")
    carry_reports(rig, far)
    assert carry(rig, rig.show(far)["setup_frame"]).status_code == 204
    number, reply = play_far(["other"] * 7)
    assert (number, reply.status_code) == (4, 204)
    assert rig.actions(far, 4) == rig.show(f"{far}/rounds/4")["actions"]


def test_a_controller_put_back_is_brought_up_to_date(rig, tmp_path):
    path = rig.create()
    play(rig, path)
    older = copy_of(rig.controller_process, tmp_path / "older")
    play(rig, path)
    rig.decision_maker.patch(path, json={"bits_per_agent": 2}).raise_for_status()
    play(rig, path)
    put_back(rig.controller_process, older)
    assert play(rig, path) == 4
    assert rig.reward(path, 1, [1] * 40).status_code == 200
    assert rig.show(path)["rewards_counted"] == 160


def test_a_round_retried_after_a_restore_has_one_true_answer(rig):
    path, key = rig.create(), {"headers": {"Idempotency-Key": "k"}}
    first = rig.decide(path, CONTEXTS, **key)
    backup = rig.decision_maker.get("/v1/backup").content
    play(rig, path)
    rig.decision_maker.post("/v1/restore?replace=true", content=backup).raise_for_status()
    assert rig.decide(path, CONTEXTS, **key) == first
    assert rig.actions(path, 1) == rig.show(f"{path}/rounds/1")["actions"]
    assert rig.reward(path, 1, [1] * 40).status_code == 200
    assert play(rig, path) == 3

    rig.decision_maker.delete(path).raise_for_status()
    rig.decision_maker.post("/v1/restore?replace=true", content=backup).raise_for_status()
    retry = rig.decision_maker.post(f"{path}/rounds", json={"contexts": CONTEXTS}, **key)
    assert_problem(retry, 409, "with a new Idempotency-Key")
    assert rig.controller.get(f"{path}/rounds/1").status_code == 404
    assert play(rig, path) == 2


def test_a_bandit_made_under_a_fast_clock_does_not_outrank_its_successor(tmp_path):
    key, settings = LinkKey(b""), Settings(actions=["old"], bits_per_agent=1)
    maker, controller = (
        DecisionMaker(tmp_path / "lost", [], key),
        Controller(tmp_path / "controller", key),
    )
    with closing(maker.database), closing(controller.database):
        (lane,) = maker.create("ads", settings, time.time() + 86_400)
        controller.receive(maker.next_entry(lane).body, 0)
    with running(tmp_path) as rig:
        path = rig.create(name="ads")
        assert rig.controller.get(path).json()["actions"] == list("abcd")
        assert play(rig, path) == 1
        eventually(lambda: rig.show(path)["rewards_counted"] == 40)


class Ends:
    """Both stores, with messages carried by hand."""

    def __init__(self, folder, **settings):
        self.folder, self.controller = folder, Controller(folder / "controller", LinkKey())
        self.maker = DecisionMaker(folder / "maker", [], LinkKey())
        values = {"actions": ["a", "b"], "bits_per_agent": 1, "seed": 1} | settings
        self.maker.create("x", Settings.checked(values), 0)
        with self.maker.store.open("x") as session:
            self.controller.receive(setup_frame(session.bandit, "default"), 0)

    def restart(self, save_as=None, load=None):
        self.maker.database.close()
        if save_as:
            shutil.copytree(self.folder / "maker", self.folder / save_as)
        if load:
            shutil.rmtree(self.folder / "maker")
            shutil.copytree(self.folder / load, self.folder / "maker")
        self.maker = DecisionMaker(self.folder / "maker", [], LinkKey())

    def decide(self, context, now=0):
        return self.maker.decide("x", RoundRequest(Contexts.checked([context])), None, now).record

    def close(self):
        self.maker.database.close()
        self.controller.database.close()


def test_a_carried_round_does_not_pass_for_a_lost_one_with_the_same_actions(tmp_path):
    with closing(Ends(tmp_path, delivery="external", actions=["only"])) as ends:
        ends.restart(save_as="copy")
        ends.controller.receive(ends.decide("lost").frame, 0)
        ends.controller.reward("x", 1, GivenRewards.checked([1]), 0)
        ends.restart(load="copy")
        with pytest.raises(Conflict, match="already known"):
            ends.controller.receive(ends.decide("new").frame, 0)
        with pytest.raises(Invalid, match="check is wrong"):
            ends.maker.receive(ends.controller.reports("x", 1)[0][1], 0, carried=True)


def test_a_late_retire_frame_of_a_lost_history_erases_nothing(tmp_path):
    with closing(Ends(tmp_path)) as ends:
        ends.restart(save_as="copy")
        (lane,), _ = ends.maker.delete("x")
        late = ends.maker.next_entry(lane).body
        ends.restart(load="copy")
        ends.controller.receive((record := ends.decide("c")).frame, 0)
        with pytest.raises(Occupied):
            ends.controller.receive(late, 0)
        assert ends.controller.fetch("x", 1, 0).served.frame == record.frame


def test_a_wait_begun_on_a_fast_clock_ends_on_time(tmp_path):
    with closing(Ends(tmp_path, reward_wait_seconds=10, default_reward=0)) as ends:
        ends.maker.decide("x", RoundRequest(Contexts.checked(["c", "c"])), None, 86_400)
        ends.maker.reward("x", 1, GivenRewards.checked([1, None]), 86_400)
        for now in (5, 16):
            for handle in ends.maker.due_bandits(now):
                ends.maker.tick(handle, now)
            with ends.maker.store.open("x") as session:
                assert session.bandit.ledger.rewards_counted == (1 if now < 15 else 2)
