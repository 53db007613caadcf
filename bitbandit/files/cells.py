"""Cells of a table as names and as numbers."""

import math
from collections.abc import Sequence
from typing import TypeVar

import polars as pl
from pydantic_core import from_json

from bitbandit.files.table import Table
from bitbandit_protocol.names import ESCAPED_IN_SPREADSHEETS

# What may stand between thousands, for each decimal mark.
_GROUPING = {".": r"[,'\s]", ",": r"[.'\s]"}
_ADVICE = "write numbers one way, such as 1234.5"
_MEANT_AS_A_NUMBER = r"^[^\p{L}]+$|^[+-]?[.,]?\d|^#|^(n/?a|nan|null|inf)$"
_TRUTH_VALUES = {"true": "1", "false": "0"}

Value = TypeVar("Value")


def distinct(column: pl.Series) -> tuple[list[str | None], pl.Series]:
    """A column's distinct texts in order of first appearance, and each row's place among them."""
    column = column.cast(pl.String)
    written = column.drop_nulls().unique(maintain_order=True).to_list()
    codes = column.cast(pl.Enum(written)).to_physical().cast(pl.Int32)
    return [*written, *[None] * bool(codes.null_count())], codes.fill_null(len(written))


def texts(table: Table, title: str) -> tuple[list[str | None], pl.Series]:
    """As `distinct`, with None for a blank. CSV loses outer spaces, and our export's apostrophe."""
    written, codes = distinct(table.column(title))
    if table.separator:
        written = [_name(text) if text and text.strip() else None for text in written]
    return merged(written, codes)


def merged(values: list[Value], codes: pl.Series) -> tuple[list[Value], pl.Series]:
    """With each value once."""
    places: dict[Value, int] = {}
    new = [places.setdefault(value, len(places)) for value in values]
    return list(places), codes if len(places) == len(values) else pl.Series(
        new, dtype=pl.Int32
    ).gather(codes)


def names(table: Table, title: str) -> tuple[list[str], pl.Series]:
    """A column's distinct names, and each row's place among them."""
    column = table.column(title)
    if (
        column.dtype.is_float()
        or column.dtype in (pl.Boolean, pl.Object)
        or column.dtype.is_nested()
    ):
        raise table.fault(f"column {title!r} holds {column.dtype}; names are text or whole numbers")
    found, codes = texts(table, title)
    if title in table.json_titles:
        values = (from_json(text or "null") for text in found)
        found, codes = merged([str(v) if type(v) in (str, int) else None for v in values], codes)
    if None in found:
        table.refuse_rows(codes == found.index(None), title, "but a name is needed")
    return list(map(str, found)), codes


def _name(text: str) -> str:
    if text.startswith("'") and ESCAPED_IN_SPREADSHEETS.search(text[1:]):
        return text[1:]
    return text.strip()


def numbers(table: Table, titles: Sequence[str], may_lack: bool = False) -> list[pl.Series]:
    """Columns as finite floats. They must agree on whether the decimal mark is a comma.

    If they `may_lack` some, those are NaN.
    """
    columns = [table.column(title) for title in titles]
    for title, column in zip(titles, columns, strict=True):
        is_text = column.dtype == pl.String and table.has_numerals
        if not (is_text or column.dtype.is_numeric() or column.dtype == pl.Boolean):
            _refuse_other_types(table, title)
    values = [column.cast(pl.Float64, strict=False) for column in columns]
    if any(each.null_count() for each in values):
        values = _as_people_write_them(table, titles)
    for title, each in zip(titles, values, strict=True):
        bad = ~each.is_finite().fill_null(False)
        if may_lack and bad.any():
            bad &= ~is_missing(table.column(title))
        table.refuse_rows(bad, title, "but a number is needed")
    return [each.fill_null(math.nan) for each in values]


def is_missing(column: pl.Series) -> pl.Series:
    """For a column of numbers: where it has a blank, or a word that stands for one."""
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.is_in(["", "na", "n/a", "nan", "null", "none"]).fill_null(True)


def _refuse_other_types(table: Table, title: str) -> None:
    column, cause = table.column(title), "but a number is needed"
    if title in table.json_titles:
        table.refuse_rows(column.str.contains(r'^["\[{]'), title, cause)
    else:
        table.refuse_rows(
            column.is_not_null(), title, f"which is of the type {column.dtype}, {cause}"
        )


def holds_remarks(table: Table, title: str) -> bool:
    """Whether a column has words, and nothing that is or stands in for a number."""
    if table.column(title).dtype != pl.String:
        return False
    text = _plain(table, title).drop_nulls()
    return bool((text != "").any() and not text.str.contains(_MEANT_AS_A_NUMBER).any())


def _plain(table: Table, title: str) -> pl.Series:
    if (column := table.column(title)).dtype.is_nested():
        raise table.fault(f"column {title!r} holds {column.dtype}, but numbers are needed")
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.str.replace("\N{MINUS SIGN}", "-").replace(_TRUTH_VALUES)


def _as_people_write_them(table: Table, titles: Sequence[str]) -> list[pl.Series]:
    written = [_plain(table, title) for title in titles]
    bare = [text.str.strip_suffix("%").str.strip_chars() for text in written]
    mark = _decimal_mark(table, titles, bare)
    values = []
    for whole, text in zip(written, bare, strict=True):
        digits = text.str.replace_all(_GROUPING[mark], "").str.replace(mark, ".", literal=True)
        value = digits.cast(pl.Float64, strict=False).set(~_fits(text, mark), None)
        values.append((value / 100).zip_with(whole.str.ends_with("%").fill_null(False), value))
    return values


def _fits(text: pl.Series, mark: str) -> pl.Series:
    whole = rf"(\d*|[1-9]\d{{0,2}}({_GROUPING[mark]}\d{{3}})+)"
    return text.str.contains(rf"^[+-]?{whole}([{mark}]\d*)?(e[+-]?\d+)?$").fill_null(False)


def _decimal_mark(table: Table, titles: Sequence[str], texts: list[pl.Series]) -> str:
    """A cell such as 0,5 or 1,234.5 settles it for all. 1,234 alone does not."""
    points, commas = ([_fits(text, mark) for text in texts] for mark in ".,")
    surely_point = any((point & ~comma).any() for point, comma in zip(points, commas, strict=True))
    only_commas = [comma & ~point for point, comma in zip(points, commas, strict=True)]
    if surely_point:
        for title, bad in zip(titles, only_commas, strict=True):
            table.refuse_rows(bad, title, f"but other cells have a decimal point; {_ADVICE}")
        return "."
    if any(each.any() for each in only_commas):
        return ","
    if table.separator == ";" and not any(t.str.contains(".", literal=True).any() for t in texts):
        return ","
    cause = f"where the comma could be a decimal mark or a thousands mark; {_ADVICE}"
    for title, text, comma in zip(titles, texts, commas, strict=True):
        table.refuse_rows(comma & text.str.contains(",").fill_null(False), title, cause)
    return "."
