"""Noticing that the wall clock was set back, so that waits begun before then still end on time."""

import math

# Threads read the clock in one order and report it in another.
_SLACK_SECONDS = 1


class ClockWatch:
    def __init__(self) -> None:
        # The clock may have been set back while the service was down.
        self._latest = math.inf

    def note(self, now: float) -> None:
        """Call this whenever a wait begins."""
        self._latest = max(self._latest, now)

    def horizon(self, now: float) -> float:
        """The time through which waits need a look: now, or all of them if the clock went back."""
        went_back, self._latest = now < self._latest - _SLACK_SECONDS, now
        return math.inf if went_back else now
