"""A `LocalBandit` on disk, in the service, and in a long loop."""

import json
import subprocess
import sys

import numpy as np
import pytest

from bitbandit import Client, Conflict, Invalid, Pruned
from tests.logs import command
from tests.two_ends import LocalBandit

MEANS = 0.1 + 0.7 * np.eye(4)
CASES = {
    "plain": {},
    "features": {"learner": "linear", "holdout": 0.1},
    "fleet": {"scheme": "trellis", "half_life_rounds": 30},
    "carried fleet": {"delivery": "external", "max_frame_bytes": 51, "keep_rounds": 5},
    "reward budget": {"reward_bits_per_agent": 1, "reward_model": "gaussian"},
}


def new_bandit(case, clock):
    return LocalBandit(actions=range(4), bits_per_agent=1, seed=5, clock=clock, **CASES[case])


def play_on(bandit, case, numbers, tick):
    """Each round is rewarded after the next is decided, and every third only in part."""
    frames = []
    for number in numbers:
        random = np.random.default_rng(number)
        ids = (
            [n for n in range(40 + number // 4) if (n + number // 6) % 9]
            if "fleet" in case
            else None
        )
        kinds = np.array(ids) % 4 if ids else random.integers(4, size=40)
        contexts = [{"kind": str(k), "x": k / 2} for k in kinds] if case == "features" else kinds
        frames.append(bandit.decide(contexts, ids).frame.hex())
        if number > 1:
            record = bandit.record(number - 1)
            rewards = (random.random(record.agents) < 0.2 + 0.6 * (record.actions == 1)).tolist()
            rewards[0] = rewards[0] if number % 3 else None
            bandit.reward(number - 1, rewards, ids=record.ids and record.ids.names)
        tick(150)
    return frames


def resumed(folder):
    frames = {}
    for case in CASES:
        now = [-1e6]
        bandit = LocalBandit.load(f"{folder}/{case}", clock=lambda now=now: now[0])
        played = play_on(bandit, case, range(16, 31), lambda s, now=now: now.append(now.pop() + s))
        frames[case] = [played, bandit.rewards_counted, bandit.reward_sum, bandit.meter.summary()]
    return frames


def test_another_process_with_another_clock_plays_the_same_frames(tmp_path):
    unbroken = {}
    for case in CASES:
        now = [0.0]
        bandit = new_bandit(case, lambda now=now: now[0])
        play_on(bandit, case, range(1, 16), tick := lambda s, now=now: now.append(now.pop() + s))
        bandit.save(tmp_path / case)
        played = play_on(bandit, case, range(16, 31), tick)
        unbroken[case] = [played, bandit.rewards_counted, bandit.reward_sum, bandit.meter.summary()]
    script = f"import json, {__name__} as t; print(json.dumps(t.resumed({str(tmp_path)!r})))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert json.loads(done.stdout) == unbroken
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(CASES)


@pytest.mark.parametrize("case", CASES)
def test_into_the_service_and_back(rig, tmp_path, case):
    play_on(local := new_bandit(case, lambda: 0), case, range(1, 9), lambda _: None)
    local.save(path := tmp_path / f"my {case}.bandit")
    with Client(rig.decision_maker_process.url, rig.controller_process.url) as client:
        remote = client.load(path)
        assert remote.info()["name"] == f"my-{case}".replace(" ", "-")
        # Rounds that had some of their rewards end their wait, and the rest take the default.
        assert (remote.info()["rewards_counted"] > 250, remote.info()["keep_rounds"]) == (
            True,
            local.settings.keep_rounds,
        )
        with pytest.raises(Conflict, match="would be replaced"):
            client.load(path)
        decision = remote.decide([{"kind": "0", "x": 0}] * 40 if case == "features" else [0] * 40)
        assert (decision.round, decision.actions.count("1") > 20) == (9, True)
        remote.reward(9, [1] * 40)
        remote.save(path)
        back = LocalBandit.load(path)
        assert (back.policy(), back.reward_sum) == (remote.policy(), remote.info()["reward_sum"])
        back.reward(back.decide([0] * 40).round, [0] * 40)
        back.save(path)
        assert client.load(path, replace=True).decide([0] * 40).round == 11


def test_the_commands_move_one_bandit(rig, tmp_path):
    url, path = f"--url={rig.decision_maker_process.url}", tmp_path / "one"
    rig.round(first := rig.create())
    command("backup", path, url, f"--name={first.rpartition('/')[2]}")
    assert command("restore", path, url, "--name=twin") == "Restored: twin\n"
    assert (rig.round("/v1/bandits/twin")[0], rig.round(first)[0]) == (2, 2)
    assert LocalBandit.load(path).rewards_counted == 20


@pytest.mark.parametrize("content", [b"", b"context,action\n" * 99, None])
def test_a_file_that_is_not_a_bandit_is_refused(tmp_path, content):
    new_bandit("plain", lambda: 0).save(path := tmp_path / "file")
    path.write_bytes(path.read_bytes()[:9000] if content is None else content)
    with pytest.raises(Invalid, match="not a whole bitbandit backup"):
        LocalBandit.load(path)


@pytest.mark.parametrize("delivery", ["push", "external"])
def test_a_loop_that_reports_only_clicks_learns(delivery):
    bandit = LocalBandit(actions=range(4), bits_per_agent=2, seed=1, delivery=delivery)
    random, contexts = np.random.default_rng(0), np.arange(40) % 4
    for _ in range(300):
        decision = bandit.decide(contexts)
        clicked = (random.random(40) < MEANS[contexts, decision.action_indices]).nonzero()[0]
        bandit.reward(decision.round, np.ones(len(clicked)), clicked)
    assert np.mean(decision.action_indices == contexts) > 0.9


@pytest.mark.parametrize("delivery", ["push", "external"])
def test_rounds_with_no_rewards_do_not_pile_up(delivery):
    bandit = LocalBandit(actions=range(4), bits_per_agent=2, delivery=delivery, keep_rounds=10)
    for _ in range(200):
        bandit.decide(range(20), ids=range(20))
    held = bandit._kept.records, bandit._kept.served, bandit._kept.waits
    assert max(map(len, held)) < 50
    with pytest.raises(Pruned):
        bandit.reward(150, [1], ids=[0])


@pytest.mark.parametrize("delivery", ["push", "external"])
def test_a_fleet_that_keeps_one_round_plays_on_from_its_file(tmp_path, delivery):
    bandit = LocalBandit(actions=range(4), bits_per_agent=1, delivery=delivery, keep_rounds=1)
    contexts, ids = np.arange(40) % 4, range(40)
    for _ in range(10):
        decision = bandit.decide(contexts, ids)
        bandit.reward(decision.round, decision.action_indices == contexts, ids=ids)
    bandit.decide(contexts, ids)
    bandit.save(tmp_path / "fleet")
    loaded = LocalBandit.load(tmp_path / "fleet")
    assert loaded.decide(contexts, ids).frame == bandit.decide(contexts, ids).frame
