"""Cells of a table as names and as numbers."""

from collections.abc import Sequence

import polars as pl

from bitbandit.files.tables import Table
from protocol.names import ESCAPED_IN_SPREADSHEETS

# "1,234" is a thousand and more in some countries, and a little over one in others.
_COULD_BE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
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
    blank = pl.Series([not text.strip() for text in written])
    table.refuse_rows(blank.gather(codes), title, "but a name is needed")
    return list(places), pl.Series(cleaned, dtype=pl.Int32).gather(codes)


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


def _as_people_write_them(table: Table, titles: Sequence[str]) -> list[pl.Series]:
    texts = [table.column(title).cast(pl.String).str.strip_chars() for title in titles]
    texts = [text.str.to_lowercase().replace(_TRUTH_VALUES) for text in texts]
    commas = [text.str.contains(r"^[+-]?\d*,\d+(e[+-]?\d+)?$").fill_null(False) for text in texts]
    has_points = any(text.str.contains(".", literal=True).any() for text in texts)
    surely_decimal = table.separator == ";" or any(
        (comma & ~text.str.contains(_COULD_BE_THOUSANDS)).any()
        for text, comma in zip(texts, commas, strict=True)
    )
    if has_points or not surely_decimal:
        cause = "where the comma could be a decimal mark or a thousands mark"
        for title, comma in zip(titles, commas, strict=True):
            table.refuse_rows(comma, title, f"{cause}; write numbers one way, such as 1234.5")
    return [text.str.replace(",", ".").cast(pl.Float64, strict=False) for text in texts]
