"""`?wait=` at the controller."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig import assert_problem


def held(rig, target):
    connection = socket.create_connection(("127.0.0.1", rig.controller_process.port), 30)
    connection.sendall(f"GET {target} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
    return connection


def test_many_calls_wait_with_no_thread_and_all_get_the_round(rig):
    path, ids = rig.create(), [f"d{number}" for number in range(100)]
    targets = ["rounds/1?", "rounds/latest?after=0&"] * 50 + [f"agents/{each}?" for each in ids]
    calls = [held(rig, f"{path}/{target}wait=30") for target in targets]
    assert_problem(rig.controller.get(f"{path}/rounds/1?wait=0.2"), 404, "no round 1")
    assert len(list(Path(f"/proc/{rig.controller_process.process.pid}/task").glob("*"))) < 50
    rig.decision_maker.post(f"{path}/rounds", json={"contexts": [0] * 100, "ids": ids})
    for call in calls:
        with call, call.makefile("rb") as reply:
            assert b'"round":1,' in reply.read()


def test_after_waits_for_a_newer_round_even_of_a_bandit_to_come(rig):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(
            rig.controller.get, "/v1/bandits/soon/rounds/latest?after=1&wait=30"
        )
        path = rig.create(name="soon")
        for _ in range(2):
            rig.decide(path, [1])
        assert waiting.result().json()["round"] == 2
    assert_problem(rig.controller.get(f"{path}/rounds/latest?after=2"), 404, "after 2")
    for wait in ("-1", "601", "nan"):
        assert_problem(rig.controller.get(f"{path}/rounds/3?wait={wait}"), 422, "wait")


def test_a_caller_who_hung_up_starts_no_wait_for_rewards(rig):
    path = rig.create(reward_wait_seconds=0)
    held(rig, f"{path}/rounds/1?wait=30").close()
    rig.controller.get(f"{path}/rounds/1?wait=0.2")
    rig.decide(path, [1, 2])
    time.sleep(0.7)
    assert rig.show(f"{path}/wire")["from_controller"]["total"] == 0


def test_a_stop_answers_the_calls_that_wait(own_rig):
    with held(own_rig, "/v1/bandits/b/rounds/1?wait=600") as call:
        own_rig.controller.get("/v1/bandits/b/rounds/1?wait=0.2")
        own_rig.controller_process.stop()
        assert call.recv(12) == b"HTTP/1.1 503"
