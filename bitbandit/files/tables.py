"""The one reader of users' tables: CSV, JSON lines and Parquet, gzipped or not, and data frames."""

import csv
import gzip
import io
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from bitbandit.files.delimited import read_delimited
from bitbandit.files.records import read_json, table_of_columns, table_of_records
from bitbandit.files.table import Table, column_key, row_numbers
from bitbandit.files.whole import File
from bitbandit.frames import columns_of, is_frame
from bitbandit_protocol.errors import Invalid

_FRAME = "the table"


def opened(given: Any) -> Any:
    return File.at(given) if isinstance(given, str | os.PathLike) else given


def read_table(given: Any, wanted: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """From a path, a data frame, or a list of dicts. Only a file's other columns are kept."""
    if isinstance(given := opened(given), File):
        table = _of_file(given, wanted)
    elif isinstance(given, pl.DataFrame):
        table = _of_polars(_FRAME, given, 0)
    elif is_frame(given):
        keys = set(map(column_key, [*wanted, *optional]))
        rows, columns = columns_of(given, lambda title: column_key(title) in keys)
        table = table_of_columns(_FRAME, columns, range(rows))
    elif isinstance(given, list):
        table = table_of_records(_FRAME, dict(enumerate(given)))
    else:
        raise Invalid(f"a table is a path or a data frame, and this is a {type(given).__name__}")
    if table.frame.is_empty():
        raise table.fault("there are no rows below the header")
    for name in wanted:
        table.title(name)
    return table


def _of_polars(source: str, frame: pl.DataFrame, first_row: int) -> Table:
    objects = [name for name, kind in frame.schema.items() if kind == pl.Struct]
    columns = [pl.col(name).struct.json_encode() for name in objects]
    encoded = frame.with_columns(*columns, row_numbers(first_row))
    return Table(source, frame.columns, encoded, json_titles=frozenset(objects))


def _of_file(file: File, wanted: Sequence[str]) -> Table:
    try:
        data = gzip.decompress(file.data) if file.data.startswith(b"\x1f\x8b") else file.data
        if data.startswith(b"PAR1"):
            table = _of_polars(file.name, pl.read_parquet(io.BytesIO(data)), 1)
            return replace(table, has_numerals=True)
        if data.startswith(b"PK\3\4"):
            raise Invalid(f"{file.name}: this is a workbook or a zip file; save the table as CSV")
        if b"".join(data[:256].removeprefix(b"\xef\xbb\xbf").split()).startswith((b'{"', b"[{")):
            return read_json(file.name, data.decode("utf-8-sig"), wanted)
        return read_delimited(file.name, data, wanted)
    except UnicodeDecodeError:
        raise Invalid(f"{file.name}: the text is not UTF-8; save it as CSV UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise Invalid(f"{file.name}: {str(error).splitlines()[0]}") from None
