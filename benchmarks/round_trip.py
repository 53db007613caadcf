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


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        ports = free_ports(2)
        for pair in (ports, ports[::-1]):
            command = [sys.executable, "-m", "benchmarks.empty_handlers", *map(str, pair)]
            stack.callback(subprocess.Popen(command).terminate)
        ours = [httpx.Client(base_url=each.url) for each in stack.enter_context(services())]
        empty = [httpx.Client(base_url=local_url(port)) for port in ports]
        for scheme in ("cluster", "trellis"):
            ours[0].post("/v1/bandits", json=_BODY | {"name": scheme, "scheme": scheme})
            pairs = [
                (_round_seconds(*ours, scheme, 100), _round_seconds(*empty, scheme, 100))
                for _ in range(5)
            ]
            real, bare = map(statistics.median, zip(*pairs, strict=True))
            yield {
                "Round of 100 agents": scheme,
                "bitbandit": f"{real * 1e3:.2f} ms",
                "Empty handlers": f"{bare * 1e3:.2f} ms",
                "Ratio": f"{real / bare:.2f}",
            }
