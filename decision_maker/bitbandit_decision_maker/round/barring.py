"""Actions that a context must never get."""

from collections import defaultdict
from itertools import repeat

import numpy as np

from bitbandit_decision_maker.request.features import respelled
from bitbandit_protocol.arrays import Flags
from bitbandit_protocol.rest.settings import Settings


class Barring:
    def __init__(self, settings: Settings) -> None:
        places = {name: place for place, name in enumerate(settings.actions)}
        barred: defaultdict[str, list[int]] = defaultdict(list)
        for context, names in settings.barred.items():
            for spelling in dict.fromkeys((context, respelled(context))):
                barred[spelling] += [places[name] for name in names]
        self._row_of = {context: row for row, context in enumerate(barred, 1)}
        self._table = np.zeros((len(barred) + 1, len(places)), np.bool_)
        for row, actions in enumerate(barred.values(), 1):
            self._table[row, actions] = True

    def mask(self, names: list[str]) -> Flags:
        """Context by live action: true where it is barred."""
        mask: Flags = self._table[list(map(self._row_of.get, names, repeat(0)))]
        return mask
