"""When a round's rewards count, and the running totals of those that have."""

from dataclasses import dataclass, field

import numpy as np

from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.round.lift import Lift
from bitbandit_decision_maker.round.outage import Reporting
from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.payloads.uniform_play import held_out
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import check_range, merged, missing_count, new_rewards


@dataclass
class Ledger:
    """Totals move as soon as a reward is accepted. Evidence waits for the whole round.

    Were the first rewards learned at once, a caller who reports clicks first would make whatever
    was played most look perfect.
    """

    rewards_counted: int = 0
    reward_sum: float = 0.0
    lift: Lift = field(default_factory=Lift)
    reporting: Reporting = field(default_factory=Reporting)

    def accept(
        self, record: Round, offered: Floats, settings: Settings, now: float
    ) -> Evidence | None:
        """Take rewards, or with none just the news that the round's actions were fetched."""
        check_range(offered, record.setup.unbounded_rewards, record.ids)
        new = new_rewards(record.rewards, offered, record.ids)
        given = new[~np.isnan(new)] if missing_count(new) else new
        if len(given) and record.was_left_out:
            # Nothing was learned from the round, so its wait can start again.
            record.settled = False
        record.rewards = merged(record.rewards, new)
        self.reward_sum += float(given.sum())
        if record.applied_default is None:
            self.rewards_counted += len(given)
        else:
            self.reward_sum -= record.applied_default * len(given)
        if record.settled:
            self.reporting.reported += len(given)
            return self._evidence(record, new, record.applied_default) if len(given) else None
        if record.due_at is None:
            # The controller tells of a fetch half a wait after it, and a round may arrive late.
            wait = settings.reward_wait_seconds
            record.due_at = max(min(record.decided_at, now) + wait, now + wait / 2)
        complete = len(given) == record.agents or not missing_count(record.rewards)
        return self.settle(record, settings) if complete or record.due_at <= now else None

    def settle(self, record: Round, settings: Settings) -> Evidence:
        rewards = np.full(record.agents, np.nan) if record.rewards is None else record.rewards
        default = settings.default_reward
        record.settled, record.due_at, count = True, None, missing_count(rewards)
        record.rewards = rewards
        is_outage = self.reporting.is_outage(record.agents, record.agents - count)
        if default is not None and count and not is_outage:
            rewards = np.where(np.isnan(rewards), default, rewards)
            record.applied_default = default
            self.rewards_counted += count
            self.reward_sum += default * count
        return self._evidence(record, rewards, None)

    def _evidence(self, record: Round, rewards: Floats, replacing: float | None) -> Evidence:
        setup = record.setup
        if setup.holdout_parts:
            self.lift.add(held_out(setup, record.number, record.agents), rewards, replacing)
        return Evidence.of(
            record.number,
            record.contexts,
            record.actions,
            rewards,
            setup.unbounded_rewards,
            replacing,
        )
