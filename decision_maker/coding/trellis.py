"""The `trellis` scheme: the wanted actions exactly if they fit, else the best path that does."""

import numpy as np

from decision_maker.coding.job import Encoded, Job
from decision_maker.coding.viterbi import best_path
from protocol.arrays import Integers
from protocol.bits import BitWriter
from protocol.exact import write_exact
from protocol.frames import Kind
from protocol.payload import Slot
from protocol.randomness import SCALE
from protocol.raw import raw_bytes, write_raw
from protocol.trellis import Trellis, cited_marginal, trellis_of
from protocol.uniform_play import plays_uniformly

# An exact payload is tried when its ideal length is within this factor of the allowance.
_WORTH_TRYING = 1.1


def encode(job: Job) -> Encoded:
    slot, scores = job.slot, job.scores(0)
    if exact := _exact(slot, scores.best_actions(slot.agents)):
        return exact
    groups = scores.group_of_agent
    if slot.setup.uniform_actions:
        # No bit is spent on an agent whose action the holdout will replace.
        groups = np.where(
            plays_uniformly(slot.setup, slot.round, slot.agents), np.int32(-1), groups
        )
    trellis = trellis_of(slot)
    writer = BitWriter(slot.allowance_bytes)
    labels, firsts = _labels(trellis)
    writer.write_flags(
        best_path(scores.draws, groups, labels, firsts, trellis.ends, trellis.window_bits)
    )
    return Encoded(Kind.TRELLIS, writer.to_bytes())


def _exact(slot: Slot, wanted: Integers) -> Encoded | None:
    """The shorter of the entropy-coded and the fixed-width form, if either fits."""
    room = min(slot.allowance_bytes, raw_size := raw_bytes(slot.agents, slot.action_count))
    shares = cited_marginal(slot).frequencies / SCALE
    ideal_bits = -np.log2(shares) @ np.bincount(wanted, minlength=slot.action_count)
    if ideal_bits <= _WORTH_TRYING * 8 * room and len(payload := write_exact(slot, wanted)) <= room:
        return Encoded(Kind.EXACT, payload)
    return Encoded(Kind.RAW, write_raw(slot, wanted)) if raw_size == room else None


def _labels(trellis: Trellis) -> tuple[Integers, Integers]:
    """Every branch's action in one array, and where each agent's windows start in it.

    Agents have one of two numbers of own bits, and each number has its own stretch of the array.
    """
    own_bits = trellis.own_bits
    fewer, uneven = divmod(int(trellis.ends[-1] - trellis.ends[0]), len(own_bits))
    offsets, states = 1 << trellis.offset_bits, 1 << (trellis.window_bits - fewer)
    points, pools = trellis.points(np.arange(offsets + states)), []
    for bits in (fewer, fewer + 1)[: 1 + bool(uneven)]:
        used = points[: offsets + (states >> (bits - fewer))]
        pools.append(trellis.labels(used, np.arange(1 << bits)[:, None], bits).T.ravel())
    firsts = (trellis.offsets << own_bits) + (own_bits - fewer) * len(pools[0])
    return np.concatenate(pools, dtype=np.uint16, casting="unsafe"), firsts
