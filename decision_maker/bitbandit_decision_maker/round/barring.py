"""Actions that a context must never get.

A key that is an object's JSON matches every context that has those features, and a null in it
matches those that lack the feature. In doubt the bar holds: 17 matches "17", true matches 1, and a
name matches an object whose only feature has that value.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.request.features import composed, is_valid, object_of_name
from bitbandit_decision_maker.request.vocabulary import Vocabulary, typed_spelling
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
                'each named once, such as {"age": "under-18"}'
            )


def _features_in(key: str) -> dict[str, Any] | None:
    features = object_of_name(key := key.lstrip())
    if "" in features or not is_valid(features):
        return None
    if len(json.loads(key, object_pairs_hook=list)) > len(features):
        return None
    return {composed(n): composed(v) if isinstance(v, str) else v for n, v in features.items()}


def _loosely(value: Any) -> Any:
    """A fraction is rounded as a float32 column would round it."""
    if isinstance(value, str):
        if not (typed := typed_spelling(value)):
            return value or None
        value = json.loads(typed)
    if value is None:
        return None
    return float(value) if float(value).is_integer() else float(np.float32(value))


def _bare(text: str) -> str:
    return text.lower().removesuffix(".0")


def _agree(ours: Values, theirs: Values, were_converted: bool) -> bool:
    """Of values that are loosely equal. Two texts, as "1.10" and "1.1", must be the same.

    But a vocabulary may have made text of what the caller gave as a number.
    """
    texts = ((a, b) for a, b in zip(ours, theirs, strict=True) if type(a) is type(b) is str)
    return all(
        _bare(a) == _bare(b) or (were_converted and typed_spelling(a) == b) for a, b in texts
    )


def _add(rules: Rules, values: Values, row: int) -> None:
    rules.setdefault(tuple(map(_loosely, values)), []).append((values, row))


class Barring:
    def __init__(self, settings: Settings) -> None:
        places = defaultdict(list)
        for place, name in enumerate(settings.actions):
            places[composed(name)].append(place)
        self._table = np.zeros((len(settings.barred), len(settings.actions)), np.bool_)
        # By the features that the keys name; for plain names; for objects of one feature.
        self._by_features: dict[Values, Rules] = {}
        self._for_names: Rules = {}
        self._for_lone_values: Rules = {}
        for row, (key, names) in enumerate(settings.barred.items()):
            self._table[row, [place for name in names for place in places[composed(name)]]] = True
            if (features := _features_in(key)) is None:
                _add(self._for_names, (composed(key),), row)
                _add(self._for_lone_values, (composed(key),), row)
                continue
            values = tuple(map(features.get, named := tuple(sorted(features))))
            _add(self._by_features.setdefault(named, {}), values, row)
            if len(values) == 1:
                _add(self._for_names, values, row)

    def mask(self, contexts: ContextTable, vocabulary: Vocabulary) -> Flags:
        """Context by live action: true where it is barred."""
        mask, nothing = (
            np.zeros((len(contexts), self._table.shape[1]), np.bool_),
            [None] * len(contexts),
        )

        def column(feature: str) -> list[Any]:
            return contexts.features.column(feature) if contexts.has_objects else nothing

        def bar(rules: Rules, rows: Iterable[tuple[int, Values]]) -> None:
            alike = defaultdict(list)
            for row, values in rows:
                alike[values, tuple(map(type, values))].append(row)
            for (values, _), own in alike.items():
                for ours, rule in rules.get(tuple(map(_loosely, values)), ()):
                    if _agree(ours, values, bool(vocabulary)):
                        # A list as an index costs several times as much as a number.
                        mask[own if len(own) > 1 else own[0]] |= self._table[rule]

        for features, rules in self._by_features.items():
            columns = zip(*map(column, features), strict=True) if features else [()] * len(mask)
            bar(rules, enumerate(columns))
        named = (
            (~contexts.is_object).nonzero()[0].tolist()
            if contexts.has_objects
            else range(len(mask))
        )
        bar(self._for_names, ((row, (contexts.names[row],)) for row in named))
        if self._for_lone_values and contexts.has_objects:
            is_lone = contexts.is_object & ((contexts.features.places >= 0).sum(axis=1) == 1)
            lone = contexts.take(rows := is_lone.nonzero()[0]).names
            values = (tuple(object_of_name(name).values()) for name in lone)
            bar(self._for_lone_values, zip(rows.tolist(), values, strict=True))
        for feature in vocabulary.alone:
            bar(self._for_lone_values, enumerate(zip(column(feature), strict=True)))
        return mask
