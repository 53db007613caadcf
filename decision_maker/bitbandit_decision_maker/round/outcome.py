"""What has become of each agent's reward in one round."""

from dataclasses import dataclass, field

import numpy as np

from bitbandit_decision_maker.kernels import exact_kernel
from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.link.budgeted import Totals

# An agent's marks. Its wait is over; the learner has its reward, or the default; its reward was
# rounded to fit a budget; the budget had no room to say anything of it.
OVER, TAUGHT, ROUNDED, LEFT_OUT = (np.uint8(1 << place) for place in range(4))
# The key in `Outcome.exact` of the rewards that came too late for the budget.
TALLY = -1
_SUMMED_AT_ONCE = 256


@dataclass(slots=True)
class Outcome:
    """`rewards` has NaN for an agent with none. `default` is what those counted as, if they did."""

    rewards: Floats
    marks: Integers
    default: float | None = None
    # Whether the decision maker's own clock may end the wait with defaults.
    is_timed: bool = True
    # By its first agent: the true totals of each stretch whose rewards were rounded.
    exact: dict[int, Totals] = field(default_factory=dict)

    @classmethod
    def of(cls, rewards: Floats, settled: bool = False, default: float | None = None) -> "Outcome":
        """One whose agents all wait together."""
        marks = np.zeros(len(rewards), np.uint8)
        if settled:
            marks[:] = OVER | TAUGHT * (~np.isnan(rewards) | (default is not None))
        return cls(rewards, marks, default)

    def has(self, mark: np.uint8) -> Flags:
        flags: Flags = self.marks & mark != 0
        return flags

    @property
    def defaulted(self) -> Flags:
        flags: Flags = self.has(TAUGHT) & np.isnan(self.rewards)
        return flags

    @property
    def given(self) -> Totals:
        """The rewards that were really given, before any rounding."""
        values, unknown = self.rewards, np.isnan(self.rewards)
        if self.exact:
            unknown |= self.has(ROUNDED)
        if np.count_nonzero(unknown):
            values = values[~unknown]
        return sum(self.exact.values(), Totals(len(values), total(values)))

    @property
    def default_count(self) -> int:
        if self.default is None:
            return 0
        if self.exact:
            return max(0, int(np.count_nonzero(self.has(OVER))) - self.given.count)
        return int(np.count_nonzero(self.defaulted))

    @property
    def taught_default(self) -> float | None:
        """Nothing says whose the tallied rewards are, so those who took the default share them."""
        if self.default is None or not (tally := self.exact.get(TALLY)):
            return self.default
        excess = tally.sum - tally.count * self.default
        return self.default + excess / (self.default_count + tally.count)

    @property
    def counted(self) -> Totals:
        defaults = self.default_count
        return self.given + Totals(defaults, defaults * (self.default or 0))


@exact_kernel
def total(rewards: Floats) -> float:
    """A block at a time, so that a long sum loses little to rounding."""
    whole = 0.0
    for start in range(0, len(rewards), _SUMMED_AT_ONCE):
        whole += rewards[start : start + _SUMMED_AT_ONCE].sum()
    return whole
