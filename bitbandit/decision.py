"""What `decide` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bitbandit_protocol.arrays import Integers


@dataclass(frozen=True)
class Decision:
    """One round. `action_indices` are positions in `choices`, the live actions at the time."""

    round: int
    action_indices: Integers
    choices: Sequence[str] = field(repr=False)
    frame: bytes
    budget_bytes: int
    payload_bytes: int

    @cached_property
    def actions(self) -> list[str]:
        """One action name for each agent, in the order of the contexts."""
        names: list[str] = np.array(self.choices, object).take(self.action_indices).tolist()
        return names

    @property
    def frame_bytes(self) -> int:
        return len(self.frame)
