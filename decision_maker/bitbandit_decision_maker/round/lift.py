"""How much more the policy earns than the holdout."""

from dataclasses import dataclass, field

import numpy as np

from bitbandit_protocol.arrays import Flags, Floats

Z_95 = 1.959964


@dataclass
class Lift:
    """Each side holds a count, a sum and a sum of squares of reward - `origin`."""

    origin: float | None = None
    policy: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    holdout: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])

    def add(self, held: Flags, rewards: Floats, replacing: float | None) -> None:
        given = ~np.isnan(rewards)
        if not given.any():
            return
        if self.origin is None:
            self.origin = float(rewards[given].mean())
        for side, members in ((self.policy, ~held), (self.holdout, held)):
            values = rewards[members & given] - self.origin
            for power in range(3):
                side[power] += float((values**power).sum())
                if replacing is not None:
                    side[power] -= len(values) * (replacing - self.origin) ** power

    def summary(self) -> dict[str, float] | None:
        """The difference in mean reward with Welch's 95% interval, once both sides have two."""
        if self.origin is None or min(self.policy[0], self.holdout[0]) < 2:
            return None
        means, variance = [], 0.0
        for count, total, squares in (self.policy, self.holdout):
            means.append(total / count)
            variance += max(0, squares - total**2 / count) / (count - 1) / count
        lift, margin = means[0] - means[1], Z_95 * variance**0.5
        return {
            "policy_mean": self.origin + means[0],
            "holdout_mean": self.origin + means[1],
            "holdout_rewards": self.holdout[0],
            "lift": lift,
            "low": lift - margin,
            "high": lift + margin,
        }
