"""Lists of doubles, with nothing lost. Decimals, counts and ratios go as whole numbers."""

import math
from collections.abc import Iterator
from enum import IntEnum
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.whole_numbers import (
    MOST_BITS,
    read_whole_numbers,
    write_whole_numbers,
)

_MOST_PLACES = 15
_MOST_DENOMINATOR = 2**20
# Arithmetic such as 3 * 0.1 leaves a number this many doubles from the decimal that was meant.
_MOST_SLIP = 8
# A form is tried on this many numbers before it is tried on all.
_GLIMPSED = 4


class _Form(IntEnum):
    FLOAT64 = 0
    FLOAT32 = 1
    DECIMALS = 2
    # Decimals that were held as float32.
    SINGLE_DECIMALS = 3
    SHARED_DENOMINATOR = 4
    RATIOS = 5


def _singles(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def _slips(values: Floats, near: Floats) -> Integers | None:
    """How many doubles each value is from its neighbour, if none is far."""
    slips = values.view(np.int64) - near.view(np.int64)
    return slips if ((slips >= -_MOST_SLIP) & (slips <= _MOST_SLIP)).all() else None


def _over(
    values: Floats, denominators: Integers | int, single: bool
) -> tuple[Integers, Integers] | None:
    """The numerators and slips, if the values are fractions with these denominators."""
    if np.abs(numerators := np.rint(values * denominators)).max() >= 2**MOST_BITS:
        return None
    near = numerators / denominators
    slips = _slips(values, _singles(near) if single else near)
    return None if slips is None else (numerators.astype(np.int64), slips)


def _denominators(values: Floats) -> Integers | None:
    """Each one's least, by continued fractions."""
    for value in values[:_GLIMPSED].tolist():
        if abs(Fraction(value).limit_denominator(_MOST_DENOMINATOR) - value) > 2e-15 * abs(value):
            return None
    rest, last, found = np.abs(values) % 1, np.zeros(len(values)), np.ones(len(values))
    open_ = np.arange(len(values))
    while found.max() <= _MOST_DENOMINATOR:
        near = np.rint(values[open_] * found[open_]) / found[open_]
        open_ = open_[np.abs(near - values[open_]) > 2e-15 * np.abs(values[open_])]
        if not len(open_):
            return found.astype(np.int64)
        whole, rest[open_] = np.divmod(1 / np.maximum(rest[open_], 1e-30), 1)
        last[open_], found[open_] = found[open_], whole * found[open_] + last[open_]
    return None


def _fractions(
    form: _Form, numerators: Integers, slips: Integers, over: Integers | int
) -> BitWriter:
    (writer := BitWriter()).write(form, 3)
    if isinstance(over, int):
        writer.write_count(over)
    else:
        write_whole_numbers(writer, over)
    write_whole_numbers(writer, numerators)
    writer.write(slipped := bool(slips.any()), 1)
    if slipped:
        write_whole_numbers(writer, slips)
    return writer


def _forms(values: Floats) -> Iterator[BitWriter]:
    is_single = bool((_singles(values) == values).all())
    (floats := BitWriter()).write(_Form.FLOAT32 if is_single else _Form.FLOAT64, 3)
    floats.write_bytes(values.astype(">f4" if is_single else ">f8").tobytes())
    yield floats
    kinds = (_Form.DECIMALS, _Form.SINGLE_DECIMALS)[: 1 + is_single]
    for places, form in product(range(_MOST_PLACES + 1), kinds):
        trial = 10**places, form == _Form.SINGLE_DECIMALS
        if _over(values[:_GLIMPSED], *trial) and (found := _over(values, *trial)):
            yield _fractions(form, *found, places)
            if not places:
                return
            break
    if (denominators := _denominators(values)) is None:
        return
    if found := _over(values, denominators, False):
        yield _fractions(_Form.RATIOS, *found, denominators)
    distinct = np.unique(denominators).tolist()
    shared = reduce(lambda lcm, each: min(math.lcm(lcm, each), 2**62), distinct)
    if shared <= _MOST_DENOMINATOR and (found := _over(values, shared, False)):
        yield _fractions(_Form.SHARED_DENOMINATOR, *found, shared)


def write_numbers(writer: BitWriter, values: Floats) -> None:
    """At least one, and all finite."""
    writer.write_bits(min((each.bits for each in _forms(values + 0.0)), key=len))


def read_numbers(reader: BitReader, count: int) -> Floats:
    denominators: Integers | int
    match form := reader.read(3):
        case _Form.FLOAT64 | _Form.FLOAT32:
            kind = np.dtype(">f4" if form == _Form.FLOAT32 else ">f8")
            return _finite(reader, np.frombuffer(reader.read_bytes(kind.itemsize * count), kind))
        case _Form.DECIMALS | _Form.SINGLE_DECIMALS:
            denominators = 10 ** reader.read_count(_MOST_PLACES)
        case _Form.SHARED_DENOMINATOR:
            denominators = reader.read_count(_MOST_DENOMINATOR)
        case _Form.RATIOS:
            denominators = read_whole_numbers(reader, count)
        case _:
            raise reader.malformed(f"number form {form} is unknown")
    if np.min(denominators) < 1:
        raise reader.malformed("a denominator is not positive")
    values: Floats = read_whole_numbers(reader, count) / denominators
    if form == _Form.SINGLE_DECIMALS:
        values = _singles(values)
    if reader.read(1):
        values = (values.view(np.int64) + read_whole_numbers(reader, count)).view(np.float64)
    return _finite(reader, values)


def _finite(reader: BitReader, values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise reader.malformed("a reward is not finite")
    return values.astype(np.float64)
