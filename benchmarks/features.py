"""The linear learner on real rows, beside Vowpal Wabbit; and the cost of each later setting."""

import csv
import gzip
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.rig import DATA, Row, per_second
from benchmarks.speed import Timed, side_by_side

DATASETS = {"letter-rows": "Letter", "nursery-rows": "classification"}
_VOWPAL_OPTIONS = (
    "--squarecb",
    "--epsilon 0.05",
    "--epsilon 0.05 --cb_type mtr",
    "--bag 4",
    "--cover 3",
)


def labelled_rows(path: Path, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row as an object of features, and the index of the action that earns 1."""
    with gzip.open(path, "rt") as file:
        rows = list(csv.DictReader(file))
    labels = np.unique([row.pop(label) for row in rows], return_inverse=True)[1]
    if all(value.isdigit() for value in rows[0].values()):
        rows = [{key: int(value) for key, value in row.items()} for row in rows]
    return np.array(rows), labels


def one_pass(
    player: object, rows: np.ndarray, labels: np.ndarray, seed: int = 0
) -> tuple[float, float]:
    """Mean reward and agents per CPU second, over one shuffled pass in rounds of 100."""
    earned, start = 0.0, time.process_time()
    for batch in np.array_split(
        np.random.default_rng(seed).permutation(len(rows)), len(rows) // 100
    ):
        actions = player.decide(rows[batch])
        player.learn(rows[batch], actions, rewards := (actions == labels[batch]) * 1.0)
        earned += rewards.sum()
    return earned / len(rows), len(rows) / (time.process_time() - start)


class _VowpalFeatures(peers.VowpalWabbit):
    def features(self, context: dict) -> str:
        return " ".join(
            [f"{k}={v}" if isinstance(v, str) else f"{k}:{v}" for k, v in context.items()]
        )


def _real_rows() -> Iterator[Row]:
    for name, label in DATASETS.items():
        rows, labels = labelled_rows(DATA / f"{name}.csv.gz", label)
        actions = labels.max() + 1
        for scheme, bits in (
            ("perfect", 5),
            ("trellis", 2),
            ("cluster", 2),
            ("trellis", 1),
            ("cluster", 1),
        ):
            make = partial(
                peers.Ours, 0, actions, learner="linear", scheme=scheme, bits_per_agent=bits
            )
            reward, rate = np.median(
                [one_pass(make(seed=n), rows, labels, n) for n in range(5)], axis=0
            )
            shown = scheme if scheme == "perfect" else f"{scheme}, {bits} bit{'s' * (bits > 1)}"
            yield {
                "Rows": name,
                "Player": shown,
                "Mean reward": f"{reward:.3f}",
                "Agents per second": per_second(rate),
            }
        runs = [
            one_pass(_VowpalFeatures(0, actions, options), rows, labels)
            for options in _VOWPAL_OPTIONS
        ]
        reward, rate = np.max(runs, axis=0)
        shown = "Vowpal Wabbit: the best and the quickest of five settings"
        yield {
            "Rows": name,
            "Player": shown,
            "Mean reward": f"{reward:.3f}",
            "Agents per second": per_second(rate),
        }


def _settings() -> Iterator[Row]:
    choices = {
        "none": {},
        "`reward_model: gaussian`": {"reward_model": "gaussian"},
        "`barred`": {"barred": {n: [n] for n in range(1, 16)}, "fallback_action": 0},
        "`half_life_rounds`": {"half_life_rounds": 100},
        "`holdout`": {"holdout": 0.1},
        "`delivery: external`": {"delivery": "external"},
        "`learner: linear`": {"learner": "linear"},
        "`learner: thompson`": {"learner": "thompson"},
    }
    for label, settings in choices.items():
        players = {
            f"{scheme}, N = {agents:,}": Timed(
                partial(peers.Ours, scheme=scheme, **settings), agents, 16, 16
            )
            for scheme in ("cluster", "trellis")
            for agents in (100, 10_000)
        }
        yield {"Setting, at 16 × 16": label} | {
            n: per_second(r) for n, r in side_by_side(players).items()
        }


def measure() -> Iterator[Row]:
    yield from _real_rows()
    yield from _settings()
