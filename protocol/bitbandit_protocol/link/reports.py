"""Reward reports: what the controller sends back. One with no rewards says "fetched"."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.codes.bits import BitReader, BitWriter, varint
from bitbandit_protocol.codes.reward_values import read_rewards, write_rewards
from bitbandit_protocol.errors import Invalid, MissingState
from bitbandit_protocol.link import format_one
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of, digest
from bitbandit_protocol.link.control import MERGE_PREFIX
from bitbandit_protocol.link.format_one import is_format_one
from bitbandit_protocol.link.frames import LONGEST_HEADER_BYTES, Kind, first_byte, read_first_byte
from bitbandit_protocol.link.setup import Setup

# A report's detail is its rewards' form, with this added for a part. Or it is one of the next two.
_PART = 0b100
_CLOSED, _COMMIT = 3, 7
# Under a smaller cap, a report has room for only the last byte of its check.
_ROOMY_CAP_BYTES = 10


class PlayedRound(Protocol):
    """A round as either end holds it."""

    number: int
    setup: Setup
    frame: bytes

    @property
    def agents(self) -> int: ...


def _check(played: PlayedRound, body: bytes, also: bytes = b"") -> bytes:
    """Ties a report to one life of one bandit, and to the very frame that it answers."""
    setup = played.setup
    if is_format_one(body):
        return bytes([digest(setup.token, played.agents, data=body) & 0xFF])
    frame_start = played.frame[: 1 + CHECK_BYTES]
    check = check_of(body, digest(setup.token, played.agents, data=frame_start + also))
    return check[1:] if (setup.max_frame_bytes or _ROOMY_CAP_BYTES) < _ROOMY_CAP_BYTES else check


def _report(played: PlayedRound, detail: int, rest: bytes = b"", also: bytes = b"") -> bytes:
    body = first_byte(Kind.REPORT, detail) + varint(played.setup.handle) + varint(played.number)
    return body + rest + _check(played, body + rest, also)


def whole_report(played: PlayedRound, rewards: Floats) -> bytes:
    form = write_rewards(writer := BitWriter(), rewards)
    return _report(played, form, writer.to_bytes())


def closing_report(played: PlayedRound) -> bytes:
    """Says that no more rewards will come for this round or any before it."""
    return _report(played, _CLOSED)


def _part(played: PlayedRound, rewards: Floats, start: int, stop: int) -> bytes:
    writer = BitWriter()
    writer.write(start, (len(rewards) - 1).bit_length())
    writer.write_count(stop - start - 1)
    form = write_rewards(writer, rewards[start:stop])
    return _report(played, form | _PART, writer.to_bytes())


def write_reports(played: PlayedRound, rewards: Floats) -> list[bytes]:
    """One report, or as many parts as it takes for each to fit the bandit's frame cap.

    On a lossy link each part counts by itself. On an ordered one they count together, at a commit.
    """
    report, cap = whole_report(played, rewards), played.setup.max_frame_bytes
    if cap is None or len(report) <= cap:
        return [report]
    reports, waiting = [], (~np.isnan(rewards)).nonzero()[0].tolist() or [0]
    first = 0
    while first < len(waiting):
        start = waiting[first]
        if len(report := _part(played, rewards, start, start + 1)) > cap:
            raise Invalid(
                f"the report for position {start} needs {len(report)} bytes, and max_frame_bytes "
                f"leaves {cap}; raise it, or send the reward straight to the decision maker"
            )
        fits, too_many, step = first, len(waiting), 1
        while too_many - fits > 1:
            last = min(fits + step, (fits + too_many) // 2)
            if len(longer := _part(played, rewards, start, waiting[last] + 1)) <= cap:
                fits, report, step = last, longer, 2 * step
            else:
                too_many = last
        reports.append(report)
        first = fits + 1
    if not played.setup.external:
        reports.append(_report(played, _COMMIT, also=_committed(rewards)))
    return reports


def _committed(rewards: Floats) -> bytes:
    """What a commit's check covers: each agent's reward as a double, or all ones for none."""
    words = np.where(np.isnan(rewards), -1, (rewards + 0.0).view(np.int64))
    return words.astype(">i8").tobytes()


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

    @property
    def closes(self) -> bool:
        return self.data[:1] == first_byte(Kind.REPORT, _CLOSED)

    @property
    def commits(self) -> bool:
        return self.data[:1] == first_byte(Kind.REPORT, _COMMIT)

    def awaits_commit(self, played: PlayedRound) -> bool:
        is_part = self.data[0] & _PART and not self.commits
        return bool(is_part) and not (played.setup.external or is_format_one(self.data))

    def _reader(self, played: PlayedRound) -> BitReader:
        body = self.data[: -len(_check(played, self.data[:1]))]
        reader = BitReader(body[self._header_bytes :], "report")
        is_allowed = played.setup.format_one or not is_format_one(self.data)
        if not is_allowed or self.data != body + _check(played, body):
            raise reader.malformed("its check is wrong, so it is damaged or is for another round")
        return reader

    def verify_closing(self, played: PlayedRound) -> None:
        self._reader(played).finish()

    def rewards(self, played: PlayedRound, staged: Floats | None = None) -> Floats:
        """Its rewards over the whole round. A commit's are `staged`: those of its parts."""
        if not self.commits or played.setup.external:
            return rewards_in(played, [self])
        if staged is None or self.data != _report(played, _COMMIT, also=_committed(staged)):
            raise MissingState("the parts that this report commits are not all here")
        return staged

    def stretch(self, played: PlayedRound) -> tuple[int, Floats]:
        """The first agent that it speaks of, and the rewards from there on."""
        agents, detail = played.agents, self.data[0] & 7
        reader, start, count = self._reader(played), 0, agents
        if detail & _PART:
            start = reader.read((agents - 1).bit_length())
            count = reader.read_count(max(0, agents - start - 1)) + 1
            if start >= agents:
                raise reader.malformed(f"it starts past the round's {agents} agents")
        values = read_rewards(reader, count, detail & ~_PART)
        reader.finish()
        return start, values


def rewards_in(played: PlayedRound, reports: Iterable[Report]) -> Floats:
    """What these reports say together, with NaN for the agents that none speaks of."""
    rewards = np.full(played.agents, np.nan)
    for report in reports:
        start, values = report.stretch(played)
        rewards[start : start + len(values)] = values
    return rewards
