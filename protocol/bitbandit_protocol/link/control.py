"""Frames that are not rounds: a bandit's set-up, a whole state, and a bandit's end."""

from dataclasses import dataclass
from enum import IntEnum

from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_ROUND
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of
from bitbandit_protocol.link.frames import Kind, first_byte, read_first_byte
from bitbandit_protocol.link.setup import Setup


class ControlType(IntEnum):
    SETUP = 0
    STATE = 1
    RETIRE = 2
    MERGE = 3


# Put before a report, this asks the decision maker to keep the rewards that do not conflict.
MERGE_PREFIX = first_byte(Kind.CONTROL, ControlType.MERGE)


@dataclass(frozen=True)
class SetupFrame:
    setup: Setup
    # It lets a controller that joins late work out rounds from their low bits.
    current_round: int

    def pack(self) -> bytes:
        self.setup.write(writer := BitWriter())
        return _message(ControlType.SETUP, self.current_round, rest=writer.to_bytes())


@dataclass(frozen=True)
class StateFrame:
    """A whole state, for a controller that lost it, and for the paper's uncharged codebook."""

    handle: int
    setup_version: int
    number: int
    packed_state: bytes

    def pack(self) -> bytes:
        numbers = self.handle, self.setup_version, self.number
        return _message(ControlType.STATE, *numbers, rest=self.packed_state)

    @classmethod
    def read(cls, reader: BitReader) -> "StateFrame":
        handle, version = reader.read_varint(), reader.read_varint()
        return cls(handle, version, reader.read_number("state", 1, MAX_ROUND), reader.read_rest())


@dataclass(frozen=True)
class RetireFrame:
    handle: int
    token: int

    def pack(self) -> bytes:
        return _message(ControlType.RETIRE, self.handle, self.token)


Control = SetupFrame | StateFrame | RetireFrame


def _message(kind: ControlType, *numbers: int, rest: bytes = b"") -> bytes:
    (writer := BitWriter()).write_varints(*numbers)
    data = first_byte(Kind.CONTROL, kind) + writer.to_bytes() + rest
    return data + check_of(data)


def read_control(frame: bytes) -> Control:
    reader = BitReader(frame[:-CHECK_BYTES])
    _, kind = read_first_byte(reader)
    if frame[-CHECK_BYTES:] != check_of(frame[:-CHECK_BYTES]):
        raise Invalid("the frame is damaged or truncated: its check is wrong")
    message: Control
    match kind:
        case ControlType.SETUP:
            current_round = reader.read_number("current round", 0, MAX_ROUND)
            message = SetupFrame(Setup.read(reader), current_round)
        case ControlType.STATE:
            message = StateFrame.read(reader)
        case ControlType.RETIRE:
            message = RetireFrame(reader.read_varint(), reader.read_varint())
        case _:
            raise reader.malformed(f"control type {kind} is unknown")
    reader.finish()
    return message
