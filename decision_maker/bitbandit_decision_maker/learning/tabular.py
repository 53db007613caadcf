"""Counts by context and action: the memory that `thompson` and `pooled` share."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import filterfalse, repeat
from statistics import NormalDist
from typing import Any

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Learner, Snapshot, Space
from bitbandit_decision_maker.learning.reward_scale import RewardScale
from bitbandit_decision_maker.learning.stored_names import merged_rows
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CELLS, MAX_CONTEXT_CHARACTERS, MAX_CONTEXTS

# A cell's statistics, in the middle axis of the table. Only unbounded rewards need SQUARES.
PULLS, SUMS, SQUARES = range(3)
_LEAST_PULLS = 2.0
_ones = lru_cache(maxsize=4)(np.ones)
# About the most of a context's agents that go to starved actions.
_STARVED_SHARE = 0.2


class TabularLearner(Learner):
    """Row 0 stays empty, and stands for every context with no evidence yet."""

    def __init__(self, unbounded: bool) -> None:
        super().__init__(unbounded)
        self.scale = RewardScale()
        self.row_of: dict[str, int] = {}
        self.name_characters = 0
        self.table = np.zeros((16, 3 if unbounded else 2, 0))
        # The round to which each row's evidence has been faded. Rows fade only when touched.
        self.faded_to = np.zeros(len(self.table), np.int64)
        self._action_pulls = np.zeros(0)

    def widen(self, action_count: int) -> None:
        if (extra := action_count - self.table.shape[2]) > 0:
            # Spare rows are given up, since with more actions the limit may no longer allow them.
            self._grow(
                min(0, max(len(self.row_of), most_contexts(action_count)) + 1 - len(self.table))
            )
            self.table = np.pad(self.table, ((0, 0), (0, 0), (0, extra)))
            self._action_pulls = np.pad(self._action_pulls, (0, extra))

    def keep_actions(self, ids: Integers) -> None:
        self.table, self._action_pulls = self.table.take(ids, axis=2), self._action_pulls[ids]

    def check_room(self, contexts: ContextTable, action_count: int) -> None:
        most = most_contexts(action_count)
        if len(self.row_of) + len(contexts) <= most:
            return
        new = sum(name not in self.row_of for name in contexts.names)
        if len(self.row_of) + new > most and (new or action_count > self.table.shape[2]):
            raise Invalid(
                f"a bandit with {action_count} actions holds at most {most} contexts, and this "
                f"would make {len(self.row_of) + new}; use fewer, or objects of features"
            )

    def newcomers(self, contexts: ContextTable) -> set[Hashable]:
        return set(filterfalse(self.row_of.__contains__, contexts.names))

    def free_space(self, action_count: int) -> Space:
        places = most_contexts(action_count) - len(self.row_of)
        return Space(places, MAX_CONTEXT_CHARACTERS - self.name_characters)

    def memory_bytes(self) -> int:
        return self.table.nbytes + 256 * len(self.table) + 4 * self.name_characters

    def _name_rows(self, names: Iterable[str]) -> None:
        self.row_of = {name: row for row, name in enumerate(names, 1)}
        self.name_characters = sum(map(len, self.row_of))

    def rows(self, contexts: ContextTable) -> Integers:
        names = contexts.names
        return np.fromiter(map(self.row_of.get, names, repeat(0)), np.int32, len(names))

    def _rows_made(self, contexts: ContextTable) -> Integers:
        rows = self.rows(contexts)
        if has_zero(rows):
            for place in (rows == 0).nonzero()[0].tolist():
                rows[place] = self.row_of[contexts.names[place]] = len(self.row_of) + 1
                self.name_characters += len(contexts.names[place])
            if (short := len(self.row_of) + 1 - len(self.table)) > 0:
                to_limit = most_contexts(self.table.shape[2]) + 1 - len(self.table)
                self._grow(max(short, min(short + len(self.table) // 2, to_limit)))
        return rows

    def _grow(self, extra_rows: int) -> None:
        self.table, self.faded_to = (
            grown(each, extra_rows) for each in (self.table, self.faded_to)
        )

    def learn(self, evidence: Evidence) -> None:
        self._count(evidence)
        rows = self._rows_made(evidence.table)
        columns = self._faded(rows, evidence)
        add_cells(self.table, rows.take(evidence.contexts), evidence.actions, columns)

    def _count(self, evidence: Evidence) -> None:
        self.scale.add(evidence)
        _add_at(self._action_pulls, evidence.actions, evidence.counts)

    def _faded(self, rows: Integers, evidence: Evidence) -> Floats:
        """Bring the rows and the evidence to one age. Returns the evidence by statistic."""
        columns = np.array([evidence.counts, *evidence.about(self.scale.origin)])
        if self.fading.periods:
            now = np.maximum(self.faded_to[rows], evidence.round)
            self._rescale(rows, self.fading.weight(self.faded_to[rows], now)[:, None])
            columns *= self.fading.weight(evidence.round, now)[evidence.contexts]
        _raise_to(self.faded_to, rows, evidence.round)
        return columns

    def _rescale(self, rows: Integers, factors: Floats) -> None:
        """`factors` are row by action, or broadcast to that."""
        self.table[rows] *= factors[:, None]

    def row_weights(self, rows: Integers, round_number: int) -> Floats:
        """What each row's evidence has faded to since it was last touched."""
        if not self.fading.periods:
            return _ones(len(rows))
        weights: Floats = self.fading.weight(self.faded_to[rows], round_number)
        return weights

    def cells(self, contexts: ContextTable, live: Integers, round_number: int) -> Floats:
        """Statistic by context by live action."""
        rows = self.rows(contexts)
        cells = np.empty((self.table.shape[1], len(rows), len(live)))
        for statistic, plane in enumerate(cells):
            plane[:] = self._statistic(statistic, rows, live, round_number)
        return cells

    def _statistic(self, which: int, rows: Integers, live: Integers, round_number: int) -> Floats:
        values: Floats = self.table[rows, which].take(live, axis=1)
        values *= self.row_weights(rows, round_number)[:, None]
        return values

    def pulls(self, contexts: ContextTable, live: Integers, round_number: int) -> Floats:
        return self._statistic(PULLS, self.rows(contexts), live, round_number)

    def action_pulls(self) -> Floats:
        return self._action_pulls

    def known_contexts(self) -> tuple[list[str], Floats]:
        return list(self.row_of), self.table[1 : len(self.row_of) + 1, PULLS].sum(axis=1)

    def as_evidence(self, live: Integers, round_number: int) -> Evidence:
        cells = self.cells(table := ContextTable(list(self.row_of)), live, round_number)
        contexts, actions = (each.astype(np.int32) for each in np.nonzero(cells[PULLS] > 0))
        # Bounded rewards keep no squares. Their sums are the most that those could be.
        counts, sums, squares = (cells[each, contexts, actions] for each in (PULLS, SUMS, -1))
        return Evidence(0, table, contexts, actions, counts, sums, squares, self.scale.origin)

    def snapshot(self) -> Snapshot:
        used = len(self.row_of) + 1
        rows, actions = (
            each.astype(np.int32) for each in np.nonzero(self.table[:used].any(axis=1))
        )
        return {
            "names": list(self.row_of),
            "scale": self.scale.snapshot(),
            "fading": self.fading.periods,
            "faded_to": self.faded_to[:used],
            "rows": rows,
            "actions": actions,
            "cells": self.table[rows, :, actions],
            "action_pulls": self._action_pulls,
        }

    def restore(self, snapshot: Snapshot) -> None:
        snapshot = merged_rows(snapshot)
        self._name_rows(snapshot["names"])
        self._grow(max(0, len(self.row_of) + 1 - len(self.table)))
        self.scale = RewardScale.restored(snapshot["scale"])
        self.fading.periods = snapshot["fading"]
        self.faded_to[: len(snapshot["faded_to"])] = snapshot["faded_to"]
        self.table[:] = 0
        add_cells(
            self.table,
            snapshot["rows"].astype(np.int32),
            snapshot["actions"],
            snapshot["cells"].T.copy(),
        )
        self._action_pulls = snapshot.get("action_pulls", self.table[:, PULLS].sum(axis=0))


def revive_starved(pulls: Floats, means: Floats, spread: Floats) -> None:
    """Widen the draws of actions with too few pulls, until they win now and then.

    An unbounded reward may be huge and rare, and no variance seen so far rules that out. So every
    action gets pulls in proportion to the square root of its context's.
    """
    starved = pulls < _LEAST_PULLS * np.sqrt(pulls.mean(axis=1, keepdims=True))
    gaps = means.max(axis=1, keepdims=True) - means
    deviations = NormalDist().inv_cdf(1 - _STARVED_SHARE / means.shape[1])
    np.maximum(spread, starved * gaps / deviations, out=spread)


def grown(array: Any, extra_rows: int) -> Any:
    """With more rows of zeros, or with fewer rows."""
    if extra_rows <= 0:
        return array[: len(array) + extra_rows]
    return np.pad(array, [(0, extra_rows)] + [(0, 0)] * (array.ndim - 1))


def most_contexts(action_count: int) -> int:
    return min(MAX_CONTEXTS, MAX_CELLS // action_count)


@kernel
def has_zero(values: Floats | Integers) -> bool:
    return not values.all()


@kernel
def _add_at(totals: Floats, places: Integers, values: Floats) -> None:
    for entry, place in enumerate(places):
        totals[place] += values[entry]


@kernel
def _raise_to(rounds: Integers, rows: Integers, round_number: int) -> None:
    for row in rows:
        rounds[row] = max(rounds[row], round_number)


@kernel
def add_cells(table: Floats, rows: Integers, actions: Integers, columns: Floats) -> None:
    for entry in range(len(rows)):
        for statistic in range(table.shape[1]):
            table[rows[entry], statistic, actions[entry]] += columns[statistic, entry]
