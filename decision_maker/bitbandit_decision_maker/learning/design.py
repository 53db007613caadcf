"""From contexts to the rows of a regression."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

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
        """The column of each of `features.places`, or 0 where the term has none."""
        return np.take([*map(self.columns.get, features.terms, repeat(0)), 0], features.places)

    def matrix(self, features: Features) -> Floats:
        """Terms with no evidence yet are left out: the intercept is written over them."""
        columns, origins = self.term_columns(features), np.zeros(self.width)
        origins[list(self.origins)] = list(self.origins.values())
        matrix = np.zeros((len(features), self.width))
        np.put_along_axis(matrix, columns, features.values - origins.take(columns), axis=1)
        matrix[:, 0] = 1
        return matrix
