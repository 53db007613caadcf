"""Arrays and JSON values in one stored value. No pickle, so a database can run no code."""

from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from bitbandit_protocol.arrays import Integers


def pack(values: dict[str, Any]) -> bytes:
    """A 4-byte length, a JSON head with the plain values and each array's layout, the arrays."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in values.items() if name not in arrays}
    head = to_json([plain, [(name, a.dtype.str, a.shape) for name, a in arrays.items()]])
    return b"".join([len(head).to_bytes(4), head, *(array.tobytes() for array in arrays.values())])


def unpack(blob: bytes) -> dict[str, Any]:
    position = 4 + int.from_bytes(blob[:4])
    plain, layouts = from_json(blob[4:position])
    values = dict(plain)
    for name, dtype, shape in layouts:
        values[name] = np.ndarray(shape, dtype, blob, position).copy()
        position += values[name].nbytes
    return values


def narrowed(indices: Integers, choices: int) -> Integers:
    """The same indices in the smallest type that holds them."""
    return indices.astype(np.min_scalar_type(choices - 1))
