"""The default learner: contexts share evidence, and draws waste less on exploring."""

import numpy as np

from bitbandit_decision_maker.learning import pooling
from bitbandit_decision_maker.learning.draws import drawn_scores
from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_decision_maker.learning.tabular import TabularLearner
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Floats, Integers

# The prior's weight is fitted to this many cells, or this many contexts if that is more.
_PANEL_CELLS = 2048
_PANEL_CONTEXTS = 48
# Draws have this share of the posterior's deviation. Thompson's full width explores too much.
_NARROWING = 0.47
# Unbounded rewards are often skewed, so their deviation is less to be trusted.
_UNBOUNDED_NARROWING = 0.8


class PooledLearner(TabularLearner):
    name = "pooled"

    def __init__(self, unbounded: bool) -> None:
        super().__init__(unbounded)
        self._pool = np.zeros((len(pooling.PRIOR_WEIGHTS), 2, 0))

    def widen(self, action_count: int) -> None:
        super().widen(action_count)
        self._pool = np.pad(self._pool, ((0, 0), (0, 0), (0, action_count - self._pool.shape[2])))

    def _add(self, rows: Integers, actions: Integers, columns: Floats) -> None:
        pooling.add_pooled(self.table, self._pool, rows, actions, columns)

    def _rescale(self, rows: Integers, factors: Floats) -> None:
        self._pool -= pooling.pooled_sums(self.table[rows])
        super()._rescale(rows, factors)
        self._pool += pooling.pooled_sums(self.table[rows])

    def _units(self) -> Floats:
        return np.array([self.scale.mean, self.scale.deviation] if self.unbounded else [0.0, 1.0])

    def _posteriors(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        """The panel is the oldest contexts, which are mostly the commonest and the best known."""
        size = min(len(self.row_of), max(_PANEL_CONTEXTS, _PANEL_CELLS // len(live)))
        panel, rows = np.arange(1, size + 1, dtype=np.int32), self.rows(contexts)
        common = live, self._units(), not self.unbounded
        fitted = pooling.fit(
            self.table, self._pool, panel, self.row_weights(panel, round_number), *common
        )
        fades = self.row_weights(rows, round_number)
        return pooling.posteriors(self.table, self._pool, rows, fades, *common, fitted)

    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        means, deviations = self._posteriors(contexts, live, round_number)
        mean, deviation = self._units()
        return self.scale.origin + mean + deviation * means, deviation * deviations

    def scores(self, contexts: Contexts, live: Integers, round_number: int, key: int) -> Scores:
        means, spread = self._posteriors(contexts.table, live, round_number)
        if self.unbounded:
            spread *= _UNBOUNDED_NARROWING
            self.revive_starved(contexts.table, live, round_number, means, spread)
        else:
            spread *= _NARROWING
        return drawn_scores(contexts, means, spread, key, self.most_groups(live))

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"pool": self._pool}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._pool = snapshot["pool"]
