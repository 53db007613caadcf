import asyncio
import subprocess
import sys

import numpy as np
import pytest

import bitbandit
from bitbandit import AsyncClient, Client, LocalBandit
from bitbandit.processes import free_ports, local_url
from tests.data import ROOT, play
from tests.rig import LossyRelay

SETTINGS = {"actions": list("abcde"), "bits_per_agent": 1.5, "seed": 3}
MEANS = np.random.default_rng(0).random((4, 5))


def urls(rig):
    return rig.decision_maker_process.url, rig.controller_process.url


@pytest.mark.parametrize("scheme", ["cluster", "trellis", "perfect", "paper-cluster", "marginal"])
@pytest.mark.parametrize("learner", ["pooled", "linear"])
def test_the_client_plays_just_as_local_bandit_does(rig, scheme, learner):
    settings = SETTINGS | {
        "scheme": scheme,
        "learner": learner,
        "bits_per_agent": 3 if scheme == "perfect" else 1.5,
    }
    with Client(*urls(rig)) as client:
        players = client.create(f"same-{scheme}-{learner}", **settings), LocalBandit(**settings)
        for _ in range(2):
            remote, local = ([each for _, each in play(player, MEANS, 60, 8)] for player in players)
            assert [(d.round, d.actions, d.frame[6:]) for d in remote] == [
                (d.round, d.actions, d.frame[6:]) for d in local
            ]
            for player in players:
                player.configure(actions=list("edcb"))


def test_the_async_client(rig):
    async def session():
        async with AsyncClient(*urls(rig)) as client:
            bandit = await client.create("awaited", **SETTINGS)
            decisions = await asyncio.gather(
                *(bandit.decide(["x", 7, {"k": "v"}]) for _ in range(5))
            )
            assert all([await bandit.reward(each.round, [1, 0.5, 0]) for each in decisions])
            info, policy = await bandit.info(), await bandit.policy()
            await bandit.delete()
            return sorted(each.round for each in decisions), info, policy, await client.bandits()

    rounds, info, policy, left = asyncio.run(session())
    assert (rounds, info["reward_sum"], policy["total_contexts"]) == ([1, 2, 3, 4, 5], 7.5, 3)
    assert "awaited" not in [each["name"] for each in left]


def test_a_lost_reply_is_retried_without_playing_or_counting_twice(rig):
    with (
        LossyRelay(rig.decision_maker_process.port) as first,
        LossyRelay(rig.controller_process.port) as second,
        Client(local_url(first.port), local_url(second.port)) as client,
    ):
        bandit = client.create("retried", **SETTINGS)
        first.lose_next_reply = True
        decision = bandit.decide(np.arange(9))
        second.lose_next_reply = True
        bandit.reward(decision.round, np.ones(9))
        assert (bandit.info()["rounds"], bandit.info()["rewards_counted"]) == (1, 9)


def test_the_client_carries_external_frames_and_reports(rig):
    with Client(*urls(rig)) as client:
        bandit = client.create("carried", delivery="external", **SETTINGS)
        play(bandit, MEANS, 30, 4)
        assert bandit.info()["rewards_counted"] == 120


def test_exceptions_carry_the_servers_reason(rig):
    with Client(*urls(rig)) as client:
        with pytest.raises(bitbandit.Unknown, match="no bandit named 'nobody'"):
            client.bandit("nobody").decide([1])
        bandit = client.create("strict", **SETTINGS)
        bandit.decide([1, 2])
        for rewards in ([1, float("nan")], np.array([1, np.nan])):
            with pytest.raises(bitbandit.Invalid, match=r"rewards\[1\] is NaN"):
                bandit.reward(1, rewards)
    nowhere = Client(local_url(free_ports(1)[0]), None, patience_seconds=0.1)
    with nowhere, pytest.raises(bitbandit.Unavailable, match="did not answer"):
        nowhere.bandits()


def test_the_ad_example(rig):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/ad_placement.py", *urls(rig)], text=True
    )
    assert float(output.split("lift: ")[1].partition("%")[0]) > 2
    assert "wine shown to children: 0 times" in output
