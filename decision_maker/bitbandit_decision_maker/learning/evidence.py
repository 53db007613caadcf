"""Rewards summed by context and action: the only thing that changes a learner."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bitbandit_decision_maker.kernels import exact_kernel
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_protocol.arrays import Flags, Floats, Integers

# Rewards are summed by cell if there are fewer cells than this for each reward.
_CELLS_A_REWARD = 4


@dataclass
class Evidence:
    """Parallel arrays, one entry for some rewards of one context and action. Cells may repeat.

    `contexts` are rows of `table`.
    `sums` and `squares` are of reward - `origin`, so that a large offset costs no precision.
    """

    round: int
    table: ContextTable
    contexts: Integers
    actions: Integers
    counts: Floats
    sums: Floats
    squares: Floats
    origin: float
    # Whether it is a round's own play, and so may show that the world has changed. A log is not.
    played: bool = False

    @classmethod
    def of(
        cls,
        round_number: int,
        contexts: Contexts,
        actions: Integers,
        rewards: Floats,
        unbounded: bool,
        replacing: float | None = None,
    ) -> Self:
        """From one reward for each agent, NaN for none. They may replace a default that counted."""
        given = rewards[~np.isnan(rewards)] if unbounded else ()
        origin = float(np.mean(given)) if len(given) else 0.0
        table, actions = contexts.table, actions.astype(np.int32, copy=False)
        cells, columns = _entries(contexts.of_agent, actions, rewards, len(table.given), origin)
        counts, sums, squares = columns[0], columns[1], columns[2]
        if replacing is not None:
            old = replacing - origin
            counts, sums, squares = 0 * counts, sums - counts * old, squares - counts * old**2
        return cls(
            round_number, table, cells[0], cells[1], counts, sums, squares, origin, round_number > 0
        )

    @property
    def visits(self) -> Floats:
        """How many rewards each row of `table` has."""
        return np.bincount(self.contexts, self.counts, len(self.table)).astype(float)

    def only(self, kept: Flags) -> Self:
        """The entries where `kept` is true."""
        if kept.all():
            return self
        contexts, actions = self.contexts[kept], self.actions[kept]
        counts, sums, squares = self.counts[kept], self.sums[kept], self.squares[kept]
        return replace(
            self, contexts=contexts, actions=actions, counts=counts, sums=sums, squares=squares
        )

    def of_rows(self, chosen: Flags) -> Self:
        """The entries of the `chosen` rows of `table`, with only those rows as the table."""
        if chosen.all():
            return self
        part, new_rows = self.only(chosen[self.contexts]), chosen.cumsum(dtype=np.int32) - 1
        return replace(
            part, table=self.table.take(chosen.nonzero()[0]), contexts=new_rows[part.contexts]
        )

    def under(self, rows: Contexts) -> Self:
        """With row i of `table` replaced by the context of agent i."""
        return replace(self, table=rows.table, contexts=rows.of_agent.take(self.contexts))

    def by_id(self, ids: Integers) -> Self:
        """With action i replaced by `ids[i]`, and without the actions whose id is -1."""
        actions = ids.take(self.actions)
        return replace(self, actions=actions).only(actions >= 0)

    def about(self, origin: float) -> tuple[Floats, Floats]:
        """`sums` and `squares` of reward - `origin`."""
        if not (shift := self.origin - origin):
            return self.sums, self.squares
        sums = self.sums + self.counts * shift
        return sums, self.squares + shift * (self.sums + sums)


@exact_kernel
def _entries(
    contexts: Integers, actions: Integers, rewards: Floats, rows: int, origin: float
) -> tuple[Integers, Floats]:
    """The entries' contexts and actions; and their counts, sums and squares."""
    width = actions.max() + 1 if len(actions) else 1
    by_cell = rows * width < _CELLS_A_REWARD * len(rewards)
    totals, used = np.zeros((rows * width if by_cell else len(rewards), 3)), 0
    for agent, reward in enumerate(rewards):
        if not np.isnan(reward):
            place = contexts[agent] * width + actions[agent] if by_cell else agent
            used += totals[place, 0] == 0
            totals[place, 0] += 1
            totals[place, 1] += reward - origin
            totals[place, 2] += (reward - origin) ** 2
    cells, columns, entry = np.empty((2, used), np.int32), np.empty((3, used)), 0
    for place in range(len(totals)):
        if totals[place, 0]:
            cells[0, entry] = place // width if by_cell else contexts[place]
            cells[1, entry] = place % width if by_cell else actions[place]
            for statistic in range(3):
                columns[statistic, entry] = totals[place, statistic]
            entry += 1
    return cells, columns
