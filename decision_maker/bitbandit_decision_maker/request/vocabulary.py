"""How a bandit reads the features that it met in a log.

A CSV file cannot say whether 30 is a number or a name, nor whether its one context column will
come live as names or as objects. So an import records the form that it used, and later contexts are
put in that form. Then the warm start applies, whichever way the same rows are given.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import Any, Self

from pydantic_core import to_json

from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.features import FeatureObject, Features, Term, object_of_name
from bitbandit_protocol.given_contexts import Value
from bitbandit_protocol.limits import MAX_FEATURE_MAGNITUDE

NUMBER, BOOLEAN, TEXT = "number", "boolean", "text"
_NUMERAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_TRUTH = {"true": True, "false": False}


def _number_in(text: str) -> float | None:
    is_number = _NUMERAL.fullmatch(text) and abs(float(text)) <= MAX_FEATURE_MAGNITUDE
    return float(text) if is_number else None


def as_json(value: float) -> str:
    is_whole = not isinstance(value, bool) and float(value).is_integer()
    return str(int(value)) if is_whole else to_json(value).decode()


def typed_spelling(text: str) -> str | None:
    """How JSON would write the number or the boolean that this text reads as."""
    value = _TRUTH.get(text.lower(), _number_in(text))
    return None if value is None else as_json(value)


@dataclass(frozen=True)
class Vocabulary:
    kinds: dict[str, str] = field(default_factory=dict)
    # For a text feature: the texts that JSON writes in another way, as "True" and "007" are.
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)
    # Features that were a log's only context. An object of just one of them is also a plain name.
    alone: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.kinds)

    def with_terms(self, terms: Iterable[Term]) -> Self:
        """With the features of these terms too. One that it has already keeps its kind."""
        held: defaultdict[str, list[Any]] = defaultdict(list)
        for feature, category in terms:
            held[feature].append(category)
        held.pop("", None)
        kinds, spellings = dict(self.kinds), dict(self.spellings)
        for feature, values in held.items():
            is_boolean = any(isinstance(value, bool) for value in values)
            kind = NUMBER if None in values else BOOLEAN if is_boolean else TEXT
            if kinds.setdefault(feature, kind) == TEXT:
                texts = {value: typed_spelling(value) for value in values if isinstance(value, str)}
                odd = {key: text for text, key in texts.items() if key and key not in texts}
                spellings[feature] = odd | spellings.get(feature, {})
        return replace(self, kinds=kinds, spellings=spellings)

    def with_log(self, log: Features, known: list[ContextTable]) -> Self:
        """`known` are the contexts that the bandit has met. The forms that they use stay in use."""
        features = {feature for feature, _ in log.terms}
        met = [term for table in known for term in table.features.terms]
        new = self.with_terms(term for term in met if term[0] in features)
        if len(features) != 1 or "" in features or features <= new.kinds.keys():
            return new.with_terms(log.terms)
        (feature,) = features
        new = new.with_terms((feature, name) for key, name in met if not key).with_terms(log.terms)
        return replace(new, alone=[*self.alone, feature])

    @classmethod
    def of_texts(cls, terms: list[Term]) -> Self:
        """For the features that have come only as text, and could come as numbers or booleans."""
        typed = {feature for feature, value in terms if not isinstance(value, str)}
        alike = {key for key, value in terms if isinstance(value, str) and typed_spelling(value)}
        return cls().with_terms(term for term in terms if term[0] in alike and term[0] not in typed)

    def _value(self, feature: str, value: Value) -> Value:
        if (kind := self.kinds.get(feature)) is None or value is None:
            return value
        if not isinstance(value, str):
            if kind != TEXT:
                return value
            return self.spellings[feature].get(text := as_json(value), text)
        if kind == BOOLEAN and value.lower() in _TRUTH:
            return _TRUTH[value.lower()]
        number = _number_in(value) if kind == NUMBER else None
        # A file cannot tell empty text from none.
        return value or None if number is None else number

    @cached_property
    def _typed_alone(self) -> list[str]:
        return [feature for feature in self.alone if self.kinds[feature] != TEXT]

    def _context(self, name: str) -> str | FeatureObject:
        if "" in (given := object_of_name(name)):
            readings = ({key: self._value(key, name)} for key in self._typed_alone if name)
            return next((each for each in readings if name not in each.values()), name)
        values = {key: self._value(key, each) for key, each in given.items()}
        values = {key: value for key, value in values.items() if value is not None}
        (feature, value), *others = values.items() or [("", None)]
        return value if feature in self.alone and isinstance(value, str) and not others else values

    def _changes(self, table: ContextTable) -> bool:
        if not table.has_objects:
            return bool(self._typed_alone)
        return any(starmap(self._changes_term, table.features.terms))

    def _changes_term(self, feature: str, category: str | bool | None) -> bool:
        if not feature:
            return bool(self._typed_alone)
        if self.kinds.get(feature) == TEXT and (category is None or feature in self.alone):
            return True
        return self._value(feature, category) != category

    def applied(self, contexts: Contexts) -> Contexts:
        if not (self and self._changes(contexts.table)):
            return contexts
        return Contexts.of_values(list(map(self._context, contexts.names))).taken(contexts.of_agent)
