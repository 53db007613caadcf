"""From contexts to the rows of a regression."""

from dataclasses import dataclass, field

import numpy as np

from bitbandit_decision_maker.request.features import Features, Term
from bitbandit_protocol.arrays import Floats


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

    def extend(self, features: Features) -> None:
        for place, term in enumerate(features.terms):
            if term not in self.columns:
                self.columns[term] = column = self.width
                if term[1] is None:
                    self.origins[column] = float(features.values[features.places == place].mean())

    def matrix(self, features: Features) -> Floats:
        """Terms with no evidence yet are left out: the intercept is written over them."""
        columns = [*(self.columns.get(term, 0) for term in features.terms), 0]
        origins = np.array([self.origins.get(column, 0.0) for column in columns])
        matrix = np.zeros((len(features), self.width))
        centred = features.values - origins.take(features.places)
        np.put_along_axis(matrix, np.take(columns, features.places), centred, axis=1)
        matrix[:, 0] = 1
        return matrix
