"""A table that was read, whose refusals name the row and the column."""

import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from bitbandit_protocol.errors import Invalid

ROW = "\0row"


def row_numbers(first: int) -> pl.Expr:
    return pl.int_range(first, first + pl.len()).alias(ROW)


def column_key(title: str) -> str:
    """Letter case and spacing do not tell columns apart: " Item ID" is `item_id`."""
    return re.sub(r"[\s_-]+", "_", title.strip().casefold())


@dataclass(frozen=True)
class Table:
    """`frame` has a column for each of `titles`, and ROW: the row's number in a spreadsheet."""

    source: str
    titles: list[str]
    frame: pl.DataFrame
    # None unless it is CSV, in which every cell is text.
    separator: str | None = None
    # Columns of objects, or of values of several types. Their cells hold JSON.
    json_titles: frozenset[str] = frozenset()
    # Whether text may hold a number. In JSON and in Python it may not, as in a live call.
    has_numerals: bool = False

    def has(self, wanted: str) -> bool:
        return column_key(wanted) in map(column_key, self.titles)

    def title(self, wanted: str) -> str:
        found = [title for title in self.titles if title == wanted] or [
            title for title in self.titles if column_key(title) == column_key(wanted)
        ]
        if not found:
            raise self.fault(f"there is no column {wanted!r}; the columns are {self.titles[:20]}")
        if len(found) > 1:
            raise self.fault(f"more than one column could be {wanted!r}: {found}")
        return found[0]

    def column(self, title: str) -> pl.Series:
        return self.frame.to_series(self.titles.index(title))

    def fault(self, cause: str) -> Invalid:
        return Invalid(f"{self.source}: {cause}")

    def check_titles(self, advice: str = "") -> None:
        """For tables in which every column counts."""
        uses = Counter(self.titles)
        for place, title in enumerate(self.titles, 1):
            if not title or uses[title] > 1:
                raise self.fault(
                    f"column {place} needs a name of its own, and has {title!r}{advice}"
                )

    def refuse_rows(self, bad: pl.Series, title: str, cause: str) -> None:
        """Name the first of any rows where `bad` is true."""
        if not len(places := bad.fill_null(True).arg_true()):
            return
        row, value = self.frame[ROW][places[0]], self.column(title)[places[0]]
        shown = "the cell is blank" if value in (None, "") else f"{value!r:.60}"
        more = f" (and {len(places) - 1} more rows)" if len(places) > 1 else ""
        raise self.fault(f"row {row}, column {title!r}: {shown}, {cause}{more}")
