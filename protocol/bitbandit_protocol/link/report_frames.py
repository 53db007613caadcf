"""A report's address and check: what every kind of report has around its rewards."""

from enum import IntEnum
from typing import Protocol

from bitbandit_protocol.codes.bits import BitWriter, varint
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of, digest
from bitbandit_protocol.link.format_one import is_format_one
from bitbandit_protocol.link.frames import Kind, first_byte
from bitbandit_protocol.link.setup import Setup

# A report's detail is its `Word`, with this added for a part. Or it is one of the next two.
PART = 0b100
CLOSED, COMMIT = 3, 7
# Under a smaller cap, a report has room for only the last byte of its check.
_ROOMY_CAP_BYTES = 10


class Word(IntEnum):
    """What a report says of the agents for whom it has no reward."""

    MORE_MAY_COME = 0
    # Each has one, in this report or another.
    COMPLETE = 1
    # Their wait is over, and they had none.
    FINAL = 2


class PlayedRound(Protocol):
    """A round as either end holds it."""

    number: int
    setup: Setup
    frame: bytes

    @property
    def agents(self) -> int: ...


def check_bytes(setup: Setup, report: bytes) -> int:
    is_tight = (setup.max_frame_bytes or _ROOMY_CAP_BYTES) < _ROOMY_CAP_BYTES
    return 1 if is_tight or is_format_one(report) else CHECK_BYTES


def report_check(played: PlayedRound, body: bytes, also: bytes = b"") -> bytes:
    """Ties a report to one life of one bandit, and to the very frame that it answers."""
    setup = played.setup
    if is_format_one(body):
        return bytes([digest(setup.token, played.agents, data=body) & 0xFF])
    frame_start = played.frame[: 1 + CHECK_BYTES]
    check = check_of(body, digest(setup.token, played.agents, data=frame_start + also))
    return check[-check_bytes(setup, body) :]


def framed(played: PlayedRound, detail: int, rest: bytes = b"", also: bytes = b"") -> bytes:
    body = first_byte(Kind.REPORT, detail) + varint(played.setup.handle) + varint(played.number)
    return body + rest + report_check(played, body + rest, also)


def begun(agents: int, start: int, stop: int) -> tuple[int, BitWriter]:
    """What to add to the detail, and the fields that say which agents a report is about."""
    writer = BitWriter()
    if stop - start == agents:
        return 0, writer
    writer.write(start, (agents - 1).bit_length())
    writer.write_count(stop - start - 1)
    return PART, writer
