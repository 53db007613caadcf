"""The rounds that a `LocalBandit` holds: their reports, their waits, and when they are dropped."""

import heapq
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from bitbandit_controller.served_round import ServedRound
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.round.channel import Channel
from bitbandit_decision_maker.round.record import Round, missing_round
from bitbandit_protocol.link.report_frames import Word
from bitbandit_protocol.link.reports import Report, Said, rewards_in, within_cap
from bitbandit_protocol.rewards import GivenRewards

# Rounds are held in memory, so fewer are kept than a service keeps on disk, unless asked.
KEEP_ROUNDS = 100
# What the bandit is called until it is saved.
UNNAMED = "local"


def as_served(record: Round) -> ServedRound:
    """Its actions were decoded from its frame by the controller's own code, so once is enough."""
    return ServedRound(record.number, record.setup, record.frame, record.actions, None, record.ids)


@dataclass
class KeptRounds:
    """Each round as the decision maker has it, and as the controller does. Oldest come first."""

    bandit: Bandit
    channel: Channel
    clock: Callable[[], float]
    most: int = KEEP_ROUNDS
    # A plain dict would take longer to find its first entry with each one that has left.
    records: OrderedDict[int, Round] = field(default_factory=OrderedDict)
    served: dict[int, ServedRound] = field(default_factory=dict)
    # A heap of when a wait ends, and for which round. An entry may be out of date.
    waits: list[tuple[float, int]] = field(default_factory=list)

    def record(self, number: int) -> Round:
        if number not in self.records:
            raise missing_round(number, self.bandit.rounds)
        return self.records[number]

    def unlearned(self) -> list[ContextTable]:
        return [
            r.contexts.table
            for r in self.records.values()
            if not r.outcome or r.outcome.default is None
        ]

    def add(self, record: Round) -> None:
        """Returning the actions is fetching them, so the wait for rewards starts at once."""
        records, number = self.records, record.number
        records[number], self.served[number] = record, as_served(record)
        record.due_at = record.decided_at + self.bandit.settings.reward_wait_seconds
        while (oldest := next(iter(records))) <= number - self.most and records[oldest].settled:
            del records[oldest], self.served[oldest]
        if len(self.waits) > 4 * len(records):
            self.waits = sorted(each for each in self.waits if each[1] in records)
        heapq.heappush(self.waits, (record.due_at, number))

    def reward(self, number: int, given: GivenRewards) -> None:
        record, served = self.record(number), self.served[number]
        offered, was_open = given.spread(record.agents, served.ids), served.is_open
        sent = served.report(offered, given.final)
        if record.setup.controller_ends_wait:
            self._deliver(record, sent)
            if served.is_open and not was_open:
                heapq.heappush(self.waits, (self.clock() + served.wait_seconds, number))
        elif sent:
            # Together these reports say exactly what was offered, so they need not be read.
            self._count(record, sent)
            was_settled, word = record.settled, Word.FINAL if given.final else Word.MORE_MAY_COME
            self.bandit.reward(record, Said(offered, word), self.clock())
            if was_settled and record.due_at is not None:
                heapq.heappush(self.waits, (record.due_at, number))

    def _count(self, record: Round, sent: list[bytes]) -> None:
        for report in sent:
            for message in within_cap(record.setup, report):
                self.channel.meter.count_report(len(message))

    def _deliver(self, record: Round, sent: list[bytes]) -> None:
        self._count(record, sent)
        parts = []
        for report in map(Report.read, sent):
            if report.awaits_commit(record):
                parts.append(report)
            else:
                said = report.said(record, rewards_in(record, parts) if report.commits else None)
                self.bandit.reward(record, said, self.clock())

    def make_room(self) -> None:
        """Settle what the next round pushes out: a loop can play very many rounds in one wait."""
        for number in takewhile((self.bandit.next_round - self.most).__ge__, self.records):
            if not (record := self.records[number]).settled:
                self._end_wait(record)

    def settle_due(self) -> float:
        """End the waits whose time is up. Returns the time."""
        now = self.clock()
        while self.waits and self.waits[0][0] <= now:
            due_at, number = heapq.heappop(self.waits)
            if (record := self.records.get(number)) is None:
                continue
            if record.setup.controller_ends_wait or record.due_at == due_at:
                self._end_wait(record)
        return now

    def _end_wait(self, record: Round) -> None:
        if not record.setup.controller_ends_wait:
            self.bandit.settle(record)
        elif (served := self.served[record.number]).is_open:
            self._deliver(record, served.wait_ends())
