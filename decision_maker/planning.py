"""What each further bit per agent would earn, judged only on evidence that the policy never saw.

The evidence is split into folds. For each fold, a bandit learns from the others and plays through
the real encoder, and what it plays is valued by the fold's own rewards. Noise that it mistook for
signal then earns nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from decision_maker.bandit import Bandit
from decision_maker.channel import DEFAULT_CONTROLLER
from decision_maker.contexts import Contexts
from decision_maker.learning.evidence import Evidence
from decision_maker.learning.learner import Learner
from decision_maker.learning.pooled import PooledLearner
from decision_maker.lift import Z_95
from protocol.arrays import Floats, Integers
from protocol.errors import Invalid
from protocol.settings import Settings

FOLDS = 5
_SETTLING_ROUNDS = 24
_MEASURED_AGENTS = 8000
# A gain must be this many standard errors. Folds overlap, and several budgets are tried.
_CONVINCING_ERRORS = 3.0
# With no convincing gain, the data is "too thin" if it could hide a gain of this share of the mean.
_THIN_SHARE = 0.1
_NEGLIGIBLE_SHARE = 0.02


@dataclass(frozen=True)
class _Fold:
    """Parallel arrays over the cells that have evidence."""

    counts: Floats
    sums: Floats


def _one_entry_a_cell(evidence: Evidence, width: int) -> tuple[Integers, Evidence]:
    cells, places = np.unique(
        evidence.contexts.astype(np.int64) * width + evidence.actions, return_inverse=True
    )
    counts, sums, squares = (
        np.bincount(places, each).astype(float)
        for each in (evidence.counts, evidence.sums, evidence.squares)
    )
    contexts, actions = (each.astype(np.int32) for each in np.divmod(cells, width))
    return cells, Evidence(
        0, evidence.names, contexts, actions, counts, sums, squares, evidence.origin
    )


def _folds(evidence: Evidence, unbounded: bool, random: np.random.Generator) -> list[_Fold]:
    """Deal each cell's rewards out at random, knowing only their count, sum and scatter."""
    counts, even = np.rint(evidence.counts).astype(np.int64), np.full(FOLDS, 1 / FOLDS)
    means = evidence.sums / np.maximum(evidence.counts, 1e-9)
    if not unbounded and (evidence.sums == np.rint(evidence.sums)).all():
        wins = np.minimum(evidence.sums.astype(np.int64), counts)
        sums = random.multinomial(wins, even).T.astype(float)
        sizes = sums + random.multinomial(counts - wins, even).T
    else:
        sizes = random.multinomial(counts, even).T.astype(float)
        scatter = np.maximum(0, evidence.squares - evidence.sums * means) / np.maximum(
            counts - 1, 1
        )
        noise = random.normal(size=sizes.shape) * np.sqrt(sizes * scatter)
        sums = sizes * means + noise - sizes / np.maximum(counts, 1) * noise.sum(axis=0)
    return [_Fold(*fold) for fold in zip(sizes, sums, strict=True)]


def budgets_for(action_count: int) -> list[float]:
    most = max(1, math.ceil(math.log2(action_count)))
    return [bits for bits in (0.25, 0.5, 1.0, 1.5) if bits < most] + [
        float(b) for b in range(min(2, most), most + 1)
    ]


class _Trial:
    """One fold: a learner that has seen the rest, and the fold's own mean for each cell."""

    def __init__(
        self, evidence: Evidence, cells: Integers, fold: _Fold, settings: Settings
    ) -> None:
        self._settings, self._cells, self._names = settings, cells, evidence.names
        width, unbounded = len(settings.actions), settings.reward_model == "gaussian"
        counts, sums = np.maximum(0, evidence.counts - fold.counts), evidence.sums - fold.sums
        sums = sums if unbounded else sums.clip(0, counts)
        squares = evidence.squares * counts / np.maximum(evidence.counts, 1e-9)
        self._learner: Learner = PooledLearner(unbounded)
        self._learner.widen(width)
        rest = Evidence(
            0,
            self._names,
            evidence.contexts,
            evidence.actions,
            counts,
            sums,
            squares,
            evidence.origin,
        )
        self._learner.learn(rest)
        self._fold, overall = fold, evidence.sums.sum() / evidence.counts.sum()
        # A cell that the fold lacks is valued at its action's mean there, which shows no context.
        pulls, totals = (
            np.bincount(evidence.actions, each, width) for each in (fold.counts, fold.sums)
        )
        self._levels, self._level_counts = (totals + overall) / (pulls + 1), pulls + 1

    def best_single_action(self, contexts: Contexts) -> int:
        live = np.arange(len(self._levels), dtype=np.int32)
        return int((contexts.counts @ self._learner.estimates(contexts.names, live, 0)[0]).argmax())

    def played(self, scheme: str, bits: float, rounds: Sequence[Contexts]) -> Iterator[Integers]:
        bandit = Bandit(
            "plan", 0, self._settings.changed({"scheme": scheme, "bits_per_agent": bits})
        )
        bandit.learner = self._learner
        bandit.open_channel(DEFAULT_CONTROLLER, 0)
        for contexts in rounds:
            yield bandit.decide(contexts, DEFAULT_CONTROLLER, 0).actions

    def weights(self, contexts: Integers, actions: Integers) -> Floats:
        """How much of a policy's value comes from each of the fold's cells, and then actions."""
        played = contexts.astype(np.int64) * len(self._levels) + actions
        places = np.minimum(self._cells.searchsorted(played), len(self._cells) - 1)
        seen = (self._cells[places] == played) & (self._fold.counts[places] > 0)
        sources = np.where(seen, places, len(self._cells) + actions)
        return np.bincount(sources, minlength=len(self._cells) + len(self._levels)) / len(played)

    def means_and_counts(self) -> tuple[Floats, Floats]:
        counts = np.maximum(self._fold.counts, 1)
        return np.concatenate((self._fold.sums / counts, self._levels)), np.concatenate(
            (counts, self._level_counts)
        )


def plan(
    evidence: Evidence,
    settings: Settings,
    schemes: Sequence[str] = ("cluster", "trellis"),
    agents: int = 1000,
    done_fold: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """`evidence` names actions by their place in `settings.actions`."""
    if (rewards := evidence.counts.sum()) < FOLDS:
        raise Invalid(f"a plan needs at least {FOLDS} rewards, and there are {rewards:g}")
    cells, evidence = _one_entry_a_cell(evidence, len(settings.actions))
    random, budgets = np.random.default_rng(0), budgets_for(len(settings.actions))
    visits = np.bincount(evidence.contexts, evidence.counts, len(evidence.names))
    keys = [(scheme, bits) for scheme in schemes for bits in budgets]
    weights, means, counts = [], [], []
    for fold in _folds(evidence, settings.reward_model == "gaussian", random):
        trial, measured = (
            _Trial(evidence, cells, fold, settings),
            -(-_MEASURED_AGENTS // max(agents, 40)),
        )
        drawn = random.choice(
            len(visits), (_SETTLING_ROUNDS + measured, agents), p=visits / visits.sum()
        )
        rounds = [
            Contexts.of_names([evidence.names[place] for place in row]) for row in drawn.tolist()
        ]
        contexts = drawn[-measured:].ravel()
        single = trial.best_single_action(
            Contexts.of_names([evidence.names[place] for place in contexts])
        )
        policies = [np.full(len(contexts), single)]
        policies += [np.concatenate(list(trial.played(*key, rounds))[-measured:]) for key in keys]
        rows = np.array([trial.weights(contexts, actions) for actions in policies]) / FOLDS
        used, (fold_means, fold_counts) = rows.any(axis=0), trial.means_and_counts()
        weights.append(rows[:, used])
        means.append(fold_means[used])
        counts.append(fold_counts[used])
        done_fold()
    mean = evidence.sums.sum() / rewards
    variance = max(0.0, evidence.squares.sum() / rewards - mean**2)
    table = np.hstack(weights)
    values = evidence.origin + table @ np.concatenate(means)
    errors = table * np.sqrt(variance / np.concatenate(counts))
    return _verdict(keys, values, errors, abs(evidence.origin + mean)) | {
        "rewards": float(rewards),
        "agents": agents,
    }


def _verdict(
    keys: list[tuple[str, float]], values: Floats, errors: Floats, mean: float
) -> dict[str, Any]:
    """Row 0 is the best single action, which needs no bits. The rest follow `keys`."""

    def error(first: int, second: int) -> float:
        return float(np.linalg.norm(errors[first] - errors[second]))

    gains = values - values[0]
    convincing = [
        gain > max(_CONVINCING_ERRORS * error(row, 0), 1e-9 * mean)
        for row, gain in enumerate(gains)
    ]
    widest = max(error(row, 0) for row in range(len(values)))
    verdict = "gain" if any(convincing) else "no-gain"
    if verdict == "no-gain" and (_CONVINCING_ERRORS * widest > _THIN_SHARE * mean or mean == 0):
        verdict = "too-thin"
    schemes: dict[str, Any] = {}
    for scheme in dict.fromkeys(scheme for scheme, _ in keys):
        own = [(row, bits) for row, (each, bits) in enumerate(keys, 1) if each == scheme]
        best = max((row for row, _ in own), key=lambda row: float(values[row]))
        enough = next(
            bits
            for row, bits in own
            if gains[best] - gains[row]
            <= max(Z_95 * error(best, row), _NEGLIGIBLE_SHARE * gains[best])
        )
        schemes[scheme] = {
            "enough_bits": {"gain": enough, "no-gain": 0.0, "too-thin": None}[verdict],
            "budgets": [
                {
                    "bits": bits,
                    "reward": float(values[row]),
                    "gain": float(gains[row]),
                    "gain_margin": Z_95 * error(row, 0),
                    "convincing": bool(convincing[row]),
                }
                for row, bits in own
            ],
        }
    return {"verdict": verdict, "reward_with_no_bits": float(values[0]), "schemes": schemes}
