"""Real rows of features, beside Vowpal Wabbit; and the cost of each setting."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import peers
from benchmarks.rig import DATA, Row, per_second
from benchmarks.speed import Timed, side_by_side
from tests.labelled_rows import DATASETS, labelled_rows, one_pass
from tests.player import Ours

# Its default turns `--cb_explore` into a form that learns next to nothing from these rows.
_VOWPAL_OPTIONS = [
    f"--cb_force_legacy {each} -l {rate}"
    for each in (
        "--epsilon 0.1 --cb_type dm",
        "--epsilon 0.2 --cb_type dm",
        "--epsilon 0.1",
        "--cover 3",
    )
    for rate in (0.03, 0.1, 0.5)
]


class _VowpalFeatures(peers.VowpalWabbit):
    """Numbers are put near a mean of 0 and a deviation of 1 for it, which ours does by itself."""

    def features(self, context: dict) -> str:
        pairs = context.items()
        return " ".join(
            [f"{k}={v}" if isinstance(v, str) else f"{k}:{(v - 6) / 2.5}" for k, v in pairs]
        )


def _real_rows() -> Iterator[Row]:
    for name, label in DATASETS.items():
        rows, labels = labelled_rows(DATA / f"{name}.csv.gz", label)
        actions, row = labels.max() + 1, {"Mean reward": name}
        for title, settings in {
            "5 bits": {"bits_per_agent": 5},
            "2 bits": {},
            "2 bits, trellis": {"scheme": "trellis"},
            "2 bits, linear": {"learner": "linear"},
        }.items():
            runs = [
                one_pass(Ours(0, actions, **settings, seed=n), rows, labels, n) for n in range(3)
            ]
            row[title] = f"{np.mean(runs, axis=0)[0]:.3f}"
        best, options = max(
            (one_pass(_VowpalFeatures(0, actions, o), rows, labels)[0], o) for o in _VOWPAL_OPTIONS
        )
        yield row | {"Vowpal Wabbit, no budget": f"{best:.3f} with `{options}`"}


def _agents_per_second(player: object, batches: list, labels: list) -> float:
    """The first half warms it up."""
    for number, (batch, right) in enumerate(zip(batches, labels, strict=True)):
        if number == len(batches) // 2:
            start = time.process_time()
        actions = player.decide(batch)
        player.learn(batch, actions, 1.0 * (actions == right))
    return sum(map(len, labels[len(labels) // 2 :])) / (time.process_time() - start)


def frames() -> Iterator[Row]:
    """The letters' 16 numbers, with a little noise so that no row comes twice."""
    rows, labels = labelled_rows(DATA / "letter-rows.csv.gz", "Letter")
    table, random = pd.DataFrame(list(rows)), np.random.default_rng(0)
    for agents, rounds in ((100, 400), (10_000, 10)):
        picks = random.integers(len(rows), size=(rounds, agents))
        batches = [(table.iloc[each] + random.random((agents, 16)) / 10).round(3) for each in picks]
        rates = {
            "pandas": _agents_per_second(Ours(0, 26), batches, labels[picks]),
            "Polars": _agents_per_second(
                Ours(0, 26), [pl.DataFrame(each.to_dict("list")) for each in batches], labels[picks]
            ),
        }
        records = [np.array(each.to_dict("records")) for each in batches]
        rival = _agents_per_second(
            _VowpalFeatures(0, 26, _VOWPAL_OPTIONS[1]), records, labels[picks]
        )
        yield {"Agents in a round": f"{agents:,}", "Vowpal Wabbit": per_second(rival)} | {
            name: f"{per_second(rate)}, {rate / rival:.1f}x" for name, rate in rates.items()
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
                partial(Ours, scheme=scheme, **settings), agents, 16, 16
            )
            for scheme in ("cluster", "trellis")
            for agents in (100, 10_000)
        }
        yield {"Setting, at 16 × 16": label} | {
            n: per_second(r) for n, r in side_by_side(players).items()
        }


def measure() -> Iterator[Row]:
    yield from _real_rows()
    yield from frames()
    yield from _settings()
