"""The actions that a bandit holds evidence of: the live ones, and those most lately retired."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bitbandit_decision_maker.request.features import composed
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.rest.settings import Settings

# This many retired actions are remembered, or as many as are live if that is more.
_KEPT_RETIRED = 256


def places_of(wanted: Sequence[str], known: Sequence[str]) -> Integers:
    """Where each action is in `known`, or -1. Accents may be encoded in either way."""
    places = {composed(name): place for place, name in enumerate(known)}
    exact = {name: place for place, name in enumerate(known)}
    return np.array(
        [exact[n] if n in exact else places.get(composed(n), -1) for n in wanted], np.int32
    )


@dataclass(frozen=True)
class Catalogue:
    """An action's place in `names` is its id in the learner. `retired` is oldest first."""

    names: list[str] = field(default_factory=list)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.names)

    def under(self, settings: Settings) -> Self:
        """With the settings' actions live. Every id stays as it was."""
        names, live = list(dict.fromkeys(self.names + settings.actions)), set(settings.actions)
        retired = [name for name in dict.fromkeys(self.retired + names) if name not in live]
        kept = {name: each for name, each in self.attributes.items() if name not in live}
        return type(self)(names, kept | settings.attributes, retired)

    def forgetting(self, is_short_of_room: bool = False, sparing: Set[str] = frozenset()) -> Self:
        """Without the longest retired actions, or without any."""
        most = 0 if is_short_of_room else max(_KEPT_RETIRED, len(self) - len(self.retired))
        gone = set(self.retired[: max(0, len(self.retired) - most)]) - sparing
        return type(self)(
            [name for name in self.names if name not in gone],
            {name: each for name, each in self.attributes.items() if name not in gone},
            [name for name in self.retired if name not in gone],
        )

    def ids(self, names: Sequence[str]) -> Integers:
        """-1 for an action that has been forgotten."""
        places = {name: place for place, name in enumerate(self.names)}
        return np.array([places.get(name, -1) for name in names], np.int32)
