"""Both ends in one process, passing the same bytes as the two services."""

import heapq
import os
import time
from collections.abc import Callable, Iterable
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bitbandit import saving
from bitbandit.decision import Decision
from bitbandit.frames import as_contexts
from bitbandit_controller.in_memory import MemoryController
from bitbandit_decision_maker.analysis.policy_page import policy_page
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.imported import evidence_in
from bitbandit_decision_maker.registry import installed
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.record import Round, missing_round
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_protocol.codes.budget import budget_bytes
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import ContextList
from bitbandit_protocol.link.control import SetupFrame, shortest_form
from bitbandit_protocol.link.reports import Report, rewards_in, within_cap
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.retention import FINISHED, UNFINISHED, KeptRound, prunable
from bitbandit_protocol.rewards import GivenRewards, RewardList
from bitbandit_protocol.roster import IdList

if TYPE_CHECKING:
    from bitbandit.logs.plan_report import Plan

# Rounds are held in memory, so fewer are kept than a service keeps on disk, unless asked.
_KEEP_ROUNDS = 100
FilePath = str | os.PathLike[str]


class LocalBandit:
    """Takes a bandit's settings as keywords. `clock` gives seconds, for the wait on late rewards.

    `scheme` and `learner` may be your own: see `bitbandit.extend`.
    It is not safe to share between threads.
    """

    def __init__(self, *, clock: Callable[[], float] = time.monotonic, **settings: Any) -> None:
        registry, named = installed().adopting(settings)
        checked = with_seed(Settings.checked(named))
        self._clock, self._channel_name = clock, DEFAULT_CONTROLLER
        self.decision_maker = Bandit(saving.UNNAMED, 0, checked, registry=registry)
        self._controller = MemoryController()
        self._rounds: dict[int, Round] = {}
        self._kept_rounds = checked.keep_rounds if "keep_rounds" in named else _KEEP_ROUNDS
        self._waiting: list[tuple[float, int]] = []
        # The rows of each log that it has learned from, by digest.
        self.imported: dict[str, int] = {}
        self._set_up(self.decision_maker.open_channel(DEFAULT_CONTROLLER, token=0))

    def __repr__(self) -> str:
        settings, counted = self.settings, self.rewards_counted
        earned = f", mean reward {self.reward_sum / counted:.4g}" if counted else ""
        return (
            f"<LocalBandit: {len(settings.actions)} actions, {settings.scheme} at "
            f"{settings.bits_per_agent:g} bits, "
            f"{self.rounds:,} rounds, {counted:,} rewards{earned}>"
        )

    def save(self, path: FilePath, name: str | None = None) -> None:
        """Write one file, which `load` or a service can open. `name` is what a service calls it."""
        from bitbandit_decision_maker.store.bandit_file import WholeBandit, write_bandit

        held = {
            n: saving.round_document(r, self._controller.rounds[n]) for n, r in self._rounds.items()
        }
        held[0] = {"now": self._clock(), "waiting": self._waiting, "kept_rounds": self._kept_rounds}
        whole = WholeBandit(self.decision_maker, self._rounds, self.imported, held)
        write_bandit(Path(path), saving.name_for(Path(path), name, self.decision_maker.name), whole)

    @classmethod
    def load(
        cls,
        path: FilePath,
        name: str | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
        **own_parts: Any,
    ) -> Self:
        """Open a saved bandit, or the one with `name` in a service's backup.

        Waits go on from where they were. Give again a `scheme` or `learner` that is your own.
        """
        from bitbandit_decision_maker.store.bandit_file import read_bandit

        if strangers := own_parts.keys() - {"scheme", "learner"}:
            raise Invalid(f"load takes no {min(strangers)}; load the bandit, and then configure it")
        whole = read_bandit(Path(path), name, installed().adopting(own_parts)[0], _KEEP_ROUNDS)
        self, bandit = cls.__new__(cls), whole.bandit
        self.decision_maker, self._rounds, self.imported = (
            bandit,
            whole.rounds,
            whole.rows_by_digest,
        )
        self._channel_name = min(bandit.channels, key=lambda each: each != DEFAULT_CONTROLLER)
        channel, own = bandit.channels[self._channel_name], whole.in_process.get(0)
        if not own:
            now, wait = time.time(), bandit.settings.reward_wait_seconds
            waits = sorted(
                (r.due_at or now + wait, n) for n, r in whole.rounds.items() if r.outcome
            )
            own = {"now": now, "waiting": waits, "kept_rounds": _KEEP_ROUNDS}
        offset = own["now"] - clock()
        self._clock = lambda: clock() + offset
        self._waiting, self._kept_rounds = list(map(tuple, own["waiting"])), own["kept_rounds"]
        held = whole.rounds, whole.in_process
        self._controller = saving.resumed_controller(channel, bandit.next_round - 1, *held)
        # A service's set-up may allow for a link key, or be of an older release.
        self.configure()
        return self

    @property
    def settings(self) -> Settings:
        return self.decision_maker.settings

    @property
    def meter(self) -> Meter:
        """Bytes so far, by layer."""
        return self.decision_maker.channels[self._channel_name].meter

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

    def decide(
        self,
        contexts: ContextList,
        ids: IdList | None = None,
        *,
        exclude: Iterable[Any] | None = None,
    ) -> Decision:
        """Play a round: one context for each agent, as names, objects, or a data frame's rows.

        `ids` name the agents, so that they may come in any order, and join and leave. `exclude` is
        a list of actions not to serve in this round, or such a list for each agent.
        """
        bandit, now = self.decision_maker, self._clock()
        request = RoundRequest.checked(as_contexts(contexts), ids, self._channel_name, exclude)
        self._settle_due(now)
        self._settle_through(bandit.next_round - self._kept_rounds)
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
        agents: Iterable[int] | None = None,
        *,
        ids: IdList | None = None,
        final: bool = False,
    ) -> None:
        """Give a round's rewards: one for each agent (None for none yet), or `agents`, or `ids`.

        With `final`, the round waits no longer, and the rest take the default.
        """
        given = GivenRewards.checked(rewards, agents, ids, final)
        record, served = self.record(round), self._controller.rounds[round]
        offered = given.spread(record.agents, served.ids)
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
        if was_settled and record.due_at is not None and not record.setup.controller_ends_wait:
            heapq.heappush(self._waiting, (record.due_at, record.number))

    def learn(
        self,
        table: Any,
        *,
        context: str | Iterable[str] | None = None,
        action: str = "action",
        reward: str = "reward",
        categorical: str | Iterable[str] | None = None,
    ) -> int:
        """Warm-start from a log: a data frame or a path. Returns how many rows were new to it."""
        from bitbandit.logs.log import Columns, read_log

        settings, unbounded = self.settings, self.decision_maker.learner.unbounded
        columns = Columns.named(context, action, reward, categorical=categorical)
        (log := read_log(table, columns, settings.learner)).check_fits(settings.actions, unbounded)
        if (request := log.request(unbounded)).digest in self.imported:
            return 0
        evidence = evidence_in(request, self.decision_maker)
        rows = self.decision_maker.warm_start(evidence, self._unlearned)
        self.imported |= dict.fromkeys(request.digests, rows)
        return rows

    def policy(self, offset: int = 0, limit: int = 100) -> dict[str, Any]:
        """What has been learned of each context, as the service's `GET B/policy` gives it."""
        self._settle_due(self._clock())
        return policy_page(self.decision_maker, self._channel_name, offset, limit)

    def plan(self, *, agents: int | None = None, stay: float = 0.0) -> "Plan":
        """What each budget would earn, on the evidence so far."""
        from bitbandit.logs.plans import plan_for

        self._settle_due(self._clock())
        return plan_for(self.decision_maker, agents, stay)

    def record(self, round: int) -> Round:
        """The decision maker's record of a round."""
        if round not in self._rounds:
            raise missing_round(round, self.rounds)
        return self._rounds[round]

    def actions_in(self, round: int) -> list[str]:
        """A kept round's actions. With ids, they are in the order that the ids first came."""
        record = self.record(round)
        return record.setup.names_at(record.actions)

    def configure(self, **changes: Any) -> None:
        """Replace settings, keeping what was learned."""
        bandit = self.decision_maker
        bandit.registry, named = bandit.registry.adopting(changes)
        base = bandit.channels[self._channel_name].setup
        if setup := bandit.configure(named, self._unlearned).get(self._channel_name):
            self._set_up(setup, base)
        if "keep_rounds" in named:
            self._kept_rounds = self.settings.keep_rounds

    def _unlearned(self) -> list[ContextTable]:
        return [
            r.contexts.table
            for r in self._rounds.values()
            if not r.outcome or r.outcome.default is None
        ]

    def _set_up(self, setup: Setup, base: Setup | None = None) -> None:
        if setup.external:
            # It goes with the next round's messages.
            return
        frame = shortest_form(SetupFrame(setup, self.rounds), base)
        self.meter.setup_bytes += len(frame)
        self._controller.receive(frame)

    def _keep(self, record: Round) -> None:
        self._rounds[record.number] = record
        cited = self.decision_maker.channels[self._channel_name].state_number
        oldest = (
            KeptRound(number, FINISHED if kept.settled and number != cited else UNFINISHED)
            for number, kept in self._rounds.items()
        )
        for number in prunable(oldest, record.number - self._kept_rounds, record.decided_at):
            del self._rounds[number]
            self._controller.drop(number)
        if len(self._waiting) > 4 * len(self._rounds):
            self._waiting = sorted(each for each in self._waiting if each[1] in self._rounds)

    def _settle_through(self, last: int) -> None:
        """A loop can play more rounds in one wait than memory should hold."""
        for number in takewhile(last.__ge__, self._rounds):
            if not (record := self._rounds[number]).settled:
                self._end_wait(record)

    def _settle_due(self, now: float) -> None:
        while self._waiting and self._waiting[0][0] <= now:
            due_at, number = heapq.heappop(self._waiting)
            if (record := self._rounds.get(number)) is None:
                continue
            if record.setup.controller_ends_wait or record.due_at == due_at:
                self._end_wait(record)

    def _end_wait(self, record: Round) -> None:
        if not record.setup.controller_ends_wait:
            self.decision_maker.settle(record)
        elif (served := self._controller.rounds[record.number]).is_open:
            self._deliver(record, served.wait_ends())
