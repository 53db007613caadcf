"""Arrays and JSON values in one stored value. No pickle, so a database can run no code."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from bitbandit_protocol.arrays import Integers

_PIECE_BYTES = 2**24


def _sections(values: dict[str, Any]) -> list[Any]:
    """A 4-byte length, a JSON head with the plain values and each array's layout, the arrays."""
    plain, layouts, contents = {}, [], []
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            layouts.append((name, value.dtype.str, value.shape))
            contents.append(value.ravel())
        else:
            plain[name] = value
    head = to_json([plain, layouts])
    return [len(head).to_bytes(4), head, *contents]


def pack(values: dict[str, Any]) -> bytes:
    return b"".join(_sections(values))


def pieces(values: dict[str, Any]) -> Iterator[bytes]:
    """The bytes of `pack` a few at a time, for a value too large to copy or to store in one row."""
    held: list[memoryview] = []
    for section in (memoryview(each).cast("B") for each in _sections(values)):
        for start in range(0, len(section), _PIECE_BYTES):
            held.append(section[start : start + _PIECE_BYTES])
            if sum(map(len, held)) >= _PIECE_BYTES:
                yield b"".join(held)
                held = []
    if held:
        yield b"".join(held)


def unpack(blob: bytes, later_pieces: Iterable[bytes] = ()) -> dict[str, Any]:
    piece, rest = io.BytesIO(blob), iter(later_pieces)

    def filled(space: memoryview) -> memoryview:
        nonlocal piece
        done = piece.readinto(space)
        while done < len(space):
            if (following := next(rest, None)) is None:
                raise ValueError("the stored value ends early")
            done += (piece := io.BytesIO(following)).readinto(space[done:])
        return space

    head = bytearray(int.from_bytes(filled(memoryview(bytearray(4)))))
    filled(memoryview(head))
    values, layouts = from_json(head)
    for name, dtype, shape in layouts:
        values[name] = np.empty(shape, dtype)
        filled(values[name].ravel().view(np.uint8).data)
    return dict(values)


def narrowed(indices: Integers, choices: int) -> Integers:
    """The same indices in the smallest type that holds them."""
    return indices.astype(np.min_scalar_type(choices - 1))
