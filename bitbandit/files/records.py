"""Tables whose cells have types of their own: JSON, and Python's values."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import from_json, to_json

from bitbandit.files import dsjson
from bitbandit.files.table import ROW, Table
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.plain import scalar

_ONE_TYPE: list[tuple[set[type], type[pl.DataType]]] = [
    ({str}, pl.String),
    ({bool}, pl.Boolean),
    ({int}, pl.Int64),
    ({int, float}, pl.Float64),
]
_JSON_TYPES = {str, bool, int, float, dict}


def read_json(source: str, text: str, wanted: Sequence[str]) -> Table:
    """An object on each line, or one list of them all. Rows are numbered by line, or from 1."""
    records, number = {}, 1
    try:
        if text.lstrip().startswith("["):
            records = dict(enumerate(from_json(text), 1))
        else:
            for number, line in enumerate(text.split("\n"), 1):
                if line.strip():
                    records[number] = from_json(line)
    except ValueError as error:
        raise Invalid(f"{source}: row {number} is not JSON: {error}") from None
    if any(map(dsjson.is_decision, records.values())):
        records = dsjson.rows_of(source, records, wanted)
    return table_of_records(source, records)


def table_of_records(source: str, records: Mapping[int, Any]) -> Table:
    for number, record in records.items():
        if not isinstance(record, dict):
            raise Invalid(f"{source}: row {number} is {record!r:.40}, but an object is needed")
    titles = dict.fromkeys(chain.from_iterable(records.values()))
    columns = {str(title): [each.get(title) for each in records.values()] for title in titles}
    return table_of_columns(source, columns, records)


def table_of_columns(source: str, columns: Mapping[str, Any], rows: Iterable[int]) -> Table:
    numbers = pl.Series(ROW, list(rows), pl.Int64)
    typed = {title: _series(values, len(numbers)) for title, values in columns.items()}
    series = [each.alias(str(place)) for place, (each, _) in enumerate(typed.values())]
    as_json = frozenset(title for title, (_, is_json) in typed.items() if is_json)
    return Table(source, list(columns), pl.DataFrame([*series, numbers]), json_titles=as_json)


def _series(values: Any, rows: int) -> tuple[pl.Series, bool]:
    """And whether it holds JSON. With no values, it is a column that nobody asked for."""
    if values is None:
        return pl.repeat(None, rows, eager=True), False
    if isinstance(values, np.ndarray):
        return pl.Series(values), False
    if not (kinds := set(map(type, values)) - {type(None)}) <= _JSON_TYPES:
        values = list(map(scalar, values))
        kinds = set(map(type, values)) - {type(None)}
    for allowed, dtype in _ONE_TYPE:
        if kinds <= allowed:
            with suppress(OverflowError, TypeError, UnicodeEncodeError):
                return pl.Series(values, dtype=dtype, strict=dtype != pl.Float64), False
    # What JSON lacks is written as a list, which no reader of cells takes.
    texts = (to_json(_json_value(value)).decode() for value in values)
    return pl.Series(list(texts), dtype=pl.String), True


def _json_value(value: object) -> object:
    if isinstance(value := scalar(value), Mapping):
        return {str(key): _json_value(each) for key, each in value.items()}
    return value if value is None or type(value) in _JSON_TYPES else [type(value).__name__]
