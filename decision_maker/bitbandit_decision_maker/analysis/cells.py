"""Rewards by context and action, in standard units, so that no scale overflows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_protocol.arrays import Floats

_FITTING_STEPS = 4
# A cell's variance is drawn towards that of all cells by this many rewards.
_PRIOR_REWARDS = 2.0
# Actions depend on contexts if Pearson's statistic is this many standard errors too high.
_DEPENDENT_ERRORS = 4.0


@dataclass(frozen=True)
class Cells:
    """Context by action. `scatter` is the sum of squares about the cell's own mean."""

    counts: Floats
    means: Floats
    scatter: Floats
    # The rewards that 0 and a step of 1 stand for.
    zero: float
    unit: float

    @classmethod
    def of(cls, evidence: Evidence, action_count: int) -> Self:
        shape = len(evidence.table), action_count
        places = evidence.contexts.astype(np.intp) * action_count + evidence.actions
        counts, sums, squares = (
            np.bincount(places, each, shape[0] * shape[1]).reshape(shape).astype(float)
            for each in (evidence.counts, evidence.sums, evidence.squares)
        )
        mean = sums.sum() / counts.sum()
        unit = max(squares.sum() / counts.sum() - mean**2, 0.0) ** 0.5 or 1.0
        means = sums / np.maximum(counts, 1e-9)
        scatter = np.maximum(0, squares - sums * means) / unit**2
        return cls(
            counts, (means - mean) / unit * (counts > 0), scatter, evidence.origin + mean, unit
        )

    @cached_property
    def frequencies(self) -> Floats:
        frequencies: Floats = self.counts.sum(axis=1) / self.counts.sum()
        return frequencies

    @cached_property
    def noise(self) -> float:
        """The variance of a reward within its cell."""
        return float((self.scatter.sum() + 1) / (np.maximum(self.counts - 1, 0).sum() + 1))

    @cached_property
    def errors(self) -> Floats:
        """Each mean's standard error. A cell with no success yet is not taken to be certain."""
        variances = self.scatter + _PRIOR_REWARDS * self.noise
        variances /= np.maximum(self.counts - 1, 0) + _PRIOR_REWARDS
        errors: Floats = np.sqrt(variances / np.maximum(self.counts, 1))
        return errors

    def interaction(self) -> tuple[float, float]:
        """How far contexts differ in what they prefer, as a variance, and its standard error.

        This is the two-way analysis of variance. A cell with one reward cannot tell its mean from
        its noise. If most contexts have only such cells, nothing is known.
        """
        used = self.counts >= 2
        rows = used.sum(axis=1) >= 2
        if self.frequencies[rows].sum() < 0.5:
            return 0.0, np.inf
        used, counts = used[rows], np.maximum(self.counts[rows], 2)
        weights, sizes = self.frequencies[rows] / self.frequencies[rows].sum(), used.sum(axis=1)
        levels = (self.counts * self.means).sum(axis=0) / np.maximum(self.counts.sum(axis=0), 1e-9)
        gaps = (self.means[rows] - levels) * used
        spreads = ((gaps**2).sum(axis=1) - gaps.sum(axis=1) ** 2 / sizes) / (sizes - 1)
        noises = (self.scatter[rows] / (counts - 1) / counts * used).sum(axis=1) / sizes
        # A context is part of the levels that it is compared with.
        own = spreads - noises * (1 - 2 * weights + weights @ weights)
        expected = (self.errors[rows] ** 2 * used).sum(axis=1) / sizes
        variances = 4 * expected * (expected / 2 + np.maximum(own, 0)) / (sizes - 1)
        return float(weights @ own), float(weights**2 @ variances) ** 0.5


def shrunk_means(counts: Floats, sums: Floats, prior_rewards: float) -> Floats:
    """Each cell's mean, drawn towards its action's level plus its context's shift."""
    weights, means = counts / (counts + prior_rewards), sums / np.maximum(counts, 1e-9)
    levels, shifts = np.zeros((1, counts.shape[1])), np.zeros((len(counts), 1))
    for _ in range(_FITTING_STEPS):
        levels = (weights * (means - shifts)).sum(axis=0, keepdims=True)
        levels /= weights.sum(axis=0, keepdims=True) + 1e-3
        shifts = (weights * (means - levels)).sum(axis=1, keepdims=True)
        shifts /= weights.sum(axis=1, keepdims=True) + 1
    shrunk: Floats = levels + shifts + weights * (means - levels - shifts)
    return shrunk


def depends_on_context(counts: Floats) -> bool:
    """Pearson's test, of whether the log's choice of action depended on the context."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
    freedom = (len(counts) - 1) * (counts.shape[1] - 1)
    return is_past_chance(((counts - expected) ** 2 / expected).sum(), freedom)


def is_past_chance(chi_squared: float, freedom: int) -> bool:
    """With little freedom the statistic is skewed, which the second term allows for."""
    excess = chi_squared - freedom
    return bool(excess > _DEPENDENT_ERRORS * (2 * freedom) ** 0.5 + _DEPENDENT_ERRORS**2 * 2 / 3)
