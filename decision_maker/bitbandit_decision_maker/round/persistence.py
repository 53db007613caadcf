"""Finding out whether the same agents come back, and for how long their contexts last."""

import math
import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from operator import eq

from bitbandit_decision_maker.request.contexts import Contexts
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


@dataclass
class Agreement:
    """How often a label is the same as in an agent's last round: Cohen's kappa."""

    last: dict[int, int] = field(default_factory=dict)
    compared: float = 0.0
    same: float = 0.0
    by_chance: float = 0.0
    # A lone agent has no others to be compared with, so its own past stands in for them.
    past: list[int] = field(default_factory=list)

    def observe(self, slots: list[int], labels: list[int]) -> None:
        is_known = list(map(self.last.__contains__, slots))
        olds = list(map(self.last.__getitem__, compress(slots, is_known)))
        news = list(compress(labels, is_known))
        self.last.update(zip(slots, labels, strict=True))
        while len(self.last) > 4 * _WATCHED_AGENTS:
            del self.last[next(iter(self.last))]
        if not olds:
            return
        if self.compared >= _MEMORY:
            self.compared, self.same, self.by_chance = (x / 2 for x in self.counts)
        same, commonness = sum(map(eq, olds, news)), Counter(olds)
        self.compared, self.same = self.compared + len(olds), self.same + same
        if len(olds) > 1:
            self.by_chance += (sum(map(commonness.__getitem__, news)) - same) / (len(olds) - 1)
        else:
            self.past = [*self.past[1 - _WATCHED_AGENTS :], *olds]
            self.by_chance += self.past.count(news[0]) / len(self.past)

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
            self.contexts.last, self.best_actions.last = {}, {}
            return
        own, rows = _watched(contexts, slots)
        if isinstance(given := contexts.table.given, Features):
            labels = (given.fingerprints.take(rows) & 0xFFFF).tolist()
        else:
            labels = list(map(_label, map(given.__getitem__, rows.tolist())))
        if barred is not None:
            varying = barred[rows] & ~barred.all(axis=0)
            labels = [
                label ^ zlib.crc32(row.nonzero()[0]) & 0xFFFF
                for label, row in zip(labels, varying, strict=True)
            ]
        self.contexts.observe(own, labels)
        self._judge()

    def see_scores(self, contexts: Contexts, slots: Integers | None, scores: Scores) -> None:
        if self._is_watching(slots):
            own, rows = _watched(contexts, slots)
            self.best_actions.observe(own, scores.centre.take(rows, axis=0).argmax(axis=1).tolist())

    def _is_watching(self, slots: Integers | None) -> bool:
        is_due = self.rounds <= 2 * _GLANCE_ROUNDS or self.rounds % _GLANCE_ROUNDS < 2
        return is_due or self.is_fleet or slots is not None

    def _judge(self) -> None:
        if self.stay == 1 or self.contexts.is_significant or self.best_actions.is_significant:
            self.is_fleet |= self.stay >= _LEAST_STAY
        self.is_fleet &= self.stay >= _LEAST_STAY / 2


@lru_cache(maxsize=4 * _WATCHED_AGENTS)
def _label(context: str) -> int:
    return zlib.crc32(context.encode()) & 0xFFFF


def _watched(contexts: Contexts, slots: Integers | None) -> tuple[list[int], Integers]:
    """The slots and contexts of a few agents: much the same ones from round to round."""
    step = (1 << (len(contexts) // _WATCHED_AGENTS).bit_length()) - 1 or 1
    if slots is None:
        rows = contexts.of_agent[::step][:_WATCHED_AGENTS]
        return list(range(0, step * len(rows), step)), rows
    agents = (slots % step == 0).nonzero()[0][:_WATCHED_AGENTS]
    return slots[agents].tolist(), contexts.of_agent[agents]
