"""Cells of a table as names and as numbers."""

from collections.abc import Sequence

import polars as pl

from bitbandit.files.tables import Table
from bitbandit_protocol.names import ESCAPED_IN_SPREADSHEETS

# What may stand between thousands, for each decimal mark.
_GROUPING = {".": r"[,'\s]", ",": r"[.'\s]"}
_ADVICE = "write numbers one way, such as 1234.5"
_MEANT_AS_A_NUMBER = r"^[^\p{L}]+$|^[+-]?[.,]?\d|^#|^(n/?a|nan|null|inf)$"
_TRUTH_VALUES = {"true": "1", "false": "0"}


def names(table: Table, title: str) -> tuple[list[str], pl.Series]:
    """A column's distinct names in order of first appearance, and each row's place among them.

    Names stay as written, less the spaces around them and the apostrophe that our export adds.
    """
    column = table.column(title)
    if column.dtype.is_float() or column.dtype == pl.Boolean or column.dtype.is_nested():
        raise table.fault(f"column {title!r} holds {column.dtype}; names are text or whole numbers")
    column = column.cast(pl.String).fill_null("")
    written = column.unique(maintain_order=True).to_list()
    codes = column.cast(pl.Enum(written)).to_physical()
    places: dict[str, int] = {}
    cleaned = [places.setdefault(_name(text), len(places)) for text in written]
    if (blank := pl.Series([not text.strip() for text in written])).any():
        table.refuse_rows(blank.gather(codes), title, "but a name is needed")
    if len(places) < len(written):
        codes = pl.Series(cleaned).gather(codes)
    return list(places), codes.cast(pl.Int32)


def _name(text: str) -> str:
    if text.startswith("'") and ESCAPED_IN_SPREADSHEETS.search(text[1:]):
        return text[1:]
    return text.strip()


def numbers(table: Table, titles: Sequence[str]) -> list[pl.Series]:
    """Columns as finite floats. They must agree on whether the decimal mark is a comma."""
    columns = [table.column(title) for title in titles]
    values = [column.cast(pl.Float64, strict=False) for column in columns]
    if any(each.null_count() for each in values):
        values = _as_people_write_them(table, titles)
    for title, each in zip(titles, values, strict=True):
        table.refuse_rows(~each.is_finite(), title, "but a number is needed")
    return values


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
    texts = [text.str.strip_suffix("%").str.strip_chars() for text in written]
    mark = _decimal_mark(table, titles, texts)
    values = []
    for whole, text in zip(written, texts, strict=True):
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
