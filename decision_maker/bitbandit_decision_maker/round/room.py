"""Room in the learner that is spoken for by rounds whose rewards have not reached it yet."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from bitbandit_decision_maker.learning.learner import Learner, Space
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.errors import Invalid

# Gives the contexts of each kept round that the learner has yet to learn from.
Waiting = Callable[[], Iterable[ContextTable]]


@dataclass
class Room:
    """`reserved` is never too low. It is made exact, by reading the rounds, only near a limit."""

    reserved: Space = field(default_factory=Space)
    _counted: set[Hashable] = field(default_factory=set)

    def reserve(
        self, learner: Learner, contexts: ContextTable, action_count: int, waiting: Waiting
    ) -> None:
        learner.check_room(contexts, action_count)
        newcomers = learner.newcomers(contexts)
        if newcomers <= self._counted and len(contexts.given):
            return
        free = learner.free_space(action_count)
        if not (needed := self._with(newcomers)).fits(free):
            counted: set[Hashable] = set()
            for table in waiting():
                counted |= learner.newcomers(table)
            self.reserved, self._counted = Space(), set()
            self.reserved, self._counted = self._with(counted), counted
            needed = self._with(newcomers)
        if not needed.fits(free):
            raise Invalid(
                f"with {action_count} actions the learner has room for {max(0, free.places)} more "
                f"contexts or categories, and {max(0, free.characters)} characters of names; "
                f"this call and the rounds that wait for rewards bring {needed.places}, "
                f"and {needed.characters}"
            )
        self.reserved = needed
        self._counted |= newcomers

    def _with(self, newcomers: set[Hashable]) -> Space:
        new = newcomers - self._counted
        characters = sum(len(each) for each in new if isinstance(each, str))
        return Space(self.reserved.places + len(new), self.reserved.characters + characters)
