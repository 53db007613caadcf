"""Data frames from pandas, Polars or any library that Narwhals knows. None of them is imported."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import ContextList, FeatureColumns
from bitbandit_protocol.plain import scalar


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns")


def as_contexts(given: ContextList) -> ContextList:
    if not is_frame(given):
        return given
    return _numbers_of(given) or FeatureColumns(*columns_of(given))


def _numbers_of(native: Any) -> FeatureColumns | None:
    """A frame of only numbers is read in one call, since each column costs pandas as much."""
    if not hasattr(type(native), "__array__"):
        return None
    kinds, titles = set(getattr(native, "dtypes", ())), list(map(str, native.columns))
    if not (kinds and all(map(_is_number, kinds)) and len(set(titles)) == len(titles)):
        return None
    if (values := native.to_numpy()).dtype.kind not in "iuf":
        return None
    return FeatureColumns(len(values), dict(zip(titles, values.T, strict=True)))


@lru_cache
def _is_number(kind: object) -> bool:
    return bool(re.fullmatch(r"(float|u?int)\d+", str(kind).lower()))


def columns_of(
    native: Any, is_wanted: Callable[[str], bool] = lambda _: True
) -> tuple[int, dict[str, Any]]:
    """Numbers as arrays, other columns as lists, and None for a column that is not wanted."""
    import narwhals as nw

    try:
        frame = nw.from_native(native)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    except (TypeError, nw.exceptions.NarwhalsError) as error:
        raise Invalid(f"the data frame cannot be read: {error}") from None
    columns: dict[str, Any] = {}
    for series in frame.iter_columns():
        title, kind = str(series.name), series.dtype
        if not is_wanted(title):
            columns[title] = None
        elif kind.is_numeric() and not kind.is_decimal() and not series.null_count():
            columns[title] = series.to_numpy()
        else:
            values = series.to_list()
            if series.null_count():
                gaps = series.is_null().to_list()
                values = [None if gap else value for gap, value in zip(gaps, values, strict=True)]
            if kind in (nw.Categorical, nw.Enum):
                values = [_category(value) for value in map(scalar, values)]
            columns[title] = values
    return len(frame), columns


def _category(value: object) -> object:
    """A number in a categorical column is a name."""
    return str(value).removesuffix(".0") if type(value) in (int, float) else value
