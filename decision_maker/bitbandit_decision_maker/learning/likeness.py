"""What actions that are alike say of each other, within each context.

A cell's residual is taken to be the sum of an effect for each of its action's attributes, drawn for
each context, and a part of its own: a Gaussian process over actions. Each attribute's variance is
fitted by maximum likelihood. Attributes that do not plainly raise the likelihood are not used, so
those that are noise change nothing.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bitbandit_decision_maker.request.features import Features
from bitbandit_protocol.arrays import Floats, Integers

_MOST_COLUMNS = 64
# Of the retired actions, this many of the latest still lend their evidence.
_RETIRED_LENDERS = 256
_FITTING_STEPS = 6
# Attributes must raise the log likelihood by this much, and by a half for each that is in use.
_CONVINCING_NATS = 2.0
# However well the attributes fit, an action keeps this share of the variance as its own.
_LEAST_OWN_SHARE = 0.05
_VALUES_AT_ONCE = 2**22


class Spreads(NamedTuple):
    """Variances: of each column's effect, and of an action's own part."""

    columns: Floats
    own: float


def _columns(features: Features) -> list[tuple[str, Floats]]:
    """Each one's group and values. A quantity counts both as a slope and by its thirds."""
    columns: list[tuple[str, Floats]] = []
    counts = np.bincount(features.places.ravel() + 1, minlength=len(features.terms) + 1)[1:]
    for place in np.argsort(-counts, kind="stable")[: min(_MOST_COLUMNS, (counts > 1).sum())]:
        (feature, category), held = features.terms[place], features.places == place
        has, values = held.any(axis=1), (features.values * held).sum(axis=1)
        if category is not None:
            columns.append((feature, values))
        elif deviation := values[has].std():
            scores = ((values - values[has].mean()) / deviation).clip(-3, 3) * has
            columns.append((f"slope of {feature}", scores))
            thirds = np.quantile(scores[has], [1 / 3, 2 / 3]).searchsorted(scores)
            columns += [(f"third of {feature}", 1.0 * (has & (thirds == n))) for n in range(3)]
    return sorted(columns, key=lambda each: each[0].startswith("third of "))[:_MOST_COLUMNS]


class Likeness:
    def __init__(self, ids: Integers, attributes: list[dict[str, Any]], action_count: int) -> None:
        columns = _columns(Features.of_objects(attributes))
        names = list(dict.fromkeys(name for name, _ in columns))
        # Action by column. The first column is for a shift that all of a context's actions share.
        self._design = np.zeros((action_count, 1 + len(columns)))
        self._design[:, 0] = 1
        for place, (_, values) in enumerate(columns, 1):
            self._design[ids, place] = values
        groups = [0, *(1 + names.index(name) for name, _ in columns)]
        self._grouping, self._ids = np.eye(len(names) + 1)[groups], ids

    def among(self, live: Integers) -> "Kin":
        retired = self._ids[~np.isin(self._ids, live)][-_RETIRED_LENDERS:]
        ids = np.concatenate((live, retired), dtype=np.int32)
        return Kin(ids, self._design[ids], self._grouping)


@dataclass(frozen=True)
class Kin:
    """`ids` are the live actions, and then the retired ones that lend their evidence.

    `residuals` and `precisions` are context by those actions. An empty cell's precision is 0.
    """

    ids: Integers
    design: Floats
    grouping: Floats

    def spreads(self, residuals: Floats, precisions: Floats) -> Spreads | None:
        """None if no attribute says anything."""
        if not (total := _variance(residuals, precisions)):
            return None
        tried = precisions.sum(axis=0) > 0
        cells, design = (residuals[:, tried], precisions[:, tried], total), self.design[tried]
        spreads, likelihood = _fitted(design, self.grouping, *cells)
        _, without = _fitted(design[:, :1], self.grouping[:1, :1], *cells)
        in_use = np.count_nonzero(
            spreads.columns[1:] @ self.grouping[1:] > _LEAST_OWN_SHARE * total
        )
        return spreads if likelihood - without > _CONVINCING_NATS + in_use / 2 else None

    def priors(
        self, spreads: Spreads, residuals: Floats, precisions: Floats
    ) -> tuple[Floats, Floats]:
        """Each cell's residual as its context's other cells predict it, and the variance."""
        used = spreads.columns > 1e-3 * spreads.columns.max()
        design = self.design[:, used] * np.sqrt(spreads.columns[used])
        means, variances = np.empty((2, *residuals.shape))
        for start in range(0, len(means), step := max(1, _VALUES_AT_ONCE // design.size)):
            part = slice(start, start + step)
            own, weights = residuals[part], precisions[part] / (1 + precisions[part] * spreads.own)
            gains = design @ np.linalg.inv(
                (design.T * weights[:, None]) @ design + np.eye(used.sum())
            )
            fitted = (gains @ ((weights * own) @ design)[..., None])[..., 0]
            doubts = (gains * design).sum(axis=2)
            others = np.maximum(1 - weights * doubts, 1e-6)
            means[part] = (fitted - weights * doubts * own) / others
            variances[part] = doubts / others + spreads.own
        return means, variances

    def fitted_priors(
        self, means: Floats, precisions: Floats, panel: int
    ) -> tuple[Floats, Floats] | None:
        """Each cell's mean as all the others predict it, and that guess's variance.

        It is the context's taste for the action's attributes, plus what the action adds in every
        context. That too starts from what actions like it add. The two are fitted in turn.
        """
        spreads = self.spreads(means[:panel], precisions[:panel])
        left = means - self.priors(spreads, means, precisions)[0] if spreads else means
        weights = precisions / (1 + precisions * _variance(left, precisions))
        levels, sizes = _by_action(left, weights)
        if overall := self.spreads(levels, sizes):
            guesses, doubts = self.priors(overall, levels, sizes)
        elif spreads:
            guesses, doubts = 0 * levels, 0 * levels + _variance(levels, sizes) + 1e-12
        else:
            return None
        certainty = sizes - weights + 1 / doubts
        adds = (levels * sizes - weights * left + guesses / doubts) / certainty
        own = max(
            _variance(left - adds, precisions),
            _LEAST_OWN_SHARE * _variance(means, precisions),
            1e-12,
        )
        if not spreads:
            return adds, 1 / certainty + own
        tastes, variances = self.priors(
            spreads._replace(own=min(own, spreads.own)), means - adds, precisions
        )
        return adds + tastes, 1 / certainty + variances

    def _tastes(
        self, residuals: Floats, precisions: Floats, panel: int
    ) -> tuple[Floats, Floats] | None:
        spreads = self.spreads(residuals[:panel], precisions[:panel])
        return self.priors(spreads, residuals, precisions) if spreads else None

    def smoothed(self, means: Floats, variances: Floats, panel: int) -> tuple[Floats, Floats]:
        """Estimates that were made for each action alone, drawn towards those of its like."""
        precisions = 1 / np.maximum(variances, 1e-9)
        weights = 1 / (variances + means.var())
        centres = (weights * means).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        residuals = means - centres
        if not (tastes := self._tastes(residuals, precisions, panel)):
            return means, variances
        priors, doubts = tastes
        own = doubts / (doubts + variances)
        return centres + priors + own * (residuals - priors), own * variances


def better_share(errors: Floats, changes: Floats, precisions: Floats) -> float:
    """How much of `changes` to a prior would best undo its `errors`, by least squares."""
    weights = precisions / (1 + precisions * _variance(errors - changes, precisions))
    return float(
        np.clip((weights * errors * changes).sum() / ((weights * changes**2).sum() + 1), 0, 1)
    )


def _variance(residuals: Floats, precisions: Floats) -> float:
    """Of the residuals, less their noise."""
    variance = 0.0
    for _ in range(3):
        weights = precisions / (1 + precisions * variance)
        excess = (weights * residuals) ** 2 - weights / (1 + precisions * variance)
        variance = max(0.0, float(excess.sum() / max((weights**2).sum(), 1e-300)))
    return variance


def _by_action(residuals: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Means over contexts, and their precisions, as one row."""
    sizes = weights.sum(axis=0, keepdims=True)
    return (weights * residuals).sum(axis=0, keepdims=True) / np.maximum(sizes, 1e-300), sizes


def _fitted(
    design: Floats, grouping: Floats, residuals: Floats, precisions: Floats, total: float
) -> tuple[Spreads, float]:
    """By MacKay's fixed point, and the log likelihood less a constant."""
    groups, own = np.full(grouping.shape[1], total / (grouping.shape[1] + 1)), total / 2
    for _ in range(_FITTING_STEPS):
        spreads, weights = Spreads(grouping @ groups, own), precisions / (1 + precisions * own)
        scaled = design * np.sqrt(spreads.columns)
        inner = (scaled.T * weights[:, None]) @ scaled + np.eye(len(grouping))
        covariances = np.linalg.inv(inner)
        effects = (covariances @ ((weights * residuals) @ scaled)[..., None])[..., 0]
        errors = weights * (residuals - effects @ scaled.T)
        determined = (1 - covariances.diagonal(0, 1, 2)).sum(axis=0) @ grouping
        groups = groups * ((effects**2).sum(axis=0) @ grouping) / np.maximum(determined, 1e-12)
        doubts = ((scaled @ covariances) * scaled).sum(axis=2)
        own *= float((errors**2).sum() / (weights - weights**2 * doubts).sum())
        own = max(own, _LEAST_OWN_SHARE * total)
    volume = np.linalg.slogdet(inner)[1].sum() + np.log1p(precisions * spreads.own).sum()
    return spreads, -float(volume + (errors * residuals).sum()) / 2
