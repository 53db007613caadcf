"""Actions that a context must never get.

A key that is an object's JSON matches every context that has those features, and a null in it
matches those that lack the feature. Where types differ, as in 17 and "17", the bar holds.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.request.features import composed, is_valid, object_of_name, respelled
from bitbandit_decision_maker.request.vocabulary import as_json, typed_spelling
from bitbandit_protocol.arrays import Flags
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.rest.settings import Settings

Values = tuple[Any, ...]
# By loose values: each key's own values, and its row.
Rules = dict[Values, list[tuple[Values, int]]]


def check_bars(settings: Settings, old: dict[str, list[str]], known: Collection[str]) -> None:
    """A slip in a bar must not pass unseen. What was barred before may have been retired since."""
    allowed = {*known, *settings.actions, *(name for names in old.values() for name in names)}
    for key, names in settings.barred.items():
        if unknown := [name for name in names if name not in allowed]:
            raise Invalid(f"barred names {unknown[0]!r}, which is not one of the actions")
        if key not in old and key.lstrip().startswith("{") and _features_in(key) is None:
            raise Invalid(
                f"the barred key {key!r:.80} is not the JSON of an object of features, "
                'such as {"age": "under-18"}'
            )


def _features_in(key: str) -> dict[str, Any] | None:
    features = object_of_name(composed(key.lstrip()))
    return features if "" not in features and is_valid(features) else None


def _loosely(value: Any) -> Any:
    if isinstance(value, str):
        return typed_spelling(value) or value or None
    return None if value is None else as_json(value)


def _agree(ours: Values, theirs: Values) -> bool:
    """Of values that are loosely equal. Two texts, as "1.10" and "1.1", must be the same."""
    pairs = zip(ours, theirs, strict=True)
    return all(a == b for a, b in pairs if isinstance(a, str) and isinstance(b, str))


class Barring:
    def __init__(self, settings: Settings) -> None:
        places = defaultdict(list)
        for place, name in enumerate(settings.actions):
            places[composed(name)].append(place)
        self._table = np.zeros((len(settings.barred) + 1, len(settings.actions)), np.bool_)
        self._row_of: dict[str, int] = {}
        # By the features that the keys name.
        self._rules: dict[Values, Rules] = {}
        self._names: Rules = {}
        for row, (key, names) in enumerate(settings.barred.items(), 1):
            own = self._row_of.setdefault(respelled(key), row)
            barred = [place for name in names for place in places[composed(name)]]
            self._table[row, barred] = self._table[own, barred] = True
            rules, values = self._names, tuple[Any, ...]([composed(key)])
            if (features := _features_in(key)) is not None:
                rules = self._rules.setdefault(named := tuple(sorted(features)), {})
                values = tuple(map(features.get, named))
            rules.setdefault(tuple(map(_loosely, values)), []).append((values, row))

    def mask(self, contexts: ContextTable, alone: Sequence[str] = ()) -> Flags:
        """Context by live action: true where it is barred. `alone` is as in `Vocabulary`."""
        mask = np.zeros((len(contexts), self._table.shape[1]), np.bool_)
        has_objects, names = contexts.has_objects, contexts.given
        if isinstance(names, list):
            mask |= self._table[list(map(self._row_of.get, names, repeat(0)))]

        def column(feature: str) -> Sequence[Any]:
            if not has_objects:
                return contexts.names if feature in alone else [None] * len(contexts)
            values = contexts.features.column(feature)
            plain = contexts.features.column("") if feature in alone else values
            return [
                name if value is None else value for value, name in zip(values, plain, strict=True)
            ]

        by_name = [((feature,), self._names) for feature in alone if has_objects]
        for features, rules in [*self._rules.items(), *by_name]:
            alike = defaultdict(list)
            for row, values in enumerate(
                zip(*map(column, features), strict=True) if features else [()] * len(mask)
            ):
                alike[values, tuple(map(type, values))].append(row)
            for (values, _), rows in alike.items():
                for ours, rule in rules.get(tuple(map(_loosely, values)), ()):
                    mask[rows] |= self._table[rule] & _agree(ours, values)
        return mask
