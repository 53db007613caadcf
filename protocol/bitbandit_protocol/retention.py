"""Which rounds may be dropped. Both services go by this one rule."""

import math
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

# A few more go with each round than it adds, so that a backlog clears without a long pause.
PRUNED_AT_ONCE = 16
FINISHED, UNFINISHED = -math.inf, math.inf


class KeptRound(NamedTuple):
    number: int
    # The time until which a reward or a frame may still need it, or FINISHED or UNFINISHED.
    needed_until: float


def prunable(oldest_first: Iterable[KeptRound], last_to_go: int, now: float) -> list[int]:
    """The oldest rounds through `last_to_go`, up to the first that is still needed."""
    done = takewhile(lambda r: r.number <= last_to_go and r.needed_until <= now, oldest_first)
    return [each.number for each in done]
