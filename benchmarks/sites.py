"""One decision maker and up to 1,000 sites over MQTT, and 500 calls that wait for a round."""

import multiprocessing
import random
import selectors
import socket
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client

from benchmarks.rig import Row, peak_megabytes, services
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_serving.link.signals import Presence, is_presence, is_receipt, receipt
from tests.broker import Mosquitto, service
from tests.memory_controller import MemoryController

BANDIT = {"name": "b", "actions": list(range(16)), "bits_per_agent": 2}
ROUNDS = 3000


def _be_sites(port: int, online: set[str]) -> None:
    """All on one connection, with no disks. Each decodes its frames, and rewards them at once."""
    controllers = defaultdict(MemoryController)

    def take(client: Client, _: object, message: object) -> None:
        site, data, up = message.topic[3:], bytes(message.payload), message.topic + "/up"
        if site not in online or is_receipt(data):
            return
        if is_presence(data):
            client.publish(up, Presence.HERE.value)
            return
        served = controllers[site].receive(data)
        client.publish(up, receipt(LinkKey(), data, None, by_controller=True))
        for report in served.report(1.0 * (served.actions % 4 == 0)) if served else ():
            client.publish(up, report)

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = take
    client.connect("127.0.0.1", port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.subscribe("bb/+")
    client.loop_forever()


def _rounds(count: int) -> Row:
    names, choose = [f"s{number}" for number in range(count)], random.Random(0)
    online = {name for number, name in enumerate(names) if number % 10 != 9}
    with tempfile.TemporaryDirectory() as folder:
        broker = Mosquitto(Path(folder))
        (sites := multiprocessing.Process(target=_be_sites, args=(broker.port, online))).start()
        with (
            service(
                "decision-maker", Path(folder) / "d", f"mqtt://127.0.0.1:{broker.port}"
            ) as maker,
            httpx.Client(base_url=maker.url) as http,
        ):
            maker.wait_until_ready()
            http.post("/v1/bandits", json=BANDIT).raise_for_status()
            for name in names:
                http.put(f"/v1/sites/{name}").raise_for_status()
            seconds = []
            for number in range(count + ROUNDS):
                name = names[number] if number < count else choose.choice(names)
                body = {"contexts": choose.choices(range(16), k=100), "controller": name}
                started = time.perf_counter()
                status = http.post("/v1/bandits/b/rounds", json=body).status_code
                if number >= count and name in online:
                    assert status == 201
                    seconds.append(time.perf_counter() - started)
            megabytes = peak_megabytes(maker)
        sites.kill()
        broker.kill()
    return {
        "Sites": count,
        "Mean ms a round": f"{1e3 * np.mean(seconds):.2f}",
        "Peak MB": megabytes,
    }


def _waiting() -> Iterator[Row]:
    body = {"contexts": [0] * 500, "ids": list(range(500))}
    with services() as (maker, controller), httpx.Client(base_url=maker.url) as http:
        http.post("/v1/bandits", json=BANDIT).raise_for_status()
        number = http.post("/v1/bandits/b/rounds", json=body).json()["round"]
        for target in ("rounds/latest", "agents/{}"):
            last = []
            for _ in range(5):
                calls = selectors.DefaultSelector()
                for agent in range(500):
                    call = socket.create_connection(("127.0.0.1", controller.port))
                    line = (
                        f"GET /v1/bandits/b/{target.format(agent)}?after={number}&wait=60 HTTP/1.1"
                    )
                    call.sendall(f"{line}\r\nHost: localhost\r\n\r\n".encode())
                    calls.register(call, selectors.EVENT_READ)
                time.sleep(1)
                started, answered = time.perf_counter(), []
                number = http.post("/v1/bandits/b/rounds", json=body).json()["round"]
                while calls.get_map():
                    answered += [calls.unregister(key.fd).fileobj for key, _ in calls.select()]
                last.append(time.perf_counter() - started)
                for call in answered:
                    with call:
                        assert call.recv(12) == b"HTTP/1.1 200"
            yield {"500 calls to": target, "ms until the last has it": f"{1e3 * max(last):.0f}"}


def measure() -> Iterator[Row]:
    yield from map(_rounds, (1, 1000))
    yield from _waiting()
