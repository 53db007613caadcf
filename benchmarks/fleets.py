"""Regret per agent and round when agents come back, beside sending only the changes.

BITBANDIT_BENCHMARK_SEEDS=1 runs fewer seeds than the reference did.
"""

import csv
import os
from collections.abc import Iterator
from statistics import fmean, geometric_mean

from benchmarks.rig import DATA, Row
from bitbandit.files.traces import read_trace
from bitbandit.simulation.environment import BUILT_IN, load_environment
from bitbandit.simulation.fleet import Fleet
from bitbandit.simulation.parallel import run_all
from bitbandit.simulation.run import Experiment, simulate

SCHEMES = ("cluster", "trellis")
QUOTED = ("changes_only", "released_cluster", "released_trellis", "unlimited")


def experiment(reference: dict[str, str], scheme: str, seed: int) -> Experiment:
    name, stay = reference["environment"], reference["stay"]
    agents, rounds = int(reference["agents"]), int(reference["rounds"])
    world = load_environment(name if name in BUILT_IN else str(DATA / f"{name}.csv"))
    if stay == "trace":
        fleet = Fleet.replaying(read_trace(DATA / f"{name}-trace.csv.gz", world.contexts), rounds)
    elif float(stay) == 1 and agents == len(world.contexts):
        fleet = Fleet.one_for_each_context()
    else:
        fleet = Fleet(float(stay))
    return Experiment(world, scheme, float(reference["bits"]), agents, rounds, seed, {}, fleet)


def _regret(reference: dict[str, str], scheme: str) -> float:
    seeds = int(os.environ.get("BITBANDIT_BENCHMARK_SEEDS") or reference["seeds"])
    runs = [experiment(reference, scheme, seed) for seed in range(1, seeds + 1)]
    total = fmean(outcome.regret for outcome in run_all(simulate, runs))
    return total / (runs[0].agents * runs[0].rounds)


def measure() -> Iterator[Row]:
    if not (path := DATA / "fleet-reference.csv").exists():
        yield {"Skipped": f"{path.name} is missing; see Data in docs/benchmarks.md"}
        return
    found = []
    for reference in csv.DictReader(path.read_text().splitlines()):
        regrets = {scheme: _regret(reference, scheme) for scheme in SCHEMES}
        found.append(regrets := regrets | {key: float(reference[key]) for key in QUOTED})
        shape = {key: reference[key] for key in ("environment", "agents", "stay", "bits")}
        yield shape | {key: f"{value:.4f}" for key, value in regrets.items()}
    yield {"Ratio to changes_only": "geometric mean"} | {
        key: f"{geometric_mean(row[key] / row['changes_only'] for row in found):.3f}"
        for key in found[0]
    }
