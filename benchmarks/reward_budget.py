"""Regret at 1.5 bits a reward, as a ratio to that with exact rewards."""

from collections.abc import Iterator

from benchmarks.rig import Row
from bitbandit.simulation.parallel import run_all
from tests.valued_rewards import WORLDS, regret

_SEEDS, _ROUNDS = 30, 100


def _regret(case: tuple[str, int, float | None, int]) -> float:
    return regret(*case, _ROUNDS)


def measure() -> Iterator[Row]:
    for world in WORLDS:
        row: Row = {"Rewards": world}
        for agents in (100, 400):
            exact, rounded = (
                sum(
                    run_all(
                        _regret, [(world, seed, bits, agents) for seed in range(100, 100 + _SEEDS)]
                    )
                )
                for bits in (None, 1.5)
            )
            row[f"{agents} agents"] = f"{rounded / exact:.2f}"
        yield row
