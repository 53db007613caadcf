"""Rewards as they are stored, and as wire format 1 had them. NaN is an agent who has none."""

from enum import IntEnum
from typing import Any

import numpy as np

from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.masks import read_mask, write_mask


class _Form(IntEnum):
    """How the rewards that are not zero are written."""

    ONES = 0
    FLOAT32 = 1
    FLOAT64 = 2


_FLOAT_TYPES: dict[_Form, np.dtype[Any]] = {
    _Form.FLOAT32: np.dtype(">f4"),
    _Form.FLOAT64: np.dtype(">f8"),
}


def _write_rewards(writer: BitWriter, rewards: Floats) -> _Form:
    present = ~np.isnan(rewards)
    write_mask(writer, present)
    values = rewards if np.count_nonzero(present) == len(present) else rewards[present]
    nonzero = values != 0
    write_mask(writer, nonzero)
    if np.count_nonzero(values == 1) == np.count_nonzero(nonzero):
        return _Form.ONES
    values = values[nonzero]
    with np.errstate(over="ignore"):
        form = _Form.FLOAT32 if (values.astype(np.float32) == values).all() else _Form.FLOAT64
    writer.write_bytes(values.astype(_FLOAT_TYPES[form]).tobytes())
    return form


def read_rewards(reader: BitReader, count: int, form: int) -> Floats:
    present = read_mask(reader, count)
    nonzero = read_mask(reader, int(np.count_nonzero(present)))
    values = nonzero.astype(np.float64)
    if form != _Form.ONES:
        if form > max(_Form):
            raise reader.malformed(f"reward form {form} is unknown")
        dtype = _FLOAT_TYPES[_Form(form)]
        data = reader.read_bytes(dtype.itemsize * int(np.count_nonzero(nonzero)))
        if not np.isfinite(floats := np.frombuffer(data, dtype)).all():
            raise reader.malformed("a reward is not finite")
        values[nonzero] = floats
    if len(values) == count:
        return values
    rewards = np.full(count, np.nan)
    rewards[present] = values
    return rewards


def pack_rewards(rewards: Floats) -> bytes:
    """Quick to write and to read, and short if they are 0 or 1."""
    writer = BitWriter()
    form = _write_rewards(writer, rewards)
    return bytes([form]) + writer.to_bytes()


def unpack_rewards(data: bytes, agents: int) -> Floats:
    return read_rewards(BitReader(data[1:]), agents, data[0])
