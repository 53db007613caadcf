"""Places in the learner that are spoken for by rounds whose rewards have not reached it yet."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from bitbandit_decision_maker.learning.learner import Learner
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.errors import Invalid

# Gives the contexts of each kept round that the learner has yet to learn from.
Waiting = Callable[[], Iterable[ContextTable]]


@dataclass
class Room:
    """`reserved` is never too low. It is made exact, by reading the rounds, only near the limit."""

    reserved: int = 0
    _counted: set[Hashable] = field(default_factory=set)

    def reserve(
        self, learner: Learner, contexts: ContextTable, action_count: int, waiting: Waiting
    ) -> None:
        learner.check_room(contexts, action_count)
        newcomers, free = learner.newcomers(contexts), max(0, learner.free_places(action_count))
        if len(contexts) and newcomers <= self._counted:
            return
        if self.reserved + len(newcomers - self._counted) > free:
            self._counted = set()
            for table in waiting():
                self._counted |= learner.newcomers(table)
            self.reserved = len(self._counted)
        new = newcomers - self._counted
        if self.reserved + len(new) > free:
            raise Invalid(
                f"with {action_count} actions the learner has room for {free} more contexts or "
                f"categories; rounds that wait for rewards bring {self.reserved}, "
                f"and this call {len(new)} more"
            )
        self._counted |= new
        self.reserved += len(new)
