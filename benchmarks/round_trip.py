"""A round of 100 agents through both services, beside the same calls with empty handlers."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

import httpx
import numpy as np

from benchmarks.rig import Row, services
from bitbandit import Client
from bitbandit.client.clients import RemoteBandit
from bitbandit.processes import free_ports, local_url

_BODY = {"actions": list(range(16)), "bits_per_agent": 2}


def _round_seconds(first: httpx.Client, second: httpx.Client, name: str, rounds: int) -> float:
    random, times = np.random.default_rng(0), []
    for _ in range(rounds):
        contexts = random.integers(16, size=100)
        names, start = list(map(str, contexts)), time.perf_counter()
        path = f"/v1/bandits/{name}/rounds"
        number = first.post(path, json={"contexts": names}).raise_for_status().json()["round"]
        actions = second.get(f"{path}/{number}").json()["actions"] or names
        pause = time.perf_counter()
        chances = np.where(np.array(actions, int) == contexts, 0.8, 0.4)
        rewards = (random.random(100) < chances).astype(int).tolist()
        start += time.perf_counter() - pause
        second.post(f"{path}/{number}/rewards", json={"rewards": rewards}).raise_for_status()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _client_seconds(bandit: RemoteBandit, rounds: int) -> float:
    random, times = np.random.default_rng(0), []
    for _ in range(rounds):
        contexts, luck = random.integers(16, size=100), random.random(100)
        start = time.perf_counter()
        decision = bandit.decide(contexts)
        bandit.reward(decision.round, luck < 0.4 + 0.4 * (decision.action_indices == contexts))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        ports = free_ports(2)
        for pair in (ports, ports[::-1]):
            command = [sys.executable, "-m", "benchmarks.empty_handlers", *map(str, pair)]
            stack.callback(subprocess.Popen(command).terminate)
        urls = [each.url for each in stack.enter_context(services())]
        ours, client = [httpx.Client(base_url=url) for url in urls], Client(*urls)
        empty = [httpx.Client(base_url=local_url(port)) for port in ports]
        for scheme in ("cluster", "trellis"):
            bandit = client.create(scheme, scheme=scheme, **_BODY)
            turns = [
                (
                    _client_seconds(bandit, 100),
                    _round_seconds(*ours, scheme, 100),
                    _round_seconds(*empty, scheme, 100),
                )
                for _ in range(5)
            ]
            by_client, as_json, bare = map(statistics.median, zip(*turns, strict=True))
            yield {
                "Round of 100 agents": scheme,
                "`Client`": f"{by_client * 1e3:.2f} ms, {by_client / bare:.2f}x",
                "JSON by httpx": f"{as_json * 1e3:.2f} ms, {as_json / bare:.2f}x",
                "Empty handlers": f"{bare * 1e3:.2f} ms",
            }
