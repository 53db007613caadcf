"""Both ends in one process, with the same frames and reports as the two services."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bitbandit.decision import Decision
from bitbandit.frames import as_contexts
from bitbandit.kept_rounds import UNNAMED, KeptRounds
from bitbandit_decision_maker.analysis.policy_page import policy_page
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.imported import evidence_in
from bitbandit_decision_maker.registry import installed
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_protocol.codes.budget import budget_bytes
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import ContextList
from bitbandit_protocol.link.control import SetupFrame, shortest_form
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards, RewardList
from bitbandit_protocol.roster import IdList

if TYPE_CHECKING:
    from bitbandit.logs.plan_report import Plan

FilePath = str | os.PathLike[str]


class LocalBandit:
    """Takes a bandit's settings as keywords. `clock` gives seconds, for the wait on late rewards.

    `scheme` and `learner` may be your own: see `bitbandit.extend`.
    It is not safe to share between threads.
    """

    def __init__(self, *, clock: Callable[[], float] = time.monotonic, **settings: Any) -> None:
        registry, named = installed().adopting(settings)
        checked = with_seed(Settings.checked(named))
        bandit = self.decision_maker = Bandit(UNNAMED, 0, checked, registry=registry)
        setup = bandit.open_channel(DEFAULT_CONTROLLER, token=0)
        self._kept = KeptRounds(bandit, bandit.channels[DEFAULT_CONTROLLER], clock)
        if "keep_rounds" in named:
            self._kept.most = checked.keep_rounds
        # The rows of each log that it has learned from, by digest.
        self.imported: dict[str, int] = {}
        self._set_up(setup)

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
        from bitbandit import saving

        saving.save(Path(path), name, self._kept, self.imported)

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
        from bitbandit import saving

        if strangers := own_parts.keys() - {"scheme", "learner"}:
            raise Invalid(f"load takes no {min(strangers)}; load the bandit, and then configure it")
        self, registry = cls.__new__(cls), installed().adopting(own_parts)[0]
        self._kept, self.imported = saving.load(Path(path), name, registry, clock)
        self.decision_maker = self._kept.bandit
        # A service's set-up may allow for a link key, or be of an older release.
        self.configure()
        return self

    @property
    def settings(self) -> Settings:
        return self.decision_maker.settings

    @property
    def meter(self) -> Meter:
        """Bytes so far, by layer."""
        return self._kept.channel.meter

    @property
    def rounds(self) -> int:
        return self.decision_maker.rounds

    @property
    def rewards_counted(self) -> int:
        self._kept.settle_due()
        return self.decision_maker.ledger.rewards_counted

    @property
    def reward_sum(self) -> float:
        self._kept.settle_due()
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
        kept = self._kept
        request = RoundRequest.checked(
            as_contexts(contexts), ids, kept.channel.setup.controller, exclude
        )
        now, meter = kept.settle_due(), kept.channel.meter
        kept.make_room()
        payload_bytes_before = meter.payload_bytes
        kept.add(record := self.decision_maker.decide(request, now, kept.unlearned))
        actions, setup = record.actions, record.setup
        if record.ids and request.ids:
            actions = actions.take(record.ids.places(request.ids))
        return Decision(
            record.number,
            actions.astype(np.int64),
            setup.actions,
            record.frame,
            budget_bytes(len(actions), setup.bits_per_agent),
            meter.payload_bytes - payload_bytes_before,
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
        self._kept.reward(round, GivenRewards.checked(rewards, agents, ids, final))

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
        rows = self.decision_maker.warm_start(evidence, self._kept.unlearned)
        self.imported |= dict.fromkeys(request.digests, rows)
        return rows

    def policy(self, offset: int = 0, limit: int = 100) -> dict[str, Any]:
        """What has been learned of each context, as the service's `GET B/policy` gives it."""
        self._kept.settle_due()
        return policy_page(self.decision_maker, self._kept.channel.setup.controller, offset, limit)

    def plan(self, *, agents: int | None = None, stay: float = 0.0) -> "Plan":
        """What each budget would earn, on the evidence so far."""
        from bitbandit.logs.plans import plan_for

        self._kept.settle_due()
        return plan_for(self.decision_maker, agents, stay)

    def record(self, round: int) -> Round:
        """The decision maker's record of a round."""
        return self._kept.record(round)

    def actions_in(self, round: int) -> list[str]:
        """A kept round's actions. With ids, they are in the order that the ids first came."""
        record = self.record(round)
        return record.setup.names_at(record.actions)

    def configure(self, **changes: Any) -> None:
        """Replace settings, keeping what was learned."""
        bandit = self.decision_maker
        bandit.registry, named = bandit.registry.adopting(changes)
        base = self._kept.channel.setup
        if setup := bandit.configure(named, self._kept.unlearned).get(base.controller):
            self._set_up(setup, base)
        if "keep_rounds" in named:
            self._kept.most = self.settings.keep_rounds

    def _set_up(self, setup: Setup, base: Setup | None = None) -> None:
        """With external delivery it goes with the next round's messages, and is metered there."""
        if not setup.external:
            self.meter.setup_bytes += len(shortest_form(SetupFrame(setup, self.rounds), base))
