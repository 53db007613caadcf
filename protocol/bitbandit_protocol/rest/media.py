"""The media types of the REST API, and the parts of them that callers and servers share."""

import io
from functools import lru_cache
from tokenize import TokenError
from typing import Any

import numpy as np

from bitbandit_protocol.errors import Invalid

# On the reply to a deletion: the messages that tell each controller, if the user carries them.
MESSAGES_HEADER = "Bitbandit-Messages"
JSON_TYPE = "application/json"
PROBLEM_TYPE = "application/problem+json"
ARRAY_TYPE = "application/x-npy"
BYTES_TYPE = "application/octet-stream"


# A .npy body starts with 8 bytes of magic, and 2 that give the length of its header.
_START_BYTES = 10


@lru_cache(maxsize=64)
def _header(dtype: str, length: int) -> bytes:
    layout = {"descr": dtype, "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), layout)
    return stream.getvalue()


def array_bytes(array: Any) -> bytes:
    """A flat array as .npy. Headers repeat, and NumPy is slow to write and to read them."""
    return _header(array.dtype.str, len(array)) + bytes(array.tobytes())


@lru_cache(maxsize=64)
def _layout(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if np.lib.format.read_magic(stream := io.BytesIO(header)) != (1, 0):
        raise ValueError("only version 1.0 is read")
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return shape, dtype


def array_in(data: bytes) -> Any:
    """A view of the bytes, so that a header claiming a huge shape allocates nothing."""
    start = _START_BYTES + int.from_bytes(data[_START_BYTES - 2 : _START_BYTES], "little")
    try:
        shape, dtype = _layout(data[:start])
        return np.frombuffer(data, dtype, offset=start).reshape(shape)
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise Invalid(f"the body is not a .npy array: {error}") from None
