"""A log's context columns, as the objects that a round would send."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import from_json

from bitbandit.files import cells
from bitbandit.files.table import Table
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.features import Features, object_of_name
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import FeatureColumns, feature_value, plain_context

_UNGROUPED = r"((0|[1-9]\d*)([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
# Three groups after points would be an IP address.
_GROUPED = r"[1-9]\d{0,2}(([,'\s]\d{3})+(\.\d+)?|([.'\s]\d{3}){1,2}(,\d+)?)"
_NUMBER = rf"^\s*[+-]?({_UNGROUPED}|{_GROUPED})\s*%?\s*$"
# A lone column of whole numbers holds names, unless there are this many and they seldom repeat.
_MANY_VALUES, _SELDOM = 100, 4
_NEARLY_ALL = 0.75


def contexts_in(
    table: Table, wanted: Sequence[str], categorical: Sequence[str], learner: str
) -> Contexts:
    """With no column, every row has the empty object."""
    titles = dict(zip(wanted, map(table.title, wanted), strict=True))
    categories = set(map(table.title, categorical))
    quantities = [
        name
        for name, title in titles.items()
        if title not in categories and _is_quantity(table, title, learner, len(titles) == 1)
    ]
    coded = {n: _values(table, title) for n, title in titles.items() if n not in quantities}
    if len(titles) == len(coded) == 1:
        ((name, (values, codes)),) = coded.items()
        return _of_one_column(table, name, values, codes)
    for name, (values, codes) in coded.items():
        _checked(table, titles[name], values, codes, partial(feature_value, name))
    measured = cells.numbers(table, [titles[name] for name in quantities], may_lack=True)
    rows = dict(zip(quantities, measured, strict=True)) | {n: c for n, (_, c) in coded.items()}
    if not rows:
        return Contexts.of_values([{}]).taken(np.zeros(len(table.frame), np.int32))
    frame = pl.DataFrame(rows)
    distinct = frame.unique(maintain_order=True)
    places = frame.join(distinct.with_row_index("\0place"), frame.columns, maintain_order="left")
    columns: dict[str, Any] = {name: distinct[name].to_numpy() for name in quantities}
    for name, (values, _) in coded.items():
        columns[name] = list(map(values.__getitem__, distinct[name].to_list()))
    features = Features.of_columns(FeatureColumns(len(distinct), columns))
    return Contexts.of_features(features).taken(places["\0place"].to_numpy())


def _of_one_column(table: Table, name: str, values: list[Any], codes: pl.Series) -> Contexts:
    """It may hold whole contexts, as our export's does. Otherwise it is one feature."""
    objects = [object_of_name(value) if isinstance(value, str) else value for value in values]
    given: list[Any]
    is_whole = table.has("reward_status") or (name == "context" and name in table.json_titles)
    if is_whole or any(isinstance(o, dict) and "" not in o for o in objects):
        given = [{} if o is None else o.get("", o) if isinstance(o, dict) else o for o in objects]
    else:
        given = [{name: value} for value in values]
    plain = _checked(table, table.title(name), given, codes, plain_context)
    return Contexts.of_values(plain).taken(codes.to_numpy())


def _checked(
    table: Table, title: str, values: list[Any], codes: pl.Series, check: Callable[[Any], Any]
) -> list[Any]:
    plain: list[Any] = []
    try:
        plain.extend(map(check, values))
    except Invalid as error:
        table.refuse_rows(codes == len(plain), title, f"and {error}")
    return plain


def _values(table: Table, title: str) -> tuple[list[Any], pl.Series]:
    """A categorical column's distinct values, and each row's place among them."""
    kind = table.column(title).dtype
    if kind.is_temporal() or kind.is_nested() or kind in (pl.Object, pl.Binary):
        raise table.fault(f"column {title!r} holds {kind}; give text, numbers or booleans")
    texts, codes = cells.texts(table, title)
    if title in table.json_titles:
        return [from_json(text or "null") for text in texts], codes
    truths = {text.lower() for text in texts if text} <= {"true", "false"}
    if kind == pl.Boolean or (table.separator and truths and not table.has("reward_status")):
        return [text and text.lower() == "true" for text in texts], codes
    if kind.is_float():
        return [
            None if text == "NaN" else text and text.removesuffix(".0") for text in texts
        ], codes
    return texts, codes


def _is_quantity(table: Table, title: str, learner: str, is_alone: bool) -> bool:
    column = table.column(title)
    if learner not in ("pooled", "linear") or (is_alone and table.has("reward_status")):
        return False
    if not table.separator:
        if not column.dtype.is_numeric():
            return False
        values = column.unique().cast(pl.String).str.strip_suffix(".0")
    else:
        values = column.unique()
    values = values.filter(~cells.is_missing(values))
    numerals = int(values.str.contains(_NUMBER).sum()) if table.separator else len(values)
    if not numerals or values.str.contains(r"^\s*0\d").any():
        return False
    if learner == "linear":
        # It has few places for categories, so a stray word among numbers is refused.
        return 2 * numerals > len(values)
    is_sparse = len(values) > max(_MANY_VALUES, len(column) / _SELDOM)
    has_fractions = values.str.contains(r"[.,]\d*[1-9]").any()
    if numerals < len(values):
        # A few odd cells among measurements are read as numbers, or refused by row.
        return numerals >= _NEARLY_ALL * len(values) and (is_sparse or has_fractions)
    return not is_alone or is_sparse or has_fractions
