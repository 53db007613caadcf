"""What a policy would have earned on a log that another policy played."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bitbandit.logs.log import Log
from bitbandit_decision_maker.round.lift import Z_95
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid

_FOLDS = 2
# The reward model draws a cell's mean toward its action's by this many rows.
_SHRINKAGE_ROWS = 10


class Estimate(NamedTuple):
    """A mean reward, and its 95% interval by the normal approximation."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Evaluation:
    logged: Estimate
    inverse_propensity: Estimate
    self_normalised: Estimate | None
    doubly_robust: Estimate
    # The share of the policy's choices that the logging policy could not have made.
    uncovered_share: float
    never_played: list[str]
    effective_rows: float


def _mean(terms: Floats) -> Estimate:
    value = float(terms.mean())
    margin = Z_95 * float(terms.std(ddof=1)) / len(terms) ** 0.5 if len(terms) > 1 else np.inf
    return Estimate(value, value - margin, value + margin)


def _model(
    contexts: Integers, actions: Integers, rewards: Floats, shape: tuple[int, int]
) -> Floats:
    cells, size = contexts.astype(np.intp) * shape[1] + actions, shape[0] * shape[1]
    counts = np.bincount(cells, minlength=size).reshape(shape)
    sums = np.bincount(cells, rewards, size).reshape(shape)
    overall = rewards.mean() if len(rewards) else 0.0
    levels = (sums.sum(axis=0) + _SHRINKAGE_ROWS * overall) / (counts.sum(axis=0) + _SHRINKAGE_ROWS)
    means: Floats = (sums + _SHRINKAGE_ROWS * levels) / (counts + _SHRINKAGE_ROWS)
    return means


def evaluate(log: Log, propensities: Floats, actions: list[str], policy: Floats) -> Evaluation:
    """`policy` has a row for each of the log's contexts, and a column for each of `actions`."""
    names = list(dict.fromkeys(log.action_names + actions))
    table = np.zeros((len(policy), len(names)))
    table[:, list(map(names.index, actions))] = policy
    contexts, rewards, rows = log.contexts.of_agent, log.rewards, len(log.rewards)
    strangers = (log.contexts.counts @ table / rows)[len(log.action_names) :]
    never_played = [
        name
        for name, share in zip(names[len(log.action_names) :], strangers, strict=True)
        if share > 0
    ]
    if strangers.sum() > 1 - 1e-9:
        raise Invalid(
            f"the log never played {', '.join(never_played[:5])}, so it cannot value this policy"
        )

    weights = table[contexts, log.actions] / propensities
    normalised = None
    if weights.any():
        value = float(weights @ rewards / weights.sum())
        normalised = _mean(value + weights * (rewards - value) / weights.mean())
    # Each row's reward model is fitted to the other rows, so that it cannot learn their noise.
    robust, folds = np.empty(rows), np.random.default_rng(0).integers(_FOLDS, size=rows)
    for fold in range(_FOLDS):
        own = folds == fold
        model = _model(contexts[~own], log.actions[~own], rewards[~own], (len(table), len(names)))
        residuals = rewards[own] - model[contexts[own], log.actions[own]]
        robust[own] = (model * table).sum(axis=1)[contexts[own]] + weights[own] * residuals
    # The weights' mean is the share of the policy that the log covers.
    covered = _mean(weights)
    uncovered = max(float(strangers.sum()), 1 - covered.value if covered.high < 1 - 1e-9 else 0)
    effective_rows = float(weights.sum() ** 2 / max(weights @ weights, 1e-300))
    return Evaluation(
        _mean(rewards),
        _mean(weights * rewards),
        normalised,
        _mean(robust),
        uncovered,
        never_played,
        effective_rows,
    )
