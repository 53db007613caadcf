"""All that a caller asks of one round, whichever way the call came."""

from dataclasses import dataclass

import numpy as np

from bitbandit_decision_maker.request.contexts import Contexts

DEFAULT_CONTROLLER = "default"


@dataclass(frozen=True)
class RoundRequest:
    contexts: Contexts
    controller: str = DEFAULT_CONTROLLER

    def asks_the_same_as(self, other: "RoundRequest") -> bool:
        """By meaning, so that a retry may space or order its JSON in another way."""
        return (
            self.controller == other.controller
            and np.array_equal(self.contexts.of_agent, other.contexts.of_agent)
            and self.contexts.names == other.contexts.names
        )
