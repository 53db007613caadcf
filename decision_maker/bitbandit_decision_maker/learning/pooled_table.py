"""The default learner's table: contexts share evidence, and one that changes is forgotten."""

from typing import Any

import numpy as np

from bitbandit_decision_maker.kernels import kernel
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
    has_zero,
    revive_starved,
)
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.arrays import Flags, Floats, Integers

# The prior's weight is fitted to this many cells, or this many contexts if that is more.
_PANEL_CELLS = 2048
PANEL_CONTEXTS = 48
_FIRST_ROWS = np.arange(1, _PANEL_CELLS + 1, dtype=np.int32)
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
        self._narrowing = _UNBOUNDED_NARROWING if unbounded else NARROWING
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
        if evidence.played and has_zero(evidence.counts):
            # A late reward cannot replace a default that has been forgotten.
            remembered = self._forgotten_through[rows] < evidence.round
            evidence = evidence.only(remembered[evidence.contexts])
        columns = self._faded(rows, evidence)
        least_variance = pooling.LEAST_NOISE * self.scale.deviation**2 if self.unbounded else 0.0
        held, cells = (self.table, self._pool, self._watches), (evidence.contexts, evidence.actions)
        if len(
            changed := _add_and_watch(*held, rows, *cells, columns, evidence.played, least_variance)
        ):
            self._forget(rows[changed])
            self._note_change(evidence.round, len(changed))

    def _note_change(self, round_number: int, contexts: int) -> None:
        self.changes = [*self.changes[1 - _KEPT_CHANGES :], [round_number, contexts]]

    def _rescale(self, rows: Integers, factors: Floats) -> None:
        rows = rows.astype(np.int32, copy=False)
        self._pool -= pooling.pooled_sums(self.table, rows)
        super()._rescale(rows, factors)
        self._pool += pooling.pooled_sums(self.table, rows)

    def _units(self) -> pooling.Units:
        """What a posterior's 0 and 1 stand for, about the scale's origin."""
        return (self.scale.mean, self.scale.deviation) if self.unbounded else (0.0, 1.0)

    def _posteriors(self, rows: Integers, live: Integers, round_number: int) -> Floats:
        """The panel is the oldest contexts, which are mostly the commonest and the best known."""
        size = min(len(self.row_of), max(PANEL_CONTEXTS, _PANEL_CELLS // len(live)))
        panel, common = _FIRST_ROWS[:size], (live, self._units(), not self.unbounded)
        fitted = pooling.fit(self.table, self._pool, self.row_weights(panel, round_number), *common)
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

    def _draw_terms(
        self, rows: Integers, live: Integers, round_number: int, posteriors: Floats
    ) -> Floats:
        """The three arrays of a `Belief`."""
        terms = _draw_terms(posteriors, self._narrowing, not self.unbounded)
        if self.unbounded:
            revive_starved(
                self._statistic(PULLS, rows, live, round_number), posteriors[0], terms[1]
            )
        return terms

    def _in_reward_units(self, means: Floats, deviations: Floats) -> tuple[Floats, Floats]:
        zero, unit = self._units()
        return self.scale.origin + zero + unit * means.astype(float), unit * deviations.astype(
            float
        )

    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        return self._in_reward_units(*self._posteriors(self.rows(contexts), live, round_number))

    def belief(self, contexts: ContextTable, live: Integers, round_number: int) -> Belief:
        asked = self.rows(contexts), live, round_number
        terms = self._draw_terms(*asked, self._posteriors(*asked))
        return Belief(terms[0], terms[1], terms[2], self._units()[1], self._narrowing)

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
            self._pool = pooling.pooled_sums(self.table, np.arange(used, dtype=np.int32))
        self.changes = snapshot.get("changes", [])
        self._watches[:] = self._forgotten_through[:] = 0
        self._watches[:used] = snapshot.get("watches", 0)
        self._forgotten_through[:used] = snapshot.get("forgotten_through", 0)


@kernel
def _draw_terms(posteriors: Floats, narrowing: float, bounded: bool) -> Floats:
    terms = np.empty((3, *posteriors.shape[1:]), np.float32)
    given, out = posteriors.reshape(2, -1), terms.reshape(3, -1)
    for cell in range(given.shape[1]):
        mean, deviation = given[0, cell], given[1, cell]
        hope = np.float32(OPTIMISM) * deviation
        if bounded:
            # Near 1 the posterior leans the other way, and there is little left to hope for.
            # Further down, an action that started unluckily needs all its hope to be tried again.
            room = abs(np.float32(1) - mean)
            share = min(np.float32(1), max(np.float32(0.5), room / np.float32(_NEAR_CERTAIN)))
            hope = min(hope, room * share)
        out[0, cell], out[1, cell] = mean + hope, np.float32(narrowing) * deviation
        out[2, cell] = mean - deviation
    return terms


@kernel
def _add_and_watch(
    table: Floats,
    pool: Floats,
    watches: Floats,
    rows: Integers,
    contexts: Integers,
    actions: Integers,
    columns: Floats,
    played: bool,
    least_variance: float,
) -> Integers:
    """Returns the places in `rows` of the contexts that have changed. A log shows no change."""
    cell_rows, pulls_before = np.empty_like(contexts), np.empty(len(contexts))
    for entry, context in enumerate(contexts):
        cell_rows[entry] = rows[context]
        pulls_before[entry] = table[rows[context], PULLS, actions[entry]]
    pooling.add_pooled(table, pool, cell_rows, actions, columns)
    if not played:
        return np.zeros(0, np.int64)
    return changed_rows(
        table, watches, rows, contexts, actions, columns, pulls_before, least_variance
    )
