"""An acknowledged reward counts, and no bandit can hurt another or the service."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest

from bitbandit import LocalBandit
from bitbandit_decision_maker.learning import tabular
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store import bandit_store
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards
from bitbandit_serving.storage import blobs
from tests.rig import assert_problem, eventually, kill, restart


def database_of(service):
    (path,) = service.data_dir.glob("*.sqlite")
    return closing(sqlite3.connect(path, isolation_level=None))


def row_count(service, table):
    with database_of(service) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_rewards_that_cannot_get_back_for_longer_than_keep_rounds_all_count(own_rig):
    rig, path = own_rig, own_rig.create(keep_rounds=10, reward_wait_seconds=0.01)
    rig.to_decision_maker.is_down = True
    for number in range(1, 51):
        rig.decide(path, list(range(10)))
        assert rig.reward(path, number, [1] * 10).status_code == 202
    rig.to_decision_maker.is_down = False
    eventually(lambda: rig.show(path)["reward_sum"] == 500)
    # Rounds that are never even fetched are pruned too, once the controller has closed them.
    for _ in range(60):
        rig.decide(path, [0])
    # It closes them on its next tick, which all sixty can precede.
    eventually(
        lambda: rig.decide(path, [0]) and row_count(rig.decision_maker_process, "rounds") <= 30
    )


def test_a_split_call_that_conflicts_changes_nothing(rig):
    path = rig.create(max_frame_bytes=16)
    rig.decide(path, [0] * 100)
    direct = {"agents": [70], "rewards": [1]}
    rig.decision_maker.post(f"{path}/rounds/1/rewards", json=direct).raise_for_status()
    assert rig.reward(path, 1, [0.25] * 100).status_code == 409
    assert rig.show(path)["rewards_counted"] == 1
    assert rig.reward(path, 1, [0.5] * 70 + [1] * 30).status_code == 200
    assert rig.show(path)["reward_sum"] == 65


def test_limits_count_the_rounds_that_wait_across_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(tabular, "MAX_CONTEXTS", 100)

    def decide(names):
        with closing((end := DecisionMaker(tmp_path, [], LinkKey(b""))).database):
            if not end.store.names():
                end.create("b", Settings(actions=["a", "b"], bits_per_agent=1), 0)
            return end.decide("b", RoundRequest(Contexts.checked(list(names))), None, 0).record

    for _ in range(5):
        decide(range(60))
    with pytest.raises(Invalid, match=r"room for 100 more .* wait for rewards bring 101"):
        decide(range(60, 101))
    assert decide(range(100)).number == 6


def test_the_linear_learner_counts_the_categories_that_wait():
    bandit = LocalBandit(actions=["a", "b"], bits_per_agent=1, learner="linear")
    bandit.decide([{"site": f"s{n}"} for n in range(400)])
    with pytest.raises(Invalid, match="wait for rewards"):
        bandit.decide([{"site": f"t{n}"} for n in range(400)])
    bandit.reward(1, np.ones(400))
    assert bandit.decide([{"site": f"t{n}"} for n in range(100)]).round == 2


def test_a_bandit_that_cannot_play_is_named_and_the_others_are_served(own_rig):
    rig, maker = own_rig, own_rig.decision_maker_process
    sound, capped, _ = rig.create(), rig.create(max_frame_bytes=12), rig.create(name="damaged")
    for service in (maker, rig.controller_process):
        kill(service)
        service.arguments.append("--link-key=0123456789abcdef")
    with database_of(maker) as database:
        database.execute("UPDATE journal SET blob = x'00' WHERE handle = 2")
    (leftover := maker.data_dir / ".scratch-of-a-backup").mkdir()
    restart(maker, rig.controller_process)

    assert not leftover.exists()
    rig.round(sound)
    faults = {f"/v1/bandits/{each['name']}": each["fault"] for each in rig.show("/v1/bandits")}
    assert faults[sound] is None
    assert "max_frame_bytes is too small" in faults[capped]
    assert "'damaged' cannot be loaded" in faults["/v1/bandits/damaged"]
    refused = rig.decision_maker.post(f"{capped}/rounds", json={"contexts": [0]})
    assert_problem(refused, 422, "max_frame_bytes is too small")
    assert rig.decision_maker.patch(capped, json={"max_frame_bytes": 24}).json()["fault"] is None
    rig.round(capped)
    assert rig.decision_maker.delete("/v1/bandits/damaged").status_code == 204
    assert rig.controller.get("/v1/bandits/damaged").status_code == 404


def test_a_long_round_holds_up_neither_another_bandit_nor_a_stop(own_rig):
    rig, maker = own_rig, own_rig.decision_maker_process
    slow, quick = rig.create(scheme="trellis", effort=5, actions=list(range(64))), rig.create()
    body = {"contexts": [n % 50 for n in range(1_000_000)]}
    with ThreadPoolExecutor(41) as threads:
        first = threads.submit(httpx.post, f"{maker.url}{slow}/rounds", json=body, timeout=60)
        time.sleep(2)
        for _ in range(40):
            threads.submit(httpx.get, maker.url + slow, timeout=60)
        time.sleep(0.5)
        rig.round(quick)
        assert not first.done()
        maker.process.terminate()
        assert maker.process.wait() == 0
    assert '"abandoned_calls": 1' in maker.log.read_text()


def test_changes_of_settings_leave_nothing_behind(own_rig):
    path = own_rig.create(keep_rounds=5, reward_wait_seconds=0.01)
    for change in range(60):
        own_rig.decision_maker.patch(
            path, json={"bits_per_agent": 1 + change % 2}
        ).raise_for_status()
        if change < 30:
            own_rig.round(path)
    assert row_count(own_rig.controller_process, "setups") <= 7
    for table in ("setups", "settings"):
        assert row_count(own_rig.decision_maker_process, table) <= 7


def test_a_snapshot_that_takes_several_rows_is_read_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "_PIECE_BYTES", 100)
    monkeypatch.setattr(bandit_store, "_CACHE_BYTES", 0)
    contexts, means = Contexts.checked(list(range(50))), {}
    with closing((end := DecisionMaker(tmp_path, [], LinkKey(b""))).database):
        for name in ("first", "second"):
            end.create(name, Settings(actions=list("abc"), bits_per_agent=2), 0)
            end.decide(name, RoundRequest(contexts), None, 0)
            end.reward(name, 1, GivenRewards.checked(np.linspace(0, 1, 50)), 0)
            end.configure(name, {"bits_per_agent": 1})
            with end.store.open(name) as session:
                means[name] = session.bandit, session.bandit.policy(contexts.table)
        with end.store.open("first") as session:
            # The second bandit pushed the first out of memory.
            assert session.bandit is not means["first"][0]
            assert np.array_equal(session.bandit.policy(contexts.table), means["first"][1])


def test_a_round_of_names_and_objects_too_large_for_one_slice():
    bandit = LocalBandit(actions=["a", "b"], bits_per_agent=1, seed=1)
    contexts = [f"n{n}" for n in range(20_000)] + [{"x": n / 20_000} for n in range(20_000)]
    for _ in range(3):
        decision = bandit.decide(contexts)
        bandit.reward(
            decision.round, rewards := decision.action_indices == (np.arange(40_000) >= 30_000)
        )
    assert rewards[20_000:].mean() > 0.9
