import socket
import time

from bitbandit_serving.link.sockets import listen
from tests.rig import assert_problem, eventually, kill, restart


def test_the_meter_equals_a_counting_relay_and_http_adds_little(own_rig):
    rig, path = own_rig, own_rig.create(bits_per_agent=2)
    for _ in range(5):
        before = sum(rig.relayed())
        frame_bytes = rig.decide(path, list(range(100)))["frame_bytes"]
        assert sum(rig.relayed()) - before <= frame_bytes + 120
        before = sum(rig.relayed())
        rig.reward(path, rig.show(path)["rounds"], [0, 1] * 50)
        assert sum(rig.relayed()) - before <= 20 + 120
    rig.to_controller.cut()
    rig.to_decision_maker.cut()
    time.sleep(0.2)
    rig.round(path)
    counted = rig.relayed()
    assert rig.metered() == counted

    rig.decision_maker.get("/healthz")
    rig.controller.get("/healthz")
    time.sleep(6)  # Past the five seconds after which servers and clients usually act.
    assert rig.metered() == rig.relayed() == counted


def test_a_lost_reply_is_retried_and_metered(rig):
    path = rig.create()
    rig.to_controller.lose_next_reply = rig.to_decision_maker.lose_next_reply = True
    number, actions, _ = rig.round(path)
    recorded, wire = rig.show(f"{path}/rounds/{number}"), rig.show(f"{path}/wire")
    assert recorded["actions"] == actions
    assert wire["to_controller"]["resent"] == recorded["frame_bytes"]
    assert wire["from_controller"]["resent"] == wire["from_controller"]["reports"]
    assert rig.show(path)["rewards_counted"] == 20


def test_accepted_connections_do_not_wait_for_nagle():
    with (
        listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_killing_both_with_a_reward_pending_changes_no_frame(own_rig):
    rig = own_rig
    straight, broken = rig.create(), rig.create()
    expected = [rig.round(straight) for _ in range(20)]
    assert [rig.round(broken) for _ in range(9)] == expected[:9]
    rig.decide(broken, [agent % 4 for agent in range(20)], headers={"Idempotency-Key": "ten"})
    kill(rig.decision_maker_process)
    assert rig.reward(broken, 10, expected[9][2]).status_code == 202
    assert rig.reward(broken, 10, expected[9][2]).status_code == 202
    kill(rig.controller_process)
    restart(rig.decision_maker_process, rig.controller_process)
    eventually(lambda: rig.show(broken)["rewards_counted"] == 200)
    again = rig.decide(
        broken, [agent % 4 for agent in range(20)], headers={"Idempotency-Key": "ten"}
    )
    assert again["round"] == 10
    assert [rig.round(broken) for _ in range(10)] == expected[10:]
    for number in range(1, 21):
        frames = (rig.show(f"{path}/rounds/{number}")["frame_hex"] for path in (straight, broken))
        assert (
            len({frame[:2] + frame[8:] for frame in frames}) == 1
        )  # All but the check and handle.


def test_frames_wait_for_the_controller_and_a_wiped_one_is_set_up_again(own_rig):
    rig, path = own_rig, own_rig.create()
    for _ in range(10):
        rig.round(path)
    kill(rig.controller_process, wipe=True)
    assert [rig.decide(path, [1, 2, 3] * 9, 202)["delivered"] for _ in range(3)] == [False] * 3
    assert rig.show("/v1/link")["peers"]["default"]["queued"] == 3
    restart(rig.controller_process)
    eventually(lambda: rig.show(f"{path}/rounds/13")["delivered"])
    for number in (11, 12, 13):
        assert rig.actions(path, number) == rig.show(f"{path}/rounds/{number}")["actions"]
    assert_problem(rig.controller.get(f"{path}/rounds/10"), 404, "round 10")


def test_a_queued_conflict_is_set_aside_and_the_rest_counts(own_rig):
    rig, path = own_rig, own_rig.create()
    rig.decide(path, ["x", "y"])
    rig.decide(path, ["x"])
    rig.decision_maker.post(f"{path}/rounds/1/rewards", json={"rewards": [1, None]})
    kill(rig.decision_maker_process)
    assert rig.reward(path, 1, [0, 0.5]).status_code == rig.reward(path, 2, [1]).status_code == 202
    restart(rig.decision_maker_process)
    (refused,) = eventually(lambda: rig.controller.get("/v1/link").json()["refused"])
    assert refused["round"] == 1
    assert (rig.show(path)["rewards_counted"], rig.show(path)["reward_sum"]) == (3, 2.5)


def test_a_wiped_decision_maker_takes_no_old_rewards_and_serves_no_old_actions(own_rig):
    rig, path = own_rig, own_rig.create(name="twice")
    rig.decide(path, ["x"])
    kill(rig.decision_maker_process, wipe=True)
    assert rig.reward(path, 1, [1]).status_code == 202
    restart(rig.decision_maker_process)
    rig.create(name="twice")
    assert_problem(rig.controller.get(f"{path}/rounds/1"), 404, "round 1")
    rig.decide(path, ["x"])
    assert rig.reward(path, 1, [0]).status_code == 200
    assert (rig.show(path)["rewards_counted"], rig.show(path)["reward_sum"]) == (1, 0)
