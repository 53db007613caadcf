"""Agents per second of wall clock through both services, with everything on disk."""

import asyncio
import itertools
import threading
import time
from collections.abc import Iterator
from functools import partial

import httpx
import numpy as np
from pydantic_core import from_json, to_json

from benchmarks import peers
from benchmarks.rig import Row, peak_megabytes, per_second, services
from benchmarks.speed import Timed, side_by_side
from bitbandit import AsyncClient, Client
from tests.player import Ours

_numbers = itertools.count()


class Binary:
    def __init__(self, client: Client, contexts: int, actions: int, **settings: object) -> None:
        self.client, name = client, f"b{next(_numbers)}"
        self.bandit = client.create(
            name, actions=list(range(actions)), bits_per_agent=2, **settings
        )

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        self.decision = self.bandit.decide(contexts)
        return self.decision.action_indices

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        self.bandit.reward(self.decision.round, rewards.astype(np.uint8))


class JsonNames(Binary):
    """Plain HTTP calls. Writing and parsing the JSON is part of the time."""

    names = np.array([f"context-{n}" for n in range(4096)], object)
    places = {str(n): n for n in range(4096)}  # noqa: RUF012

    def _call(self, method: str, url: str, body: object = None) -> dict:
        content, headers = body and to_json(body), {"Content-Type": "application/json"}
        reply = self.client.http.request(method, url, content=content, headers=headers)
        return from_json(reply.raise_for_status().content)

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        calls = self.bandit.calls
        body = {"contexts": self.names[contexts].tolist()}
        number = self._call("POST", f"{calls.decision_maker.url}{calls.path}/rounds", body)["round"]
        self.url = f"{calls.controller.url}{calls.path}/rounds/{number}"
        return np.fromiter(map(self.places.get, self._call("GET", self.url)["actions"]), int)

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        self._call("POST", f"{self.url}/rewards", {"rewards": rewards.astype(int).tolist()})


async def _crowd(urls: list[str], seconds: float) -> Row:
    times: list[float] = []

    async def one_client(name: str, deadline: float) -> None:
        async with AsyncClient(*urls) as client:
            bandit, random = client.bandit(name), np.random.default_rng(0)
            await client.wire()
            await barrier.wait()
            deadline += time.perf_counter()
            while (start := time.perf_counter()) < deadline:
                decision = await bandit.decide(contexts := random.integers(16, size=100))
                await bandit.reward(decision.round, decision.action_indices == contexts)
                times.append(time.perf_counter() - start)

    barrier, names = asyncio.Barrier(32), [f"crowd{next(_numbers)}" for _ in range(8)]
    async with AsyncClient(*urls) as client:
        for name in names:
            await client.create(name, actions=list(range(16)), bits_per_agent=2)
    await asyncio.gather(*(one_client(name, seconds) for name in names * 4))
    return {
        "32 clients on 8 bandits": "rounds of 100 agents",
        "Rounds per second": f"{len(times) / seconds:.0f}",
        "Median": f"{np.median(times) * 1e3:.0f} ms",
        "p99": f"{np.percentile(times, 99) * 1e3:.0f} ms",
    }


def _beside_large_rounds(urls: list[str]) -> Row:
    with Client(*urls) as first, Client(*urls) as second:
        large, small = (
            Timed(partial(Binary, first), 1_000_000, 16, 16),
            Timed(partial(Binary, second), 100, 16, 16),
        )
        busy = threading.Thread(target=large.rate, args=[4, time.perf_counter])
        busy.start()
        health, rounds = [], []
        with httpx.Client() as http:
            while busy.is_alive():
                health.append(http.get(f"{urls[0]}/healthz").elapsed.total_seconds())
                rounds.append(100 / small.rate(1e-9, time.perf_counter))
    return {"Beside rounds of 1,000,000 agents": "median, worst"} | {
        name: f"{np.median(times) * 1e3:.0f} ms, {max(times) * 1e3:.0f} ms"
        for name, times in (("/healthz", health), ("A round of 100", rounds))
    }


def measure() -> Iterator[Row]:
    with services() as both, Client(*(urls := [each.url for each in both])) as client:
        for interface, label, size, other in (
            (JsonNames, "JSON", (100, 16, 16), "MABWiser"),
            (JsonNames, "JSON", (10_000, 16, 16), "MABWiser"),
            (JsonNames, "JSON", (10_000, 4096, 256), "MABWiser"),
            (Binary, "binary", (10_000, 16, 16), "LocalBandit"),
            (Binary, "binary", (1_000_000, 16, 16), "LocalBandit"),
        ):
            for scheme in ("cluster", "trellis"):
                peer = peers.Mabwiser if other == "MABWiser" else partial(Ours, scheme=scheme)
                players = {
                    "ours": Timed(partial(interface, client, scheme=scheme), *size),
                    other: Timed(peer, *size),
                }
                rates = side_by_side(players, time.perf_counter)
                yield {
                    "Body": label,
                    "N, L × K": "{:,}, {} × {}".format(*size),
                    "Scheme": scheme,
                    "REST": per_second(rates["ours"]),
                    "In process": f"{other} {per_second(rates[other])}",
                    "Ratio": f"{rates['ours'] / rates[other]:.2f}",
                }
        yield {"Peak memory": "after those rounds"} | {
            each.arguments[0]: f"{peak_megabytes(each)} MB" for each in both
        }
        yield _beside_large_rounds(urls)
        yield asyncio.run(_crowd(urls, 8))
