"""What the default learner makes of features: a regression on the common terms, and crosses."""

from collections import Counter

import numpy as np

from bitbandit_decision_maker.learning.change import (
    TOLERANCE,
    WATCH_COLUMNS,
    is_alarmed,
    next_tolerance,
)
from bitbandit_decision_maker.learning.crosses import Crosses, Keys
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.fading import Fading
from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_decision_maker.learning.regression import Regression, most_columns
from bitbandit_decision_maker.request.features import Features, Term
from bitbandit_protocol.arrays import Floats, Integers

# A category gets a column of the regression once it has come twice, and in this share of rewards.
# The rest are left to the crosses, which cost the same however many there are.
_COMMON_SHARE = 0.01
_MOST_CATEGORY_COLUMNS = 96
_MOST_CANDIDATES = 1024
# An action's residuals are watched for these shifts, in deviations. Smaller ones are also what a
# regression shows when it fits only roughly.
_SHIFTS = (0.6, 1.0)
# Weights with a cosine above this are taken to be the same.
_ALIKE = 0.7


class FeatureModel:
    """Means and variances are in standard units: see `regression.scale`."""

    def __init__(self, fading: Fading, action_count: int) -> None:
        self.regression, self._fading = Regression(fading), fading
        self.regression.resize(action_count)
        self._crosses = Crosses(action_count)
        self._candidates: Counter[Term] = Counter()
        self._watches = np.zeros((action_count, WATCH_COLUMNS))
        self._crosses_faded_to = 0
        self._old_preferences: Floats = np.zeros((0, 0))

    def widen(self, action_count: int) -> None:
        if extra := action_count - len(self._watches):
            self.regression.resize(action_count)
            self._crosses = self._crosses.rebuilt(action_count)
            self._watches = np.pad(self._watches, ((0, extra), (0, 0)))

    def keep_actions(self, ids: Integers) -> None:
        self.regression.keep_actions(ids)
        self._crosses, self._watches = self._crosses.rebuilt(len(ids), ids), self._watches[ids]
        self._old_preferences = self._old_preferences[ids[ids < len(self._old_preferences)]]

    def _keys(self, features: Features, rows: Floats) -> Keys:
        is_quantity = np.array([category is None for _, category in features.terms] + [False])
        columns = self.regression.design.term_columns(features)
        return features.hashes, is_quantity, columns, features.places, rows, bool(is_quantity.any())

    def posteriors(self, features: Features, live: Integers) -> tuple[Floats, Floats]:
        rows = self.regression.rows(features)
        means, variances = self.regression.posteriors(rows, live)
        self._crosses.add_effects(self._keys(features, rows), live, means, variances)
        return means, variances

    def _admit_terms(self, evidence: Evidence) -> None:
        features, design = evidence.table.features, self.regression.design
        new = [place for place, term in enumerate(features.terms) if term not in design.columns]
        if not new or (room := most_columns(len(self._watches)) - design.width) <= 0:
            return
        visits = evidence.visits.repeat(features.places.shape[1])
        seen = np.bincount(features.places.ravel() + 1, visits, len(features.terms) + 1)[1:]
        least = max(2, _COMMON_SHARE * (self.regression.scale.count + evidence.counts.sum()))
        quantities, categories = [], []
        for place in (place for place in new if seen[place]):
            if (term := features.terms[place])[1] is None:
                quantities.append(place)
            else:
                self._candidates[term] += seen[place]
                categories += [place] * bool(self._candidates[term] >= least)
        category_room = _MOST_CATEGORY_COLUMNS - (len(design.columns) - len(design.origins))
        design.extend(features, (quantities + categories[:category_room])[:room])
        if len(self._candidates) > _MOST_CANDIDATES:
            self._candidates = Counter(dict(self._candidates.most_common(_MOST_CANDIDATES // 2)))

    def learn(self, evidence: Evidence) -> tuple[Floats, bool]:
        """Returns the model's mean for each entry, and whether it noticed a change and forgot."""
        self._admit_terms(evidence)
        regression, features, counts = self.regression, evidence.table.features, evidence.counts
        regression.learn(evidence)
        # Rescaling every slot is slow, so the crosses fade a step at a time.
        if (
            self._fading
            and (kept := self._fading.weight(self._crosses_faded_to, evidence.round)) < 0.8
        ):
            self._crosses.rescale(np.full(len(self._watches), kept))
            self._crosses_faded_to = evidence.round
        scale, rows = regression.scale, regression.rows(features)
        sums = (evidence.about(scale.origin)[0] - counts * scale.mean) / scale.deviation
        residuals = sums - counts * regression.fitted_means(
            rows, evidence.contexts, evidence.actions
        )
        keys = self._keys(features, rows)
        left = self._crosses.learn(keys, evidence.contexts, evidence.actions, counts, residuals)
        forgot = evidence.played and self._forget_changes(evidence, left)
        return (sums - left) / np.maximum(counts, 1), forgot

    def _forget_changes(self, evidence: Evidence, residuals: Floats) -> bool:
        count, watches = len(self._watches), self._watches
        excess, pulls = (
            np.bincount(evidence.actions, x, count) for x in (residuals, evidence.counts)
        )
        changed = [
            action
            for action in excess.nonzero()[0].tolist()
            if is_alarmed(watches[action], excess[action], pulls[action], _SHIFTS, count)
        ]
        if forgets := bool(changed) and not self._forgot_needlessly():
            self.forget()
        return forgets

    def forget(self) -> None:
        self.regression.rescale(kept := np.zeros(len(self._watches)))
        self._crosses.rescale(kept)
        self._watches[:, :4] = 0

    def _forgot_needlessly(self) -> bool:
        """At an alarm: whether the weights that were last forgotten have only come back."""
        old, new = self._old_preferences, self.regression.preferences()
        self._old_preferences = new
        if not old.size:
            return False
        common = new[: len(old), : old.shape[1]]
        needless = (old * common).sum() > _ALIKE * np.linalg.norm(old) * np.linalg.norm(common)
        self._watches[:, TOLERANCE] = next_tolerance(self._watches[0, TOLERANCE], needless)
        if needless:
            self._old_preferences = np.zeros((0, 0))
        return bool(needless)

    def snapshot(self) -> Snapshot:
        return (
            self.regression.snapshot()
            | self._crosses.snapshot()
            | {
                "candidates": [[*term, count] for term, count in self._candidates.items()],
                "watches": self._watches,
                "old_preferences": self._old_preferences,
                "crosses_faded_to": self._crosses_faded_to,
            }
        )

    def restore(self, snapshot: Snapshot) -> None:
        self.regression.restore(snapshot)
        self._crosses.restore(snapshot)
        self._old_preferences = snapshot["old_preferences"]
        self._candidates = Counter({(key, value): n for key, value, n in snapshot["candidates"]})
        self._watches, self._crosses_faded_to = snapshot["watches"], snapshot["crosses_faded_to"]
