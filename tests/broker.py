"""A real Mosquitto on loopback, and both services dialling out to it."""

import getpass
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest

from bitbandit.processes import ServiceProcess, free_ports
from tests.rig import LossyRelay, Rig, eventually


class Mosquitto:
    def __init__(self, folder, *lines):
        if not (
            program := shutil.which("mosquitto", path="/usr/sbin") or shutil.which("mosquitto")
        ):
            pytest.skip("needs Mosquitto")
        (self.port,), config = free_ports(1), folder / "mosquitto.conf"
        lines = lines or ["allow_anonymous true"]
        start = [
            f"user {getpass.getuser()}",
            "set_tcp_nodelay true",
            f"listener {self.port} 127.0.0.1",
        ]
        config.write_text("\n".join([*start, *lines, ""]))
        self._command = [program, "-c", config]
        self.start()

    def start(self):
        def answers():
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        self.process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        eventually(answers)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def service(command, folder, broker_url, *options):
    dialling = ["--link=mqtt", f"--broker-url={broker_url}", *options]
    process = ServiceProcess(command, *free_ports(1), folder, dialling)
    try:
        yield process
    finally:
        process.stop()


@contextmanager
def through_broker(folder, broker, url="mqtt://127.0.0.1:{}", options=()):
    """Each service reaches the broker through a counting relay."""
    with ExitStack() as running:
        running.callback(broker.kill)
        relays = [running.enter_context(LossyRelay(broker.port)) for _ in range(2)]
        processes = [
            running.enter_context(service(name, folder / name, url.format(relay.port), *options))
            for name, relay in zip(("decision-maker", "controller"), relays, strict=True)
        ]
        for process in processes:
            process.wait_until_ready()
        rig = Rig(processes, relays)
        with rig.decision_maker, rig.controller:
            yield rig
