"""What survives 100 `kill -9`s of either service, while four clients play rounds and retry."""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from benchmarks.rig import Row, services

_KILLS, _CLIENTS, _AGENTS = 100, 4, 20
_PATIENCE_SECONDS = 120
_PATH = "/v1/bandits/kills"
# With no default reward, one that was lost leaves a gap in the counts.
_BANDIT = {"name": "kills", "actions": list("abcd"), "bits_per_agent": 1, "default_reward": None}


class _Played(NamedTuple):
    number: int
    contexts: list[str]
    actions: list[str]
    rewards: list[int]
    reward_status: int


class _Client:
    """Sends each request until it is answered, and never again after that."""

    def __init__(self, index: int, decision_maker_url: str, controller_url: str) -> None:
        self.index, self.urls = index, (decision_maker_url + _PATH, controller_url + _PATH)
        self.http = httpx.Client(timeout=30, trust_env=False)
        self.played: list[_Played] = []
        self.retried = 0

    def insist(self, method: str, url: str, **options: Any) -> httpx.Response:
        deadline, first = time.monotonic() + _PATIENCE_SECONDS, True
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                reply = self.http.request(method, url, **options)
                # A round that was answered with 202 is unknown at the controller until it arrives.
                if reply.status_code != 503 and (method, reply.status_code) != ("GET", 404):
                    return reply.raise_for_status()
            self.retried, first = self.retried + first, False
            time.sleep(0.05)
        raise TimeoutError(f"{method} {url} was never answered")

    def play_until(self, stop: threading.Event) -> None:
        (decision_maker, controller), draws = self.urls, random.Random(self.index)
        with self.http:
            while not stop.is_set():
                contexts = draws.choices("wxyz", k=_AGENTS)
                key = {"Idempotency-Key": f"{self.index}-{len(self.played)}"}
                number = self.insist(
                    "POST", f"{decision_maker}/rounds", json={"contexts": contexts}, headers=key
                ).json()["round"]
                actions = self.insist("GET", f"{controller}/rounds/{number}").json()["actions"]
                rewards = draws.choices((0, 1), k=_AGENTS)
                status = self.insist(
                    "POST", f"{controller}/rounds/{number}/rewards", json={"rewards": rewards}
                ).status_code
                self.played.append(_Played(number, contexts, actions, rewards, status))


def _audit(http: httpx.Client, played: list[_Played]) -> Row:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (bandit := http.get(_PATH).json())["rewards_counted"] < len(played) * _AGENTS:
        if time.monotonic() > deadline:
            break
        time.sleep(0.2)
    cells = Counter(
        cell for each in played for cell in zip(each.contexts, each.actions, strict=True)
    )
    policy = http.get(f"{_PATH}/policy").json()
    learned = Counter[tuple[str, str]]()
    for row in policy["contexts"]:
        for action, count in zip(policy["actions"], row["counts"], strict=True):
            learned[row["context"], action] = round(count)
    return {
        "Rounds acknowledged / played": f"{len(played)} / {bandit['rounds']}",
        "Rewards acknowledged / counted": f"{cells.total()} / {bandit['rewards_counted']}",
        "Their sum, sent / counted": (
            f"{sum(sum(each.rewards) for each in played)} / {bandit['reward_sum']:.0f}"
        ),
        "Learner: lost": (cells - learned).total(),
        "Learner: counted twice": (learned - cells).total(),
        "Rounds whose actions differ": sum(
            http.get(f"{_PATH}/rounds/{each.number}").json().get("actions") != each.actions
            for each in played
        ),
    }


def measure() -> Iterator[Row]:
    draws, stop, kills = random.Random(0), threading.Event(), Counter[str]()
    with (
        services() as both,
        httpx.Client(base_url=both[0].url, timeout=60, trust_env=False) as http,
        ThreadPoolExecutor(_CLIENTS) as threads,
    ):
        http.post("/v1/bandits", json=_BANDIT | {"seed": 1}).raise_for_status()
        clients = [_Client(index, both[0].url, both[1].url) for index in range(_CLIENTS)]
        playing = [threads.submit(client.play_until, stop) for client in clients]

        def finished_rounds() -> int:
            return sum(len(client.played) for client in clients)

        try:
            for _ in range(_KILLS):
                # A kill proves little until traffic flows again after the last one.
                flowing = finished_rounds() + _CLIENTS
                while finished_rounds() < flowing and not any(each.done() for each in playing):
                    time.sleep(0.01)
                time.sleep(draws.uniform(0, 0.3))
                victim = draws.choice(both)
                victim.process.kill()
                victim.process.wait()
                kills[victim.arguments[0]] += 1
                victim.start()
                victim.wait_until_ready()
        finally:
            stop.set()
        for each in playing:
            each.result()
        played = [each for client in clients for each in client.played]
        yield {
            "Kills of the decision maker": kills["decision-maker"],
            "Kills of the controller": kills["controller"],
            "Requests retried": sum(client.retried for client in clients),
            "Reward calls answered 202": sum(each.reward_status == 202 for each in played),
        }
        yield _audit(http, played)
