"""Reward reports: what the controller sends back. One with no rewards says "fetched"."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.codes.bits import BitReader
from bitbandit_protocol.codes.exact_rewards import read_exact_rewards, with_exact_rewards
from bitbandit_protocol.codes.reward_values import read_rewards
from bitbandit_protocol.errors import Invalid, MissingState
from bitbandit_protocol.link import format_one
from bitbandit_protocol.link.budgeted import Budgeted, read_budgeted
from bitbandit_protocol.link.control import MERGE_PREFIX, Bundle
from bitbandit_protocol.link.format_one import is_format_one
from bitbandit_protocol.link.frames import LONGEST_HEADER_BYTES, Kind, first_byte, read_first_byte
from bitbandit_protocol.link.parts import in_parts
from bitbandit_protocol.link.report_frames import (
    CLOSED,
    COMMIT,
    PART,
    PlayedRound,
    Word,
    begun,
    check_bytes,
    framed,
    report_check,
)
from bitbandit_protocol.link.setup import Setup

_CLOSING_BYTE, _COMMIT_BYTE, _PART_BYTE = (
    first_byte(Kind.REPORT, each)[0] for each in (CLOSED, COMMIT, PART)
)
# A closing report and a commit say nothing of agents with no reward.
_WORD_OF_DETAIL = (*Word, Word.MORE_MAY_COME)


def whole_report(played: PlayedRound, rewards: Floats, word: Word = Word.MORE_MAY_COME) -> bytes:
    return _part(played, rewards, word, 0, len(rewards))


def closing_report(played: PlayedRound) -> bytes:
    """Says that no more rewards will come for this round or any before it."""
    return framed(played, CLOSED)


def _part(played: PlayedRound, rewards: Floats, word: Word, start: int, stop: int) -> bytes:
    part, writer = begun(len(rewards), start, stop)
    return framed(played, word | part, with_exact_rewards(writer, rewards[start:stop]))


def write_reports(
    played: PlayedRound, rewards: Floats, word: Word = Word.MORE_MAY_COME
) -> list[bytes]:
    """One exact report, or as many parts as it takes for each to fit the bandit's frame cap.

    On a lossy link each part counts by itself. On an ordered one they count together, at a commit.
    """
    report, cap = whole_report(played, rewards, word), played.setup.max_frame_bytes
    if cap is None or len(report) <= cap:
        return [report]
    waiting = (~np.isnan(rewards)).nonzero()[0].tolist() or [0]
    if played.setup.external:
        # A final word is about the agents with no reward too.
        return _parts(played, rewards, word, range(len(rewards)) if word == Word.FINAL else waiting)
    commit = framed(played, COMMIT, also=_committed(rewards))
    final = [whole_report(played, np.full(len(rewards), np.nan), word)] * (word == Word.FINAL)
    return [*_parts(played, rewards, Word.MORE_MAY_COME, waiting), commit, *final]


def _parts(played: PlayedRound, rewards: Floats, word: Word, waiting: Sequence[int]) -> list[bytes]:
    reports, first, cap = [], 0, played.setup.max_frame_bytes or 0
    while first < len(waiting):
        start = waiting[first]
        report = _part(played, rewards, word, start, start + 1)
        if len(report) > cap and not played.setup.external:
            raise Invalid(
                f"the report for position {start} needs {len(report)} bytes, and max_frame_bytes "
                f"leaves {cap}; raise it, or send the reward straight to the decision maker"
            )
        fits, too_many, step = first, len(waiting), 1
        while too_many - fits > 1:
            last = min(fits + step, (fits + too_many) // 2)
            if len(longer := _part(played, rewards, word, start, waiting[last] + 1)) <= cap:
                fits, report, step = last, longer, 2 * step
            else:
                too_many = last
        reports.append(report)
        first = fits + 1
    return reports


def within_cap(setup: Setup, report: bytes) -> list[bytes]:
    """On a lossy link, a report that cannot be split by agents goes in a bundle's parts."""
    if not setup.external or len(report) <= (setup.max_frame_bytes or len(report)):
        return [report]
    return in_parts(Bundle([report]).pack(), setup.max_frame_bytes)


def _committed(rewards: Floats) -> bytes:
    """What a commit's check covers: each agent's reward as a double, or all ones for none."""
    words = np.where(np.isnan(rewards), -1, (rewards + 0.0).view(np.int64))
    return words.astype(">i8").tobytes()


@dataclass(slots=True)
class Said:
    """Rewards over a whole round, NaN for none, and what is said of the agents in `span`."""

    rewards: Floats
    word: Word = Word.MORE_MAY_COME
    span: slice = field(default_factory=lambda: slice(None))
    # If the rewards had a budget, and are not exact.
    inexact: Budgeted | None = None
    # Whether they came straight from a caller, and not from the controller.
    is_direct: bool = False


@dataclass(slots=True)
class Report:
    """A report whose address has been read. Its rewards need the round that it names."""

    handle: int
    round: int
    # Whether it came behind the merge prefix.
    merges: bool
    data: bytes
    word: Word
    _header_bytes: int

    @classmethod
    def read(cls, message: bytes) -> "Report":
        merges = message[:1] in (MERGE_PREFIX, format_one.MERGE_PREFIX)
        data = message[merges:]
        reader = BitReader(data[:LONGEST_HEADER_BYTES], "report")
        kind, detail = (
            (reader.read(8) >> 3 & 7, 0) if is_format_one(data) else read_first_byte(reader)
        )
        if kind != Kind.REPORT:
            raise reader.malformed("it is a frame for a controller")
        handle, round_number = reader.read_varint(), reader.read_varint()
        return cls(
            handle, round_number, merges, data, _WORD_OF_DETAIL[detail & 3], reader.position // 8
        )

    @property
    def closes(self) -> bool:
        return self.data[0] == _CLOSING_BYTE

    @property
    def commits(self) -> bool:
        return self.data[0] == _COMMIT_BYTE

    def awaits_commit(self, played: PlayedRound) -> bool:
        return self.data[0] == _PART_BYTE and not played.setup.external

    def _reader(self, played: PlayedRound) -> BitReader:
        body = self.data[: -check_bytes(played.setup, self.data)]
        reader = BitReader(body[self._header_bytes :], "report")
        is_allowed = played.setup.format_one or not is_format_one(self.data)
        if not is_allowed or self.data != body + report_check(played, body):
            raise reader.malformed("its check is wrong, so it is damaged or is for another round")
        return reader

    def verify_closing(self, played: PlayedRound) -> None:
        self._reader(played).finish()

    def said(self, played: PlayedRound, staged: Floats | None = None) -> Said:
        """A commit's rewards are `staged`: those of its parts."""
        if self.commits and not played.setup.external:
            if staged is None or self.data != framed(played, COMMIT, also=_committed(staged)):
                raise MissingState("the parts that this report commits are not all here")
            return Said(staged)
        agents, detail = played.agents, self.data[0] & 7
        reader, start, stop, budgeted = self._reader(played), 0, agents, None
        if detail & PART:
            start = reader.read((agents - 1).bit_length())
            stop = start + reader.read_count(max(0, agents - start - 1)) + 1
        if start >= agents or detail & CLOSED == CLOSED:
            raise reader.malformed(f"it has no rewards for the round's {agents} agents")
        if is_format_one(self.data):
            values = read_rewards(reader, stop - start, detail & ~PART)
            reader.finish()
        elif self.word == Word.FINAL and played.setup.reward_bits_per_agent:
            values = (budgeted := read_budgeted(reader, played, start, stop)).rewards
        else:
            values = read_exact_rewards(reader, stop - start)
        rewards = values
        if len(values) < agents:
            (rewards := np.full(agents, np.nan))[start:stop] = values
        return Said(
            rewards,
            self.word,
            slice(start, stop),
            budgeted if budgeted and budgeted.totals else None,
        )


def rewards_in(played: PlayedRound, reports: Iterable[Report]) -> Floats:
    """What these reports say together, with NaN for the agents that none speaks of."""
    rewards = np.full(played.agents, np.nan)
    for report in reports:
        said = report.said(played)
        rewards[said.span] = said.rewards[said.span]
    return rewards
