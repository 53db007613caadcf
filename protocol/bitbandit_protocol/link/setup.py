"""A bandit's set-up: all that a controller knows of its settings, and how that is written."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bitbandit_protocol import limits
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.budget import as_decimal, budget_bytes
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.link.action_names import read_names, write_names
from bitbandit_protocol.link.checks import digest

LONGEST_WINDOW_BITS = 16
_MOST_DECIMAL_PLACES = 350
_DEFAULT_KEEP_ROUNDS = 100_000
_DEFAULT_NOTICE_MS = 300_000
# 10 bits for rounds of up to 1,024 agents, 9 up to 2,048, and 8 above.
_DEFAULT_WINDOW_BITS = (20, 8, 10)


class StateKind(IntEnum):
    """Which kind of state a bandit's frames cite, and what the first one is."""

    CODEBOOK = 0
    ACTION_SHARES = 1
    ONE_CENTROID = 2


class _Option(IntEnum):
    """The tags of the fields that may be left out. A reader may skip an even one that it lacks."""

    CAP = 1
    RETENTION = 2
    FLAGS = 3
    NOTICE = 4
    FALLBACK = 5
    FORK = 6
    WINDOW = 7
    UNIFORM_PLAY = 9
    REWARD_BUDGET = 11


class Fork(NamedTuple):
    """Where the ends' histories differed. The rounds between the two numbers are void."""

    shared_round: int
    shared_digest: int
    resumed_at: int
    # That of the controller's last frame, which shows that the sender has seen its position.
    seen_digest: int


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
    # Whether its rounds were played by a release that wrote wire format 1.
    format_one: bool = False
    keep_rounds: int = _DEFAULT_KEEP_ROUNDS
    fallback: int | None = None
    holdout_parts: int = 0
    exploration_parts: int = 0
    uniform_actions: tuple[int, ...] = ()
    # How long after a fetch the controller says so if no reward has come: half the wait.
    notice_ms: int = _DEFAULT_NOTICE_MS
    # The trellis's window has this many bits for one agent, and one fewer each time the round
    # doubles, within the two bounds.
    window_bits: tuple[int, int, int] = _DEFAULT_WINDOW_BITS
    # Later versions repeat it, since a lossy link may bring only those.
    fork: Fork | None = None
    reward_bits_per_agent: float | None = None
    simulated: bool = False

    @property
    def reward_wait_seconds(self) -> float:
        return 2 * self.notice_ms / 1000

    @cached_property
    def controller_ends_wait(self) -> bool:
        """Whether reports may be lost or held back. Then only the controller knows who had none."""
        return (self.external or bool(self.reward_bits_per_agent)) and not self.format_one

    def names_at(self, positions: Integers) -> list[str]:
        names: list[str] = np.array(self.actions, object).take(positions).tolist()
        return names

    def allowance_bytes(self, agents: int, header_bytes: int) -> int:
        """The longest payload for a round: the budget, or what the frame cap leaves of it."""
        budget = budget_bytes(agents, self.bits_per_agent)
        if self.max_frame_bytes is None:
            return budget
        return min(budget, self.max_frame_bytes - header_bytes)

    @cached_property
    def digest(self) -> int:
        """Enough to tell this set-up from another of the same bandit. A frame's check covers it."""
        writer = BitWriter()
        self._write_coding(writer, skippable=False)
        return digest(self.version, self.first_round, data=writer.to_bytes())

    def write(self, writer: BitWriter, base: "Setup | None" = None) -> None:
        """With a `base`, the actions are written as a change from that one's."""
        writer.write_varints(self.handle, self.token, self.version, self.first_round)
        writer.write_text(self.name)
        writer.write_text(self.controller)
        self._write_coding(writer, skippable=True, base=base)

    def _write_coding(
        self, writer: BitWriter, skippable: bool, base: "Setup | None" = None
    ) -> None:
        writer.write_varints(
            self.seed, self.state_kind, *as_decimal(self.bits_per_agent), len(self.actions)
        )
        write_names(writer, self.actions, base.actions if base else ())
        flags = self.unbounded_rewards | self.external << 1 | self.format_one << 2
        flags |= self.simulated << 3
        options = {
            _Option.CAP: self.max_frame_bytes and [self.max_frame_bytes],
            _Option.RETENTION: self.keep_rounds != Setup.keep_rounds and [self.keep_rounds],
            _Option.FLAGS: flags and [flags],
            _Option.NOTICE: self.notice_ms != Setup.notice_ms and [self.notice_ms],
            _Option.FALLBACK: self.fallback is not None and [self.fallback],
            _Option.FORK: self.fork,
            _Option.WINDOW: self.window_bits != Setup.window_bits and self.window_bits,
            _Option.UNIFORM_PLAY: self.uniform_actions
            and [self.holdout_parts, self.exploration_parts],
            _Option.REWARD_BUDGET: self.reward_bits_per_agent
            and as_decimal(self.reward_bits_per_agent),
        }
        for tag, numbers in options.items():
            if numbers and (skippable or tag % 2):
                (value := BitWriter()).write_varints(*numbers)
                if tag == _Option.UNIFORM_PLAY:
                    write_mask(value, np.isin(np.arange(len(self.actions)), self.uniform_actions))
                writer.write_varints(tag, len(data := value.to_bytes()))
                writer.write_bytes(data)

    @classmethod
    def read(cls, reader: BitReader, base: "Setup | None" = None) -> "Setup":
        """It runs to the end of the reader."""
        identity = [reader.read_varint() for _ in range(4)]
        name, controller, seed = reader.read_text(), reader.read_text(), reader.read_varint()
        state_kind, bits = read_state_kind(reader), read_budget(reader)
        count = reader.read_number("number of actions", 1, limits.MAX_ACTIONS)
        actions, tag = read_names(reader, count, base.actions if base else ()), 0
        options: dict[str, Any] = {}
        while reader.left_bits:
            tag = reader.read_number("next field's tag", tag + 1)
            value = BitReader(reader.read_bytes(reader.read_varint()))
            if tag in set(_Option):
                options |= _read_option(_Option(tag), value, count)
                value.finish()
            elif tag % 2:
                raise reader.malformed(f"it needs field {tag}, which is from a later release")
        handle, token, version, first_round = identity
        named = (handle, token, version, first_round, name, controller, seed, actions)
        return cls(*named, state_kind, bits, **options).checked(reader)

    def checked(self, reader: BitReader) -> "Setup":
        most_characters = limits.MAX_NAME_CHARACTERS
        if not 1 <= self.first_round <= limits.MAX_ROUND:
            raise reader.malformed("its first round is out of range")
        if len(self.name) > limits.MAX_BANDIT_NAME_CHARACTERS or not re.fullmatch(
            limits.BANDIT_NAME_PATTERN, self.name
        ):
            raise reader.malformed("its bandit name is not valid")
        if max(map(len, [self.controller, *self.actions])) > most_characters:
            raise reader.malformed(f"a name is over {most_characters} characters")
        if (self.holdout_parts or self.exploration_parts) and not self.uniform_actions:
            raise reader.malformed("its holdout has no action")
        return self


def read_state_kind(reader: BitReader) -> StateKind:
    return StateKind(reader.read_number("state kind", 0, max(StateKind)))


def read_budget(reader: BitReader) -> float:
    digits = reader.read_varint()
    bits = float(f"{digits}e-{reader.read_number('decimal places', 0, _MOST_DECIMAL_PLACES)}")
    if not 0 < bits <= limits.MAX_BITS_PER_AGENT:
        raise reader.malformed(f"its budget is {bits} bits per agent")
    return bits


def read_window(reader: BitReader) -> tuple[int, int, int]:
    return (
        reader.read_number("window", 0, 64),
        reader.read_number("shortest window", 0, LONGEST_WINDOW_BITS),
        reader.read_number("longest window", 0, LONGEST_WINDOW_BITS),
    )


def _read_option(tag: _Option, value: BitReader, action_count: int) -> dict[str, Any]:
    match tag:
        case _Option.CAP:
            return {"max_frame_bytes": value.read_number("frame cap", 1)}
        case _Option.RETENTION:
            return {"keep_rounds": value.read_number("retention", 1, limits.MAX_ROUND)}
        case _Option.FLAGS:
            flags = value.read_number("flags", 0, 15)
            names = ("unbounded_rewards", "external", "format_one", "simulated")
            return {name: bool(flags >> place & 1) for place, name in enumerate(names)}
        case _Option.NOTICE:
            return {"notice_ms": value.read_varint()}
        case _Option.FALLBACK:
            return {"fallback": value.read_number("fallback", 0, action_count - 1)}
        case _Option.FORK:
            return {"fork": Fork(*(value.read_varint() for _ in Fork._fields))}
        case _Option.REWARD_BUDGET:
            return {"reward_bits_per_agent": read_budget(value)}
        case _Option.WINDOW:
            return {"window_bits": read_window(value)}
        case _Option.UNIFORM_PLAY:
            return {
                "holdout_parts": value.read_number("holdout", 0, SCALE),
                "exploration_parts": value.read_varint(),
                "uniform_actions": tuple(read_mask(value, action_count).nonzero()[0].tolist()),
            }
