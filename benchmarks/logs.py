"""Importing, planning from and evaluating on logs."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.rig import DATA, Row, services
from bitbandit import Client
from bitbandit.simulation.environment import load_environment
from tests.logged_worlds import POLICIES, score_advice
from tests.logs import (
    COLUMNS,
    command,
    earned_after_import,
    intervals_that_cover,
    write_uniform_log,
)


def _seconds(work: object, *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measure() -> Iterator[Row]:
    world = load_environment(str(DATA / "radio.csv"))
    with (
        tempfile.TemporaryDirectory() as folder,
        services() as both,
        Client(*(each.url for each in both)) as client,
    ):
        path = write_uniform_log(Path(folder) / "log.csv", world, 200_000)
        planned = json.loads(command("plan", path, *COLUMNS, "--json"))["schemes"]
        for scheme, found in planned.items():
            rewards = {each["bits"]: each["reward"] for each in found["budgets"]}
            row: Row = {"Planned, then earned": scheme}
            for bits in (0.5, 1, 2):
                earned = earned_after_import(client, path, world, scheme, bits)
                row[f"At {bits}"] = f"{rewards[bits]:.3f}, {earned:.3f}"
            yield row
        for rows in (1_000_000, 10_000_000):
            write_uniform_log(path, world, rows)
            arguments = (path, f"--url={both[0].url}", *COLUMNS)
            reading = min(_seconds(pl.read_csv, path) for _ in range(3))
            importing = min(
                _seconds(command, "import", f"r{rows}-{n}", *arguments) for n in range(3)
            )
            yield {
                "Rows": f"{rows:,}",
                "Import": f"{importing:.3f} s",
                "Polars reads them": f"{reading:.3f} s",
                "Ratio": f"{importing / reading:.1f}",
            }
    for scheme in ("cluster", "trellis"):
        yield {"Of 200 exports, intervals that cover": scheme} | intervals_that_cover(200, scheme)
    worlds = range(1000, 1300)
    for policy in POLICIES:
        yield {"300 worlds, logged by": policy} | score_advice(worlds, policy)
    yield {"300 worlds, logged by": "100,000 uniform rows"} | score_advice(
        worlds, "uniform", 100_000
    )
