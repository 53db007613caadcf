"""Fleets through both services."""

import csv
import sqlite3
from contextlib import closing
from urllib.parse import quote

import numpy as np

from bitbandit import Client, LocalBandit
from tests.rig import assert_problem, kill, restart, running

SETTINGS = {"actions": list("abcd"), "bits_per_agent": 0.5, "seed": 3}


def client_of(rig):
    return Client(rig.decision_maker_process.url, rig.controller_process.url)


def test_the_controller_knows_which_device_is_which(rig):
    path, ids = rig.create(bits_per_agent=2), ["roof/1\n", "=cellar", "Orléans", 7]
    for chosen in (ids, ids[:0:-1]):
        body = {"contexts": [str(each) for each in chosen], "ids": chosen}
        rig.decision_maker.post(f"{path}/rounds", json=body).raise_for_status()
    first, second = (rig.controller.get(f"{path}/rounds/{number}").json() for number in (1, 2))
    assert second["ids"] == rig.show(f"{path}/rounds/2")["ids"] == ["=cellar", "Orléans", "7"]
    assert second["actions"] == rig.show(f"{path}/rounds/2")["actions"]
    for name, served in (("roof/1\n", first), ("Orléans", second), ("7", second)):
        agent = rig.controller.get(f"{path}/agents/{quote(name)}").json()
        assert agent["action"] == served["actions"][served["ids"].index(name)]
        assert (agent["round"], 0 <= agent["age_seconds"] < 60) == (served["round"], True)
    assert_problem(rig.controller.get(f"{path}/agents/attic"), 404, "no action for the id 'attic'")
    assert_problem(rig.reward(path, 2, [1, 0, 1]), 422, "by `ids` alone")
    assert rig.reward(path, 2, [1, 0], ids=[7, "=cellar"], final=True).status_code == 200
    rows = csv.DictReader(
        rig.decision_maker.get(f"{path}/decisions?from_round=2").text.splitlines()
    )
    assert [(row["id"], row["reward"], row["reward_status"]) for row in rows] == [
        ("'=cellar", "0.0", "given"),
        ("Orléans", "0.0", "default"),
        ("7", "1.0", "given"),
    ]


def test_a_changing_fleet_plays_as_in_one_process_through_restarts_and_a_wipe(own_rig):
    local, random = LocalBandit(**SETTINGS), np.random.default_rng(0)
    with client_of(own_rig) as client:
        remote = client.create("fleet", **SETTINGS)
        for number in range(1, 81):
            if number == 70:
                kill(own_rig.decision_maker_process)
                kill(own_rig.controller_process, wipe=True)
                restart(own_rig.decision_maker_process, own_rig.controller_process)
            ids = random.permutation(np.arange(60) + number // 3)
            here, there = (bandit.decide(ids % 4, ids=ids) for bandit in (local, remote))
            assert (here.actions, here.payload_bytes) == (there.actions, there.payload_bytes)
            for bandit in (local, remote):
                bandit.reward(number, here.action_indices == ids % 4, ids=ids)
        assert remote.wire()["to_controller"]["roster"] == local.meter.roster_bytes
    assert (here.action_indices == ids % 4).mean() > 0.95
    for number in (2, 64, 67):
        fields = own_rig.show(f"/v1/bandits/fleet/rounds/{number}")
        assert sum(field["bits"] for field in fields["fields"]) == 8 * fields["frame_bytes"]


def test_a_settled_fleet_takes_55_bytes_a_round_and_no_copy_of_its_state(tmp_path):
    contexts, random = np.arange(200) % 4, np.random.default_rng(0)
    with running(tmp_path, ["--link=websocket"]) as rig, client_of(rig) as client:
        bandit = client.create("fleet", **SETTINGS | {"bits_per_agent": 2})
        for number in range(1, 141):
            if number == 101:
                before = sum(rig.relayed())
            is_best = bandit.decide(contexts).action_indices == contexts
            bandit.reward(number, random.random(200) < 0.1 + 0.4 * is_best)
        assert (sum(rig.relayed()) - before) / 40 <= 55
        folders = rig.decision_maker_process.data_dir, rig.controller_process.data_dir
    for folder, column in zip(folders, ("cited_state", "packed"), strict=True):
        with closing(sqlite3.connect(next(folder.glob("*.sqlite")))) as database:
            ((logged,),) = database.execute("SELECT total(length(blob)) FROM state_log")
            table = "states" if column == "packed" else "rounds"
            ((inline,),) = database.execute(f"SELECT total(length({column})) FROM {table}")
        assert logged + inline < 140 * 200 / 8


def test_rewards_with_a_budget_are_held_and_then_logged_as_rounded_or_left_out(rig):
    path, rewards = rig.create(reward_bits_per_agent=0.5), np.random.default_rng(0).random(200)
    rig.decide(path, [0] * 200)
    direct = rig.decision_maker.post(f"{path}/rounds/1/rewards", json={"rewards": [1] * 200})
    assert_problem(direct, 422, "give its rewards to the controller")
    for half, status in ((range(100), 202), (range(100, 200), 200), (range(100), 200)):
        assert rig.reward(path, 1, rewards[half].tolist(), agents=[*half]).status_code == status
    assert abs(rig.show(path)["reward_sum"] - rewards.sum()) < 1e-12
    rows = list(csv.DictReader(rig.decision_maker.get(f"{path}/decisions").text.splitlines()))
    assert {(row["reward_status"], bool(row["reward"])) for row in rows} == {
        ("rounded", True),
        ("left-out", False),
    }
