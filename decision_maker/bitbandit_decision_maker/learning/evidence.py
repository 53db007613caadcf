"""Rewards summed by context and action: the only thing that changes a learner."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_protocol.arrays import Flags, Floats, Integers

# From this many rewards on, summing by cell pays even if it saves few entries.
_MANY = 100_000


@dataclass(frozen=True)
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
        of_agent, table = contexts.of_agent, contexts.table
        if np.count_nonzero(missing := np.isnan(rewards)):
            given = ~missing
            of_agent, actions, rewards = of_agent[given], actions[given], rewards[given]
        origin = float(rewards.mean()) if unbounded and len(rewards) else 0.0
        sums: Floats = rewards - origin if origin else rewards
        counts: Floats
        width = int(actions.max(initial=0)) + 1
        if len(table) * width < len(sums) * (1 if len(sums) < _MANY else 4):
            of_agent, actions = (each.astype(np.int32, copy=False) for each in (of_agent, actions))
            totals = _by_cell(of_agent, actions, np.ascontiguousarray(sums), len(table), width)
            used = totals[:, 0].nonzero()[0]
            counts, sums, squares = np.ascontiguousarray(totals[used].T)
            of_agent, actions = np.divmod(used, width)
        else:
            counts, squares = np.ones(len(sums)), sums * sums
        if replacing is not None:
            old = replacing - origin
            counts, sums, squares = 0 * counts, sums - counts * old, squares - counts * old**2
        of_agent, actions = of_agent.astype(np.int32), actions.astype(np.int32)
        return cls(
            round_number, table, of_agent, actions, counts, sums, squares, origin, round_number > 0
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


@kernel
def _by_cell(
    contexts: Integers, actions: Integers, rewards: Floats, rows: int, width: int
) -> Floats:
    """Each cell's count, sum and sum of squares."""
    totals = np.zeros((rows * width, 3))
    for agent, reward in enumerate(rewards):
        cell = contexts[agent] * width + actions[agent]
        totals[cell, 0] += 1
        totals[cell, 1] += reward
        totals[cell, 2] += reward * reward
    return totals
