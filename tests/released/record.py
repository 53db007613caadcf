"""Record what version 0.1.0 stores and answers, for test_released.py.

    python -m tests.released.record CHECKOUT

CHECKOUT holds commit 156ef6a. This needs `pg_dump`, and a server in BITBANDIT_TEST_DATABASE_URL.
The fixtures stand for users' data: record again to add to the scenario, never to make a test pass.
"""

import argparse
import json
import lzma
import os
import sqlite3
import struct
import subprocess
import tarfile
import tempfile
from base64 import b64encode
from contextlib import closing
from pathlib import Path

from tests.postgres import throwaway_database
from tests.released.scenario import (
    BANDITS,
    FIXTURES,
    LINK_KEYS,
    carry_reports,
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

AGENTS = 48
NAMES = ["phone", "tablet", "=1+1", "télé, 4K"]
INTEGERS = [0, 7, -3, 2**40]
CATEGORIES = [
    {"os": system, "paid": paid} for system in ("ios", "android") for paid in (True, False)
]
FEATURES = [
    {"os": "ios", "income": 52_000, "age": 31.5},
    {"os": "android", "income": 18_500, "age": 64},
    {"os": "ios", "income": 9_000, "age": None},
    {"os": "linux", "income": 75_000, "age": 45},
]
# The longest wait allowed, which is over 31 years.
FOR_EVER = 1e9
COMMON = {"actions": list("abcdef"), "bits_per_agent": 1.5, "reward_wait_seconds": FOR_EVER}
# A journal is replaced by a snapshot after at most 256 entries.
LONG_HISTORY_ROUNDS = 270
IMPORT = {
    "digest": "5a" * 32,
    "contexts": ["phone", "only-imported"],
    "actions": ["a", "e"],
    "cells": b64encode(
        struct.pack("<iiddd", 0, 0, 30, 24, 24) + struct.pack("<iiddd", 1, 1, 50, 41, 41)
    ).decode(),
}


def described(contexts, best_actions="abcd", **settings):
    return {
        "settings": COMMON | settings,
        "contexts": contexts * (AGENTS // len(contexts)),
        "best_actions": best_actions,
        "keyed_rounds": [],
        "rewards_owed": [],
        "frames_in_hand": [],
        "reports_in_hand": [],
        "imports": [],
    }


def scenario():
    return {
        "names": described(NAMES, holdout=0.2),
        "categories": described(CATEGORIES),
        "sparse": described(NAMES, "aaaaaaaaaaab", bits_per_agent=0.6)
        | {"contexts": (["common"] * 11 + ["rare"]) * 16},
        "linear": described(FEATURES, learner="linear"),
        "gaussian": described(NAMES, reward_model="gaussian", default_reward=None),
        "fading": described(INTEGERS, half_life_rounds=5),
        "barred": described(NAMES, barred={"tablet": ["a", "c"]}, fallback_action="f"),
        "path": described(INTEGERS, scheme="trellis", bits_per_agent=0.75, effort=1),
        "exact": described(NAMES, "aaab", scheme="trellis", bits_per_agent=3),
        "perfect": described(INTEGERS, scheme="perfect", bits_per_agent=3, learner="thompson"),
        "paper": described(INTEGERS, scheme="paper-cluster", bits_per_agent=2, learner="thompson"),
        "marginal": described(INTEGERS, "a", scheme="marginal", learner="thompson"),
        "capped": described(NAMES, max_frame_bytes=18) | {"contexts": NAMES * 40},
        "external": described(NAMES, delivery="external"),
        "patched": described(NAMES),
        "long": described(NAMES, keep_rounds=6),
    }


def decide(decision_maker, name, bandit, status=201):
    """A round with an idempotency key, which is noted with the reply."""
    key = f"batch-{len(bandit['keyed_rounds'])}"
    body, headers = {"contexts": bandit["contexts"]}, {"Idempotency-Key": key}
    reply = decision_maker.post(f"{BANDITS}/{name}/rounds", body, status, headers=headers)
    bandit["keyed_rounds"].append({"key": key, "reply": reply})
    return reply


def patch(decision_maker, name, **changes):
    decision_maker.call("PATCH", f"{BANDITS}/{name}", 200, json=changes)


def make_history(decision_maker, controller, name, bandit):
    def rounds(count):
        if is_external(bandit):
            setup_frame = decision_maker.get(f"{BANDITS}/{name}")["setup_frame"]
            controller.post_bytes("/v1/frames", setup_frame)
        for _ in range(count):
            play(decision_maker, controller, name, bandit, bandit["contexts"])

    decision_maker.post(BANDITS, {"name": name, "seed": 11, **bandit["settings"]}, 201)
    if name == "long":
        rounds(LONG_HISTORY_ROUNDS)
        return
    rounds(2)
    # A PATCH writes a snapshot, so every learner has one with evidence in it, and entries after.
    patch(decision_maker, name, keep_rounds=5000)
    if name == "names":
        patch(decision_maker, name, actions=list("abcdeg"))
        rows = decision_maker.post(f"{BANDITS}/{name}/imports", IMPORT)["rows"]
        bandit["imports"].append({"body": IMPORT, "rows": rows})
    rounds(2)


def apply_default_rewards(decision_maker, controller, name, bandit):
    path = f"{BANDITS}/{name}"
    patch(decision_maker, name, reward_wait_seconds=0.2)
    reward(controller, name, bandit, decide(decision_maker, name, bandit)["round"], range(10))
    eventually(lambda: not decision_maker.get(path)["waiting_rounds"])
    patch(decision_maker, name, reward_wait_seconds=FOR_EVER)
    play(decision_maker, controller, name, bandit, bandit["contexts"])


def leave_rounds_open(decision_maker, controller, name, bandit):
    """One round with some of its rewards, and one with none, whose number is returned."""
    external, agents = is_external(bandit), len(bandit["contexts"])
    waiting, unrewarded = (decide(decision_maker, name, bandit) for _ in range(2))
    if external:
        for reply in (waiting, unrewarded):
            controller.post_bytes("/v1/frames", reply["frame"])
    reward(controller, name, bandit, waiting["round"], range(0, agents, 2), 200 + 2 * external)
    if external:
        carry_reports(decision_maker, controller, name)
    bandit["rewards_owed"].append([waiting["round"], list(range(1, agents, 2))])
    return unrewarded["round"]


def queue_frames(decision_maker, bandits):
    for name, bandit in bandits.items():
        reply = decide(decision_maker, name, bandit, 201 if is_external(bandit) else 202)
        bandit["rewards_owed"].append([reply["round"], None])
        if is_external(bandit):
            bandit["frames_in_hand"].append(reply["frame"])
    patch(decision_maker, "patched", actions=list("abcdfh"), bits_per_agent=2)
    reply = decide(decision_maker, "patched", bandits["patched"], 202)
    bandits["patched"]["rewards_owed"].append([reply["round"], None])
    decision_maker.call("DELETE", f"{BANDITS}/deleted", 204)


def queue_rewards(controller, bandits, unrewarded):
    for name, bandit in bandits.items():
        before, agents = controller.queued(), len(bandit["contexts"])
        for part in (range(5), range(5, agents)):
            reward(controller, name, bandit, unrewarded[name], part, 202)
        if name == "capped":
            assert controller.queued() > before + 2, "no report was split"
        if is_external(bandit):
            first, _ = controller.get(f"{BANDITS}/{name}/reports")["reports"]
            bandit["reports_in_hand"].append(first["report"])


def frame_kinds(answer):
    """The kinds of a bandit's frames, and whether each new codebook was sparse or dense."""
    kinds, continued = set(), False
    for detail in answer["rounds"].values():
        fields = {field["name"]: field for field in detail["fields"]}
        kinds.add(fields["kind"]["value"])
        if fields["kind"]["value"] == "change" and not continued:
            first_byte = bytes.fromhex(detail["frame_hex"])[fields["codebook"]["first_bit"] // 8]
            kinds.add("sparse" if first_byte >> 7 else "dense")
        continued = fields.get("codebook", {}).get("value") == "unfinished"
    return kinds


def check_coverage(answers, backup):
    """The encoders and the journal choose for themselves, so see that they chose as intended."""
    wanted = {"names": "dense", "sparse": "sparse", "path": "trellis", "exact": "exact"}
    for name, kind in wanted.items():
        assert kind in frame_kinds(answers[name]), (name, frame_kinds(answers[name]))
    assert "default" in answers["perfect"]["log"]["reward_status"]
    with closing(sqlite3.connect(backup)) as database:
        journals = database.execute(
            "SELECT name, min(position), sum(is_snapshot), count(*)"
            " FROM journal JOIN bandits USING (handle) GROUP BY name"
        ).fetchall()
    for name, first_position, snapshots, entries in journals:
        assert first_position > 1 and snapshots == 1, name
        assert entries > 1 or name == "patched", name


def save(name, data):
    (FIXTURES / f"{name}.xz").write_bytes(lzma.compress(data))


def save_folders(name, folder):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FIXTURES / f"{name}.tar.xz", "w:xz") as archive:
        for data_dir in sorted(each for each in folder.iterdir() if each.is_dir()):
            archive.add(data_dir, data_dir.name, filter=anonymous)


def plain_sql(database_url):
    """A dump without psql's backslash commands or COPY, which any client can run."""
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", database_url]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines(True)
    return b"".join(line for line in lines if not line.startswith((b"\\", b"--")))


def record(database, folder, database_url=None):
    bandits, backup = scenario(), folder / "backup"
    with stopped_services(folder, LINK_KEYS[database], database_url) as services:
        decision_maker, controller = services
        start(*services)
        assert decision_maker.get("/openapi.json")["info"]["version"] == FIXTURES.name
        make_history(*services, "deleted", described(NAMES))
        for name, bandit in bandits.items():
            make_history(*services, name, bandit)
        apply_default_rewards(*services, "perfect", bandits["perfect"])
        unrewarded = {name: leave_rounds_open(*services, name, bandits[name]) for name in bandits}

    with stopped_services(folder, LINK_KEYS[database], database_url, 0.05) as services:
        decision_maker, controller = services
        start(decision_maker)
        queue_frames(decision_maker, bandits)
        stored = decision_maker_answers(decision_maker)
        wire = {name: decision_maker.get(f"{BANDITS}/{name}/wire") for name in bandits}
        decision_maker.call("GET", round_path("long", 1), 410)
        backup.write_bytes(decision_maker.call("GET", "/v1/backup", 200).content)
        decision_maker.stop()
        start(controller)
        queue_rewards(controller, bandits, unrewarded)

    save_folders(database, folder)
    if database_url:
        save("postgres.sql", plain_sql(database_url))
    else:
        save("sqlite.backup", backup.read_bytes())
    check_coverage(stored, backup)

    # The release carries on from what was saved, to show what a later one must arrive at.
    with stopped_services(folder, LINK_KEYS[database], database_url) as services:
        decision_maker, controller = services
        start(*services)
        catch_up(*services, bandits)
        caught_up = decision_maker_answers(decision_maker)
        answers = {
            "bandits": bandits,
            "wire": wire,
            "stored": stored,
            "caught_up": caught_up,
            "controller": controller_answers(controller, caught_up),
        }
    for name, bandit in bandits.items():
        summary = caught_up[name]["summary"]
        imported = sum(each["rows"] for each in bandit["imports"])
        played = summary["rounds"] * len(bandit["contexts"])
        assert summary["rewards_counted"] == played + imported, name
        assert not summary["waiting_rounds"], name
    save(f"{database}.json", json.dumps(answers).encode())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="a checkout of the released commit")
    checkout = parser.parse_args().checkout.resolve()
    if not (checkout / "protocol" / "__init__.py").exists():
        parser.error(f"{checkout} is not a checkout of version {FIXTURES.name}")
    # Only the services, which are child processes, run the released code.
    os.environ["PYTHONPATH"] = str(checkout)
    FIXTURES.mkdir(exist_ok=True)
    with throwaway_database() as database_url:
        for database, url in (("sqlite", None), ("postgres", database_url)):
            with tempfile.TemporaryDirectory() as folder:
                record(database, Path(folder), url)


if __name__ == "__main__":
    main()
