"""Reward reports: what the controller sends back. One with no rewards says "fetched"."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.codes.bits import BitReader, BitWriter, varint
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link import format_one
from bitbandit_protocol.link.checks import check_of, digest
from bitbandit_protocol.link.control import MERGE_PREFIX
from bitbandit_protocol.link.format_one import is_format_one
from bitbandit_protocol.link.frames import LONGEST_HEADER_BYTES, Kind, first_byte, read_first_byte
from bitbandit_protocol.link.setup import Setup


class _Form(IntEnum):
    """How the rewards that are not zero are written."""

    ONES = 0
    FLOAT32 = 1
    FLOAT64 = 2


_FLOAT_TYPES: dict[_Form, np.dtype[Any]] = {
    _Form.FLOAT32: np.dtype(">f4"),
    _Form.FLOAT64: np.dtype(">f8"),
}
_PART = 0b100
# Under a smaller cap, a report has room for only the last byte of its check.
_ROOMY_CAP_BYTES = 10


def _write_values(writer: BitWriter, rewards: Floats) -> _Form:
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


def _read_values(reader: BitReader, count: int, form: int) -> Floats:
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
    """A round's rewards in the report's own forms, for storage."""
    writer = BitWriter()
    form = _write_values(writer, rewards)
    return bytes([form]) + writer.to_bytes()


def unpack_rewards(data: bytes, agents: int) -> Floats:
    return _read_values(BitReader(data[1:]), agents, data[0])


def _check(setup: Setup, agents: int, body: bytes) -> bytes:
    """Ties a report to one life of one bandit, should a wiped decision maker repeat a handle."""
    if is_format_one(body):
        return bytes([digest(setup.token, agents, data=body) & 0xFF])
    check = check_of(body, digest(setup.token, agents))
    return check[1:] if (setup.max_frame_bytes or _ROOMY_CAP_BYTES) < _ROOMY_CAP_BYTES else check


def write_reports(setup: Setup, round_number: int, rewards: Floats) -> list[bytes]:
    """One report, or as many as it takes for each to fit the bandit's frame cap."""
    agents, cap = len(rewards), setup.max_frame_bytes

    def part(start: int, stop: int) -> bytes:
        writer = BitWriter()
        whole = stop - start == agents
        if not whole:
            writer.write(start, (agents - 1).bit_length())
            writer.write_count(stop - start - 1)
        form = _write_values(writer, rewards[start:stop])
        body = first_byte(Kind.REPORT, form if whole else form | _PART)
        body += varint(setup.handle) + varint(round_number) + writer.to_bytes()
        return body + _check(setup, agents, body)

    report = part(0, agents)
    if cap is None or len(report) <= cap:
        return [report]
    reports, waiting = [], (~np.isnan(rewards)).nonzero()[0].tolist() or [0]
    first = 0
    while first < len(waiting):
        start = waiting[first]
        if len(report := part(start, start + 1)) > cap:
            raise Invalid(
                f"the report for position {start} needs {len(report)} bytes, and max_frame_bytes "
                f"leaves {cap}; raise it, or send the reward straight to the decision maker"
            )
        fits, too_many, step = first, len(waiting), 1
        while too_many - fits > 1:
            last = min(fits + step, (fits + too_many) // 2)
            if len(longer := part(start, waiting[last] + 1)) <= cap:
                fits, report, step = last, longer, 2 * step
            else:
                too_many = last
        reports.append(report)
        first = fits + 1
    return reports


@dataclass(frozen=True)
class Report:
    """A report whose address has been read. Its rewards need the round that it names."""

    handle: int
    round: int
    # Whether it came behind the merge prefix.
    merges: bool
    data: bytes
    _header_bytes: int

    @classmethod
    def read(cls, message: bytes) -> "Report":
        merges = message[:1] in (MERGE_PREFIX, format_one.MERGE_PREFIX)
        data = message[merges:]
        reader = BitReader(data[:LONGEST_HEADER_BYTES], "report")
        kind = reader.read(8) >> 3 & 7 if is_format_one(data) else read_first_byte(reader)[0]
        if kind != Kind.REPORT:
            raise reader.malformed("it is a frame for a controller")
        handle, round_number = reader.read_varint(), reader.read_varint()
        return cls(handle, round_number, merges, data, reader.position // 8)

    def rewards(self, setup: Setup, agents: int) -> Floats:
        body, detail = self.data[: -len(_check(setup, agents, self.data[:1]))], self.data[0] & 7
        reader = BitReader(body[self._header_bytes :], "report")
        if (
            self.data != body + _check(setup, agents, body)
            or is_format_one(body) > setup.format_one
        ):
            raise reader.malformed("its check is wrong, so it is damaged or another bandit's")
        start, count = 0, agents
        if detail & _PART:
            start = reader.read((agents - 1).bit_length())
            count = reader.read_count(max(0, agents - start - 1)) + 1
            if start >= agents:
                raise reader.malformed(f"it starts past the round's {agents} agents")
        values = _read_values(reader, count, detail & ~_PART)
        reader.finish()
        if count == agents:
            return values
        rewards = np.full(agents, np.nan)
        rewards[start : start + count] = values
        return rewards
