"""All that a caller asks of one round, whichever way the call came."""

from dataclasses import dataclass

import numpy as np

from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import ContextList
from bitbandit_protocol.roster import IdList, checked_ids

DEFAULT_CONTROLLER = "default"


@dataclass(frozen=True)
class RoundRequest:
    contexts: Contexts
    controller: str = DEFAULT_CONTROLLER
    ids: list[str] | None = None

    @classmethod
    def checked(
        cls, contexts: ContextList, ids: IdList | None = None, controller: str = DEFAULT_CONTROLLER
    ) -> "RoundRequest":
        request = cls(
            Contexts.checked(contexts), controller, None if ids is None else checked_ids(ids)
        )
        if request.ids is not None and len(request.ids) != len(request.contexts):
            raise Invalid(f"there are {len(request.ids)} ids for {len(request.contexts)} contexts")
        return request

    def asks_the_same_as(self, other: "RoundRequest") -> bool:
        """By meaning, so that a retry may space or order its JSON in another way."""
        if self.ids or other.ids:
            return (self.controller, self._by_id()) == (other.controller, other._by_id())
        return (
            self.controller == other.controller
            and np.array_equal(self.contexts.of_agent, other.contexts.of_agent)
            and self.contexts.names == other.contexts.names
        )

    def _by_id(self) -> dict[str, str]:
        return dict(zip(self.ids or (), self.contexts.agent_names(), strict=False))
