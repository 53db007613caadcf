"""What a policy would have earned on a log that another policy played."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bitbandit.logs.log import Log
from bitbandit.reports import Report, Rows
from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_decision_maker.round.lift import Z_95
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid

_FOLDS = 2
# The reward model draws a cell's mean toward its action's by this many rows.
_SHRINKAGE_ROWS = 10
# As in Wilson's interval, each end allows for this many more rows of the most extreme kind.
_EXTREME_ROWS = Z_95**2 / 2


class Estimate(NamedTuple):
    """A mean reward, and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Evaluation(Report):
    """`doubly_robust` is the estimate to go by."""

    logged: Estimate
    inverse_propensity: Estimate
    self_normalised: Estimate | None
    doubly_robust: Estimate
    # The share of the policy's choices that the logging policy could not have made.
    uncovered_share: float
    never_played: list[str]
    effective_rows: float
    rows: int
    # Whether the bandit had learned from this log, so that each row was left out in turn.
    cross_fitted: bool = False
    # The budget that the policy was valued at, if any.
    bits_per_agent: float | None = None

    def _estimates(self) -> dict[str, Estimate]:
        return {key: each for key, each in vars(self).items() if isinstance(each, Estimate)}

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {key: each._asdict() for key, each in self._estimates().items()}

    def table(self) -> Rows:
        return [["Mean reward", "Estimate", "95% interval"]] + [
            [key.replace("_", " "), f"{value:.4g}", f"{low:.4g} to {high:.4g}"]
            for key, (value, low, high) in self._estimates().items()
        ]

    def notes(self) -> list[str]:
        notes = [f"{self.rows:,} rows count as about {self.effective_rows:,.0f} for this policy."]
        if self.uncovered_share:
            notes.append(
                f"The log could not cover {self.uncovered_share:.1%} of the policy, and the "
                "intervals allow any reward there. A holdout, in which every action has a chance, "
                "would settle it."
            )
        if self.never_played:
            notes.append(f"The log never played {', '.join(self.never_played[:10])}.")
        if self.cross_fitted:
            notes.append(
                "The bandit has learned from this log, which would flatter it. So each row is "
                "valued by a bandit with the same settings that learned only from other rows."
            )
        budget = f"at {self.bits_per_agent:g} bits per agent" if self.bits_per_agent else ""
        return [*notes, f"The policy is valued {budget or 'with no budget'}."]


class Policy(NamedTuple):
    """Row i of the log plays row `of_row[i]` of `chances`, which has a column for each action."""

    actions: list[str]
    chances: Floats
    of_row: Integers


@dataclass(frozen=True)
class _Intervals:
    least: float
    most: float
    uncovered: float
    # How much the variance of a mean of independent rows is too small by.
    inflation: float

    def of(
        self, terms: Floats, lowest: float, highest: float, is_partial: bool = False
    ) -> Estimate:
        """`lowest` and `highest` are what one more row could add. Rare rewards make those matter.

        The estimate `is_partial` if it counts what the log does not cover as 0.
        """
        rows, value = len(terms), float(terms.mean())
        scatter, ends = self.inflation * float(((terms - value) ** 2).sum()), []
        for sign, extreme, bound in ((-1, lowest, self.least), (1, highest, self.most)):
            step = sign * max(0.0, sign * (extreme - value))
            spread = (scatter + _EXTREME_ROWS * step**2) ** 0.5
            end = value + (_EXTREME_ROWS * step / 2 + sign * Z_95 * spread) / rows
            ends.append(end * (1 if is_partial else 1 - self.uncovered) + self.uncovered * bound)
        value, low, high = np.clip([value, *ends], self.least, self.most).tolist()
        return Estimate(value, min(low, value), max(high, value))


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


def _robust_terms(log: Log, table: Floats, of_row: Integers, weights: Floats) -> Floats:
    """Each row's reward model is fitted to the other rows, so that it cannot learn their noise."""
    contexts, actions, rewards = log.contexts.of_agent, log.actions, log.rewards
    (context_of := np.zeros(len(table), np.intp))[of_row] = contexts
    terms, folds = (
        np.empty(len(rewards)),
        np.random.default_rng(0).integers(_FOLDS, size=len(rewards)),
    )
    for fold in range(_FOLDS):
        own, shape = folds == fold, (len(log.contexts.table), table.shape[1])
        model = _model(contexts[~own], actions[~own], rewards[~own], shape)
        residuals = rewards[own] - model[contexts[own], actions[own]]
        terms[own] = (model[context_of] * table).sum(axis=1)[of_row[own]] + weights[own] * residuals
    return terms


def estimates(
    log: Log, propensities: Floats, policy: Policy, cross_fitted: bool = False
) -> Evaluation:
    rewards, rows, known = log.rewards, len(log.rewards), len(log.action_names)
    columns = places_of(policy.actions, log.action_names)
    strangers = [name for name, at in zip(policy.actions, columns, strict=True) if at < 0]
    columns[columns < 0] = known + np.arange(len(strangers))
    table = np.zeros((len(policy.chances), known + len(strangers)))
    table[:, columns] = policy.chances
    shares = np.bincount(policy.of_row, minlength=len(table)) @ table[:, known:] / rows
    never_played = [name for name, share in zip(strangers, shares, strict=True) if share > 0]
    if shares.sum() > 1 - 1e-9:
        raise Invalid(
            f"the log never played {', '.join(never_played[:5])}, so it cannot value this policy"
        )

    weights = table[policy.of_row, log.actions] / propensities
    # The weights' mean is the share of the policy that the log covers.
    covered, error = float(weights.mean()), float(weights.std()) / rows**0.5
    is_short = covered + Z_95 * error < 1 - 1e-9
    uncovered = max(float(shares.sum()), 1 - covered if is_short else 0)
    least, most = (float(rewards.min()), float(rewards.max())) if log.unbounded else (0.0, 1.0)
    interval = _Intervals(least, most, uncovered, 2 if cross_fitted else 1).of
    top, normalised = float(weights.max()), None
    value = float(weights @ rewards / weights.sum()) if top else float(rewards.mean())
    lowest, highest = (value + top / (covered or 1) * (bound - value) for bound in (least, most))
    if top:
        normalised = interval(value + weights * (rewards - value) / covered, lowest, highest)
    robust = interval(_robust_terms(log, table, policy.of_row, weights), lowest, highest)
    if uncovered and normalised:
        # Where the log is silent, the model's guess must not narrow the interval.
        robust = Estimate(
            robust.value, min(robust.low, normalised.low), max(robust.high, normalised.high)
        )
    return Evaluation(
        _Intervals(least, most, 0, 1).of(rewards, least, most),
        interval(weights * rewards, top * min(least, 0), top * max(most, 0), is_partial=True),
        normalised,
        robust,
        uncovered,
        never_played,
        float(weights.sum() ** 2 / max(weights @ weights, 1e-300)),
        rows,
        cross_fitted,
    )
