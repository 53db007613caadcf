"""The forms in which a caller may give contexts, and what a feature's value may be."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_FEATURE_MAGNITUDE, MAX_FEATURES
from bitbandit_protocol.names import as_name, as_names
from bitbandit_protocol.plain import plain, scalar

Value = str | bool | int | float | None


@dataclass(frozen=True)
class FeatureColumns:
    """A table of contexts. A column of numbers may be an array, with NaN where it has none."""

    rows: int
    columns: dict[str, list[Any] | Floats]

    def __len__(self) -> int:
        return self.rows

    def objects(self) -> list[dict[str, Any]]:
        lists = [
            each if isinstance(each, list) else each.tolist() for each in self.columns.values()
        ]
        if not lists:
            return [{}] * self.rows
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*lists, strict=True)]


ContextList = Iterable[Any] | FeatureColumns


def feature_value(feature: str, value: object) -> Value:
    """None and NaN are missing."""
    value = scalar(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return as_name(value)
    if not isinstance(value, int | float):
        raise Invalid(
            f"the feature {feature!r:.40} is of the type {type(value).__name__}; "
            "give text, a number or a boolean"
        )
    if abs(value) > MAX_FEATURE_MAGNITUDE:
        raise Invalid(f"the feature {feature!r:.40} is not within ±{MAX_FEATURE_MAGNITUDE:g}")
    return None if math.isnan(value) else value


def plain_contexts(values: list[Any]) -> list[Any]:
    """Names and objects, one by one. A refusal gives the place of the first that is neither."""
    contexts: list[Any] = []
    try:
        contexts.extend(map(plain_context, values))
    except Invalid as error:
        raise Invalid(f"contexts[{len(contexts)}]: {error}") from None
    return contexts


def plain_context(value: object) -> str | dict[str, Value]:
    if not isinstance(value, Mapping):
        return as_name(value)
    if len(value) > MAX_FEATURES:
        raise Invalid(f"a context has {len(value)} features, and the limit is {MAX_FEATURES}")
    return {as_name(key): feature_value(key, each) for key, each in value.items()}


def is_plain(values: list[Any]) -> bool:
    """Whether JSON would carry these as they are. It is far quicker than `plain_contexts`."""
    if (kinds := set(map(type, values))) != {dict}:
        return kinds <= {str, int}
    keys = set(map(type, chain.from_iterable(values)))
    held = set(map(type, chain.from_iterable(map(dict.values, values))))
    return keys <= {str} and held <= {str, bool, int, float, type(None)}


def plain_exclude(given: Iterable[Any]) -> list[Any]:
    """Names for all agents, or a list of names for each."""
    if type(given) is list and set(map(type, given)) == {list}:
        # In bulk, which is quick, but cannot say where a fault is.
        with suppress(Invalid):
            names = as_names(listed := list(chain.from_iterable(given)), "exclude")
            if set(map(type, listed)) <= {str}:
                return given
            return list(map(list, map(partial(islice, iter(names)), map(len, given))))
    values = plain(given, "exclude")
    if not isinstance(values, list):
        raise Invalid("exclude must be a list of actions, or such a list for each agent")
    # A gap in a series of lists is NaN.
    values = [[] if each is None or each != each else each for each in values]
    if not any(isinstance(each, list) for each in values):
        return as_names(values, "exclude")
    return [as_names(each, f"exclude[{agent}]") for agent, each in enumerate(values)]
