"""The linear learner on real rows, beside Vowpal Wabbit; and the cost of each later setting."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.rig import DATA, Row, per_second
from benchmarks.speed import Timed, side_by_side
from tests.labelled_rows import DATASETS, labelled_rows, one_pass
from tests.player import Ours

_VOWPAL_OPTIONS = (
    "--squarecb",
    "--epsilon 0.05",
    "--epsilon 0.05 --cb_type mtr",
    "--bag 4",
    "--cover 3",
)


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
            make = partial(Ours, 0, actions, learner="linear", scheme=scheme, bits_per_agent=bits)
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
    yield from _settings()
