"""Contexts given as objects. An object's name is its JSON text with the keys in order.

Strings and booleans are categories, numbers are quantities, and null is left out. Objects with
the same keys are handled a column at a time, which is several times quicker than one by one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from protocol.errors import Invalid
from protocol.limits import MAX_FEATURE_MAGNITUDE, MAX_FEATURES
from protocol.names import as_name

Features = dict[str, Any]
NUMBERS = frozenset({int, float})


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


def _checked(key: str, column: Sequence[Any], numeric: bool) -> Sequence[Any]:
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
    if others := kinds - NUMBERS - {bool, type(None)}:
        for value in set(column) if kinds == {str} else (v for v in column if type(v) in others):
            as_name(value)
    return column


def names_of_features(objects: Sequence[Features], numeric: bool) -> list[str]:
    names = ["{}"] * len(objects)
    for positions, columns in columns_of(objects):
        if len(columns) > MAX_FEATURES:
            raise Invalid(f"a context has {len(columns)} features, and the limit is {MAX_FEATURES}")
        if not all(isinstance(key, str) for key in columns):
            raise Invalid("the names of features must be strings")
        keys = sorted(map(as_name, columns))
        try:
            checked = [_checked(key, columns[key], numeric) for key in keys]
        except OverflowError:
            raise Invalid(f"a feature is not within ±{MAX_FEATURE_MAGNITUDE:g}") from None
        has_nulls = any(None in column for column in checked)
        for position, row in zip(positions, zip(*checked, strict=True), strict=False):
            pairs = zip(keys, row, strict=True)
            features = {k: v for k, v in pairs if v is not None} if has_nulls else dict(pairs)
            names[position] = to_json(features).decode()
    return names


def features_of_name(name: str) -> Features:
    """The object behind a name. Any other name is one categorical feature."""
    if name.startswith("{"):
        with suppress(ValueError):
            features: Features = from_json(name, allow_inf_nan=False)
            return features
    return {"": name}
