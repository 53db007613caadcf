"""From contexts to the rows of a regression."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bitbandit_decision_maker.request.features import NUMBERS, columns_of_names
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.limits import MAX_FEATURE_MAGNITUDE

# A quantity is (feature, None), and a category is (feature, value).
Term = tuple[str, str | bool | None]


class _Entries(NamedTuple):
    """Parallel arrays: a context, a position in `terms`, and that term's value there."""

    terms: list[Term]
    contexts: Integers
    places: Integers
    values: Floats


def _category(value: Any) -> str | bool | None:
    """None for a quantity. A name that only looks like an object may hold anything."""
    if type(value) in NUMBERS and abs(value) <= MAX_FEATURE_MAGNITUDE:
        return None
    return value if isinstance(value, str | bool) else str(value)


def _entries(names: list[str]) -> _Entries:
    terms: dict[Term, int] = {}
    contexts: list[int] = []
    places: list[int] = []
    values: list[float] = []
    for positions, columns in columns_of_names(names):
        contexts += positions * len(columns)
        for key, column in columns.items():
            kinds = set(map(type, column))
            if kinds <= NUMBERS and max(max(column), -min(column)) <= MAX_FEATURE_MAGNITUDE:
                places += [terms.setdefault((key, None), len(terms))] * len(column)
                values += column
                continue
            categories = column if kinds == {str} else list(map(_category, column))
            found = {c: terms.setdefault((key, c), len(terms)) for c in dict.fromkeys(categories)}
            places += map(found.__getitem__, categories)
            if None in found:
                values += [v if c is None else 1.0 for v, c in zip(column, categories, strict=True)]
            else:
                values += [1.0] * len(column)
    arrays = (np.fromiter(each, np.intp, len(each)) for each in (contexts, places))
    return _Entries(
        list(terms), next(arrays), next(arrays), np.fromiter(values, float, len(values))
    )


@dataclass
class Design:
    """Column 0 is the intercept. A quantity is held less the mean of its first values.

    That keeps sums precise whatever its offset, and is what a context that lacks it counts as.
    """

    columns: dict[Term, int] = field(default_factory=dict)
    origins: dict[int, float] = field(default_factory=dict)
    _latest: tuple[list[str], _Entries] | None = None

    def _entries(self, names: list[str]) -> _Entries:
        """A round asks three times: for room, for scores, and to learn."""
        if self._latest is None or self._latest[0] != names:
            self._latest = names, _entries(names)
        return self._latest[1]

    @property
    def width(self) -> int:
        return len(self.columns) + 1

    def width_with(self, names: list[str]) -> int:
        return self.width + sum(term not in self.columns for term in self._entries(names).terms)

    def extend(self, names: list[str]) -> None:
        entries = self._entries(names)
        for place, term in enumerate(entries.terms):
            if term not in self.columns:
                self.columns[term] = column = self.width
                if term[1] is None:
                    self.origins[column] = float(entries.values[entries.places == place].mean())

    def matrix(self, names: list[str]) -> Floats:
        """Terms with no evidence yet are left out: the intercept is written over them."""
        terms, contexts, places, values = self._entries(names)
        columns = [self.columns.get(term, 0) for term in terms]
        origins = np.array([self.origins.get(column, 0.0) for column in columns])
        matrix = np.zeros((len(names), self.width))
        matrix[contexts, np.array(columns, np.intp)[places]] = values - origins[places]
        matrix[:, 0] = 1
        return matrix
