"""Linear Thompson sampling: a Bayesian ridge regression of reward on features, for each action."""

import math
from typing import NamedTuple

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.design import Design
from bitbandit_decision_maker.learning.draws import drawn_scores
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Learner, Snapshot
from bitbandit_decision_maker.learning.reward_scale import RewardScale
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.features import Features
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CELLS, MAX_TERMS

# The prior's precision on each weight, with features and rewards in standard units.
_RIDGE = 2.0
# Draws are centred this many deviations above the mean, and have this share of the deviation.
# Exact draws explore far too much when there are many weights.
_OPTIMISM = 0.5
_NARROWING = 0.2
# This many of the first contexts are remembered, for the policy's page.
_SHOWN_CONTEXTS = 1000


class _Fit(NamedTuple):
    """`standardiser` takes a row of the design to standard units. The rest are by action."""

    standardiser: Floats
    weights: Floats
    covariances: Floats


class LinearLearner(Learner):
    """Keeps X'X and X'y in the features' own units, so that rescaling loses no evidence."""

    name = "linear"
    takes_numbers = True

    def __init__(self, unbounded: bool) -> None:
        super().__init__(unbounded)
        self._design, self._scale = Design(), RewardScale()
        self._products, self._moments = np.zeros((0, 1, 1)), np.zeros((0, 1))
        self._faded_to = 0
        self._seen: dict[str, float] = {}
        self._fit: _Fit | None = None

    def _resize(self, action_count: int) -> None:
        actions, terms = (
            action_count - len(self._moments),
            self._design.width - self._moments.shape[1],
        )
        if actions or terms:
            self._products = np.pad(self._products, ((0, actions), (0, terms), (0, terms)))
            self._moments = np.pad(self._moments, ((0, actions), (0, terms)))
        self._fit = None

    def widen(self, action_count: int) -> None:
        self._resize(action_count)

    def check_room(self, contexts: ContextTable, action_count: int) -> None:
        most = min(MAX_TERMS, math.isqrt(MAX_CELLS // action_count))
        width = self._design.width_with(contexts.features)
        if width > most and (width > self._design.width or action_count > len(self._moments)):
            raise Invalid(
                f"with {action_count} actions the linear learner holds {most - 1} numeric features "
                f"and categories in all, and this would make {width - 1}"
            )
        if len(contexts) * max(width, action_count) > MAX_CELLS:
            raise Invalid(f"distinct contexts times features or actions is over {MAX_CELLS}")

    def learn(self, evidence: Evidence) -> None:
        self._scale.add(evidence)
        self._design.extend(evidence.table.features)
        self._resize(len(self._moments))
        counts, (sums, _) = evidence.counts, evidence.about(self._scale.origin)
        now = max(self._faded_to, evidence.round)
        if self.fading:
            for held in (self._products, self._moments):
                held *= self.fading.weight(self._faded_to, now)
            weight = self.fading.weight(evidence.round, now)
            counts, sums = counts * weight, sums * weight
        self._faded_to = now
        rows = self._design.matrix(evidence.table.features)
        _add_rows(
            self._products, self._moments, rows, evidence.contexts, evidence.actions, counts, sums
        )
        # Objects would have to be given names just to be looked up.
        if len(self._seen) == _SHOWN_CONTEXTS and isinstance(evidence.table.given, Features):
            return
        visits = np.bincount(evidence.contexts, evidence.counts, len(evidence.table)).tolist()
        for name, count in zip(evidence.table.names, visits, strict=True):
            if name in self._seen or len(self._seen) < _SHOWN_CONTEXTS:
                self._seen[name] = self._seen.get(name, 0) + count

    def _fitted(self) -> _Fit:
        if self._fit is None:
            overall, identity = self._products.sum(axis=0), np.eye(self._design.width)
            overall /= max(overall[0, 0], 1e-300)
            standardiser, quantities = identity.copy(), list(self._design.origins)
            means = overall[0, quantities]
            variances = overall[quantities, quantities] - means**2
            # A feature that has not varied yet has nothing to say.
            scales = np.where(variances > 1e-9 * means**2, np.maximum(variances, 1e-300) ** -0.5, 0)
            standardiser[quantities, quantities], standardiser[0, quantities] = (
                scales,
                -means * scales,
            )
            precisions = standardiser.T @ self._products @ standardiser + _RIDGE * identity
            moments = (self._moments - self._scale.mean * self._products[:, 0]) @ standardiser
            covariances = np.linalg.inv(precisions)
            weights = (covariances @ moments[:, :, None])[:, :, 0] / self._scale.deviation
            self._fit = _Fit(standardiser, weights, covariances)
        return self._fit

    def _posteriors(self, contexts: ContextTable, live: Integers) -> tuple[Floats, Floats]:
        """Context by action, in standard units: the mean and deviation of x . weights."""
        fit = self._fitted()
        rows = self._design.matrix(contexts.features) @ fit.standardiser
        variances = np.empty((len(live), len(rows)))
        step = max(1, 2**20 // max(1, rows.size))
        for start in range(0, len(live), step):
            projected = rows @ fit.covariances[live[start : start + step]]
            variances[start : start + step] = np.einsum("acd,cd->ac", projected, rows)
        # Far outside anything seen, a feature must not overflow an encoder's float32.
        means = np.clip(rows @ fit.weights[live].T, -1e4, 1e4)
        return means, np.sqrt(np.clip(variances.T, 0, 1e8))

    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        (means, deviations), scale = self._posteriors(contexts, live), self._scale
        means = scale.origin + scale.mean + scale.deviation * means
        return means if self.unbounded else means.clip(0, 1), scale.deviation * deviations

    def scores(self, contexts: Contexts, live: Integers, round_number: int, key: int) -> Scores:
        means, deviations = self._posteriors(contexts.table, live)
        centre = np.ascontiguousarray(means + _OPTIMISM * deviations, np.float32)
        spread = np.ascontiguousarray(_NARROWING * deviations, np.float32)
        return drawn_scores(contexts, centre, spread, key, self.most_groups(live))

    def known_contexts(self) -> tuple[list[str], Floats]:
        return list(self._seen), np.array(list(self._seen.values()))

    def pulls(self, contexts: ContextTable, live: Integers, round_number: int) -> None:
        return None

    def snapshot(self) -> Snapshot:
        return {
            "terms": list(self._design.columns),
            "origins": list(self._design.origins.items()),
            "scale": self._scale.snapshot(),
            "fading": self.fading.periods,
            "faded_to": self._faded_to,
            "seen": self._seen,
            "products": self._products,
            "moments": self._moments,
        }

    def restore(self, snapshot: Snapshot) -> None:
        columns = {(key, value): column for column, (key, value) in enumerate(snapshot["terms"], 1)}
        self._design, self._scale = (
            Design(columns, dict(snapshot["origins"])),
            RewardScale.restored(snapshot["scale"]),
        )
        self._faded_to, self._seen, self._fit = snapshot["faded_to"], snapshot["seen"], None
        self.fading.periods = snapshot["fading"]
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
                weight = counts[entry] * row[first]
                for second in range(len(row)):
                    own[first, second] += weight * row[second]
