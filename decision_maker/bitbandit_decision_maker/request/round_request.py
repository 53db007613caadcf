"""All that a caller asks of one round, whichever way the call came."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.exclusions import Exclusions
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import ContextList
from bitbandit_protocol.roster import IdList, checked_ids

DEFAULT_CONTROLLER = "default"


@dataclass(slots=True)
class RoundRequest:
    contexts: Contexts
    controller: str = DEFAULT_CONTROLLER
    ids: list[str] | None = None
    exclusions: Exclusions | None = None

    @classmethod
    def checked(
        cls,
        given: ContextList,
        given_ids: IdList | None = None,
        controller: str = DEFAULT_CONTROLLER,
        exclude: Iterable[Any] | None = None,
    ) -> "RoundRequest":
        contexts, ids = (
            Contexts.checked(given),
            None if given_ids is None else checked_ids(given_ids),
        )
        if ids is not None and len(ids) != len(contexts):
            raise Invalid(f"there are {len(ids)} ids for {len(contexts)} contexts")
        exclusions = None if exclude is None else Exclusions.checked(exclude, len(contexts))
        return cls(contexts, controller, ids, exclusions)

    def asks_the_same_as(self, other: "RoundRequest") -> bool:
        """By meaning, so that a retry may space or order its JSON in another way."""
        return (self.controller, self._by_agent()) == (other.controller, other._by_agent())

    def _by_agent(self) -> object:
        agents, asked = len(self.contexts), list[object](self.contexts.agent_names())
        if self.exclusions:
            asked = list(zip(asked, self.exclusions.by_agent(agents), strict=True))
        return dict(zip(self.ids, asked, strict=True)) if self.ids else asked
