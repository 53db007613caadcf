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
CLIENTS, AGENTS, SECONDS = 8, 100, 5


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


def _play(client: Client, name: str, deadline: float) -> list[float]:
    bandit, random, times = client.bandit(name), np.random.default_rng(0), []
    while (start := time.perf_counter()) < deadline:
        decision = bandit.decide(contexts := random.integers(16, size=AGENTS))
        bandit.reward(decision.round, decision.action_indices == contexts)
        times.append(time.perf_counter() - start)
    return times


def _throughput(clients: list[Client], bandits: int) -> Row:
    names = [f"b{n}-of-{bandits}" for n in range(bandits)]
    for name in names:
        clients[0].create(name, actions=list(range(16)), bits_per_agent=2)
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as threads:
        played = threads.map(_play, clients, itertools.cycle(names), [start + SECONDS] * CLIENTS)
        times = list(itertools.chain.from_iterable(played))
    seconds = time.perf_counter() - start
    shown = clients[0].http.get(
        f"{clients[0].bandit(names[0]).calls.decision_maker.url}/v1/bandits"
    )
    counted = sum(each["rewards_counted"] for each in shown.json() if each["name"] in names)
    return {
        "Bandits": bandits,
        f"Rounds of {AGENTS} per second": f"{len(times) / seconds:.0f}",
        "Median": f"{np.median(times) * 1e3:.0f} ms",
        "p99": f"{np.percentile(times, 99) * 1e3:.0f} ms",
        "Rewards counted, of sent": f"{counted:,} of {len(times) * AGENTS:,}",
    }


def measure() -> Iterator[Row]:
    if not (server := os.environ.get(SERVER_VARIABLE)):
        yield {"Not measured": f"set {SERVER_VARIABLE} to a PostgreSQL server's URL"}
        return
    for database, replicas in ((None, 1), (server, 1), (server, 2)):
        with _clients(database, replicas) as clients:
            for bandits in (1, CLIENTS):
                setting = {"Database": "PostgreSQL" if database else "SQLite", "Replicas": replicas}
                yield setting | _throughput(clients, bandits)
