"""Frames that are not rounds: a bandit's set-up, a whole state, and a bandit's end."""

import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from bitbandit_protocol import limits
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.budget import as_decimal, budget_bytes
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.link.frames import Kind, first_byte, header_bytes, read_kind

LONGEST_WINDOW_BITS = 16
_MOST_DECIMAL_PLACES = 350


class _Type(IntEnum):
    SETUP = 0
    STATE = 1
    RETIRE = 2
    MERGE = 3


class StateKind(IntEnum):
    """Which kind of state a bandit's frames cite, and what the first one is."""

    CODEBOOK = 0
    ACTION_SHARES = 1
    ONE_CENTROID = 2


@dataclass(frozen=True)
class Setup:
    """All that one controller knows of one bandit, from `first_round` until the next version.

    `token` tells apart bandits that share a name or a handle; the higher token is the later one.
    """

    handle: int
    token: int
    version: int
    first_round: int
    name: str
    controller: str
    seed: int
    actions: tuple[str, ...]
    state_kind: StateKind
    bits_per_agent: float
    max_frame_bytes: int | None = None
    unbounded_rewards: bool = False
    external: bool = False
    keep_rounds: int = 10_000
    fallback: int | None = None
    holdout_parts: int = 0
    exploration_parts: int = 0
    uniform_actions: tuple[int, ...] = ()
    # How long after a fetch the controller says so if no reward has come: half the wait.
    notice_ms: int = 0
    # The trellis's window has this many bits for one agent, and one fewer each time the round
    # doubles, within the two bounds.
    window_bits: tuple[int, int, int] = (0, 0, 0)

    def allowance_bytes(self, agents: int) -> int:
        """The longest payload for a round: the budget, or what the frame cap leaves of it."""
        budget = budget_bytes(agents, self.bits_per_agent)
        if self.max_frame_bytes is None:
            return budget
        return min(budget, self.max_frame_bytes - header_bytes(self.handle, agents))

    def pack(self, current_round: int) -> bytes:
        """`current_round` lets a controller that joins late work out rounds from their low bits."""
        writer = _start(_Type.SETUP, self.handle, self.token)
        writer.write_varints(
            *(self.version, self.first_round, current_round, self.seed, self.state_kind),
            *(*as_decimal(self.bits_per_agent), self.max_frame_bytes or 0),
            self.unbounded_rewards | self.external << 1,
            *(self.keep_rounds, 0 if self.fallback is None else self.fallback + 1),
            *(*self.window_bits, self.holdout_parts, self.exploration_parts),
            *(self.notice_ms, len(self.actions)),
        )
        for text in (self.name, self.controller, *self.actions):
            writer.write_text(text)
        if self.holdout_parts or self.exploration_parts:
            write_mask(writer, np.isin(np.arange(len(self.actions)), self.uniform_actions))
        return writer.to_bytes()


@dataclass(frozen=True)
class SetupFrame:
    setup: Setup
    current_round: int


@dataclass(frozen=True)
class StateFrame:
    """A whole state, for a controller that lost it, and for the paper's uncharged codebook."""

    handle: int
    setup_version: int
    number: int
    packed_state: bytes

    def pack(self) -> bytes:
        writer = _start(_Type.STATE, self.handle, self.setup_version, self.number)
        return writer.to_bytes() + self.packed_state


@dataclass(frozen=True)
class RetireFrame:
    handle: int
    token: int

    def pack(self) -> bytes:
        return _start(_Type.RETIRE, self.handle, self.token).to_bytes()


# Put before a report, this asks the decision maker to keep the rewards that do not conflict.
MERGE_PREFIX = first_byte(Kind.CONTROL, _Type.MERGE)


def _start(kind: _Type, *numbers: int) -> BitWriter:
    writer = BitWriter()
    writer.write_bytes(first_byte(Kind.CONTROL, kind))
    writer.write_varints(*numbers)
    return writer


def is_control(frame: bytes) -> bool:
    return read_kind(BitReader(frame[:1])) == Kind.CONTROL


def read_control(frame: bytes) -> SetupFrame | StateFrame | RetireFrame:
    reader = BitReader(frame)
    read_kind(reader)
    kind, handle = reader.read(3), reader.read_varint()
    message: SetupFrame | StateFrame | RetireFrame
    if kind == _Type.SETUP:
        message = _read_setup(reader, handle)
    elif kind == _Type.STATE:
        version, number = reader.read_varint(), reader.read_varint()
        if not 1 <= number <= limits.MAX_ROUND:
            raise reader.malformed("its state number is out of range")
        message = StateFrame(handle, version, number, reader.read_bytes(reader.left_bits // 8))
    elif kind == _Type.RETIRE:
        message = RetireFrame(handle, reader.read_varint())
    else:
        raise reader.malformed(f"control type {kind} is unknown")
    reader.finish()
    return message


def _read_setup(reader: BitReader, handle: int) -> SetupFrame:
    def number(field: str, least: int = 0, most: int = 2**63 - 1) -> int:
        if not least <= (value := reader.read_varint()) <= most:
            raise reader.malformed(f"its {field} is {value}, outside {least} to {most}")
        return value

    token, version = number("token"), number("version")
    first_round = number("first round", 1, limits.MAX_ROUND)
    current_round, seed = number("current round", 0, limits.MAX_ROUND), number("seed")
    state_kind = StateKind(number("state kind", 0, max(StateKind)))
    bits = float(f"{number('budget')}e-{number('decimal places', 0, _MOST_DECIMAL_PLACES)}")
    max_frame_bytes, flags = number("frame cap"), number("flags", 0, 3)
    keep_rounds, fallback = number("retention", 1, limits.MAX_ROUND), number("fallback")
    window_bits = (
        number("window", 0, 64),
        number("shortest window", 0, LONGEST_WINDOW_BITS),
        number("longest window", 0, LONGEST_WINDOW_BITS),
    )
    holdout_parts, exploration_parts = number("holdout", 0, SCALE), number("exploration")
    notice_ms = number("notice")
    count = number("number of actions", max(1, fallback), limits.MAX_ACTIONS)
    name, controller, *actions = (reader.read_text() for _ in range(count + 2))
    uniform_actions = []
    if holdout_parts or exploration_parts:
        uniform_actions = read_mask(reader, count).nonzero()[0].tolist()
        if not uniform_actions:
            raise reader.malformed("its holdout has no action")
    if not 0 < bits <= limits.MAX_BITS_PER_AGENT:
        raise reader.malformed(f"its budget is {bits} bits per agent")
    if len(name) > limits.MAX_BANDIT_NAME_CHARACTERS or not re.fullmatch(
        limits.BANDIT_NAME_PATTERN, name
    ):
        raise reader.malformed("its bandit name is not valid")
    if max(map(len, [controller, *actions])) > limits.MAX_NAME_CHARACTERS:
        raise reader.malformed(f"a name is over {limits.MAX_NAME_CHARACTERS} characters")
    setup = Setup(
        *(
            handle,
            token,
            version,
            first_round,
            name,
            controller,
            seed,
            tuple(actions),
            state_kind,
            bits,
        ),
        max_frame_bytes=max_frame_bytes or None,
        unbounded_rewards=bool(flags & 1),
        external=bool(flags & 2),
        keep_rounds=keep_rounds,
        fallback=fallback - 1 if fallback else None,
        holdout_parts=holdout_parts,
        exploration_parts=exploration_parts,
        uniform_actions=tuple(uniform_actions),
        notice_ms=notice_ms,
        window_bits=window_bits,
    )
    return SetupFrame(setup, current_round)
