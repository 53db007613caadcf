"""Rewards within a budget: rounded at random to a grid, and left out if that is not enough.

Both are unbiased. Agents are taken in a scattered order until the bits run out, and whether one is
taken does not depend on its own reward. The grid is centred on the rewards' mean, which the report
gives exactly, and is coarser far from it, so that an outlier costs few bits.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.codes import tabled
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.codes.randomness import draws, scattered_order, word
from bitbandit_protocol.codes.range_code import Code, read_symbols, write_symbols
from bitbandit_protocol.codes.whole_numbers import read_signed, write_signed
from bitbandit_protocol.limits import MAX_REWARD_MAGNITUDE

# Symbols: no reward, exactly zero, and then the grid's points from the lowest up.
_NONE, _ZERO, _FIRST_POINT = 0, 1, 2
# Points are evenly spaced for this many steps each way. Then each doubling has half as many.
_EVEN_STEPS = 8
_DOUBLINGS = 24
MOST_SCALE = 4 * 340
# Past a step of this many deviations, leaving agents out loses less than coarser rounding.
_COARSEST = 2.5
# For rewards from 0 to 1 a learner allows for the noise of 0 or 1, so it needs their number more.
_COARSEST_BOUNDED = 5.0
_SCALES_TRIED = 40
_LOT_BITS = 24
# 2 ** (n / 4) to three places, so that a step is the same double on any machine.
_QUARTERS = (1.0, 1.1875, 1.40625, 1.6875)


@cache
def _steps() -> Floats:
    """Each point's distance from the centre, in steps."""
    half = _EVEN_STEPS // 2
    far = [(half + n) << doubling for doubling in range(1, _DOUBLINGS + 1) for n in range(half)]
    outward = np.array([*range(_EVEN_STEPS), *far], float)
    steps: Floats = np.concatenate((-outward[:0:-1], outward))
    return steps


_CENTRE = _EVEN_STEPS * (1 + _DOUBLINGS // 2) - 1


@dataclass(frozen=True)
class Rounding:
    """What both ends know before the payload. `key` is the stretch's own."""

    agents: int
    rewarded: int
    mean: float
    unbounded: bool
    key: int
    allowance_bytes: int

    @cached_property
    def order(self) -> Integers:
        return scattered_order(self.agents, word(self.key, 0))

    def lots(self, purpose: int, count: int) -> Floats:
        whole = draws(word(self.key, purpose), np.arange(count), _LOT_BITS)
        lots: Floats = (whole + 0.5) / 2**_LOT_BITS
        return lots

    def grid(self, scale: int) -> tuple[float, Floats]:
        """The step, and the points. Those of rewards from 0 to 1 stay within that range."""
        step = math.ldexp(_QUARTERS[scale % 4], scale // 4)
        points = self.mean + step * _steps()
        return step, points.clip(
            -MAX_REWARD_MAGNITUDE - step, MAX_REWARD_MAGNITUDE + step
        ) if self.unbounded else points.clip(0, 1)

    def dither(self, step: float, count: int) -> Floats:
        """The reader takes it away again, which halves the noise. That could leave 0 to 1."""
        return step * (self.lots(1, count) - 0.5) * self.unbounded


@dataclass(frozen=True)
class _Draft:
    scale: int
    symbols: Integers
    table: bytes
    code: Code
    bits: float


def _draft(rounding: Rounding, values: Floats, scale: int) -> _Draft:
    step, points = rounding.grid(scale)
    shaken = np.nan_to_num(values) + rounding.dither(step, len(values))
    below = (points.searchsorted(shaken) - 1).clip(0, len(points) - 2)
    gaps = np.maximum(points[below + 1] - points[below], 1e-300)
    # Dither has already made rounding to the nearest point unbiased, where points are even.
    is_even = rounding.unbounded & (np.abs(values - rounding.mean) < (_EVEN_STEPS - 1) * step)
    lots = np.where(is_even, 0.5, rounding.lots(2, len(values)))
    symbols = _FIRST_POINT + below + (lots * gaps < shaken - points[below])
    is_zero = values == 0 if rounding.unbounded else points[symbols - _FIRST_POINT] == 0
    symbols[is_zero], symbols[np.isnan(values)] = _ZERO, _NONE
    counts = np.bincount(symbols, minlength=_FIRST_POINT)
    (writer := BitWriter()).write_flags(counts[:_FIRST_POINT] > 0)
    used = counts[_FIRST_POINT:].nonzero()[0]
    writer.write_count(int(used[-1] - used[0]) + 1 if len(used) else 0)
    if len(used):
        write_signed(writer, int(used[0]) - _CENTRE)
        write_mask(writer, counts[_FIRST_POINT + used[0] :] > 0)
    levels = tabled.levels_of(counts[counts > 0], width := tabled.level_bits(len(values)))
    writer.write_array(levels, width)
    bits = 8 * len(writer.to_bytes()) + counts[counts > 0] @ (lengths := tabled.lengths_of(levels))
    places = ((counts > 0).cumsum() - 1).take(symbols).astype(np.int32)
    return _Draft(scale, places, writer.to_bytes(), _code(levels), float(bits + lengths.max()))


def _code(levels: Integers) -> Code:
    """The cut comes as soon as the rarest symbol would not fit, and so whichever comes next."""
    return tabled.code_of(levels, int(np.diff(tabled.bounds_of(levels)).min()))


class Rounded(NamedTuple):
    """`scale` gives the grid's step. If `is_bare` there is no table, and each reward is one bit."""

    scale: int
    is_bare: bool
    payload: bytes
    # If bare: whether no reward is on the other side of zero from the mean.
    is_one_sided: bool = False


def _scale_of(size: float, rounding: Rounding) -> float:
    return 4 * math.log2(max(size, 1e-12 * abs(rounding.mean), 1e-100))


def round_rewards(rounding: Rounding, rewards: Floats) -> Rounded:
    """On the finest grid that fits. At least one agent must have a reward."""
    values = rewards.take(rounding.order)
    given = values[~np.isnan(values)]
    spread = float(np.hypot.reduce(given - rounding.mean)) / math.sqrt(len(given))
    coarsest = _COARSEST if rounding.unbounded else _COARSEST_BOUNDED
    coarse = math.floor(_scale_of(coarsest * spread, rounding))
    fine = max(-MOST_SCALE, coarse - _SCALES_TRIED)
    if not rounding.unbounded and np.isin(given, (0, 1)).all():
        coarse = fine = 0
    room_bits, draft = 8 * rounding.allowance_bytes, _draft(rounding, values, coarse)
    while draft.bits <= room_bits and draft.scale - fine > 1:
        finer = _draft(rounding, values, (draft.scale + fine) // 2)
        draft, fine = (finer, fine) if finer.bits <= room_bits else (draft, finer.scale)
    if draft.bits > room_bits:
        # Each way is worth the agents that it holds, over the variance of what is read of each.
        table_bits, step = 8 * len(draft.table), rounding.grid(draft.scale)[0]
        held = len(values) * (room_bits - table_bits) / max(1, draft.bits - table_bits)
        low, high = _bare_ends(rounding, bare := _bare(rounding, values))
        bare_variance = (high - rounding.mean) * (rounding.mean - low)
        if held < 2 or held * bare_variance < _bare_count(rounding)[0] * (spread**2 + step**2 / 12):
            return bare
    room = rounding.allowance_bytes - len(draft.table)
    return Rounded(
        draft.scale, False, draft.table + write_symbols(draft.symbols, draft.code, room)[0]
    )


def _bare_ends(rounding: Rounding, rounded: Rounded) -> Floats:
    ends = rounding.grid(rounded.scale)[1][[_CENTRE - 1, _CENTRE + 1]]
    if not rounded.is_one_sided:
        return ends
    return ends.clip(min=0) if rounding.mean >= 0 else ends.clip(max=0)


def _bare_count(rounding: Rounding) -> tuple[int, int]:
    """How many agents fit, and the bits of each: one more if it may have no reward."""
    width = 1 + (rounding.rewarded < rounding.agents)
    return min(rounding.agents, 8 * rounding.allowance_bytes // width), width


def _bare(rounding: Rounding, values: Floats) -> Rounded:
    scale = math.ceil(_scale_of(float(np.nanmax(np.abs(values - rounding.mean))), rounding) + 0.1)
    bare = Rounded(scale, True, b"", not (np.nanmin(values) < 0 < np.nanmax(values)))
    (low, high), (count, width) = _bare_ends(rounding, bare), _bare_count(rounding)
    is_high = rounding.lots(2, count) * (high - low) < values[:count] - low
    (writer := BitWriter()).write_array(np.where(np.isnan(values[:count]), 2, is_high), width)
    return bare._replace(payload=writer.to_bytes())


def read_rounded(rounding: Rounding, rounded: Rounded) -> tuple[Floats, Flags]:
    """The rewards, and which agents were left out."""
    reader = BitReader(rounded.payload, "report")
    if len(rounded.payload) > rounding.allowance_bytes:
        raise reader.malformed(
            f"its payload is over the budget of {rounding.allowance_bytes} bytes"
        )
    values: Floats
    if rounded.is_bare:
        meaning = np.append(_bare_ends(rounding, rounded), [np.nan, np.nan])
        values = meaning.take(reader.read_array(*_bare_count(rounding)))
        reader.finish()
    else:
        values = _read_tabled(reader, rounding, rounded.scale)
    rewards, left_out = np.full(rounding.agents, np.nan), np.ones(rounding.agents, np.bool_)
    taken = rounding.order[: len(values)]
    rewards[taken], left_out[taken] = values, False
    return rewards, left_out


def _read_tabled(reader: BitReader, rounding: Rounding, scale: int) -> Floats:
    step, points = rounding.grid(scale)
    meanings = [np.array([np.nan, 0.0])[reader.read_flags(_FIRST_POINT)]]
    if span := reader.read_count(len(points)):
        first = _CENTRE + read_signed(reader, _CENTRE)
        if first + span > len(points):
            raise reader.malformed("its points run past the grid")
        meanings.append(points[first : first + span][read_mask(reader, span)])
    if not len(meaning := np.concatenate(meanings)):
        raise reader.malformed("its table is empty")
    levels = reader.read_array(len(meaning), tabled.level_bits(rounding.agents)).astype(np.int64)
    tabled.skip_padding(reader)
    full = len(reader.bits) == 8 * rounding.allowance_bytes
    symbols = read_symbols(reader.read_rest(), _code(levels), rounding.agents, full)
    on_grid = symbols >= len(meanings[0])
    values: Floats = meaning.take(symbols) - on_grid * rounding.dither(step, len(symbols))
    return values
