"""The actions that a caller keeps out of one round."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bitbandit_decision_maker.request.contexts import factorise
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import plain_exclude


@dataclass(frozen=True)
class Exclusions:
    """The distinct lists, and which each agent has. With no `of_agent`, one list is for all."""

    lists: list[tuple[str, ...]]
    of_agent: Integers | None = None

    @classmethod
    def checked(cls, given: Iterable[Any], agents: int) -> Self | None:
        """None if nothing is excluded."""
        values = plain_exclude(given)
        if values and isinstance(values[0], list):
            if len(values) != agents:
                raise Invalid(f"exclude has {len(values)} lists for {agents} agents")
            as_given, of_agent = factorise(list(map(tuple, values)))
            lists, of_given = factorise([tuple(sorted(set(each))) for each in as_given])
            if len(lists) > 1:
                return cls(lists, of_given.take(of_agent))
            values = values[0]
        return cls([tuple(sorted(set(values)))]) if values else None

    def taken(self, agents: Integers) -> Self:
        return self if self.of_agent is None else replace(self, of_agent=self.of_agent.take(agents))

    def by_agent(self, agents: int) -> list[tuple[str, ...]]:
        places = np.zeros(agents, int) if self.of_agent is None else self.of_agent
        return list(map(self.lists.__getitem__, places.tolist()))
