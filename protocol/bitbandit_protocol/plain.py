"""What Python callers pass, as the values that JSON could carry.

`LocalBandit` and the clients both go through here, so they take and refuse the same things.
"""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_AGENTS

# How pandas and NumPy say that a value is missing.
_MISSING_TYPES = ("NAType", "NaTType", "MaskedConstant")


def flat(values: Iterable[Any], subject: str) -> Any:
    """A list, or a flat array with no gaps, from a list, array, series, range or generator."""
    if type(values) is list or (
        type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf"
    ):
        return values
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not _is_iterable(values):
        raise Invalid(f"{subject} must be a flat list, and is of the type {type(values).__name__}")
    if not hasattr(values, "__array__"):
        # A generator may never end. One more than any limit is enough to refuse it.
        return list(islice(values, MAX_AGENTS + 1))
    array = np.asanyarray(values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise Invalid(f"{subject} must be a flat list, and has the shape {array.shape}")
    array = array.ravel()
    if np.ma.is_masked(array):
        return array.tolist()
    if hasattr(values, "to_list") and array.dtype.kind == "f" and np.isnan(array).any():
        # A series gives its nulls to NumPy as NaN.
        return values.to_list()
    if array.dtype.kind in "biuf":
        return np.asarray(array)
    return list(array) if array.dtype.kind in "mM" else array.tolist()


def _is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def scalar(value: object) -> Any:
    """As None, a bool, an int, a float or a str. Anything else is returned as it is."""
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return float(value) if value.dtype.kind == "f" else value.item()
    if isinstance(value, Decimal):
        return float(value) if value.is_finite() else math.nan
    if isinstance(value, Fraction | float):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def plain(value: Any, subject: str) -> Any:
    """Settings, with lists and dicts at every depth."""
    if type(value) in (str, int) or (type(value) is list and set(map(type, value)) <= {str, int}):
        return value
    if isinstance(value, Mapping):
        return {scalar(key): plain(each, str(key)) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, str | bytes) or not _is_iterable(value):
        return scalar(value)
    items = value.tolist() if isinstance(value, np.ndarray) else flat(value, subject)
    return [plain(each, subject) for each in items]
