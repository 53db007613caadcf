"""Rounds per second with one decision maker on SQLite, and with one and two on PostgreSQL."""

import itertools
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from benchmarks.rig import Row
from bitbandit import Client
from bitbandit.processes import ServiceProcess, free_ports, local_url

SERVER_VARIABLE = "BITBANDIT_TEST_DATABASE_URL"
CLIENTS, AGENTS, SECONDS, TURNS = 8, 100, 2, 5


@contextmanager
def _empty_database(server: str) -> Iterator[str]:
    import psycopg

    name = f"bitbandit_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield sa.make_url(server).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def _clients(server: str | None, replicas: int) -> Iterator[list[Client]]:
    """Clients spread evenly over the replicas."""
    controller_port, *ports = free_ports(1 + replicas)
    controller = local_url(controller_port)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        options = [f"--controller-url={controller}", "--link=websocket"]
        if server:
            options.append(f"--database-url={running.enter_context(_empty_database(server))}")
        plans = [("controller", controller_port, [f"--decision-maker-url={local_url(ports[0])}"])]
        services = []
        for command, port, words in plans + [("decision-maker", port, options) for port in ports]:
            services.append(ServiceProcess(command, port, Path(folder, str(port)), words))
            running.callback(services[-1].stop)
        for service in services:
            service.wait_until_ready()
        urls = [local_url(ports[n % replicas]) for n in range(CLIENTS)]
        yield [running.enter_context(Client(url, controller)) for url in urls]


def _play(client: Client, name: str, deadline: float) -> int:
    bandit, random, rounds = client.bandit(name), np.random.default_rng(0), 0
    while time.perf_counter() < deadline:
        decision = bandit.decide(contexts := random.integers(16, size=AGENTS))
        bandit.reward(decision.round, decision.action_indices == contexts)
        rounds += 1
    return rounds


def _rounds_per_second(clients: list[Client], bandits: int, turn: int) -> float:
    names = [f"b{n}-of-{bandits}-in-{turn}" for n in range(bandits)]
    for name in names:
        clients[0].create(name, actions=list(range(16)), bits_per_agent=2)
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as threads:
        deadlines = [start + SECONDS] * CLIENTS
        rounds = sum(threads.map(_play, clients, itertools.cycle(names), deadlines))
    seconds = time.perf_counter() - start
    counted = sum(each["rewards_counted"] for each in clients[0].bandits() if each["name"] in names)
    assert counted == rounds * AGENTS
    return rounds / seconds


def measure() -> Iterator[Row]:
    """The median of a few turns each, so that noise falls on all alike."""
    if not (server := os.environ.get(SERVER_VARIABLE)):
        yield {"Not measured": f"set {SERVER_VARIABLE} to a PostgreSQL server's URL"}
        return
    plans = {
        "SQLite": (None, 1),
        "PostgreSQL": (server, 1),
        "PostgreSQL, two replicas": (server, 2),
    }
    with ExitStack() as running:
        clients = {name: running.enter_context(_clients(*plan)) for name, plan in plans.items()}
        for bandits in (1, CLIENTS):
            turns = [
                [_rounds_per_second(each, bandits, turn) for each in clients.values()]
                for turn in range(TURNS)
            ]
            rates = np.median(turns, axis=0)
            yield {"Bandits": bandits} | {
                name: f"{rate:.0f}, {rate / rates[0]:.2f}x"
                for name, rate in zip(plans, rates, strict=True)
            }
