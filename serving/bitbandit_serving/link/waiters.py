"""Which caller gets which answer. It has no I/O, so that the fault simulation runs it too."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from bitbandit_protocol.errors import Refusal
from bitbandit_serving.storage.outbox import Lane

_MOST_UNCLAIMED = 64
# True if the entries arrived, False if they will go later, or why one was refused for good.
Outcome = bool | Refusal


@dataclass(frozen=True, eq=False)
class Waiter:
    """A request that waits for its entries of the outbox, from `first_id` through `last_id`."""

    lane: Lane
    first_id: int
    last_id: int
    answer: Callable[[Outcome], None]

    def owns(self, entry_id: int) -> bool:
        return self.first_id <= entry_id <= self.last_id


class Waiters:
    def __init__(self) -> None:
        self.by_lane: defaultdict[Lane, list[Waiter]] = defaultdict(list)
        # An entry may be refused before the request that queued it is back from its thread.
        self._unclaimed: deque[tuple[Lane, int, Refusal]] = deque(maxlen=_MOST_UNCLAIMED)

    def add(self, waiter: Waiter) -> None:
        for lane, entry_id, refusal in self._unclaimed:
            if lane == waiter.lane and waiter.owns(entry_id):
                waiter.answer(refusal)
                return
        self.by_lane[waiter.lane].append(waiter)

    def _answer(self, lane: Lane, outcome: Outcome, chosen: Callable[[Waiter], bool]) -> bool:
        waiting = self.by_lane.pop(lane, [])
        if rest := [waiter for waiter in waiting if not chosen(waiter)]:
            self.by_lane[lane] = rest
        for waiter in filter(chosen, waiting):
            waiter.answer(outcome)
        return len(rest) < len(waiting)

    def arrived_below(self, lane: Lane, entry_id: float) -> None:
        self._answer(lane, True, lambda waiter: waiter.last_id < entry_id)

    def link_is_down(self, lane: Lane) -> None:
        self._answer(lane, False, lambda _: True)

    def time_out(self, waiter: Waiter) -> None:
        self._answer(waiter.lane, False, lambda each: each is waiter)

    def awaits(self, lane: Lane, entry_id: int) -> bool:
        return any(waiter.owns(entry_id) for waiter in self.by_lane.get(lane, []))

    def refuse(self, lane: Lane, entry_id: int, refusal: Refusal) -> None:
        if not self._answer(lane, refusal, lambda waiter: waiter.owns(entry_id)):
            self._unclaimed.append((lane, entry_id, refusal))
