"""Reading wire format 1, which release 0.1.0 stored and queued. Nothing writes it.

It has no checks, so its frames and reports are taken only for rounds that that release played.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from bitbandit_protocol import limits
from bitbandit_protocol.codes.bits import BitReader, varint
from bitbandit_protocol.codes.masks import read_mask
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.link.control import (
    Control,
    ControlType,
    RetireFrame,
    SetupFrame,
    StateFrame,
)
from bitbandit_protocol.link.frames import (
    LONGEST_HEADER_BYTES,
    OLDEST_CITABLE_ROUNDS,
    Citation,
    Header,
    Kind,
    read_agents,
)
from bitbandit_protocol.link.setup import Setup, read_budget, read_state_kind, read_window

MERGE_PREFIX = b"\x43"
_KINDS = (
    Kind.CONTROL,
    Kind.REPORT,
    Kind.RAW,
    Kind.CLUSTER,
    Kind.CHANGE,
    Kind.TRELLIS,
    Kind.EXACT,
    Kind.PRESET,
)
# 26 bits hold the round's low bits, and either the state's age or the set-up's version.
_NUMBER_BITS, _AGE_BITS, _VERSION_BITS = 26, 11, 6


def is_format_one(message: bytes) -> bool:
    return b"\x40" <= message < b"\x80"


@dataclass(frozen=True)
class FormatOneHeader(Header):
    setup_low_bits: int | None

    @classmethod
    def read(cls, frame: bytes) -> "FormatOneHeader":
        reader = BitReader(frame[:LONGEST_HEADER_BYTES])
        if (kind := _KINDS[reader.read(5) % 8]) == Kind.REPORT:
            raise reader.malformed("it is a report message, not a round")
        cited_bits = _VERSION_BITS if (from_setup := reader.read(1)) else _AGE_BITS
        low_bits, cited = reader.read(_NUMBER_BITS - cited_bits), reader.read(cited_bits)
        age, version = (None, cited) if from_setup else (cited, None)
        citation = Citation(reader.read_varint(), read_agents(reader), low_bits, age)
        return cls(kind, citation, reader.position // 8, version)

    @property
    def _round_bits(self) -> int:
        return _NUMBER_BITS - (_VERSION_BITS if self.citation.state_age is None else _AGE_BITS)

    def possible_rounds(self, highest_known: int) -> Iterable[int]:
        span, age = 1 << self._round_bits, self.citation.state_age
        latest = highest_known + (span // 2 if age is None else OLDEST_CITABLE_ROUNDS)
        latest -= (latest - self.citation.round_low_bits) % span
        return [latest] if latest > (age or 0) else []

    def was_built_on(self, frame: bytes, context: int | None, setup_version: int) -> bool:
        return context is None and self.setup_low_bits in (None, setup_version % 2**_VERSION_BITS)

    def spans(self) -> list[tuple[str, int, int | str | None]]:
        citation, from_setup = self.citation, self.citation.state_age is None
        cited = (
            ("set-up version", self.setup_low_bits)
            if from_setup
            else ("state age", citation.state_age)
        )
        return [
            ("version", 2, 1),
            ("kind", 3, self.kind.name.lower()),
            ("cites set-up", 1, from_setup),
            ("round", self._round_bits, citation.round_low_bits),
            (cited[0], _NUMBER_BITS - self._round_bits, cited[1]),
            ("handle", 8 * len(varint(citation.handle)), citation.handle),
            ("agents", 8 * len(varint(citation.agents or 0)), citation.agents),
        ]


def read_control(frame: bytes) -> Control:
    reader = BitReader(frame)
    message: Control
    match reader.read(8) % 8:
        case ControlType.SETUP:
            message = _read_setup(reader)
        case ControlType.STATE:
            message = StateFrame.read(reader)
        case ControlType.RETIRE:
            message = RetireFrame(reader.read_varint(), reader.read_varint())
        case kind:
            raise reader.malformed(f"control type {kind} is unknown")
    reader.finish()
    return message


def _read_setup(reader: BitReader) -> SetupFrame:
    number = reader.read_number
    handle, token, version, first_round = (reader.read_varint() for _ in range(4))
    current_round, seed = number("current round", 0, limits.MAX_ROUND), number("seed")
    state_kind, bits = read_state_kind(reader), read_budget(reader)
    cap, flags = number("frame cap"), number("flags", 0, 3)
    keep_rounds, fallback = number("retention", 1, limits.MAX_ROUND), number("fallback")
    window_bits = read_window(reader)
    holdout, exploration, notice_ms = number("holdout", 0, SCALE), number("share"), number("notice")
    count = number("number of actions", max(1, fallback), limits.MAX_ACTIONS)
    name, controller, *actions = (reader.read_text() for _ in range(count + 2))
    uniform = read_mask(reader, count).nonzero()[0].tolist() if holdout or exploration else []
    setup = Setup(
        *(handle, token, version, first_round, name, controller, seed, tuple(actions)),
        state_kind=state_kind,
        bits_per_agent=bits,
        max_frame_bytes=cap or None,
        unbounded_rewards=bool(flags & 1),
        external=bool(flags & 2),
        format_one=True,
        keep_rounds=keep_rounds,
        fallback=fallback - 1 if fallback else None,
        holdout_parts=holdout,
        exploration_parts=exploration,
        uniform_actions=tuple(uniform),
        notice_ms=notice_ms,
        window_bits=window_bits,
    )
    return SetupFrame(setup.checked(reader), current_round)
