"""How agents' contexts carry over from one round to the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bitbandit.files.traces import Trace
from bitbandit.simulation.environment import Environment
from bitbandit.theory.persistence import fitted_stay
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid


@dataclass(frozen=True)
class Fleet:
    """Each round an agent keeps its context with chance `stay`, or else draws one by weight.

    A `trace` is replayed instead, and `stay` is then what was measured on it.
    With `one_each`, agent i always has context i.
    """

    stay: float = 0.0
    trace: Trace | None = None
    one_each: bool = False

    @classmethod
    def one_for_each_context(cls) -> Self:
        return cls(stay=1.0, one_each=True)

    @classmethod
    def replaying(cls, trace: Trace, rounds: int | None = None) -> Self:
        """The trace's first `rounds` rounds, or all of it."""
        if rounds and rounds > len(trace.contexts):
            raise Invalid(
                f"{trace.name} has {len(trace.contexts):,} rounds, so it cannot give {rounds:,}; "
                "lower --rounds"
            )
        # Measuring takes a pair of rounds, even if only one is played.
        played = trace.contexts[: rounds and max(2, rounds)]
        return cls(fitted_stay(played[:-1], played[1:]), Trace(trace.name, played))

    def size(self, world: Environment, otherwise: int) -> int:
        """How many agents there are, if the fleet settles that."""
        if self.trace:
            return int(self.trace.contexts.shape[1])
        return len(world.contexts) if self.one_each else otherwise

    def frequencies(self, world: Environment) -> Floats:
        count = len(world.contexts)
        if self.trace:
            seen = self.trace.contexts.ravel()
            return np.bincount(seen, minlength=count) / len(seen)
        return np.full(count, 1 / count) if self.one_each else world.frequencies

    def contexts(
        self, world: Environment, random: np.random.Generator, agents: int
    ) -> Iterator[Integers]:
        """Each round's contexts, drawn only as they are asked for."""
        if self.trace:
            yield from self.trace.contexts
            return
        held = np.arange(agents) if self.one_each else world.draw_contexts(random, agents)
        while True:
            yield held
            drawn = world.draw_contexts(random, agents)
            held = np.where(random.random(agents) < self.stay, held, drawn) if self.stay else drawn

    def __str__(self) -> str:
        if self.trace:
            return f"contexts replayed from {self.trace.name}"
        if self.one_each:
            return "one agent for each context, which never changes"
        if self.stay:
            return f"agents that keep their context with chance {self.stay:g} a round"
        return "fresh contexts in every round"
