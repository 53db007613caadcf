"""What knowing the context is worth: each context's best action, less the best action for all.

Its interval assumes nothing of the shape of the means. The low end is what a policy is shown to
earn, and the high end is the most that the data leaves room for. `docs/logs.md` has the method.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bitbandit_decision_maker.analysis.cells import Cells, depends_on_context, shrunk_means
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.round.lift import Z_95
from bitbandit_protocol.arrays import Flags, Floats, Integers

FOLDS = 10
# A bandit drops what looks bad, which biases a cell's mean by up to this many standard errors.
_STOPPING_BIAS = 0.5
# A gain below this share of the reward is not worth a link.
_NEGLIGIBLE_SHARE = 0.1


@dataclass(frozen=True)
class Gain:
    """In the rewards' units. `means` and `allowed` are context by action."""

    low: float
    high: float
    frequencies: Floats
    means: Floats
    allowed: Flags
    rewards: float
    # A gain of less than this counts as none.
    negligible: float
    # Whether the choice of action depended on the context, and the share of cells never tried.
    is_confounded: bool = False
    unseen_share: float = 0.0
    # About how many rows of uniform play would tell a gain from none.
    rows_needed: float = np.inf
    rests_on_a_model: bool = False

    @property
    def single_action(self) -> int:
        return int(
            np.where(self.allowed.all(axis=0), self.frequencies @ self.means, -np.inf).argmax()
        )

    @property
    def base(self) -> float:
        return float(self.frequencies @ self.means[:, self.single_action])

    @property
    def best_means(self) -> Floats:
        best: Floats = np.where(self.allowed, self.means, -np.inf).max(axis=1)
        return best

    @property
    def value(self) -> float:
        return min(max(float(self.frequencies @ self.best_means) - self.base, self.low), self.high)

    @property
    def verdict(self) -> str:
        return "gain" if self.low > 0 else "no-gain" if self.high < self.negligible else "too-thin"


def negligible_gain(mean: float, deviation: float, unbounded: bool) -> float:
    """Unbounded rewards may sit on any offset, which must not hide a gain."""
    return _NEGLIGIBLE_SHARE * (min(abs(mean), deviation) if unbounded else mean)


def best_of(count: int) -> float:
    """The mean of the largest of so many standard normals, by Blom's formula."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def gain_by_context(evidence: Evidence, allowed: Flags, unbounded: bool) -> Gain:
    width = allowed.shape[1]
    cells = Cells.of(evidence, width)
    is_confounded = depends_on_context(cells.counts)
    low, high = _bounds_by_cell(cells, allowed, _STOPPING_BIAS * is_confounded, unbounded)
    variance, error = cells.interaction()
    assumed = max(variance, min(error, 1) / 2, max(low, 0) ** 2 / width, 1e-9)
    if not is_confounded and cells.counts.any(axis=0).all():
        low = max(low, _held_out_low(cells, allowed, cells.noise / assumed))
        if allowed.all():
            # Samuelson's inequality: none of K values is over their mean by more than this.
            high = min(high, (width - 1) * ((max(variance, 0) + Z_95 * error) / width) ** 0.5)
    shrunk = shrunk_means(cells.counts, cells.counts * cells.means, cells.noise / assumed)
    negligible = negligible_gain(cells.zero, cells.unit, unbounded)
    low = max(low, 0.0)
    return Gain(
        low=cells.unit * low,
        high=cells.unit * max(low, high) if width > 1 else np.inf,
        frequencies=cells.frequencies,
        means=cells.zero + cells.unit * shrunk,
        allowed=allowed,
        rewards=float(cells.counts.sum()),
        negligible=negligible,
        is_confounded=is_confounded,
        unseen_share=float(cells.frequencies @ (allowed & (cells.counts == 0)).mean(axis=1)),
        rows_needed=_rows_needed(cells, negligible / cells.unit),
    )


def _bounds_by_cell(
    cells: Cells, allowed: Flags, bias: float, unbounded: bool
) -> tuple[float, float]:
    """A cell that was never tried may pay anything from nothing to twice the best that is known."""
    seen, errors, weights = cells.counts > 0, cells.errors, cells.frequencies
    cautious = cells.means - max(bias, best_of(allowed.shape[1])) * errors
    least = min(-cells.zero / cells.unit, (cells.means + Z_95 * errors)[seen].min())
    most = 2 * (cells.means - Z_95 * errors)[seen].max(initial=0) - least
    most = most if unbounded else min(most, (1 - cells.zero) / cells.unit)
    lower = np.where(seen, cells.means - bias * errors, least)
    upper = np.where(seen, cells.means + bias * errors, most)

    def leads(own: Floats, single: Floats) -> tuple[Floats, Floats]:
        """Of each context's best in `own`, over each action in `single`; and their margins."""
        rows, best = np.arange(len(own)), np.where(allowed, own, -np.inf).argmax(axis=1)
        gaps = own[rows, best][:, None] - single
        noises = (errors**2 + errors[rows, best][:, None] ** 2) * (best[:, None] != columns)
        mix = weights @ (gaps - weights @ gaps) ** 2 / cells.counts.sum()
        return (weights @ gaps)[common], Z_95 * np.sqrt(weights**2 @ noises + mix)[common]

    columns, common = np.arange(allowed.shape[1]), allowed.all(axis=0)
    lows, low_margins = leads(np.where(seen, cautious, least), upper)
    highs, high_margins = leads(upper, lower)
    # An action that only looks worse may be the best.
    hidden = weights @ np.where(allowed, np.where(seen, cells.means + errors, most), -np.inf).max(
        axis=1
    )
    hidden -= weights @ np.where(allowed, upper, -np.inf).max(axis=1)
    by_chance = Z_95 * hidden * float(weights @ weights) ** 0.5
    return float((lows - low_margins).min()), float((highs + high_margins).min() + by_chance)


def _held_out_low(cells: Cells, allowed: Flags, prior_rewards: float) -> float:
    """Cross-validation. Only sums are kept, so each cell's rewards are dealt out as two values.

    Those have the cell's own mean and variance, and for clicks they are the rewards themselves.
    """
    random, rows = np.random.default_rng(0), np.arange(len(allowed))
    counts = np.rint(cells.counts).astype(np.int64)
    variances = cells.scatter / np.maximum(cells.counts, 1)
    above_zero = (cells.means + cells.zero / cells.unit) ** 2
    share = above_zero / np.maximum(above_zero + variances, 1e-300)
    share = np.where(
        np.isclose(share * counts, np.rint(share * counts)), share, share.clip(max=0.5)
    )
    highs = np.rint(share * counts).clip(1, np.maximum(counts - 1, 1)).astype(np.int64) * (
        counts > 1
    )
    lows, odds = counts - highs, np.maximum(highs, 1) / np.maximum(counts - highs, 1)
    values = cells.means + np.sqrt(variances / odds), cells.means - np.sqrt(variances * odds)
    left, kept = [highs, lows], []
    for fold in range(FOLDS):
        dealt = [random.binomial(each, 1 / (FOLDS - fold)) for each in left]
        left = [each - own for each, own in zip(left, dealt, strict=True)]
        sums = (highs - dealt[0]) * values[0] + (lows - dealt[1]) * values[1]
        scores = shrunk_means(counts - dealt[0] - dealt[1], sums, prior_rewards)
        best = np.where(allowed, scores, -np.inf).argmax(axis=1)
        for own, value in zip(dealt, values, strict=True):
            kept.append((best, own[rows, best], value[rows, best]))
    actions, sizes, rewards = map(np.concatenate, zip(*kept, strict=True))
    policy = HeldOut.of(cells, actions, sizes, sizes * rewards, sizes * rewards**2)
    return policy.lead_bounds(cells, allowed)[0]


@dataclass(frozen=True)
class HeldOut:
    """A policy's mean reward, on rows that it did not learn from and in which the log agreed."""

    value: float
    variance: float

    @classmethod
    def of(
        cls, cells: Cells, actions: Integers, counts: Floats, sums: Floats, squares: Floats
    ) -> "HeldOut":
        weights = 1 / np.maximum(cells.counts.sum(axis=0), 1).take(actions)
        if counts.sum() < 2:
            return cls(0.0, np.inf)
        value = float(weights @ sums / (total := weights @ counts))
        scatter = weights**2 @ (squares - 2 * value * sums + value**2 * counts) + weights.max() ** 2
        # The folds learn from each other's noise, which can double the variance.
        return cls(value, 2 * float(scatter / total**2))

    def lead_bounds(self, cells: Cells, allowed: Flags) -> tuple[float, float]:
        """Of its lead over the best action that every context allows."""
        common = allowed.all(axis=0)
        counts = np.maximum(cells.counts.sum(axis=0), 1)
        levels = (cells.counts * cells.means).sum(axis=0) / counts
        scatter = (cells.scatter + cells.counts * (cells.means - levels) ** 2).sum(axis=0) + 1
        leads, margins = self.value - levels, Z_95 * np.sqrt(self.variance + scatter / counts**2)
        return float((leads - margins)[common].min()), float((leads + margins)[common].min())


def _rows_needed(cells: Cells, negligible: float) -> float:
    """Enough for either high bound to fall below `negligible`, if there is no gain."""
    contexts, width = np.count_nonzero(cells.frequencies), max(2, cells.counts.shape[1])
    if not negligible:
        return np.inf
    by_cell = (best_of(width) + 2 * Z_95 / contexts**0.5) ** 2
    by_variance = 2 * Z_95 * (2 * width / contexts) ** 0.5
    each = max(4, cells.noise * min(by_cell, by_variance) / negligible**2)
    return float(each * contexts * width)
