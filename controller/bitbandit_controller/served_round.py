"""One round at the controller: its actions, its rewards, and what to report of them when."""

from dataclasses import dataclass, field

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.link.budgeted import (
    Totals,
    budgeted_reports,
    reward_budget_bytes,
    tally_report,
)
from bitbandit_protocol.link.report_frames import Word, framed
from bitbandit_protocol.link.reports import whole_report, write_reports
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.rewards import check_range, merged, missing_count, new_rewards
from bitbandit_protocol.roster import RoundIds


@dataclass(slots=True)
class Spending:
    """What a round with a budget for its rewards has sent."""

    payload_bytes: int = 0
    # Of the rewards that came after its final reports, and did not fit.
    tally: Totals = field(default_factory=Totals)
    reports: list[bytes] = field(default_factory=list)


@dataclass(slots=True)
class ServedRound:
    """`actions` are positions in `setup.actions`."""

    number: int
    setup: Setup
    frame: bytes
    actions: Integers
    rewards: Floats | None = None
    ids: RoundIds | None = None
    # Whether the decision maker has yet to be told that the wait for rewards is over.
    is_open: bool = True
    spending: Spending = field(default_factory=Spending)

    @property
    def agents(self) -> int:
        return len(self.actions)

    @property
    def wait_seconds(self) -> float:
        """From its first fetch or reward until `wait_ends` is due."""
        return self.setup.reward_wait_seconds / (1 if self.setup.controller_ends_wait else 2)

    def report(self, offered: Floats, final: bool = False) -> list[bytes]:
        """Take rewards, NaN where there is none, and return the reports to send now."""
        setup = self.setup
        check_range(offered, setup.unbounded_rewards, self.ids)
        new = new_rewards(self.rewards, offered, self.ids)
        has_news = missing_count(new) < len(new)
        if not (has_news or final):
            return []
        rewards = merged(self.rewards, new)
        if not setup.controller_ends_wait:
            reports = write_reports(self, new, Word.FINAL if final else Word.MORE_MAY_COME)
            self.rewards, self.is_open = rewards, False
            return reports
        # A round that had no reward at all may have been taken for an outage, so it waits again.
        self.is_open |= has_news and (
            self.rewards is None or missing_count(self.rewards) == len(new)
        )
        self.rewards, is_complete = rewards, not missing_count(rewards)
        if not self.is_open:
            return self._late(new) if has_news else []
        if is_complete and not setup.reward_bits_per_agent:
            self.is_open = False
            return write_reports(self, new, Word.COMPLETE)
        if final or is_complete:
            return self.wait_ends()
        return [] if setup.reward_bits_per_agent else write_reports(self, new)

    def wait_ends(self) -> list[bytes]:
        """On an ordered link this says only that the actions were fetched.

        Otherwise it gives all the rewards, so that whichever part arrives is whole for its agents.
        """
        self.is_open, nothing = False, np.full(self.agents, np.nan)
        if not self.setup.controller_ends_wait:
            return write_reports(self, nothing)
        rewards = nothing if self.rewards is None else self.rewards
        if not self.setup.reward_bits_per_agent:
            return write_reports(self, rewards, Word.FINAL)
        self.spending.reports, self.spending.payload_bytes = budgeted_reports(self, rewards)
        return self.spending.reports

    def _late(self, new: Floats) -> list[bytes]:
        if not self.setup.reward_bits_per_agent:
            return write_reports(self, new)
        spending, report = self.spending, whole_report(self, new)
        payload_bytes = len(report) - len(framed(self, 0))
        is_short = len(report) <= (self.setup.max_frame_bytes or len(report))
        if is_short and spending.payload_bytes + payload_bytes <= reward_budget_bytes(self):
            spending.payload_bytes += payload_bytes
            spending.reports = [*spending.reports, report]
            return [report]
        spending.tally += Totals.of(new)
        return [tally_report(self, spending.tally)]

    def budgeted_again(self) -> list[bytes]:
        """All that was sent within the budget, for a decision maker that may have lost it."""
        tally = self.spending.tally
        return self.spending.reports + ([tally_report(self, tally)] if tally.count else [])
