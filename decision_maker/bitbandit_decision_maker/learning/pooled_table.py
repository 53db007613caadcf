"""The default learner's table: contexts share evidence, and one that changes is forgotten."""

from typing import Any

import numpy as np

from bitbandit_decision_maker.learning import pooling
from bitbandit_decision_maker.learning.change import (
    WATCH_COLUMNS,
    changed_rows,
    ends_silence,
    renumber_actions,
)
from bitbandit_decision_maker.learning.draws import NARROWING, OPTIMISM, Belief
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_decision_maker.learning.likeness import Likeness, better_share
from bitbandit_decision_maker.learning.tabular import (
    PULLS,
    SUMS,
    TabularLearner,
    grown,
    revive_starved,
)
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.arrays import Flags, Floats, Integers

# The prior's weight is fitted to this many cells, or this many contexts if that is more.
_PANEL_CELLS = 2048
PANEL_CONTEXTS = 48
# Unbounded rewards are often skewed, so their draws are wider.
_UNBOUNDED_NARROWING = 0.65
# A mean that is closer to 1 than this may hope for only part of the way there, down to half.
_NEAR_CERTAIN = 0.1
_NO_KIN = np.zeros((0, 0, 0), np.float32), 0.0
# A prior from attributes keeps at least this fraction of the overall chance of each outcome.
_MOST_RATIO = 8
_KEPT_CHANGES = 20


class PooledTable(TabularLearner):
    def __init__(self, unbounded: bool) -> None:
        super().__init__(unbounded)
        self._pool: Floats = np.zeros((len(pooling.PRIOR_WEIGHTS), 2, 0))
        self._watches = np.zeros((len(self.table), WATCH_COLUMNS))
        self._likeness: Likeness | None = None
        # The last round whose evidence each row has forgotten.
        self._forgotten_through = np.zeros(len(self.table), np.int64)

    def widen(self, action_count: int) -> None:
        super().widen(action_count)
        self._pool = np.pad(self._pool, ((0, 0), (0, 0), (0, action_count - self._pool.shape[2])))

    def keep_actions(self, ids: Integers) -> None:
        super().keep_actions(ids)
        self._pool = self._pool.take(ids, axis=2)
        renumber_actions(self._watches, ids)

    def describe(self, ids: Integers, attributes: list[dict[str, Any]]) -> None:
        self._likeness = Likeness(ids, attributes, self.table.shape[2]) if attributes else None

    def _grow(self, extra_rows: int) -> None:
        super()._grow(extra_rows)
        self._watches = grown(self._watches, extra_rows)
        self._forgotten_through = grown(self._forgotten_through, extra_rows)

    def _keep_rows(self, kept: Flags) -> None:
        """Drop the contexts where `kept` is false. The others move up."""
        self._rescale((~kept).nonzero()[0] + 1, np.zeros((1, 1)))
        rows = np.concatenate(([0], kept.nonzero()[0] + 1))
        self.table, self.faded_to = self.table[rows], self.faded_to[rows]
        self._watches, self._forgotten_through = self._watches[rows], self._forgotten_through[rows]
        names = (name for name, stays in zip(self.row_of, kept.tolist(), strict=True) if stays)
        self._name_rows(names)

    def _count(self, evidence: Evidence) -> None:
        if evidence.played and ends_silence(self.scale, evidence):
            self._forget_all()
        super()._count(evidence)

    def _forget_all(self) -> None:
        self._forget(np.arange(len(self.row_of) + 1))

    def _forget(self, rows: Integers) -> None:
        self._rescale(rows, np.zeros((1, 1)))
        self._forgotten_through[rows] = self.faded_to[rows]

    def learn(self, evidence: Evidence) -> None:
        self._count(evidence)
        self._learn_rows(self._rows_made(evidence.table), evidence)

    def _learn_rows(self, rows: Integers, evidence: Evidence) -> None:
        if evidence.played and not evidence.counts.all():
            # A late reward cannot replace a default that has been forgotten.
            remembered = self._forgotten_through[rows] < evidence.round
            evidence = evidence.only(remembered[evidence.contexts])
        columns, actions = self._faded(rows, evidence), evidence.actions
        cell_rows = rows.take(evidence.contexts)
        pulls_before = self.table[cell_rows, PULLS, actions]
        self._add(cell_rows, actions, columns)
        if not evidence.played:
            return
        least_variance = pooling.LEAST_NOISE * self.scale.deviation**2 * self.unbounded
        entries = evidence.contexts, actions, columns, pulls_before
        if len(changed := changed_rows(self.table, self._watches, rows, *entries, least_variance)):
            self._forget(rows[changed])
            self._note_change(evidence.round, len(changed))

    def _note_change(self, round_number: int, contexts: int) -> None:
        self.changes = [*self.changes[1 - _KEPT_CHANGES :], [round_number, contexts]]

    def _add(self, rows: Integers, actions: Integers, columns: Floats) -> None:
        pooling.add_pooled(self.table, self._pool, rows, actions, columns)

    def _rescale(self, rows: Integers, factors: Floats) -> None:
        self._pool -= pooling.pooled_sums(self.table[rows])
        super()._rescale(rows, factors)
        self._pool += pooling.pooled_sums(self.table[rows])

    def _units(self) -> Floats:
        """What a posterior's 0 and 1 stand for, about the scale's origin."""
        return np.array([self.scale.mean, self.scale.deviation] if self.unbounded else [0.0, 1.0])

    def _posteriors(
        self, rows: Integers, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        """The panel is the oldest contexts, which are mostly the commonest and the best known."""
        size = min(len(self.row_of), max(PANEL_CONTEXTS, _PANEL_CELLS // len(live)))
        panel, common = (
            np.arange(1, size + 1, dtype=np.int32),
            (live, self._units(), not self.unbounded),
        )
        fitted = pooling.fit(
            self.table, self._pool, panel, self.row_weights(panel, round_number), *common
        )
        fades = self.row_weights(rows, round_number)
        lent = self._from_kin(panel, rows, live, round_number, fitted) or _NO_KIN
        return pooling.posteriors(self.table, self._pool, rows, fades, *common, fitted, *lent)

    def _from_kin(
        self,
        panel: Integers,
        rows: Integers,
        live: Integers,
        round_number: int,
        fitted: tuple[float, float, float],
    ) -> tuple[Floats, float] | None:
        """The prior that actions' attributes give, and how far to trust it over the usual one."""
        if not (self._likeness and len(panel)):
            return None
        kin, (zero, unit), size = self._likeness.among(live), self._units(), len(panel) + 1
        both, places = np.unique(np.concatenate((panel, rows)), return_inverse=True)
        pulls, sums = (self._statistic(each, both, kin.ids, round_number) for each in (PULLS, SUMS))
        means = (sums - zero * pulls) / unit / np.maximum(pulls, 1e-9)
        # Each cell counts about once, however much it has been played.
        shares = pulls / (pulls + 1)
        mean = float(((shares * means).sum() + 0.5 * (not self.unbounded)) / (shares.sum() + 1))
        noise = fitted[1] if self.unbounded else mean * (1 - mean)
        if not (found := kin.fitted_priors(means - mean, pulls / noise, size)):
            return None
        priors, variances = mean + found[0], found[1]
        if not self.unbounded:
            priors = priors.clip(mean / _MOST_RATIO, 1 - (1 - mean) / _MOST_RATIO)
        asked = both[:size], self.row_weights(both[:size], round_number), kin.ids, self._units()
        usual = pooling.prior_means(self.table, self._pool, *asked, not self.unbounded, fitted)
        share = better_share(means[:size] - usual, priors[:size] - usual, pulls[:size] / noise)
        lent = np.array([priors, noise / variances], np.float32)[
            :, places[len(panel) :], : len(live)
        ]
        return np.ascontiguousarray(lent), share

    def _belief(
        self, rows: Integers, live: Integers, round_number: int
    ) -> tuple[Floats, Floats, Floats]:
        """Means, deviations, and the spread of draws."""
        means, deviations = self._posteriors(rows, live, round_number)
        if not self.unbounded:
            return means, deviations, np.float32(NARROWING) * deviations
        spread = np.float32(_UNBOUNDED_NARROWING) * deviations
        revive_starved(self._statistic(PULLS, rows, live, round_number), means, spread)
        return means, deviations, spread

    def _in_reward_units(self, means: Floats, deviations: Floats) -> tuple[Floats, Floats]:
        zero, unit = self._units()
        return self.scale.origin + zero + unit * means, unit * deviations

    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        return self._in_reward_units(*self._posteriors(self.rows(contexts), live, round_number))

    def belief(self, contexts: ContextTable, live: Integers, round_number: int) -> Belief:
        means, deviations, spread = self._belief(self.rows(contexts), live, round_number)
        hope = OPTIMISM * deviations
        if not self.unbounded:
            # Near 1 the posterior leans the other way, and there is little left to hope for.
            # Further down, an action that started unluckily needs all its hope to be tried again.
            room = np.abs(1 - means)
            np.minimum(hope, room * (room / _NEAR_CERTAIN).clip(0.5, 1), out=hope)
        narrowing = _UNBOUNDED_NARROWING if self.unbounded else NARROWING
        return Belief(means + hope, spread, means - deviations, self._units()[1], narrowing)

    def snapshot(self) -> Snapshot:
        used = len(self.row_of) + 1
        return super().snapshot() | {
            "pool": self._pool,
            "changes": self.changes,
            "watches": self._watches[:used],
            "forgotten_through": self._forgotten_through[:used],
        }

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        used, self._pool = len(self.row_of) + 1, snapshot["pool"]
        if len(self.row_of) < len(snapshot["names"]):
            self._pool = pooling.pooled_sums(self.table[:used])
        self.changes = snapshot.get("changes", [])
        self._watches[:] = self._forgotten_through[:] = 0
        self._watches[:used] = snapshot.get("watches", 0)
        self._forgotten_through[:used] = snapshot.get("forgotten_through", 0)
