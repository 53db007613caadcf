"""How much weight evidence loses with age, under a half-life that may change."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Fading:
    """`periods` has each half-life's first round and its halvings per round, oldest first.

    Past periods are kept, so that a late reward replaces a default at the weight that it now has.
    """

    periods: list[tuple[int, float]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.periods)

    def set_half_life(self, half_life_rounds: float | None, round_number: int) -> None:
        rate = 1 / half_life_rounds if half_life_rounds else 0.0
        if rate != (self.periods[-1][1] if self.periods else 0.0):
            self.periods.append((round_number, rate))

    def weight(self, then: Any, now: Any) -> Any:
        """What is left at round `now` of evidence from round `then`. Either may be an array."""
        halvings: Any = 0.0
        ends = [start for start, _ in self.periods[1:]] + [np.inf]
        for (start, rate), end in zip(self.periods, ends, strict=False):
            halvings = halvings + rate * np.maximum(
                0, np.minimum(now, end) - np.maximum(then, start)
            )
        return 0.5**halvings
