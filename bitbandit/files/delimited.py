"""CSV and its kin, as people really save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import polars as pl

from bitbandit.files.table import Table, column_key, row_numbers
from bitbandit_protocol.errors import Invalid

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100


def _text(data: bytes) -> IO[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")


def _records(lines: Iterator[str] | list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_header(
    source: str, lines: list[str], wanted: Sequence[str]
) -> tuple[int, str, list[str]]:
    keys = set(map(column_key, wanted))
    candidates = [
        (number, separator, [title.strip() for title in next(_records([line], separator), [])])
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    if not any(line.strip() for line in lines):
        raise Invalid(f"{source}: the file is empty")
    if not wanted:
        widths = [sum(map(bool, titles)) for _, _, titles in candidates]
        # A header may lack one title, as above a data frame's index. A title row is narrower still.
        least = max(max(widths) - 1, max(widths) // 2 + 1)
        return next(each for each, width in zip(candidates, widths, strict=True) if width >= least)
    best = max(candidates, key=lambda each: len(keys & set(map(column_key, each[2]))))
    if not keys & set(map(column_key, best[2])):
        first = next(line.strip() for line in lines if line.strip())
        raise Invalid(
            f"{source}: no row names the columns {list(wanted)}; it starts {first[:80]!r}"
        )
    return best


def read_delimited(source: str, data: bytes, wanted: Sequence[str]) -> Table:
    """The header is the first row that has all the `wanted` columns. Empty rows are dropped.

    With none wanted, it is the first row that is as wide as the table.
    """
    with _text(data) as file:
        lines = list(islice(file, _HEADER_WITHIN_LINES))
    number, separator, titles = _find_header(source, lines, wanted)
    while titles and not titles[-1]:
        titles.pop()
    if not titles:
        raise Invalid(f"{source}: the file is empty")
    columns = [str(place) for place in range(len(titles))]
    frame = _cells(source, data, lines[number], number, separator, columns)
    blank = pl.all_horizontal(pl.col(columns).fill_null("").str.strip_chars() == "")
    # A row can be empty only if its first cell sorts before "!", which is far quicker to test.
    if (frame["0"].fill_null("") < "!").any():
        frame = frame.filter(~blank)
    return Table(source, titles, frame, separator, has_numerals=True)


def _cells(
    source: str, data: bytes, header: str, number: int, separator: str, columns: list[str]
) -> pl.DataFrame:
    """Every cell as text. Polars reads regular files, and `csv` the ragged ones."""
    try:
        frame = pl.read_csv(
            data,
            separator=separator,
            eol_char="\r" if header.endswith("\r") else "\n",
            skip_lines=number,
            has_header=False,
            infer_schema=False,
        )
        if frame.width == len(columns) and f"{separator} " not in header:
            frame.columns = columns
            return frame.slice(1).with_columns(row_numbers(number + 2))
    except pl.exceptions.PolarsError:
        pass
    rows = []
    with _text(data) as file:
        for row, cells in enumerate(
            _records(islice(file, number + 1, None), separator), number + 2
        ):
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise Invalid(
                    f"{source}: row {row} has {len(cells)} cells, and the header has {len(columns)}"
                )
            rows.append((cells + [""] * len(columns))[: len(columns)])
    frame = pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
    return frame.with_columns(row_numbers(number + 2))
