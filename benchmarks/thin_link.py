"""Rounds over 9.6 kbit/s between two network namespaces, and the meter against tcpdump."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import zip_longest
from pathlib import Path

import numpy as np

from benchmarks.rig import Row
from bitbandit.client.clients import Client
from bitbandit.simulation.environment import load_environment

# Two veth pairs join the namespaces. The services talk over `thin`, which is shaped. The driver
# runs beside the decision maker, and reaches the controller over `fast`.
_ADDRESSES = {"thin": ("192.0.2.1", "192.0.2.2"), "fast": ("198.51.100.1", "198.51.100.2")}
_THIN_NEAR, _THIN_FAR = _ADDRESSES["thin"]
_FAST_FAR = _ADDRESSES["fast"][1]
_NEAR_PORT, _FAR_PORT = 8000, 8001
# The bucket must hold one whole Ethernet frame. Untimed rounds empty it first.
_SHAPE = "tbf rate 9600bit burst 1600 limit 30000"
_UNTIMED_SECONDS, _TIMED_SECONDS = 3, 10
_AGENTS, _BITS, _LARGE_AGENTS = 100, 2, 48_000
_LABELS = {"json": "JSON actions", "http": "HTTP frames", "websocket": "WebSocket frames"}
_PATIENCE_SECONDS = 300
_THIS = [sys.executable, "-m", "benchmarks.thin_link"]
_SEGMENT = re.compile(r"IP (\S+)\.(\d+) > \S+\.(\d+): .*? seq (\d+):(\d+)")


def measure() -> Iterator[Row]:
    missing = [tool for tool in ("ip", "tc", "tcpdump") if not shutil.which(tool)]
    if sys.platform != "linux" or os.geteuid():
        missing.insert(0, "root on Linux")
    if missing:
        yield {"Not measured": f"this benchmark needs {', '.join(missing)}"}
        return
    runs = []
    # Each link gets new namespaces, since the last one's packets may still wait in the queue.
    for link in _LABELS:
        with ExitStack() as stack:
            try:
                near, far = stack.enter_context(_namespaces())
            except subprocess.CalledProcessError as error:
                yield {"Not measured": f"`{' '.join(error.cmd)}` failed: {error.stderr.strip()}"}
                return
            command = [*_inside(near), *_THIS, "drive", link, far]
            runs.append(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1])))
    for table in zip_longest(*runs):
        yield from filter(None, table)


def _inside(namespace: str) -> list[str]:
    return ["ip", "netns", "exec", namespace]


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True, capture_output=True, text=True)


@contextmanager
def _namespaces() -> Iterator[list[str]]:
    names = [f"bitbandit-{os.getpid()}-{end}" for end in ("near", "far")]
    with ExitStack() as stack:
        for name in names:
            _run(f"ip netns add {name}")
            stack.callback(_run, f"ip netns delete {name}")
            _run(f"ip -n {name} link set lo up")
        for device, addresses in _ADDRESSES.items():
            _run(f"ip -n {names[0]} link add {device} type veth peer {device} netns {names[1]}")
            for name, address in zip(names, addresses, strict=True):
                _run(f"ip -n {name} address add {address}/30 dev {device}")
                # With no IPv6 address, the kernel sends no router solicitations down the link.
                _run(f"ip -n {name} link set {device} addrgenmode none")
                _run(f"ip -n {name} link set {device} up")
        for name in names:
            _run(f"tc -n {name} qdisc add dev thin root {_SHAPE}")
        yield names


def _wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)


@contextmanager
def _serving(command: list[str], address: tuple[str, int]) -> Iterator[None]:
    def listening() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"`{' '.join(command)}` ended at once")
        with suppress(OSError), socket.create_connection(address):
            return True
        return False

    with subprocess.Popen(command, stdout=sys.stderr) as process:
        try:
            _wait_for(listening, f"port {address[1]}")
            yield
        finally:
            process.terminate()


@contextmanager
def _capture(path: Path) -> Iterator[None]:
    command = ["tcpdump", "-i", "thin", "-nn", "-l", "--immediate-mode", "-s", "128", "tcp"]
    with (
        path.open("w") as lines,
        subprocess.Popen(command, stdout=lines, stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            if not any("listening on" in line for line in process.stderr):
                raise RuntimeError("tcpdump could not capture on the link")
            yield
        finally:
            process.terminate()


def _captured(path: Path) -> tuple[int, int, int]:
    """TCP payload bytes to the controller and back, each once, and those that TCP sent again."""
    time.sleep(1)
    out, back, total = set(), set(), 0
    for host, *ports, first, end in _SEGMENT.findall(path.read_text()):
        places = range(int(first), int(end))
        (out if host == _THIN_NEAR else back).update((*ports, place) for place in places)
        total += len(places)
    return len(out), len(back), total - len(out) - len(back)


def _timed(label: str, play: Callable[[], None], capture: Path) -> Row:
    def rounds_per_second(seconds: float) -> tuple[int, float]:
        rounds, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            play()
            rounds += 1
        return rounds, rounds / elapsed

    untimed, _ = rounds_per_second(_UNTIMED_SECONDS)
    rounds, rate = rounds_per_second(_TIMED_SECONDS)
    out, back, _ = _captured(capture)
    return {
        "Link at 9.6 kbit/s": label,
        "Rounds per second": f"{rate:.1f}",
        "TCP bytes a round, with set-up": f"{(out + back) / (untimed + rounds):.0f}",
        "Packets a round": f"{capture.read_text().count(' IP ') / (untimed + rounds):.1f}",
    }


class _JsonController(BaseHTTPRequestHandler):
    """The baseline at its best: no spare header or space, and the rewards ride in the reply."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self) -> None:
        actions = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = _compact([place % 2 for place in range(len(actions))])
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _json_actions(far: str, folder: Path) -> Row:
    names, random = load_environment("paper-deterministic").actions, np.random.default_rng(1)
    connection = HTTPConnection(_THIN_FAR, _FAR_PORT, timeout=_PATIENCE_SECONDS)

    def play() -> None:
        body = _compact(random.choice(names, _AGENTS).tolist())
        head = f"POST /l HTTP/1.1\r\nHost: {_THIN_FAR}:{_FAR_PORT}\r\nContent-Length: {len(body)}"
        # One write, so that head and body share a packet, as they do in bitbandit's link.
        connection.send(f"{head}\r\n\r\n".encode() + body)
        with connection.response_class(connection.sock) as response:
            response.begin()
            assert len(json.loads(response.read())) == _AGENTS

    server = _serving([*_inside(far), *_THIS, "json-controller"], (_FAST_FAR, _FAR_PORT))
    with server, _capture(capture := folder / "json.txt"):
        row = _timed(_LABELS["json"], play, capture)
        connection.close()
    return row


@contextmanager
def _services(link: str, far: str, folder: Path) -> Iterator[Client]:
    def command(name: str, port: int, *options: str) -> list[str]:
        shared = f"--port={port}", f"--data-dir={folder / link / name}", "--host=0.0.0.0"
        return [sys.executable, "-m", "bitbandit", name, *shared, "--allow-keyless", *options]

    to_controller = f"--controller-url=http://{_THIN_FAR}:{_FAR_PORT}"
    to_decision_maker = f"--decision-maker-url=http://{_THIN_NEAR}:{_NEAR_PORT}"
    controller = [*_inside(far), *command("controller", _FAR_PORT, to_decision_maker)]
    decision_maker = command("decision-maker", _NEAR_PORT, to_controller, f"--link={link}")
    with (
        _serving(controller, (_FAST_FAR, _FAR_PORT)),
        _serving(decision_maker, ("127.0.0.1", _NEAR_PORT)),
        Client(f"http://127.0.0.1:{_NEAR_PORT}", f"http://{_FAST_FAR}:{_FAR_PORT}") as client,
    ):
        yield client


def _large_frame(label: str, client: Client) -> Row:
    """Four actions in two bits are sent raw, so the frame fills its budget."""
    bandit = client.create("large", actions=list("abcd"), bits_per_agent=_BITS, scheme="perfect")
    path, start = f"{bandit.calls.path}/rounds", time.perf_counter()
    reply = client.run(client.decision_maker.send("POST", path, np.zeros(_LARGE_AGENTS, int)))
    answered = time.perf_counter() - start
    at_controller = f"http://{_FAST_FAR}:{_FAR_PORT}{path}/1"
    _wait_for(lambda: client.http.get(at_controller).is_success, "the large frame")
    arrived = time.perf_counter() - start
    _wait_for(lambda: client.run(bandit.calls.get("/rounds/1"))["delivered"], "its answer")
    recorded = client.run(bandit.calls.get("/rounds/1"))["actions"]
    return {
        "One large frame": label,
        "Bytes": f"{reply.json()['frame_bytes']:,}",
        "Answer": f"{reply.status_code} after {answered:.1f} s",
        "At the controller after": f"{arrived:.1f} s",
        "Same actions": client.http.get(at_controller).json()["actions"] == recorded,
    }


def _frames(link: str, far: str, folder: Path) -> list[Row]:
    label = _LABELS[link]
    world, random = load_environment("paper-deterministic"), np.random.default_rng(1)
    with _capture(capture := folder / f"{link}.txt"), _services(link, far, folder) as client:
        bandit = client.create("thin", actions=world.actions, bits_per_agent=_BITS, seed=1)

        def play() -> None:
            decision = bandit.decide(contexts := world.draw_contexts(random, _AGENTS))
            rewards = world.draw_rewards(random, contexts, decision.action_indices)
            if not bandit.reward(decision.round, rewards):
                raise RuntimeError("a round's rewards did not reach the decision maker in time")

        speed, large = _timed(label, play, capture), _large_frame(label, client)
        (out, back, again), wire = _captured(capture), client.wire()
    metered = wire["socket_bytes_to_controller"], wire["socket_bytes_from_controller"]
    meter = {
        "Whole run": label,
        "Meter, out and back": "{:,} and {:,}".format(*metered),
        "tcpdump, out and back": f"{out:,} and {back:,}",
        "Retransmitted by TCP": f"{again:,}",
    }
    return [speed, large, meter]


def _drive(link: str, far: str) -> list[Row]:
    # The caller's own BITBANDIT_* variables are meant for other services than these.
    for name in [name for name in os.environ if name.startswith("BITBANDIT_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        if link == "json":
            return [_json_actions(far, Path(folder))]
        return _frames(link, far, Path(folder))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["drive", link, far]:
            print(json.dumps(_drive(link, far)))
        case ["json-controller"]:
            HTTPServer(("0.0.0.0", _FAR_PORT), _JsonController).serve_forever()
        case _:
            sys.exit("run this as: python -m benchmarks thin_link")
