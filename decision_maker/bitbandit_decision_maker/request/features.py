"""Contexts given as objects, held as columns of numbers.

Strings and booleans are categories, numbers are quantities, and null or NaN is left out. Text is
composed (Unicode's NFC). An object's name is its JSON text with the keys in order, and is written
only if someone asks for it.
"""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from pydantic_core import from_json, to_json

from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import FeatureColumns, feature_value
from bitbandit_protocol.limits import MAX_CELLS, MAX_FEATURE_MAGNITUDE, MAX_FEATURES
from bitbandit_protocol.names import as_name

FeatureObject = dict[str, Any]
# A quantity is (feature, None), and a category is (feature, value).
Term = tuple[str, str | bool | None]
NO_TERM = -1
_NUMBERS = frozenset({int, float})
# Some rows, and their values by feature, in order.
_Block = tuple[slice | Integers, list[tuple[str, Any]]]


@dataclass(frozen=True, eq=False)
class Features:
    """A row for each context, which lists its terms in the order of their features' names.

    `places` are positions in `terms`, and short rows end with NO_TERM. `values` holds each
    quantity, and 1 for a category.
    """

    terms: list[Term]
    places: Integers
    values: Floats

    def __len__(self) -> int:
        return len(self.places)

    @classmethod
    def of_objects(cls, objects: Sequence[FeatureObject]) -> Self:
        return cls._built(len(objects), max(map(len, objects), default=0), _columns(objects))

    @classmethod
    def of_columns(cls, table: FeatureColumns) -> Self:
        columns = _in_order(table.columns, table.columns.values())
        _check_size(table.rows, len(columns))
        if columns and all(isinstance(each, np.ndarray) for _, each in columns):
            values = np.array([each for _, each in columns], np.float64).T
            if np.abs(values).max() <= MAX_FEATURE_MAGNITUDE:
                places = np.arange(len(columns), dtype=np.int32)[None].repeat(table.rows, axis=0)
                return cls(
                    [(name, None) for name, _ in columns], places, np.add(values, 0.0, order="C")
                )
        return cls._built(table.rows, len(columns), [(slice(None), columns)])

    @classmethod
    def _built(cls, count: int, width: int, blocks: Iterable[_Block]) -> Self:
        _check_size(count, width)
        terms: dict[Term, int] = {}
        places = np.full((count, width), NO_TERM, np.int32)
        values = np.zeros(places.shape)
        for rows, columns in blocks:
            for index, (feature, column) in enumerate(columns):
                places[rows, index], values[rows, index] = _encoded(feature, column, terms)
        if (gaps := places == NO_TERM).any():
            order = gaps.argsort(axis=1, kind="stable")
            places, values = (
                np.take_along_axis(places, order, 1),
                np.take_along_axis(values, order, 1),
            )
        # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
        return cls(list(terms), places, values + 0.0)

    @classmethod
    def of_names(cls, names: Sequence[str]) -> Self:
        objects = list(map(object_of_name, names))
        try:
            return cls.of_objects(objects)
        except Invalid:
            # Some name only looks like an object of features.
            pairs = zip(names, objects, strict=True)
            return cls.of_objects([each if is_valid(each) else {"": n[:64]} for n, each in pairs])

    def take(self, rows: Integers) -> Self:
        return type(self)(self.terms, self.places[rows], self.values[rows])

    @cached_property
    def holds_quantity(self) -> Flags:
        """Where in `values` there is a quantity."""
        by_term = np.array([category is None for _, category in self.terms] + [False])
        return by_term.take(self.places)

    def column(self, feature: str) -> list[Any]:
        """Each context's value of one feature, or None."""
        is_own = np.array([name == feature for name, _ in self.terms] + [False]).take(self.places)
        (rows, places), values = is_own.nonzero(), np.full(len(self), None)
        categories = np.array([category for _, category in self.terms], object)
        own = categories.take(self.places[rows, places])
        values[rows] = np.where(self.holds_quantity[rows, places], self.values[rows, places], own)
        column: list[Any] = values.tolist()
        return column

    @property
    def quantity_names(self) -> list[str]:
        return [feature for feature, category in self.terms if category is None]

    @cached_property
    def hashes(self) -> Integers:
        """Two rows, by term: its hash, and its feature's. They are the same in every process."""
        return _hashes(tuple(self.terms))

    @cached_property
    def fingerprints(self) -> Integers:
        """A hash of each context, which stands for it as its name would, and is quicker to make."""
        return _fingerprints(self.hashes[0], self.places, self.values.view(np.int64))

    def names(self) -> list[str]:
        starts = [
            b",%b:%b" % (to_json(feature), b"" if category is None else to_json(category))
            for feature, category in self.terms
        ]
        members = np.array([*starts, b""], object).take(self.places)
        if numbers := self.values[self.holds_quantity].tolist():
            # 17.0 and 17 are one value, and make one name.
            shown = [int(v) if v.is_integer() and abs(v) < 2**53 else v for v in numbers]
            members[self.holds_quantity] += np.array(to_json(shown)[1:-1].split(b","), object)
        return [f"{{{b''.join(row)[1:].decode()}}}" for row in members.tolist()]


@lru_cache(maxsize=2**16)
def _hash(term: Term) -> int:
    """Odd, so that a product of two loses no bits."""
    return int.from_bytes(hashlib.blake2b(to_json(term), digest_size=8).digest(), signed=True) | 1


@lru_cache(maxsize=4)
def _hashes(terms: tuple[Term, ...]) -> Integers:
    """NO_TERM has 0."""
    features = [_hash((feature, None)) for feature, _ in terms]
    return np.array([[*map(_hash, terms), 0], [*features, 0]], np.int64)


@kernel
def mixed(number: int) -> int:
    """An odd hash of a 64-bit number."""
    for _ in range(2):
        number = (number ^ number >> 32) * 0x2545F4914F6CDD1D
    return number | 1


@kernel
def _fingerprints(term_hashes: Integers, places: Integers, value_bits: Integers) -> Integers:
    fingerprints = np.zeros(len(places), np.int64)
    for row in range(len(places)):
        for column in range(places.shape[1]):
            place = places[row, column]
            if place != NO_TERM:
                fingerprints[row] += mixed(term_hashes[place] + mixed(value_bits[row, column]))
    return fingerprints


def _check_size(count: int, width: int) -> None:
    if width > MAX_FEATURES:
        raise Invalid(f"a context has {width} features, and the limit is {MAX_FEATURES}")
    if count * width > MAX_CELLS:
        raise Invalid(f"contexts times the most features that one has is over {MAX_CELLS}")


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _columns(objects: Sequence[FeatureObject]) -> Iterator[_Block]:
    """A block for each set of keys."""
    alike = defaultdict(list)
    for position, keys in enumerate(map(tuple, objects)):
        alike[keys].append(position)
    for keys, positions in alike.items():
        columns = zip(*map(dict.values, map(objects.__getitem__, positions)), strict=True)
        yield slice(None) if len(alike) == 1 else np.array(positions), _in_order(keys, columns)


def _in_order(keys: Iterable[object], columns: Iterable[Any]) -> list[tuple[str, Any]]:
    named = {composed(as_name(key)): column for key, column in zip(keys, columns, strict=True)}
    return sorted(named.items())


def _encoded(feature: str, column: Any, terms: dict[Term, int]) -> tuple[Any, Any]:
    """One feature's places and values. New terms are added to `terms`."""
    kinds = {float} if isinstance(column, np.ndarray) else set(map(type, column))
    if kinds == {str} or kinds == {bool}:
        found = {v: terms.setdefault(_term(feature, v), len(terms)) for v in dict.fromkeys(column)}
        return list(map(found.__getitem__, column)), 1.0
    if kinds <= _NUMBERS:
        with suppress(OverflowError):
            return _quantities(feature, np.asarray(column, np.float64), terms)
    column = [feature_value(feature, value) for value in column]
    places = [
        NO_TERM if value is None else terms.setdefault(_term(feature, value), len(terms))
        for value in column
    ]
    return places, [value if type(value) in _NUMBERS else value is not None for value in column]


def _term(feature: str, value: object) -> Term:
    if type(value) in _NUMBERS:
        return feature, None
    return feature, value if isinstance(value, bool) else composed(as_name(value))


def _quantities(feature: str, numbers: Floats, terms: dict[Term, int]) -> tuple[Any, Any]:
    if np.abs(numbers).max() <= MAX_FEATURE_MAGNITUDE:
        return terms.setdefault((feature, None), len(terms)), numbers
    if (missing := np.isnan(numbers)).all():
        return NO_TERM, 0.0
    feature_value(feature, np.abs(numbers[~missing]).max())
    place = terms.setdefault((feature, None), len(terms))
    return np.where(missing, NO_TERM, place), np.where(missing, 0, numbers)


def is_valid(features: FeatureObject) -> bool:
    with suppress(Invalid):
        Features.of_objects([features])
        return True
    return False


def respelled(name: str) -> str:
    """The one spelling of a name. That of an object's JSON, however spaced, is the object's own."""
    features = object_of_name(name)
    if "" in features or not is_valid(features):
        return composed(name)
    return Features.of_objects([features]).names()[0]


def all_respelled(names: list[str]) -> list[str]:
    text = "\n".join(names)
    if "{" not in text and unicodedata.is_normalized("NFC", text):
        return names
    objects = list(map(object_of_name, names))
    with suppress(Invalid):
        own = iter(Features.of_objects([each for each in objects if "" not in each]).names())
        pairs = zip(names, objects, strict=True)
        return [composed(name) if "" in each else next(own) for name, each in pairs]
    return list(map(respelled, names))


def object_of_name(name: str) -> FeatureObject:
    """The object behind a name. Any other name is one category of a feature with no name."""
    if name.startswith("{"):
        with suppress(ValueError):
            features: FeatureObject = from_json(name, allow_inf_nan=False)
            return features
    return {"": name}
