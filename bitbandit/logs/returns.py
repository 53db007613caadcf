"""What a log's ids show about agents that come back."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bitbandit.theory.persistence import fitted_stay
from bitbandit_protocol.arrays import Integers


@dataclass(frozen=True)
class Returns:
    """`rows` is how many rows had an id that an earlier row had too."""

    ids: int
    rows: int
    stay: float

    @classmethod
    def measured(cls, ids: Integers, contexts: Integers) -> Self:
        """Rows are in time order. An id's successive rows are taken as successive rounds.

        An id that is new after the first round counts as a redrawn context, or else a few regulars
        among many visitors would pass for a fleet. The first round ends when an id repeats.
        """
        order = np.argsort(ids, kind="stable")
        same_agent = ids[order[:-1]] == ids[order[1:]]
        before, after = order[:-1][same_agent], order[1:][same_agent]
        if not len(after):
            return cls(len(ids), 0, 0.0)
        returning_share = len(after) / (len(ids) - int(after.min()))
        stay = returning_share * fitted_stay(contexts[before], contexts[after])
        return cls(len(ids) - len(after), len(after), stay)
