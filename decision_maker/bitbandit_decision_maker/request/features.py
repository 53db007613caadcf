"""Contexts given as objects. An object's name is its JSON text with the keys in order.

Strings and booleans are categories, numbers are quantities, and null is left out. Objects with
the same keys are handled a column at a time, which is several times quicker than one by one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_FEATURE_MAGNITUDE, MAX_FEATURES
from bitbandit_protocol.names import as_name

Features = dict[str, Any]
NUMBERS = frozenset({int, float})
_PLAIN = NUMBERS | {str, bool}


class FeatureNames(list[str]):
    """Names just made from objects. If all are alike, `columns` saves parsing them back."""

    columns: dict[str, tuple[Any, ...]] | None = None


def columns_of(
    objects: Sequence[Features],
) -> Iterator[tuple[list[int], dict[str, tuple[Any, ...]]]]:
    """For each set of keys: the positions of the objects that have it, and their values by key."""
    alike = defaultdict(list)
    for position, keys in enumerate(map(tuple, objects)):
        alike[keys].append(position)
    for keys, positions in alike.items():
        values = map(dict.values, map(objects.__getitem__, positions))
        yield positions, dict(zip(keys, zip(*values, strict=True), strict=True))


def _members(key: str, column: Sequence[Any], numeric: bool) -> list[str]:
    """Each value checked, and written as `,"key":value`. A null is the empty string."""
    kinds = set(map(type, column))
    if any(issubclass(kind, np.generic) for kind in kinds):
        column = [value.item() if isinstance(value, np.generic) else value for value in column]
        kinds = set(map(type, column))
    if kinds & NUMBERS:
        if not numeric:
            raise Invalid(
                f'the feature {key!r:.40} is a number, which needs learner "linear"; '
                "send it as a string to make it a category"
            )
        numbers = column if kinds <= NUMBERS else [v for v in column if type(v) in NUMBERS]
        if not sum(map(abs, numbers)) <= MAX_FEATURE_MAGNITUDE and not all(
            abs(v) <= MAX_FEATURE_MAGNITUDE for v in numbers
        ):
            raise Invalid(f"the feature {key!r:.40} is not within ±{MAX_FEATURE_MAGNITUDE:g}")
    if float in kinds:
        # 17.0 and 17 are one value, and must make one name.
        column = [
            int(v) if type(v) is float and v.is_integer() and abs(v) < 2**53 else v for v in column
        ]
    start, plain = f",{to_json(key).decode()}:", NUMBERS | {bool}
    if kinds == {str}:
        written = {value: start + to_json(as_name(value)).decode() for value in set(column)}
        return list(map(written.__getitem__, column))
    if kinds <= plain:
        return (start + to_json(column)[1:-1].decode().replace(",", "\n" + start)).split("\n")
    return [
        "" if v is None else start + to_json(v if type(v) in plain else as_name(v)).decode()
        for v in column
    ]


def names_of_features(objects: Sequence[Features], numeric: bool) -> FeatureNames:
    names = FeatureNames(["{}"] * len(objects))
    for positions, columns in columns_of(objects):
        if len(columns) > MAX_FEATURES:
            raise Invalid(f"a context has {len(columns)} features, and the limit is {MAX_FEATURES}")
        if not all(isinstance(key, str) for key in columns):
            raise Invalid("the names of features must be strings")
        keys = sorted(map(as_name, columns))
        try:
            members = [_members(key, columns[key], numeric) for key in keys]
        except OverflowError:
            raise Invalid(f"a feature is not within ±{MAX_FEATURE_MAGNITUDE:g}") from None
        for position, text in zip(
            positions, map("".join, zip(*members, strict=True)), strict=False
        ):
            names[position] = f"{{{text[1:]}}}"
        if len(positions) == len(objects) and _PLAIN.issuperset(
            map(type, chain(*columns.values()))
        ):
            names.columns = {key: columns[key] for key in keys}
    return names


def columns_of_names(names: list[str]) -> Iterable[tuple[list[int], dict[str, tuple[Any, ...]]]]:
    if isinstance(names, FeatureNames) and names.columns is not None:
        return [(list(range(len(names))), names.columns)]
    return columns_of(list(map(features_of_name, names)))


def respelled(name: str) -> str:
    """If `name` is the JSON of an object, however spaced or ordered, that object's own name."""
    if "" not in (features := features_of_name(name)):
        with suppress(Invalid):
            return names_of_features([features], numeric=True)[0]
    return name


def features_of_name(name: str) -> Features:
    """The object behind a name. Any other name is one categorical feature."""
    if name.startswith("{"):
        with suppress(ValueError):
            features: Features = from_json(name, allow_inf_nan=False)
            return features
    return {"": name}
