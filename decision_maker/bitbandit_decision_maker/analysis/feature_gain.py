"""The gain for objects that seldom come twice, so that only a model of their features can tell."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from bitbandit_decision_maker.analysis.cells import Cells, depends_on_context
from bitbandit_decision_maker.analysis.gain import (
    Gain,
    HeldOut,
    best_of,
    gain_by_context,
    negligible_gain,
)
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Learner
from bitbandit_decision_maker.learning.pooled import PooledLearner
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.features import Features
from bitbandit_decision_maker.round.lift import Z_95
from bitbandit_protocol.arrays import Flags, Floats, Integers

_FOLDS = 4
# A feature's values are put in this many bins, to see whether the log's actions depended on it.
_BINS = 8
# A coarse grouping's gain, or an untested model's, may be off by this factor. A straight line
# through a step, for one, finds under two thirds of the step's gain.
_MISFIT = 2.0
# Groups of contexts differ in what they prefer if the sign of it is this many standard errors.
_DIFFERING_ERRORS = 4.0
_MOST_PAIRS = 45


def gain_by_features(evidence: Evidence, allowed: Flags, unbounded: bool) -> Gain | None:
    """The default learner is fitted to some contexts, and its policy is valued on the others.

    None if the log's actions depended on the features, since then that value would be biased.
    """
    table, live = evidence.table, np.arange(allowed.shape[1], dtype=np.int32)
    cells = Cells.of(evidence, len(live))
    if not cells.counts.any(axis=0).all() or follows_a_feature(table.features, cells.counts):
        return None
    folds, (means, deviations) = np.arange(len(table)) % _FOLDS, np.zeros((2, *allowed.shape))
    for fold in range(min(_FOLDS, len(table))):
        (learner := PooledLearner(unbounded)).widen(len(live))
        learner.learn(evidence.of_rows(folds != fold))
        own = (folds == fold).nonzero()[0]
        means[own], deviations[own] = learner.estimates(table.take(own), live, 0)
    rows, best = np.arange(len(table)), np.where(allowed, means, -np.inf).argmax(axis=1)
    if depends_on_context(_counts_by(best, cells.counts)):
        return None
    counts, rewards = cells.counts[rows, best], cells.means[rows, best]
    squares = cells.scatter[rows, best] + counts * rewards**2
    policy = HeldOut.of(cells, best, counts, counts * rewards, squares)
    low, high = (cells.unit * each for each in policy.lead_bounds(cells, allowed))
    levels = (cells.counts * cells.means).sum(axis=0) / cells.counts.sum(axis=0)
    # A regression's means are too flat or too steep. They are scaled to what the policy earned.
    leads = means - cells.frequencies @ means
    claimed = float(cells.frequencies @ leads[rows, best])
    earned = cells.unit * (policy.value - float(cells.frequencies @ levels[best]))
    scale = max(0.0, earned / claimed) if claimed > 0 else 0.0
    return Gain(
        max(low, 0.0),
        max(high, 0.0) + _unresolved(cells.frequencies, means, deviations, allowed),
        *(cells.frequencies, cells.zero + cells.unit * levels + scale * leads, allowed),
        *(float(cells.counts.sum()), negligible_gain(cells.zero, cells.unit, unbounded)),
        rests_on_a_model=True,
    )


def gain_by_groups(evidence: Evidence, allowed: Flags, unbounded: bool) -> Gain | None:
    """What a model may miss: contexts grouped by the one or two features that matter most.

    None if no grouping plainly matters, or if the log's actions depended on a feature.
    """
    features, width = evidence.table.features, allowed.shape[1]
    if follows_a_feature(features, Cells.of(evidence, width).counts):
        return None
    binned, most = list(_groupings(features, _BINS)), evidence.counts.sum() / (4 * width)
    pairs = (a * (b.max() + 1) + b for a, b in islice(combinations(binned, 2), _MOST_PAIRS))
    found, surest = None, _DIFFERING_ERRORS
    for keys in (*binned, *_groupings(features, None), *pairs):
        groups = Contexts.checked(keys)
        if len(groups.table) <= most:
            variance, error = Cells.of(grouped := evidence.under(groups), width).interaction()
            if variance > surest * error:
                found, surest = (groups, grouped), variance / error
    if not found:
        return None
    barred = _counts_by(found[0].of_agent, 1.0 * ~allowed) > 0
    gain = gain_by_context(found[1], ~barred, unbounded)
    return replace(gain, high=_MISFIT * gain.high, rests_on_a_model=True)


def gain_by_learner(
    learner: Learner, seen: Evidence, live: Integers, allowed: Flags, round_number: int
) -> Gain:
    """From a learner's own model, for the contexts of `seen`.

    Its errors may all lean one way, so they are added up and do not cancel. It cannot show that
    there is no gain, since no rows are left in which to look for what it missed.
    """
    frequencies = seen.visits / seen.visits.sum()
    means, deviations = learner.estimates(seen.table, live, round_number)
    mean, rewards = float((frequencies @ means).mean()), float(learner.action_pulls()[live].sum())
    negligible = negligible_gain(mean, float(means.std()), learner.unbounded)
    gain = Gain(0, np.inf, frequencies, means, allowed, rewards, negligible, rests_on_a_model=True)
    rows, best = np.arange(len(means)), np.where(allowed, means, -np.inf).argmax(axis=1)
    gaps, common = means[rows, best][:, None] - means, allowed.all(axis=0)
    doubts = np.hypot(deviations[rows, best][:, None], deviations) * (gaps > 0)
    mix = frequencies @ (gaps - frequencies @ gaps) ** 2 / seen.visits.sum()
    margins = Z_95 * np.hypot(frequencies @ doubts, np.sqrt(mix))
    low = float((frequencies @ gaps - margins)[common].min())
    high = float((frequencies @ gaps + margins)[common].min())
    unresolved = _unresolved(frequencies, means, deviations, allowed)
    return replace(
        gain, low=max(low, 0.0) / _MISFIT, high=max(_MISFIT * (high + unresolved), negligible)
    )


def _unresolved(frequencies: Floats, means: Floats, deviations: Floats, allowed: Flags) -> float:
    """What the truly best actions may earn beyond those that look best."""
    rows, allowed_means = np.arange(len(means)), np.where(allowed, means, -np.inf)
    best = allowed_means.argmax(axis=1)
    hoped = allowed_means + max(1.0, best_of(means.shape[1])) * deviations
    hoped[rows, best] = means[rows, best]
    return float(frequencies @ (hoped.max(axis=1) - means[rows, best]))


def _counts_by(groups: Integers, counts: Floats) -> Floats:
    return np.column_stack([np.bincount(groups, column) for column in counts.T])


def _groupings(features: Features, bins: int | None) -> Iterator[Integers]:
    """Each context's group by each feature. With no `bins`, each number is a group of its own."""
    hashes = features.hashes[1].take(features.places)
    for feature in np.unique(hashes[hashes != 0]).tolist():
        rows, columns = (hashes == feature).nonzero()
        values = features.values[rows, columns]
        edges = np.quantile(values, np.arange(1, bins) / bins) if bins else np.unique(values)
        keys = np.zeros(len(features), np.int64)
        keys[rows] = (
            1 + features.places[rows, columns].astype(np.int64)
        ) << 32 | edges.searchsorted(values)
        yield np.unique(keys, return_inverse=True)[1]


def follows_a_feature(features: Features, counts: Floats) -> bool:
    """Whether the actions in `counts`, which is context by action, depended on any one feature."""
    return any(depends_on_context(_counts_by(each, counts)) for each in _groupings(features, _BINS))
