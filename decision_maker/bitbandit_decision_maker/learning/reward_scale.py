"""The location and scale of all rewards so far, for learners that must suit any units."""

from dataclasses import dataclass
from typing import Self

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_protocol.arrays import Floats

# The square of a smaller one could not be divided by.
_LEAST_DEVIATION = 1e-150


@dataclass
class RewardScale:
    """Sums are about `origin`: the first rewards' mean, or 0 for rewards between 0 and 1."""

    origin: float = 0.0
    count: float = 0.0
    sum: float = 0.0
    squares: float = 0.0

    def add(self, evidence: Evidence) -> None:
        if not self.count:
            self.origin = evidence.origin
        count, total, squares = _totals(evidence.counts, *evidence.about(self.origin))
        self.count += count
        self.sum += total
        self.squares += squares

    @property
    def mean(self) -> float:
        """About `origin`."""
        return self.sum / self.count if self.count else 0.0

    @property
    def deviation(self) -> float:
        variance = self.squares / self.count - self.mean**2 if self.count else 0.0
        deviation = float(variance**0.5) if variance > 0 else abs(self.origin) or 1.0
        return max(deviation, _LEAST_DEVIATION)

    def snapshot(self) -> dict[str, float]:
        return {
            "origin": self.origin,
            "count": self.count,
            "sum": self.sum,
            "squares": self.squares,
        }

    @classmethod
    def restored(cls, saved: dict[str, float]) -> Self:
        return cls(saved["origin"], saved["count"], saved["sum"], saved["squares"])


@kernel
def _totals(counts: Floats, sums: Floats, squares: Floats) -> tuple[float, float, float]:
    return counts.sum(), sums.sum(), squares.sum()
