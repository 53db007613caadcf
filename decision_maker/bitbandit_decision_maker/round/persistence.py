"""Finding out whether the same agents come back, and for how long their contexts last."""

import math
import zlib
from dataclasses import dataclass, field

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.features import Features
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Flags, Integers

_WATCHED_AGENTS = 64
# The counts are halved each time that they hold this many comparisons.
_MEMORY = 1024
# Agents are remembered from this many standard errors above chance, and until the share of them
# that stays falls to half of the least.
_SIGNIFICANT = 4.0
_LEAST_STAY = 0.1
# Agents who have shown that they are strangers are watched for two rounds in this many.
_GLANCE_ROUNDS = 8
_NOBODY = np.zeros((2, 0), np.int64)


@dataclass
class Agreement:
    """How often a label is the same as in an agent's last round: Cohen's kappa."""

    # The latest agents that were watched, oldest first: their slots, and then their labels.
    last: Integers = field(default_factory=lambda: _NOBODY)
    compared: float = 0.0
    same: float = 0.0
    by_chance: float = 0.0
    # A lone agent has no others to be compared with, so its own past stands in for them.
    past: list[int] = field(default_factory=list)

    def observe(self, slots: Integers, labels: Integers) -> None:
        self.last, pairs, same, alike, old, new = _compared(self.last, slots, labels)
        if not pairs:
            return
        if self.compared >= _MEMORY:
            self.compared, self.same, self.by_chance = (x / 2 for x in self.counts)
        self.compared, self.same = self.compared + pairs, self.same + same
        if pairs > 1:
            self.by_chance += (alike - same) / (pairs - 1)
        else:
            self.past = [*self.past[1 - _WATCHED_AGENTS :], old]
            self.by_chance += self.past.count(new) / len(self.past)

    @property
    def counts(self) -> tuple[float, float, float]:
        return self.compared, self.same, self.by_chance

    @property
    def stay(self) -> float:
        return max(0.0, self.same - self.by_chance) / max(1.0, self.compared - self.by_chance)

    @property
    def is_significant(self) -> bool:
        variance = self.by_chance * (1 - self.by_chance / max(1.0, self.compared))
        return self.same - self.by_chance > _SIGNIFICANT * math.sqrt(variance + 1)


@dataclass
class Persistence:
    """Two views of a few agents: their contexts, and their best actions.

    The second sees features that drift, and contexts that change to one like them.
    """

    contexts: Agreement = field(default_factory=Agreement)
    best_actions: Agreement = field(default_factory=Agreement)
    is_fleet: bool = False
    rounds: int = 0

    @property
    def stay(self) -> float:
        """The chance that an agent's best action is still the same in the next round."""
        if self.contexts.same == self.contexts.compared > 0:
            return 1.0
        return max(self.contexts.stay, self.best_actions.stay)

    def see_contexts(
        self, contexts: Contexts, slots: Integers | None, barred: Flags | None
    ) -> None:
        """What an agent may not have is part of its context."""
        self.rounds += 1
        if not self._is_watching(slots):
            self.contexts.last = self.best_actions.last = _NOBODY
            return
        own, rows = _watched(contexts, slots)
        labels = _labels(contexts.table, rows)
        if barred is not None:
            varying = barred[rows] & ~barred.all(axis=0)
            labels ^= [zlib.crc32(row.nonzero()[0]) & 0xFFFF for row in varying]
        self.contexts.observe(own, labels)
        self._judge()

    def see_scores(self, contexts: Contexts, slots: Integers | None, scores: Scores) -> None:
        if self._is_watching(slots):
            own, rows = _watched(contexts, slots)
            self.best_actions.observe(own, scores.centre.take(rows, axis=0).argmax(axis=1))

    def _is_watching(self, slots: Integers | None) -> bool:
        is_due = self.rounds <= 2 * _GLANCE_ROUNDS or self.rounds % _GLANCE_ROUNDS < 2
        return is_due or self.is_fleet or slots is not None

    def _judge(self) -> None:
        if self.stay == 1 or self.contexts.is_significant or self.best_actions.is_significant:
            self.is_fleet |= self.stay >= _LEAST_STAY
        self.is_fleet &= self.stay >= _LEAST_STAY / 2


def _labels(table: ContextTable, rows: Integers) -> Integers:
    """16 bits that stand for the context in each of these rows."""
    if isinstance(given := table.given, Features):
        return given.fingerprints.take(rows) & 0xFFFF
    if len(given) > len(rows):
        given, rows = [given[row] for row in rows.tolist()], np.arange(len(rows))
    return np.fromiter(map(zlib.crc32, map(str.encode, given)), np.int64).take(rows) & 0xFFFF


def _watched(contexts: Contexts, slots: Integers | None) -> tuple[Integers, Integers]:
    """The slots and contexts of a few agents: much the same ones from round to round."""
    step = (1 << (len(contexts.of_agent) // _WATCHED_AGENTS).bit_length()) - 1 or 1
    if slots is None:
        rows = contexts.of_agent[::step][:_WATCHED_AGENTS]
        return np.arange(0, step * len(rows), step), rows
    # NumPy divides by a constant several times as fast as it finds the remainders.
    agents = (slots // step * step == slots).nonzero()[0][:_WATCHED_AGENTS]
    return slots[agents].astype(np.int64), contexts.of_agent[agents]


@kernel
def _compared(
    last: Integers, slots: Integers, labels: Integers
) -> tuple[Integers, int, int, int, int, int]:
    """The next `last`, and figures of the agents who were in this one.

    Those are their number; how many have the same label; how many pairs of an old and a new label
    are alike, whoever has them; and one agent's old and new label.
    """
    seen, known = np.empty((2, last.shape[1] + len(slots)), np.int64), last.shape[1]
    olds, news, size, pairs = (
        np.zeros(len(slots) + 1, np.int64),
        np.zeros(len(slots) + 1, np.int64),
        known,
        0,
    )
    for place in range(known):
        seen[0, place], seen[1, place] = last[0, place], last[1, place]
    for agent, slot in enumerate(slots):
        found = -1
        for place in range(known):
            found = max(found, place if last[0, place] == slot else -1)
        if found < 0:
            found, size = size, size + 1
        else:
            olds[pairs], news[pairs], pairs = last[1, found], labels[agent], pairs + 1
        seen[0, found], seen[1, found] = slot, labels[agent]
    same = alike = 0
    for pair in range(pairs):
        same += olds[pair] == news[pair]
        for other in range(pairs):
            alike += olds[other] == news[pair]
    kept = seen[:, max(0, size - 4 * _WATCHED_AGENTS) : size].copy()
    return kept, pairs, same, alike, olds[0], news[0]
