"""How cost grows with history, contexts, agents and actions; and start-up times."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.rest import Binary
from benchmarks.rig import Row, services
from benchmarks.speed import Timed
from bitbandit import Client
from tests.player import Ours


def _milliseconds(timed: Timed) -> str:
    rate = np.median([timed.rate(1e-9, time.perf_counter) for _ in range(100)])
    return f"{timed.agents / rate * 1e3:.2f} ms"


def _history() -> Iterator[Row]:
    with services() as both, Client(*(each.url for each in both)) as client:

        def restart_seconds() -> str:
            both[0].stop()
            start = time.perf_counter()
            both[0].start()
            both[0].wait_until_ready()
            timed.player.bandit.info()
            return f"{time.perf_counter() - start:.2f} s"

        timed = Timed(partial(Binary, client), 100, 16, 16)
        for rounds in (200, 20_000):
            for _ in range(rounds - timed.player.bandit.info()["rounds"]):
                timed.rate(1e-9)
            yield {
                "Through REST, after": f"{rounds:,} rounds",
                "A round of 100": _milliseconds(timed),
                "Restart": restart_seconds(),
            }
        contexts = np.arange(100_000)
        timed.player.learn(contexts, timed.player.decide(contexts), contexts % 2)
        yield {
            "Through REST, after": "100,000 more contexts",
            "A round of 100": _milliseconds(timed),
            "Restart": restart_seconds(),
        }


def _scaling() -> Iterator[Row]:
    for size in (
        (10_000, 64, 40),
        (100_000, 64, 40),
        (1_000_000, 64, 40),
        (10_000, 64, 400),
        (10_000, 64, 4000),
    ):
        row: Row = {"N, L × K": "{:,}, {} × {}".format(*size)}
        for scheme in ("cluster", "trellis"):
            timed = Timed(partial(Ours, scheme=scheme), *size)
            seconds = size[0] / np.median([timed.rate(1e-9) for _ in range(40)][10:])
            tracemalloc.start()
            timed.rate(1e-9)
            row[scheme] = (
                f"{seconds * 1e3:.1f} ms, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
            )
            tracemalloc.stop()
        yield row


def _start_up() -> Iterator[Row]:
    for label, arguments in (
        ("bitbandit --help", ["-m", "bitbandit", "--help"]),
        ("import bitbandit", ["-c", "import bitbandit"]),
    ):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        yield {"Command": f"`{label}`", "Time": f"{time.perf_counter() - start:.2f} s"}


def measure() -> Iterator[Row]:
    for part in (_start_up, _scaling, _history):
        yield from part()
