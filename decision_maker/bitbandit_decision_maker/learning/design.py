"""From contexts to the rows of a regression."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.features import Features, Term
from bitbandit_protocol.arrays import Floats, Integers


@dataclass
class Design:
    """Column 0 is the intercept. A quantity is held less the mean of its first values.

    That keeps sums precise whatever its offset, and is what a context that lacks it counts as.
    """

    columns: dict[Term, int] = field(default_factory=dict)
    origins: dict[int, float] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return len(self.columns) + 1

    def width_with(self, features: Features) -> int:
        return self.width + sum(term not in self.columns for term in features.terms)

    def extend(self, features: Features, places: Iterable[int]) -> None:
        """Give a column to each term at these places of `features.terms`, if it has none."""
        for place in places:
            term = features.terms[place]
            if term not in self.columns:
                self.columns[term] = column = self.width
                if term[1] is None:
                    self.origins[column] = float(features.values[features.places == place].mean())

    def term_columns(self, features: Features) -> Integers:
        """The column of each of `features.terms` and then of NO_TERM, or 0 if it has none."""
        return np.array([*map(self.columns.get, features.terms, repeat(0)), 0], np.int32)

    def matrix(self, features: Features) -> Floats:
        """Terms with no evidence yet are left out: the intercept is written over them."""
        origins = np.array(list(map(self.origins.get, range(self.width), repeat(0.0))))
        return _matrix(self.term_columns(features), origins, features.places, features.values)


@kernel
def _matrix(columns: Integers, origins: Floats, places: Integers, values: Floats) -> Floats:
    matrix = np.zeros((len(places), len(origins)))
    for row in range(len(places)):
        for index in range(places.shape[1]):
            column = columns[places[row, index]]
            matrix[row, column] = values[row, index] - origins[column]
        matrix[row, 0] = 1
    return matrix
