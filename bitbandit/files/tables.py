"""The one reader of users' tables: CSV, gzipped CSV and Parquet, as people really save them."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from bitbandit_protocol.errors import Invalid

ROW = "\0row"
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100


def column_key(title: str) -> str:
    """Letter case and spacing do not tell columns apart: " Item ID" is `item_id`."""
    return re.sub(r"[\s_-]+", "_", title.strip().casefold())


@dataclass(frozen=True)
class Table:
    """`frame` has a column for each of `titles`, and ROW: the row's number in a spreadsheet."""

    path: Path
    titles: list[str]
    frame: pl.DataFrame
    separator: str | None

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
        return Invalid(f"{self.path}: {cause}")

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


def read_table(path: Path, wanted: Sequence[str]) -> Table:
    """The header is the first row that has all the `wanted` columns. Empty rows are dropped.

    With none wanted, it is the first row that is as wide as the table.
    """
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            frame = pl.read_parquet(path, glob=False)
            table = Table(path, frame.columns, frame.with_columns(_rows(1)), None)
        elif magic == b"PK\3\4":
            raise Invalid(f"{path}: this is a workbook or a zip file; save the table as CSV")
        else:
            table = _read_csv(path, wanted, gzipped=magic.startswith(b"\x1f\x8b"))
    except UnicodeDecodeError:
        raise Invalid(f"{path}: the text is not UTF-8; save it as CSV UTF-8") from None
    except (OSError, EOFError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise Invalid(f"{path}: {cause}") from None
    for name in wanted:
        table.title(name)
    if table.frame.is_empty():
        raise table.fault("there are no rows below the header")
    return table


def _rows(first: int) -> pl.Expr:
    return pl.int_range(first, first + pl.len()).alias(ROW)


def _text(path: Path, gzipped: bool) -> IO[str]:
    if gzipped:
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def _records(lines: Iterator[str] | list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_header(path: Path, lines: list[str], wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    keys = set(map(column_key, wanted))
    candidates = [
        (number, separator, [title.strip() for title in next(_records([line], separator), [])])
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    if not any(line.strip() for line in lines):
        raise Invalid(f"{path}: the file is empty")
    if not wanted:
        widths = [sum(map(bool, titles)) for _, _, titles in candidates]
        # A header may lack one title, as above a data frame's index. A title row is narrower still.
        least = max(max(widths) - 1, max(widths) // 2 + 1)
        return next(each for each, width in zip(candidates, widths, strict=True) if width >= least)
    best = max(candidates, key=lambda each: len(keys & set(map(column_key, each[2]))))
    if not keys & set(map(column_key, best[2])):
        first = next(line.strip() for line in lines if line.strip())
        raise Invalid(f"{path}: no row names the columns {list(wanted)}; it starts {first[:80]!r}")
    return best


def _read_csv(path: Path, wanted: Sequence[str], gzipped: bool) -> Table:
    with _text(path, gzipped) as file:
        lines = list(islice(file, _HEADER_WITHIN_LINES))
    number, separator, titles = _find_header(path, lines, wanted)
    while titles and not titles[-1]:
        titles.pop()
    if not titles:
        raise Invalid(f"{path}: the file is empty")
    columns = [str(place) for place in range(len(titles))]
    frame = _cells(path, gzipped, lines[number], number, separator, columns)
    blank = pl.all_horizontal(pl.col(columns).fill_null("").str.strip_chars() == "")
    # A row can be empty only if its first cell sorts before "!", which is far quicker to test.
    if (frame["0"].fill_null("") < "!").any():
        frame = frame.filter(~blank)
    return Table(path, titles, frame, separator)


def _cells(
    path: Path, gzipped: bool, header: str, number: int, separator: str, columns: list[str]
) -> pl.DataFrame:
    """Every cell as text. Polars reads regular files, and `csv` the ragged ones."""
    try:
        frame = pl.read_csv(
            path,
            glob=False,
            separator=separator,
            eol_char="\r" if header.endswith("\r") else "\n",
            skip_lines=number,
            has_header=False,
            infer_schema=False,
        )
        if frame.width == len(columns) and f"{separator} " not in header:
            frame.columns = columns
            return frame.slice(1).with_columns(_rows(number + 2))
    except pl.exceptions.PolarsError:
        pass
    rows = []
    with _text(path, gzipped) as file:
        for row, cells in enumerate(
            _records(islice(file, number + 1, None), separator), number + 2
        ):
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise Invalid(
                    f"{path}: row {row} has {len(cells)} cells, and the header has {len(columns)}"
                )
            rows.append((cells + [""] * len(columns))[: len(columns)])
    frame = pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
    return frame.with_columns(_rows(number + 2))
