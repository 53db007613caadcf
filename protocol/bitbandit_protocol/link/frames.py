"""The kinds of message on the link, and the header of a round's frame."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache

from bitbandit_protocol.codes.bits import BitReader, varint
from bitbandit_protocol.limits import MAX_AGENTS
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of, refuse_odd_parity

VERSION = 2
FROM_SETUP = 0
OLDEST_CITABLE_ROUNDS = 2047
# A frame may cite a state this old even when it arrives as late again.
KEPT_STATE_ROUNDS = 2 * OLDEST_CITABLE_ROUNDS
LONGEST_HEADER_BYTES = 24
# The first byte's detail holds an age of up to this, and a flag for whether N is given.
_SHORT_AGE = 3
_GIVES_AGENTS = 0b100
# With this detail, a field of its own holds the age, flags for N and a salt, and `AgentsAre`.
_LONG_FORM = 4
_FORM_AGENTS, _FORM_SALT, _FORM_FLEET_SHIFT, _FORM_AGE_SHIFT = 0b01, 0b10, 2, 4
SALT_BITS = 16
# From this age on, as when it cites the set-up, a frame gives two bytes of its round and not one.
_LONG_AGE = 64


class Kind(IntEnum):
    CONTROL = 0
    REPORT = 1
    RAW = 2
    GUARDED = 3
    CHANGE = 4
    TRELLIS = 5
    # Cluster indices: range-coded under shares, or the codewords of a codebook.
    CLUSTER = 6
    MOVES = 7
    # These two are only in frames of format 1.
    EXACT = 8
    PRESET = 9


_KINDS = tuple(Kind)


class AgentsAre(IntEnum):
    """How a round's agents are matched with those of the cited state."""

    AS_CITED = 0
    # From here on the states do not remember them.
    STRANGERS = 1
    # From here on the states remember them by position, starting afresh.
    POSITIONS = 2
    # The round's members frame says who they are.
    MEMBERS = 3


@cache
def first_byte(kind: Kind, detail: int) -> bytes:
    """Two bits of version, three of kind, and three whose meaning depends on the kind."""
    return bytes([VERSION << 6 | kind << 3 | detail])


def read_first_byte(reader: BitReader) -> tuple[Kind, int]:
    first = reader.read(8)
    version, kind, detail = first >> 6, first >> 3 & 7, first & 7
    if version != VERSION:
        raise reader.malformed(f"its format version is {version}, and this end reads 1 and 2")
    return _KINDS[kind], detail


@dataclass(slots=True)
class Citation:
    """What a frame says of its place. `agents` is None if it is the same as in the cited state."""

    handle: int
    agents: int | None
    round_low_bits: int
    # None if it cites the set-up.
    state_age: int | None
    # Not 0 if the frame brings a new salt: see `State.salt`.
    salt: int = 0
    agents_are: AgentsAre = AgentsAre.AS_CITED
    _rest: bytes = field(default=b"", init=False, compare=False)

    @classmethod
    def of(
        cls,
        handle: int,
        agents: int,
        number: int,
        state: int,
        cited_agents: int,
        salt: int = 0,
        agents_are: AgentsAre = AgentsAre.AS_CITED,
    ) -> "Citation":
        """`state` is the round that made the cited state, or FROM_SETUP."""
        age = None if state == FROM_SETUP else number - state
        given = None if age and agents == cited_agents else agents
        return cls(handle, given, number % 256 ** _round_bytes(age), age, salt, agents_are)

    @property
    def _detail(self) -> int:
        age = self.state_age
        if self.salt or self.agents_are or age == 0 or (age or 0) > _SHORT_AGE:
            return _LONG_FORM
        return 0 if age is None else (self.agents is not None) * _GIVES_AGENTS | age

    def spans(self) -> list[tuple[str, bytes, int]]:
        """The fields after the check: each one's name, bytes and value."""
        age, low = self.state_age, self.round_low_bits
        spans = [("handle", varint(self.handle), self.handle)]
        if self._detail == _LONG_FORM:
            flags = (self.agents is not None) * _FORM_AGENTS | bool(self.salt) * _FORM_SALT
            flags |= self.agents_are << _FORM_FLEET_SHIFT
            form = (0 if age is None else age + 1) << _FORM_AGE_SHIFT | flags
            spans.append(("state age and flags", _form_bytes(form), form))
        spans.append(("round", low.to_bytes(_round_bytes(age)), low))
        if self.agents is not None:
            spans.append(("agents", varint(self.agents), self.agents))
        if self.salt:
            spans.append(("salt", self.salt.to_bytes(SALT_BITS // 8), self.salt))
        return spans

    def _after_check(self) -> bytes:
        if not self._rest:
            for _, data, _ in self.spans():
                self._rest += data
        return self._rest

    @property
    def size_bytes(self) -> int:
        return 1 + CHECK_BYTES + len(self._after_check())

    def frame(self, kind: Kind, payload: bytes, context: int) -> bytes:
        first, rest = first_byte(kind, self._detail), self._after_check()
        return first + check_of(first + rest + payload, context) + rest + payload


def _form_bytes(form: int) -> bytes:
    return bytes([form]) if form < 0x80 else (0x8000 | form - 0x80).to_bytes(2)


def _round_bytes(state_age: int | None) -> int:
    return 2 if state_age is None or state_age >= _LONG_AGE else 1


@dataclass(frozen=True)
class Header:
    kind: Kind
    citation: Citation
    size_bytes: int

    @classmethod
    def read(cls, frame: bytes) -> "Header":
        reader = BitReader(frame[:LONGEST_HEADER_BYTES])
        kind, detail = read_first_byte(reader)
        if kind in (Kind.CONTROL, Kind.REPORT):
            raise reader.malformed(f"it is a {kind.name.lower()} message, not a round")
        reader.read(8 * CHECK_BYTES)
        handle, age = reader.read_varint(), detail & _SHORT_AGE or None
        gives_agents, form = detail & _GIVES_AGENTS or age is None, 0
        if detail == _LONG_FORM:
            form = reader.read(15) + 0x80 if reader.read(1) else reader.read(7)
            gives_agents = form & _FORM_AGENTS
            age = (form >> _FORM_AGE_SHIFT) - 1 if form >> _FORM_AGE_SHIFT else None
        if (age or 0) > OLDEST_CITABLE_ROUNDS:
            raise reader.malformed(f"it cites a state over {OLDEST_CITABLE_ROUNDS} rounds old")
        low_bits = reader.read(8 * _round_bytes(age))
        agents = read_agents(reader) if gives_agents else None
        salt = reader.read(SALT_BITS) if form & _FORM_SALT else 0
        agents_are = AgentsAre(form >> _FORM_FLEET_SHIFT & 3)
        citation = Citation(handle, agents, low_bits, age, salt, agents_are)
        refuse_odd_parity(frame, "frame")
        return cls(kind, citation, reader.position // 8)

    def possible_rounds(self, highest_known: int) -> Iterable[int]:
        """The rounds with these low bits, latest first. The check tells which one it is."""
        age = self.citation.state_age
        span = 256 ** _round_bytes(age)
        latest = highest_known + (span // 2 if age is None else age)
        latest -= (latest - self.citation.round_low_bits) % span
        return range(latest, max(age or 0, latest - KEPT_STATE_ROUNDS), -span)

    def state_number(self, round_number: int) -> int:
        age = self.citation.state_age
        return FROM_SETUP if age is None else round_number - age

    def was_built_on(self, frame: bytes, context: int | None, setup_version: int) -> bool:
        """`context` is None under a set-up of format 1."""
        start = 1 + CHECK_BYTES
        return context is not None and frame[1:start] == check_of(
            frame[:1] + frame[start:], context
        )

    def spans(self) -> list[tuple[str, int, int | str | None]]:
        """Each field's name, bits and value, for people to read."""
        age = self.citation.state_age
        return [
            ("version", 2, VERSION),
            ("kind", 3, self.kind.name.lower()),
            ("cites", 3, "the set-up" if age is None else f"the state {age} back"),
            ("check", 8 * CHECK_BYTES, None),
            *((name, 8 * len(data), value) for name, data, value in self.citation.spans()),
        ]


def read_agents(reader: BitReader) -> int:
    if not 1 <= (agents := reader.read_varint()) <= MAX_AGENTS:
        raise reader.malformed(f"it is for {agents} agents, and the limit is {MAX_AGENTS}")
    return agents
