"""Telling an outage from a run of failures, when a round's wait ends with no reward at all."""

import math
from dataclasses import dataclass

# Silence is an outage if its chance, at the rate at which rewards have been coming, is under this.
_UNLIKELY = 0.01
# The rate is taken over about this many rounds. Silent ones count too, so in the end a long enough
# silence is believed.
_MEMORY_ROUNDS = 64


@dataclass
class Reporting:
    """Agents of the rounds that settled lately, and how many of them were given a reward."""

    agents: float = 0.0
    reported: float = 0.0
    # Whether the last round to settle was an outage, and whether the last other one was whole.
    in_outage: bool = False
    reports_all: bool = False

    def count_settled(self, agents: int, reported: int) -> bool:
        """Take in a round whose wait is over. Returns whether it was an outage."""
        # The negative binomial's chance of none, which allows for doubt about the rate itself.
        surprise = self.reported * math.log1p(agents / self.agents) if self.agents else 0.0
        self.in_outage = not reported and surprise > -math.log(_UNLIKELY)
        if not self.in_outage:
            self.reports_all = reported == agents
        kept = 1 - 1 / _MEMORY_ROUNDS
        self.agents, self.reported = kept * self.agents + agents, kept * self.reported + reported
        return self.in_outage

    @property
    def may_hide_failures(self) -> bool:
        """For a caller who reports only successes, silence may also mean that an action died."""
        return self.in_outage and not self.reports_all
