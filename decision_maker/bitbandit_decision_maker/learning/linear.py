"""Linear Thompson sampling: the regression alone, with a column for every term."""

import math
from collections.abc import Hashable

import numpy as np

from bitbandit_decision_maker.learning.draws import OPTIMISM, Belief
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Learner, Snapshot, Space
from bitbandit_decision_maker.learning.regression import (
    NARROWING,
    Regression,
    most_columns,
)
from bitbandit_decision_maker.learning.stored_names import merged_columns
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.features import Features
from bitbandit_decision_maker.scores import Scores
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CELLS

# This many of the first contexts are remembered, for the policy's page.
_SHOWN_CONTEXTS = 1000


class LinearLearner(Learner):
    name = "linear"
    takes_numbers = True

    def __init__(self, unbounded: bool) -> None:
        super().__init__(unbounded)
        self._regression = Regression(self.fading)
        self._seen: dict[str, float] = {}

    def widen(self, action_count: int) -> None:
        self._regression.resize(action_count)

    def keep_actions(self, ids: Integers) -> None:
        self._regression.keep_actions(ids)

    def check_room(self, contexts: ContextTable, action_count: int) -> None:
        design, most = self._regression.design, most_columns(action_count)
        width = design.width_with(contexts.features)
        if width > most and (width > design.width or action_count > len(self._regression.pulls)):
            raise Invalid(
                f"with {action_count} actions the linear learner holds {most - 1} numeric features "
                f"and categories in all, and this would make {width - 1}"
            )
        if len(contexts) * max(width, action_count) > MAX_CELLS:
            raise Invalid(f"distinct contexts times features or actions is over {MAX_CELLS}")

    def memory_bytes(self) -> int:
        return self._regression.memory_bytes()

    def newcomers(self, contexts: ContextTable) -> set[Hashable]:
        return {
            term for term in contexts.features.terms if term not in self._regression.design.columns
        }

    def free_space(self, action_count: int) -> Space:
        return Space(most_columns(action_count) - self._regression.design.width)

    def learn(self, evidence: Evidence) -> None:
        features = evidence.table.features
        self._regression.design.extend(features, range(len(features.terms)))
        self._regression.learn(evidence)
        # Objects would have to be given names just to be looked up.
        if len(self._seen) == _SHOWN_CONTEXTS and isinstance(evidence.table.given, Features):
            return
        for name, count in zip(evidence.table.names, evidence.visits.tolist(), strict=True):
            if name in self._seen or len(self._seen) < _SHOWN_CONTEXTS:
                self._seen[name] = self._seen.get(name, 0) + count

    def _posteriors(self, contexts: ContextTable, live: Integers) -> tuple[Floats, Floats]:
        means, variances = self._regression.posteriors(
            self._regression.rows(contexts.features), live
        )
        return means, np.sqrt(variances)

    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        (means, deviations), scale = self._posteriors(contexts, live), self._regression.scale
        means, deviations = means.astype(float), deviations.astype(float)
        means = scale.origin + scale.mean + scale.deviation * means
        return means if self.unbounded else means.clip(0, 1), scale.deviation * deviations

    def belief(self, contexts: ContextTable, live: Integers, round_number: int) -> Belief:
        means, deviations = self._posteriors(contexts, live)
        centre, unit = means + OPTIMISM * deviations, self._regression.scale.deviation
        return Belief(centre, NARROWING * deviations, means - deviations, unit, NARROWING)

    def scores(
        self,
        contexts: Contexts,
        live: Integers,
        round_number: int,
        key: int,
        in_flight: Floats | None = None,
        steadiness: Steadiness | None = None,
    ) -> Scores:
        """A straight line through chances flatters poor actions, and a budget settles for them.

        To first order the log odds are linear in the fit, so scores are bent as odds would be. That
        keeps their order, and so changes nothing when the budget is ample.
        """
        scores = super().scores(contexts, live, round_number, key, in_flight, steadiness)
        if not self.unbounded and self._regression.scale.count:
            rate = min(max(self._regression.scale.mean, 1e-3), 1 - 1e-3)
            deviation = math.sqrt(rate * (1 - rate))
            for values in (scores.draws, scores.centre):
                odds = math.log(rate / (1 - rate)) + values / deviation
                values[:] = (odds.clip(0) + np.log1p(np.exp(-np.abs(odds)))) * (deviation / rate)
        return scores

    def action_pulls(self) -> Floats:
        return self._regression.pulls

    def known_contexts(self) -> tuple[list[str], Floats]:
        return list(self._seen), np.array(list(self._seen.values()))

    def pulls(self, contexts: ContextTable, live: Integers, round_number: int) -> None:
        return None

    def snapshot(self) -> Snapshot:
        return self._regression.snapshot() | {"fading": self.fading.periods, "seen": self._seen}

    def restore(self, snapshot: Snapshot) -> None:
        self._regression.restore(merged_columns(snapshot))
        self._seen, self.fading.periods = snapshot["seen"], snapshot["fading"]
