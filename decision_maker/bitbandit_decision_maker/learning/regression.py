"""A Bayesian ridge regression of reward on features, for each action."""

import math
from typing import NamedTuple

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning import ridge
from bitbandit_decision_maker.learning.design import Design
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.fading import Fading
from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_decision_maker.learning.reward_scale import RewardScale
from bitbandit_decision_maker.request.features import Features
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.limits import MAX_CELLS, MAX_TERMS

# With many weights, draws must be narrower still than a table's.
NARROWING = 0.2
# Far outside anything seen, a feature must not overflow an encoder's float32.
_FARTHEST = 1e4
_PRODUCTS_AT_ONCE = 2**16


class _Fit(NamedTuple):
    """From `ridge.standard_units` and `ridge.posterior`."""

    units: Floats
    weights: Floats
    covariances: Floats


def most_columns(action_count: int) -> int:
    return min(MAX_TERMS, math.isqrt(MAX_CELLS // action_count))


class Regression:
    """Keeps X'X and X'y in the features' own units, so that rescaling loses no evidence."""

    def __init__(self, fading: Fading) -> None:
        self.design, self.scale, self._fading = Design(), RewardScale(), fading
        self._products, self._moments = np.zeros((0, 1, 1)), np.zeros((0, 1))
        self._faded_to = 0
        self._fit: _Fit | None = None

    @property
    def pulls(self) -> Floats:
        """How many rewards each action has had."""
        return self._products[:, 0, 0]

    def memory_bytes(self) -> int:
        """The products, and the covariances of a fit."""
        return 2 * self._products.nbytes

    def resize(self, action_count: int) -> None:
        """Make room for these actions, and for the design's columns."""
        actions = action_count - len(self._moments)
        terms = self.design.width - self._moments.shape[1]
        if actions or terms:
            self._products = np.pad(self._products, ((0, actions), (0, terms), (0, terms)))
            self._moments = np.pad(self._moments, ((0, actions), (0, terms)))
        self._fit = None

    def keep_actions(self, ids: Integers) -> None:
        self._products, self._moments, self._fit = self._products[ids], self._moments[ids], None

    def rescale(self, factors: Floats) -> None:
        """Keep this share of each action's evidence."""
        self._products *= factors[:, None, None]
        self._moments *= factors[:, None]
        self._fit = None

    def learn(self, evidence: Evidence) -> None:
        """Terms that are not in the design yet are left out."""
        self.scale.add(evidence)
        self.resize(len(self._moments))
        counts, (sums, _) = evidence.counts, evidence.about(self.scale.origin)
        now = max(self._faded_to, evidence.round)
        if self._fading:
            self.rescale(np.full(len(self._moments), self._fading.weight(self._faded_to, now)))
            weight = self._fading.weight(evidence.round, now)
            counts, sums = counts * weight, sums * weight
        self._faded_to = now
        rows = self.design.matrix(evidence.table.features)
        _add_rows(
            self._products, self._moments, rows, evidence.contexts, evidence.actions, counts, sums
        )

    def _fitted(self) -> _Fit:
        if self._fit is None:
            units = ridge.standard_units(self._products, np.fromiter(self.design.origins, np.int64))
            sums, scale = (self._products, self._moments), self.scale
            self._fit = _Fit(units, *ridge.posterior(*sums, units, scale.mean, scale.deviation))
        return self._fit

    def rows(self, features: Features) -> Floats:
        """Context by column of the design, in standard units."""
        rows, units = self.design.matrix(features), self._fitted().units
        rows *= units[0]
        rows += units[1]
        return rows

    def preferences(self) -> Floats:
        """Action by column: the weights, less what all actions have in common."""
        weights = self._fitted().weights
        centred: Floats = weights - weights.mean(axis=0)
        return centred

    def fitted_means(self, rows: Floats, contexts: Integers, actions: Integers) -> Floats:
        """In standard units, for each of these contexts with its own action."""
        return _own_means(rows, self._fitted().weights, contexts, actions)

    def posteriors(self, rows: Floats, live: Integers) -> tuple[Floats, Floats]:
        """Context by action, in standard units: the mean and variance of x . weights.

        A covariance is symmetric, so each pair of columns is taken once, for all actions together.
        """
        fit, variances = self._fitted(), np.empty((len(rows), len(live)), np.float32)
        pairs = _folded(fit.covariances, live)
        for start in range(0, len(rows), step := max(64, _PRODUCTS_AT_ONCE // pairs.shape[1])):
            part = slice(start, start + step)
            np.matmul(_pair_products(rows[part]).T, pairs.T, out=variances[part])
        return _within_reach(rows @ fit.weights.take(live, axis=0).T, variances), variances

    def snapshot(self) -> Snapshot:
        return {
            "terms": list(self.design.columns),
            "origins": list(self.design.origins.items()),
            "scale": self.scale.snapshot(),
            "faded_to": self._faded_to,
            "products": self._products,
            "moments": self._moments,
        }

    def restore(self, snapshot: Snapshot) -> None:
        columns = {(key, value): column for column, (key, value) in enumerate(snapshot["terms"], 1)}
        self.design = Design(columns, dict(snapshot["origins"]))
        self.scale, self._fit = RewardScale.restored(snapshot["scale"]), None
        self._faded_to = snapshot["faded_to"]
        self._products, self._moments = snapshot["products"], snapshot["moments"]


@kernel
def _add_rows(
    products: Floats,
    moments: Floats,
    rows: Floats,
    contexts: Integers,
    actions: Integers,
    counts: Floats,
    sums: Floats,
) -> None:
    for entry in range(len(contexts)):
        row, own = rows[contexts[entry]], products[actions[entry]]
        for first in range(len(row)):
            if row[first] != 0:
                moments[actions[entry], first] += sums[entry] * row[first]
                weight, line = counts[entry] * row[first], own[first]
                for second in range(len(row)):
                    line[second] += weight * row[second]


@kernel
def _own_means(rows: Floats, weights: Floats, contexts: Integers, actions: Integers) -> Floats:
    means = np.empty(len(contexts))
    for entry in range(len(contexts)):
        mean = 0.0
        for column in range(rows.shape[1]):
            mean += rows[contexts[entry], column] * weights[actions[entry], column]
        means[entry] = min(_FARTHEST, max(-_FARTHEST, mean))
    return means


@kernel
def _within_reach(means: Floats, variances: Floats) -> Floats:
    """Limits both. Returns the means as float32, and changes the variances in place."""
    limited = np.empty_like(variances)
    given, out, spreads = means.reshape(-1), limited.reshape(-1), variances.reshape(-1)
    for cell in range(len(given)):
        out[cell] = min(_FARTHEST, max(-_FARTHEST, given[cell]))
        spreads[cell] = min(np.float32(_FARTHEST**2), max(np.float32(0), spreads[cell]))
    return limited


@kernel
def _folded(covariances: Floats, live: Integers) -> Floats:
    """Action by pair of columns."""
    width = covariances.shape[1]
    pairs = np.empty((len(live), width * (width + 1) // 2), np.float32)
    for place, action in enumerate(live):
        pair = 0
        for first in range(width):
            for second in range(first + 1):
                pairs[place, pair] = covariances[action, first, second] * (1 + (second < first))
                pair += 1
    return pairs


@kernel
def _pair_products(rows: Floats) -> Floats:
    """Pair of columns by row."""
    count, width = rows.shape
    columns = np.empty((width, count), np.float32)
    for row in range(count):
        for column in range(width):
            columns[column, row] = min(_FARTHEST**2, max(-(_FARTHEST**2), rows[row, column]))
    products, pair = np.empty((width * (width + 1) // 2, count), np.float32), 0
    for first in range(width):
        for second in range(first + 1):
            out, one, other = products[pair], columns[first], columns[second]
            for row in range(count):
                out[row] = one[row] * other[row]
            pair += 1
    return products
