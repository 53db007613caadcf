"""Whatever version 0.1.0 stored opens whole, and carries on. record.py made the fixtures.

Only REST is used, so that this holds whatever becomes of the schema, the learners and the wire.
"""

import json
import lzma
import tarfile
from contextlib import nullcontext

import psycopg
import pytest

from tests.postgres import throwaway_database
from tests.released.scenario import (
    BANDITS,
    FIXTURES,
    LINK_KEYS,
    catch_up,
    controller_answers,
    decision_maker_answers,
    is_external,
    play,
    reward,
    round_path,
    start,
    stopped_services,
)
from tests.rig import eventually

# How contexts that are objects share evidence may change, so their means need not be kept.
LOOSE_MEANS = {"categories"}
GROWING = ("/setup", "/to_controller/total", "/bytes", "bits_per_agent")
CLEAR_LEAD = 0.3
NEW_ROUNDS = 2


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """The kind of database, and the URL of an empty one if it is PostgreSQL."""
    with throwaway_database() if request.param == "postgres" else nullcontext() as url:
        yield request.param, url


def fixture_bytes(name):
    return lzma.decompress((FIXTURES / f"{name}.xz").read_bytes())


def assert_kept(old, new, where):
    """`new` says all that `old` did. Its objects may have more keys, at any depth."""
    # The upgrade sends each bandit's set-up again, which these counts include.
    if old == new or (where.startswith("wire/") and where.endswith(GROWING) and new > old):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            assert key in new, f"{where} has lost {key}"
            assert_kept(value, new[key], f"{where}/{key}")
    elif isinstance(old, list) and isinstance(new, list):
        assert len(new) == len(old), where
        for place, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}/{place}")
    else:
        assert new == (pytest.approx(old, rel=1e-9) if isinstance(old, float) else old), where


def assert_same_log(old, new, name):
    assert old.keys() <= new.keys(), name
    for column in old:
        cells = [log[column] for log in (old, new)]
        if column in ("reward", "propensity"):
            cells = [[cell and float(cell) for cell in each] for each in cells]
        assert_kept(*cells, f"{name}/log/{column}")


def assert_same_means(old, new, name):
    assert new.keys() == old.keys(), name
    for context, means in old.items():
        *_, second, best = sorted(means)
        if name not in LOOSE_MEANS:
            assert new[context] == pytest.approx(means, rel=1e-3, abs=1e-3), (name, context)
        elif best - second > CLEAR_LEAD:
            assert new[context][means.index(best)] == max(new[context]), (name, context)


def assert_same_answers(old, new):
    assert new.keys() == old.keys()
    for name in old:
        for part in ("summary", "rounds", "policy_actions", "counts"):
            assert_kept(old[name][part], new[name][part], f"{name}/{part}")
        assert_same_log(old[name]["log"], new[name]["log"], name)
        assert_same_means(old[name]["means"], new[name]["means"], name)


def assert_repeats_change_nothing(decision_maker, bandits):
    for name, bandit in bandits.items():
        path = f"{BANDITS}/{name}"
        before = decision_maker.get(path)
        for keyed in bandit["keyed_rounds"]:
            headers = {"Idempotency-Key": keyed["key"]}
            body = {"contexts": bandit["contexts"]}
            reply = decision_maker.http.post(f"{path}/rounds", json=body, headers=headers)
            assert reply.status_code in (201, 202), reply.text
            first = {key: value for key, value in keyed["reply"].items() if key != "delivered"}
            assert_kept(first, reply.json(), f"{name}/{keyed['key']}")
            other = {"contexts": bandit["contexts"][::-1]}
            decision_maker.post(f"{path}/rounds", other, 422, headers=headers)
        for imported in bandit["imports"]:
            reply = decision_maker.post(f"{path}/imports", imported["body"])
            assert_kept({"rows": imported["rows"], "counted": False}, reply, f"{name}/import")
        assert decision_maker.get(path) == before


def assert_plays_and_learns(decision_maker, controller, name, bandit):
    path, contexts = f"{BANDITS}/{name}", bandit["contexts"]
    before, known = decision_maker.get(path), decision_maker.get(f"{path}/policy")["contexts"]
    if is_external(bandit):
        controller.post_bytes("/v1/frames", before["setup_frame"])
    given = []
    for step in range(1, NEW_ROUNDS + 1):
        number, rewards = play(decision_maker, controller, name, bandit, contexts)
        assert number == before["rounds"] + step, name
        given += rewards
    after, learned = decision_maker.get(path), decision_maker.get(f"{path}/policy")["contexts"]
    assert after["rewards_counted"] == before["rewards_counted"] + len(given), name
    assert after["reward_sum"] == pytest.approx(before["reward_sum"] + sum(given)), name
    assert after["waiting_rounds"] == before["waiting_rounds"], name
    # New evidence joins the old contexts, and does not start others beside them.
    assert [row["context"] for row in learned] == [row["context"] for row in known], name
    assert [row["means"] for row in learned] != [row["means"] for row in known], name
    if after["learner"] != "linear" and not after["half_life_rounds"]:
        old, new = (sum(sum(row["counts"]) for row in rows) for rows in (known, learned))
        assert new == old + len(given), name


def test_data_folders_open_whole_and_carry_on(database, tmp_path):
    kind, url = database
    released = json.loads(fixture_bytes(f"{kind}.json"))
    bandits = released["bandits"]
    with tarfile.open(FIXTURES / f"{kind}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    if url:
        with psycopg.connect(url) as connection:
            connection.execute(fixture_bytes("postgres.sql"))

    with stopped_services(tmp_path, LINK_KEYS[kind], url) as services:
        decision_maker, controller = services
        # Alone at first, so that nothing queued has moved yet.
        start(decision_maker)
        assert_same_answers(released["stored"], decision_maker_answers(decision_maker))
        decision_maker.call("GET", round_path("long", 1), 410)
        wire = {name: decision_maker.get(f"{BANDITS}/{name}/wire") for name in bandits}
        assert_kept(released["wire"], wire, "wire")

        start(controller)
        catch_up(*services, bandits)
        assert_repeats_change_nothing(decision_maker, bandits)
        caught_up = decision_maker_answers(decision_maker)
        assert_same_answers(released["caught_up"], caught_up)
        assert_kept(released["controller"], controller_answers(controller, caught_up), "controller")
        for service in services:
            service.call("GET", f"{BANDITS}/deleted", 404)
            assert not service.get("/v1/link")["refused"]

        for name, bandit in bandits.items():
            assert_plays_and_learns(*services, name, bandit)
        latest = decision_maker_answers(decision_maker)

        for service in services:
            service.stop()
        start(*services)
        assert_repeats_change_nothing(decision_maker, bandits)
        assert_same_answers(latest, decision_maker_answers(decision_maker))
        for name, answer in latest.items():
            for number, detail in answer["rounds"].items():
                assert_kept(released["caught_up"][name]["rounds"].get(number, {}), detail, name)
                # Past keep_rounds, the decision maker may keep a round longer than the controller.
                if int(number) > answer["summary"]["rounds"] - answer["summary"]["keep_rounds"]:
                    assert controller.get(round_path(name, number))["actions"] == detail["actions"]
            play(*services, name, bandits[name], bandits[name]["contexts"])


def test_a_backup_is_restored_whole_and_carries_on(database, tmp_path):
    _, url = database
    released = json.loads(fixture_bytes("sqlite.json"))
    bandits = released["bandits"]
    with stopped_services(tmp_path, LINK_KEYS["sqlite"], url) as services:
        decision_maker, controller = services
        # Alone at first, so that the frames that the backup had queued have not moved yet.
        start(decision_maker)
        reply = decision_maker.call(
            "POST", "/v1/restore", 200, content=fixture_bytes("sqlite.backup")
        )
        assert sorted(reply.json()["restored"]) == sorted(bandits)
        assert_repeats_change_nothing(decision_maker, bandits)
        assert_same_answers(released["stored"], decision_maker_answers(decision_maker))

        start(controller)
        eventually(lambda: not decision_maker.queued())
        for name, bandit in bandits.items():
            # This controller lacks the rounds that were delivered, so these rewards go direct.
            (number, agents), *_ = bandit["rewards_owed"]
            reward(decision_maker, name, bandit, number, agents)
            before, after = (
                released["stored"][name]["summary"],
                decision_maker.get(f"{BANDITS}/{name}"),
            )
            assert after["rewards_counted"] == before["rewards_counted"] + len(agents), name
            assert after["waiting_rounds"] == before["waiting_rounds"] - 1, name
            assert_plays_and_learns(*services, name, bandit)
