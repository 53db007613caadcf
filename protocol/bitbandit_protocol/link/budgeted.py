"""The final reports of a round whose rewards have a budget.

Rewards go exactly if they fit, and are rounded if not. Either way their count and sum are exact.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np

from bitbandit_protocol.arrays import Flags, Floats
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.budget import budget_bytes, whole_bytes
from bitbandit_protocol.codes.exact_rewards import read_exact_rewards, with_exact_rewards
from bitbandit_protocol.codes.numbers import read_numbers, write_numbers
from bitbandit_protocol.codes.randomness import Purpose, round_key, word
from bitbandit_protocol.codes.rounded_rewards import (
    MOST_SCALE,
    Rounded,
    Rounding,
    read_rounded,
    round_rewards,
)
from bitbandit_protocol.codes.tabled import skip_padding
from bitbandit_protocol.codes.whole_numbers import read_signed, write_signed
from bitbandit_protocol.limits import MAX_REWARD_MAGNITUDE
from bitbandit_protocol.link.report_frames import PlayedRound, Word, begun, framed

# Under a cap, a stretch of agents has at least this much payload, to be worth its header.
_LEAST_PAYLOAD_BYTES = 16
_PART_FIELDS_BYTES = 4
# On an ordered link a stretch's report must fit the cap whole.
LEAST_PUSHED_CAP_BYTES = 48


class _Form(IntEnum):
    EXACT = 0
    ROUNDED = 1
    BARE = 2
    # The count and sum of all the rewards that came too late for the budget.
    TALLY = 3


@dataclass(slots=True)
class Totals:
    count: int = 0
    sum: float = 0.0

    @classmethod
    def of(cls, rewards: Floats) -> "Totals":
        given = rewards[~np.isnan(rewards)]
        return cls(len(given), math.fsum(given.tolist()))

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.count + other.count, self.sum + other.sum)


@dataclass(frozen=True)
class Budgeted:
    """What a final report says of a stretch. `totals` are given unless `rewards` are exact."""

    rewards: Floats
    left_out: Flags | None = None
    totals: Totals | None = None

    @property
    def is_tally(self) -> bool:
        return self.totals is not None and self.left_out is None


def reward_budget_bytes(played: PlayedRound) -> int:
    assert played.setup.reward_bits_per_agent
    return budget_bytes(played.agents, played.setup.reward_bits_per_agent)


def _allowance_bytes(played: PlayedRound, start: int, stop: int) -> int:
    budget = reward_budget_bytes(played)
    return budget * stop // played.agents - budget * start // played.agents


def _rounding(played: PlayedRound, start: int, stop: int, totals: Totals) -> Rounding:
    setup, mean = played.setup, totals.sum / totals.count
    key = word(round_key(setup.seed, played.number, Purpose.ROUNDING), start)
    allowance = _allowance_bytes(played, start, stop)
    return Rounding(stop - start, totals.count, mean, setup.unbounded_rewards, key, allowance)


def _write_totals(writer: BitWriter, agents: int, totals: Totals) -> None:
    writer.write_count(agents - totals.count)
    write_numbers(writer, np.array([totals.sum]))


def _stretch(played: PlayedRound, rewards: Floats, start: int, stop: int) -> tuple[bytes, int]:
    """Its report, and the bytes of that which are payload."""
    values, (part, exact) = rewards[start:stop], begun(played.agents, start, stop)
    exact.write(_Form.EXACT, 2)
    head_bytes, totals = whole_bytes(len(exact.bits)), Totals.of(values)
    body, allowance = with_exact_rewards(exact, values), _allowance_bytes(played, start, stop)
    if len(body) - head_bytes <= allowance or not totals.count:
        return framed(played, Word.FINAL | part, body), (len(body) - head_bytes) * bool(
            totals.count
        )
    scale, is_bare, payload, is_one_sided = round_rewards(
        _rounding(played, start, stop, totals), values
    )
    _, head = begun(played.agents, start, stop)
    head.write(_Form.BARE if is_bare else _Form.ROUNDED, 2)
    _write_totals(head, stop - start, totals)
    write_signed(head, scale)
    head.write(is_one_sided, int(is_bare))
    return framed(played, Word.FINAL | part, head.to_bytes() + payload), len(payload)


def budgeted_reports(played: PlayedRound, rewards: Floats) -> tuple[list[bytes], int]:
    """A report for each stretch of agents that the frame cap allows, and their payload bytes."""
    agents, cap = played.agents, played.setup.max_frame_bytes
    stretches = [_stretch(played, rewards, 0, agents)]
    report, payload_bytes = stretches[0]
    if cap and len(report) > cap:
        room = max(_LEAST_PAYLOAD_BYTES, cap - (len(report) - payload_bytes) - _PART_FIELDS_BYTES)
        count = min(agents, max(1 + (cap >= LEAST_PUSHED_CAP_BYTES), -(-payload_bytes // room)))
        while count > 1:
            stops = (agents * place // count for place in range(count + 1))
            stretches = [_stretch(played, rewards, *span) for span in pairwise(stops)]
            must_fit = cap >= LEAST_PUSHED_CAP_BYTES and count < agents
            if not must_fit or all(len(each) <= cap for each, _ in stretches):
                break
            count = min(agents, count + 1 + count // 8)
    return [each for each, _ in stretches], sum(size for _, size in stretches)


def tally_report(played: PlayedRound, totals: Totals) -> bytes:
    (writer := BitWriter()).write(_Form.TALLY, 2)
    _write_totals(writer, played.agents, totals)
    return framed(played, Word.FINAL, writer.to_bytes())


def read_budgeted(reader: BitReader, played: PlayedRound, start: int, stop: int) -> Budgeted:
    if (form := reader.read(2)) == _Form.EXACT:
        return Budgeted(read_exact_rewards(reader, stop - start))
    count = stop - start - reader.read_count(stop - start - 1)
    totals = Totals(count, float(read_numbers(reader, 1)[0]))
    least, most = (
        (-MAX_REWARD_MAGNITUDE, MAX_REWARD_MAGNITUDE) if played.setup.unbounded_rewards else (0, 1)
    )
    if not least * count <= totals.sum <= most * count:
        raise reader.malformed("its sum is out of range")
    if form == _Form.TALLY:
        reader.finish()
        return Budgeted(np.full(stop - start, np.nan), None, totals)
    scale, is_bare = read_signed(reader, MOST_SCALE), form == _Form.BARE
    is_one_sided = bool(reader.read(int(is_bare)))
    skip_padding(reader)
    rounded = Rounded(scale, is_bare, reader.read_rest(), is_one_sided)
    return Budgeted(*read_rounded(_rounding(played, start, stop, totals), rounded), totals)
