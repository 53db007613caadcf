"""The kinds of message on the link, and the header of a round's frame."""

from dataclasses import dataclass
from enum import IntEnum

from bitbandit_protocol.codes.bits import BitReader, varint
from bitbandit_protocol.limits import MAX_AGENTS

VERSION = 1

# A frame that cites a state made by an earlier round gives its age in rounds. One that cites the
# set-up gives the set-up's version, and more of its own round, for it may follow a long silence.
_AGE_BITS = 11
_VERSION_BITS = 6
_NUMBER_BITS = 26
OLDEST_CITABLE_ROUNDS = 2**_AGE_BITS - 1
SETUP_VERSIONS = 2**_VERSION_BITS
FROM_SETUP = 0
LONGEST_HEADER_BYTES = 22


class Kind(IntEnum):
    CONTROL = 0
    REPORT = 1
    RAW = 2
    CLUSTER = 3
    CHANGE = 4
    TRELLIS = 5
    EXACT = 6
    PRESET = 7


def first_byte(kind: Kind, detail: int) -> bytes:
    """Two bits of version, three of kind, and three whose meaning depends on the kind."""
    return bytes([VERSION << 6 | kind << 3 | detail])


def read_kind(reader: BitReader) -> Kind:
    version, kind = divmod(reader.read(5), 8)
    if version != VERSION:
        raise reader.malformed(f"its format version is {version}, and this end reads {VERSION}")
    return Kind(kind)


def header_bytes(handle: int, agents: int) -> int:
    return 4 + len(varint(handle) + varint(agents))


@dataclass(frozen=True)
class Header:
    kind: Kind
    handle: int
    agents: int
    round_low_bits: int
    state_age: int | None
    setup_low_bits: int | None

    @classmethod
    def citing(
        cls, kind: Kind, handle: int, agents: int, round_number: int, state: int, setup_version: int
    ) -> "Header":
        """`state` is the round that made the cited state, or FROM_SETUP."""
        if state == FROM_SETUP:
            low_bits = round_number % 2 ** (_NUMBER_BITS - _VERSION_BITS)
            return cls(kind, handle, agents, low_bits, None, setup_version % SETUP_VERSIONS)
        low_bits = round_number % 2 ** (_NUMBER_BITS - _AGE_BITS)
        return cls(kind, handle, agents, low_bits, round_number - state, None)

    def pack(self) -> bytes:
        if self.state_age is None:
            assert self.setup_low_bits is not None
            numbers = 1 << _NUMBER_BITS | self.round_low_bits << _VERSION_BITS | self.setup_low_bits
        else:
            assert 0 <= self.state_age <= OLDEST_CITABLE_ROUNDS
            numbers = self.round_low_bits << _AGE_BITS | self.state_age
        start = first_byte(self.kind, numbers >> 24) + (numbers & 0xFFFFFF).to_bytes(3)
        return start + varint(self.handle) + varint(self.agents)

    @classmethod
    def read(cls, frame: bytes) -> "Header":
        reader = BitReader(frame[:LONGEST_HEADER_BYTES])
        kind = read_kind(reader)
        if kind in (Kind.CONTROL, Kind.REPORT):
            raise reader.malformed(f"it is a {kind.name.lower()} message, not a round")
        from_setup, numbers = divmod(reader.read(1 + _NUMBER_BITS), 2**_NUMBER_BITS)
        handle, agents = reader.read_varint(), reader.read_varint()
        if not 1 <= agents <= MAX_AGENTS:
            raise reader.malformed(f"it is for {agents} agents, and the limit is {MAX_AGENTS}")
        if from_setup:
            low_bits, version = divmod(numbers, SETUP_VERSIONS)
            return cls(kind, handle, agents, low_bits, None, version)
        low_bits, age = divmod(numbers, 2**_AGE_BITS)
        return cls(kind, handle, agents, low_bits, age, None)

    @property
    def size_bytes(self) -> int:
        return header_bytes(self.handle, self.agents)

    @property
    def number_bits(self) -> tuple[int, int]:
        """The widths of the round's low bits and of the field that names the cited state."""
        state_bits = _VERSION_BITS if self.state_age is None else _AGE_BITS
        return _NUMBER_BITS - state_bits, state_bits

    def round_number(self, highest_known: int) -> int:
        """The latest round with these low bits that the frame can be for. It may be below 1."""
        span = 1 << self.number_bits[0]
        latest = highest_known + (span // 2 if self.state_age is None else OLDEST_CITABLE_ROUNDS)
        return latest - (latest - self.round_low_bits) % span

    def state_number(self, round_number: int) -> int:
        return FROM_SETUP if self.state_age is None else round_number - self.state_age
