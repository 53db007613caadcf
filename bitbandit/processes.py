"""Starting the services as child processes on this machine, and stopping them."""

import errno
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bitbandit_protocol.errors import Unavailable

# The first start compiles the kernels, which can take a minute on a small machine.
_START_SECONDS = 300
_PORTS = range(12_000, 32_000)


def free_ports(count: int) -> list[int]:
    """Below the ports that systems give to outgoing connections, which could take one first."""
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < count:
            try:
                held.enter_context(
                    socket.create_server(("127.0.0.1", port := secrets.choice(_PORTS)))
                )
                ports.append(port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
    return ports


def local_url(port: int) -> str:
    return f"http://127.0.0.1:{port}"


class ServiceProcess:
    """`bitbandit <command>` on a loopback port. Its log goes beside its data folder."""

    def __init__(self, command: str, port: int, data_dir: Path, options: Sequence[str]) -> None:
        self.port, self.data_dir, self.url = port, data_dir, local_url(port)
        self.arguments = [command, f"--port={port}", f"--data-dir={data_dir}", *options]
        self.log = data_dir.with_suffix(".log")
        self.start()

    def start(self) -> None:
        # The caller's own BITBANDIT_* variables are meant for other services than these.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("BITBANDIT_")}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bitbandit", *self.arguments],
                stdout=log,
                stderr=log,
                env=variables,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise Unavailable(f"the {self.arguments[0]} did not start:\n{self.log.read_text()}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


@contextmanager
def both_services(
    folder: Path,
    ports: Sequence[int] | None = None,
    link_ports: Sequence[int] | None = None,
    decision_maker_options: Sequence[str] = (),
    controller_options: Sequence[str] = (),
) -> Iterator[tuple[ServiceProcess, ServiceProcess]]:
    """The decision maker and the controller. Each reaches the other at its `link_ports` entry."""
    ports = ports or free_ports(2)
    to_decision_maker, to_controller = map(local_url, link_ports or ports)
    with ExitStack() as running:
        options = [f"--controller-url={to_controller}", *decision_maker_options]
        first = ServiceProcess("decision-maker", ports[0], folder / "decision-maker", options)
        running.callback(first.stop)
        options = [f"--decision-maker-url={to_decision_maker}", *controller_options]
        second = ServiceProcess("controller", ports[1], folder / "controller", options)
        running.callback(second.stop)
        first.wait_until_ready()
        second.wait_until_ready()
        yield first, second
