"""Messages besides rounds and reports: a set-up, a whole state, an end, positions and ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from bitbandit_protocol.codes.bits import BitReader, BitWriter, joined, split
from bitbandit_protocol.errors import Invalid, MissingState
from bitbandit_protocol.limits import MAX_ROUND
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of, frame_digest
from bitbandit_protocol.link.frames import Kind, first_byte, read_first_byte
from bitbandit_protocol.link.rosters import Joiners, Members
from bitbandit_protocol.link.setup import Setup


class ControlType(IntEnum):
    SETUP = 0
    STATE = 1
    RETIRE = 2
    MERGE = 3
    RESUME = 4
    POSITION = 5
    # 6 is a part of another control frame: see `parts.py`. With 7, the next byte says which it is.
    EXTENDED = 7


class ExtendedType(IntEnum):
    JOINERS = 0
    MEMBERS = 1
    BUNDLE = 2
    LACKS_ALL = 3
    LACKS_STATE = 4
    LACKS_IDS = 5
    AMENDMENT = 6
    LATE = 7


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
class Amendment:
    """A set-up frame whose actions are a change from those of an earlier set-up.

    Each set-up is known by its digest.
    """

    handle: int
    base_digest: int
    new_digest: int
    fields: bytes

    @classmethod
    def of(cls, frame: SetupFrame, base: Setup) -> "Amendment":
        (writer := BitWriter()).write_varints(frame.current_round)
        frame.setup.write(writer, base)
        return cls(base.handle, base.digest, frame.setup.digest, writer.to_bytes())

    def pack(self) -> bytes:
        digests = self.base_digest.to_bytes(4) + self.new_digest.to_bytes(4)
        numbers = ExtendedType.AMENDMENT, self.handle
        return _message(ControlType.EXTENDED, *numbers, rest=digests + self.fields)

    def applied(self, known: Sequence[Setup]) -> SetupFrame | None:
        """None if it is a repeat that can no longer be read, since its base has gone."""
        by_digest = {setup.digest: setup for setup in known}
        if base := by_digest.get(self.base_digest):
            return _read_setup(BitReader(self.fields), base)
        if self.new_digest not in by_digest:
            raise MissingState("the frame amends a set-up that this controller lacks")
        return None


def shortest_form(frame: SetupFrame, base: Setup | None) -> bytes:
    """`base` is a set-up that the controller should have."""
    forms = [frame.pack(), *([Amendment.of(frame, base).pack()] if base else [])]
    return min(forms, key=len)


def _read_setup(reader: BitReader, base: Setup | None = None) -> SetupFrame:
    current_round = reader.read_number("current round", 0, MAX_ROUND)
    return SetupFrame(Setup.read(reader, base), current_round)


@dataclass(frozen=True)
class LateFrame:
    """A round's frame that had to wait. It says how long, so the two clocks need not agree."""

    waited_ms: int
    frame: bytes

    def pack(self) -> bytes:
        return _message(ControlType.EXTENDED, ExtendedType.LATE, self.waited_ms, rest=self.frame)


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
    # That of the controller's last round, which a late copy from a lost history cannot know.
    # None on a lossy link, where no answer comes back to learn it from.
    frame_digest: int | None = None

    def pack(self) -> bytes:
        proof = () if self.frame_digest is None else (self.frame_digest,)
        return _message(ControlType.RETIRE, self.handle, self.token, *proof)


@dataclass(frozen=True)
class Position:
    """How far one end has come with a bandit. The other can tell from it if they differ."""

    handle: int
    token: int
    setup_version: int
    setup_digest: int
    last_round: int
    frame_digest: int

    def numbers(self) -> tuple[int, ...]:
        setup = self.setup_version, self.setup_digest
        return self.handle, self.token, *setup, self.last_round, self.frame_digest

    def is_ahead_of(self, other: "Position") -> bool:
        """Whether it holds a set-up or a round that the other lacks, or has in another form."""
        if self.setup_version > other.setup_version or self.last_round > other.last_round:
            return True
        same_setup, same_round = (
            self.setup_version == other.setup_version,
            self.last_round == other.last_round,
        )
        # A digest of 0 is of a round that has been pruned.
        frames_differ = len({self.frame_digest, other.frame_digest} - {0}) > 1
        return (same_setup and self.setup_digest != other.setup_digest) or (
            same_round and frames_differ
        )

    @classmethod
    def read(cls, reader: BitReader) -> "Position":
        return cls(*(reader.read_number("position", 0, MAX_ROUND) for _ in range(6)))


@dataclass(frozen=True)
class ResumeFrame:
    """A decision maker's position after it starts, since it may have started from an older copy."""

    position: Position
    # Random, so that a repeat of this frame is not taken for another start from the same copy.
    nonce: int

    def pack(self) -> bytes:
        return _message(ControlType.RESUME, *self.position.numbers(), self.nonce)


@dataclass(frozen=True)
class PositionReport:
    """A controller's position, given when it refuses a frame.

    If it holds another bandit under this name or handle, or a deleted one, `token` is one more
    than that one's, and the other numbers are 0.
    """

    position: Position
    # The round that was refused, or 0.
    disputed_round: int
    controller: str

    def pack(self) -> bytes:
        numbers = *self.position.numbers(), self.disputed_round
        return _message(ControlType.POSITION, *numbers, rest=self.controller.encode())

    @classmethod
    def unpack(cls, data: bytes) -> "PositionReport":
        reader, kind = _opened(data)
        if kind != ControlType.POSITION:
            raise reader.malformed("it is a frame for a controller")
        position, disputed = Position.read(reader), reader.read_varint()
        return cls(position, disputed, reader.read_rest().decode(errors="replace"))


@dataclass(frozen=True)
class Lack:
    """On a lossy link: a controller could not use a frame, and says what it lacks.

    The frame's digest shows which it was, and whether it had only been damaged on the way.
    """

    what: ExtendedType
    handle: int
    frame_digest: int

    @classmethod
    def of(cls, what: ExtendedType, handle: int, frame: bytes) -> "Lack":
        return cls(what, handle, frame_digest(frame) & 0xFFFF)

    def pack(self) -> bytes:
        digest = self.frame_digest.to_bytes(2)
        return _message(ControlType.EXTENDED, self.what, self.handle, rest=digest)


@dataclass(frozen=True)
class Bundle:
    """Several control frames as one, to be taken in order."""

    frames: list[bytes]

    def pack(self) -> bytes:
        return _message(ControlType.EXTENDED, ExtendedType.BUNDLE, rest=joined(self.frames))


def read_answer(data: bytes) -> PositionReport | Lack | Bundle | None:
    """A control frame from a controller. None if `data` is another kind of message."""
    if data.startswith(first_byte(Kind.CONTROL, ControlType.POSITION)):
        return PositionReport.unpack(data)
    if not data.startswith(first_byte(Kind.CONTROL, ControlType.EXTENDED)):
        return None
    reader, _ = _opened(data)
    what = reader.read_number("type", ExtendedType.BUNDLE, ExtendedType.LACKS_IDS)
    if what == ExtendedType.BUNDLE:
        return Bundle(split(reader.read_rest()))
    lack = Lack(ExtendedType(what), reader.read_varint(), reader.read(16))
    reader.finish()
    return lack


Control = (
    SetupFrame
    | Amendment
    | LateFrame
    | StateFrame
    | RetireFrame
    | ResumeFrame
    | Joiners
    | Members
    | Bundle
)


def roster_frame(message: Joiners | Members) -> bytes:
    message.write(writer := BitWriter())
    kind = ExtendedType.JOINERS if isinstance(message, Joiners) else ExtendedType.MEMBERS
    return _message(ControlType.EXTENDED, kind, rest=writer.to_bytes())


def _message(kind: ControlType, *numbers: int, rest: bytes = b"") -> bytes:
    (writer := BitWriter()).write_varints(*numbers)
    data = first_byte(Kind.CONTROL, kind) + writer.to_bytes() + rest
    return data + check_of(data)


def _opened(frame: bytes) -> tuple[BitReader, int]:
    reader = BitReader(frame[:-CHECK_BYTES])
    _, kind = read_first_byte(reader)
    if frame[-CHECK_BYTES:] != check_of(frame[:-CHECK_BYTES]):
        raise Invalid("the frame is damaged or truncated: its check is wrong")
    return reader, kind


def read_control(frame: bytes) -> Control:
    reader, kind = _opened(frame)
    message: Control
    match kind:
        case ControlType.SETUP:
            message = _read_setup(reader)
        case ControlType.STATE:
            message = StateFrame.read(reader)
        case ControlType.RETIRE:
            handle, token = reader.read_varint(), reader.read_varint()
            message = RetireFrame(handle, token, reader.read_varint() if reader.left_bits else None)
        case ControlType.RESUME:
            message = ResumeFrame(Position.read(reader), reader.read_varint())
        case ControlType.EXTENDED:
            message = _read_extended(reader)
        case _:
            raise reader.malformed(f"control type {kind} is unknown")
    reader.finish()
    return message


def _read_extended(reader: BitReader) -> Control:
    match kind := reader.read_varint():
        case ExtendedType.JOINERS:
            return Joiners.read(reader)
        case ExtendedType.MEMBERS:
            return Members.read(reader)
        case ExtendedType.BUNDLE:
            return Bundle(split(reader.read_rest()))
        case ExtendedType.LATE:
            return LateFrame(reader.read_varint(), reader.read_rest())
        case ExtendedType.AMENDMENT:
            return Amendment(
                reader.read_varint(), reader.read(32), reader.read(32), reader.read_rest()
            )
    raise reader.malformed(f"extended type {kind} is not one for a controller")
