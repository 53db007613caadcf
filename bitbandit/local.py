"""Both ends in one process, passing the same bytes as the two services."""

import heapq
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bitbandit.decision import Decision
from bitbandit_controller.in_memory import MemoryController
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.registry import installed
from bitbandit_decision_maker.request.contexts import ContextList, ContextTable
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.record import Round, missing_round
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_protocol.codes.budget import budget_bytes
from bitbandit_protocol.link.control import SetupFrame
from bitbandit_protocol.link.reports import Report, rewards_in, within_cap
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.retention import FINISHED, UNFINISHED, KeptRound, prunable
from bitbandit_protocol.rewards import GivenRewards, RewardList
from bitbandit_protocol.roster import IdList

# Rounds are held in memory, so fewer are kept than a service keeps on disk.
_KEEP_ROUNDS = 100


class LocalBandit:
    """Takes a bandit's settings as keywords. `clock` gives seconds, for the wait on late rewards.

    `scheme` and `learner` may be your own: see `bitbandit.extend`.
    It is not safe to share between threads.
    """

    def __init__(self, *, clock: Callable[[], float] = time.monotonic, **settings: Any) -> None:
        registry, named = installed().adopting(settings)
        checked = with_seed(Settings.checked({"keep_rounds": _KEEP_ROUNDS, **named}))
        self._clock = clock
        self.decision_maker = Bandit("local", 0, checked, registry=registry)
        self._controller = MemoryController()
        self._rounds: dict[int, Round] = {}
        self._waiting: list[tuple[float, int]] = []
        self._set_up(self.decision_maker.open_channel(DEFAULT_CONTROLLER, token=0))

    @property
    def settings(self) -> Settings:
        return self.decision_maker.settings

    @property
    def meter(self) -> Meter:
        """Bytes so far, by layer."""
        return self.decision_maker.channels[DEFAULT_CONTROLLER].meter

    @property
    def rounds(self) -> int:
        return self.decision_maker.rounds

    @property
    def rewards_counted(self) -> int:
        self._settle_due(self._clock())
        return self.decision_maker.ledger.rewards_counted

    @property
    def reward_sum(self) -> float:
        self._settle_due(self._clock())
        return self.decision_maker.ledger.reward_sum

    def decide(self, contexts: ContextList, ids: IdList | None = None) -> Decision:
        """Play a round: one context for each agent, as names, an integer array or objects.

        `ids` name the agents, so that they may come in any order, and join and leave.
        """
        bandit, now = self.decision_maker, self._clock()
        request = RoundRequest.checked(contexts, ids)
        self._settle_due(now)
        payload_bytes_before = self.meter.payload_bytes
        record = bandit.decide(request, now, self._unlearned)
        for frame in filter(None, (record.codebook_frame, *record.prelude)):
            self._controller.receive(frame)
        served = self._controller.receive(record.frame)
        assert served is not None
        self._keep(record)
        # Returning the actions is fetching them, so the wait for rewards starts now.
        record.due_at = now + self.settings.reward_wait_seconds
        heapq.heappush(self._waiting, (record.due_at, record.number))
        actions = served.actions
        if served.ids and request.ids:
            actions = actions.take(served.ids.places(request.ids))
        return Decision(
            record.number,
            actions.astype(np.int64),
            served.setup.actions,
            record.frame,
            budget_bytes(record.agents, served.setup.bits_per_agent),
            self.meter.payload_bytes - payload_bytes_before,
        )

    def reward(
        self,
        round: int,
        rewards: RewardList,
        agents: Sequence[int] | None = None,
        *,
        ids: IdList | None = None,
        final: bool = False,
    ) -> None:
        """Give a round's rewards: one for each agent (None for none yet), or `agents`, or `ids`.

        With `final`, the round waits no longer, and the rest take the default.
        """
        record, served = self.record(round), self._controller.rounds[round]
        offered = GivenRewards(rewards, agents, ids, final).spread(record.agents, served.ids)
        was_open = served.is_open
        self._deliver(record, served.report(offered, final))
        if served.is_open and not was_open:
            heapq.heappush(self._waiting, (self._clock() + served.wait_seconds, round))

    def _deliver(self, record: Round, sent: list[bytes]) -> None:
        was_settled, reports = record.settled, list(map(Report.read, sent))
        for report in reports:
            for message in within_cap(record.setup, report.data):
                self.meter.count_report(len(message))
            if not report.awaits_commit(record):
                parts = (each for each in reports if each.awaits_commit(record))
                said = report.said(record, rewards_in(record, parts) if report.commits else None)
                self.decision_maker.reward(record, said, self._clock())
        if was_settled and record.due_at is not None and not record.setup.defaults_need_word:
            heapq.heappush(self._waiting, (record.due_at, record.number))

    def record(self, round: int) -> Round:
        """The decision maker's record of a round."""
        if round not in self._rounds:
            raise missing_round(round, self.rounds)
        return self._rounds[round]

    def configure(self, **changes: Any) -> None:
        """Replace settings, keeping what was learned."""
        bandit = self.decision_maker
        bandit.registry, named = bandit.registry.adopting(changes)
        for setup in bandit.configure(named, self._unlearned).values():
            self._set_up(setup)

    def _unlearned(self) -> list[ContextTable]:
        return [
            r.contexts.table
            for r in self._rounds.values()
            if not r.outcome or r.outcome.default is None
        ]

    def _set_up(self, setup: Setup) -> None:
        if setup.external:
            # It goes with the next round's messages.
            return
        frame = SetupFrame(setup, self.rounds).pack()
        self.meter.setup_bytes += len(frame)
        self._controller.receive(frame)

    def _keep(self, record: Round) -> None:
        self._rounds[record.number] = record
        cited = self.decision_maker.channels[DEFAULT_CONTROLLER].state_number
        oldest = (
            KeptRound(number, FINISHED if kept.settled and number != cited else UNFINISHED)
            for number, kept in self._rounds.items()
        )
        for number in prunable(
            oldest, record.number - self.settings.keep_rounds, record.decided_at
        ):
            del self._rounds[number]
            self._controller.drop(number)

    def _settle_due(self, now: float) -> None:
        while self._waiting and self._waiting[0][0] <= now:
            due_at, number = heapq.heappop(self._waiting)
            if (record := self._rounds.get(number)) is None:
                continue
            if not record.setup.defaults_need_word:
                if record.due_at == due_at:
                    self.decision_maker.settle(record)
            elif (served := self._controller.rounds[number]).is_open:
                self._deliver(record, served.wait_ends())
