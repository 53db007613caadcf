"""The Viterbi search for the payload whose actions have the highest total score.

A window is the last `window_bits` bits of the payload: an agent's state, then its own bits, the
branch. The search keeps, for each agent and state, the best score of any path that leads there.
It notes no choices: the few along the best path are quicker to make again on the way back.
Indices in the inner loops are unsigned, which spares Numba a test for negative ones on each.
"""

import numpy as np
from numpy import uint64

from bitbandit_decision_maker.coding.trellis.branches import branch_labels
from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.scores import LEAST_ALLOWED
from bitbandit_protocol.arrays import Floats, Integers

# A long round is settled a stretch at a time, which loses a few bits at each seam. A stretch has
# this many bits, unless the search would then have to keep more values than this.
_STRETCH_BITS, _MOST_VALUES, _LEAST_STRETCH = 2**15, 2**23, 1024
_UNREACHABLE = np.float32(-1e30)
# A barred action scores this many ranges below the rest: about what the bits to patch it earn.
_PATCH_RANGES = 4

# In a fleet: each agent's last cluster, its score if it keeps that, and the action that its labels
# count from. Otherwise all are empty.
HeldActions = tuple[Integers, Floats, Integers]


@kernel
def _least_score(draws: Floats) -> np.float32:
    """What a barred action counts as."""
    scores, barred = draws.reshape(-1), 0
    for place in range(len(scores)):
        barred += scores[place] < LEAST_ALLOWED
    if not barred:
        return _UNREACHABLE
    allowed = scores[scores > LEAST_ALLOWED]
    return np.float32(allowed.min() - _PATCH_RANGES * (allowed.max() - allowed.min()) - 1e-3)


@kernel
def _label_scores(
    out: Floats, draws: Floats, groups: Integers, held: HeldActions, start: int, least: np.float32
) -> None:
    """Agent by label, from agent `start` on. A fleet's last label means "keep"."""
    (standing, kept_scores, bases), keep = held, draws.shape[1]
    for place in range(len(out)):
        agent = start + place
        group = uint64(groups[agent])
        if len(standing):
            kept, action = max(least, kept_scores[agent]), bases[agent] % keep
            for label in range(keep):
                is_kept = action == standing[agent]
                out[place, label] = kept if is_kept else max(least, draws[group, uint64(action)])
                action = action + 1 if action + 1 < keep else 0
            out[place, keep] = kept
        else:
            for label in range(keep):
                out[place, label] = max(least, draws[group, label])


@kernel
def _search(
    best: Floats,
    stride: int,
    scores: Floats,
    labels: Integers,
    firsts: Integers,
    bits: Integers,
    size: int,
) -> None:
    """Fill `best`, which has a row of states for each agent and then the last agent's windows.

    Of an agent's windows that differ only in the bits about to leave, the best is the next state.
    """
    one, two, three = uint64(1), uint64(2), uint64(3)
    for agent in range(len(bits)):
        leaving_bits = bits[agent + 1] if agent + 1 < len(bits) else 0
        states, own = uint64(size >> leaving_bits), scores[agent]
        before, out = best[agent * stride :], uint64((agent + 1) * stride)
        first, own_bits = uint64(firsts[agent]), uint64(bits[agent])
        for quad in range(states >> two):
            # Four states at a time, since they mostly share the state that they come from.
            state = uint64(quad) << two
            a = b = c = d = _UNREACHABLE
            window = state
            while window < uint64(size):
                e = f = g = h = before[window >> own_bits]
                if own_bits < two:
                    f = before[(window + one) >> own_bits]
                    g = before[(window + two) >> own_bits]
                    h = before[(window + three) >> own_bits]
                at = first + window
                e, f = e + own[labels[at]], f + own[labels[at + one]]
                g, h = g + own[labels[at + two]], h + own[labels[at + three]]
                a, b = a if a > e else e, b if b > f else f
                c, d = c if c > g else g, d if d > h else h
                window += states
            at = out + state
            best[at], best[at + one], best[at + two], best[at + three] = a, b, c, d
        if agent % 64 == 63:
            # float32 would soon lose small differences in a growing total.
            top = best[out : out + states].max()
            for each in range(states):
                best[out + uint64(each)] -= top


@kernel
def _write(payload: Integers, end: int, count: int, window: int) -> None:
    for bit in range(count):
        place = uint64(end - 1 - bit)
        payload[place >> uint64(3)] |= (window >> bit & 1) << (7 - (end - 1 - bit & 7))


@kernel
def best_path(
    draws: Floats,
    groups: Integers,
    held: HeldActions,
    table: Integers,
    ends: Integers,
    window_bits: int,
    offset_bits: int,
    offset_key: uint64,
    label_key: uint64,
) -> Integers:
    """The payload's bytes. The arguments from `table` on are a `Trellis`."""
    labels, firsts = branch_labels(table, ends, window_bits, offset_bits, offset_key, label_key)
    size, agents, least = 1 << window_bits, len(groups), _least_score(draws)
    stride = size >> (ends[-1] - ends[0]) // agents
    stretch = min(_STRETCH_BITS * agents // ends[-1], _MOST_VALUES // max(stride, len(table)))
    stretch = min(agents, max(_LEAST_STRETCH, stretch))
    best = np.empty(stretch * stride + size, np.float32)
    scores = np.empty((stretch, draws.shape[1] + 1), np.float32)
    payload, own_bits, last = np.zeros(ends[-1] >> 3, np.uint8), ends[1:] - ends[:-1], 0
    for start in range(0, agents, stretch):
        bits, count = own_bits[start : start + stretch], min(stretch, agents - start)
        _label_scores(scores[:count], draws, groups, held, start, least)
        best[:stride] = _UNREACHABLE
        if start:
            best[last % (size >> bits[0])] = 0
        else:
            best[: min(stride, 1 << ends[0])] = 0
        _search(best, stride, scores, labels, firsts[start:], bits, size)
        window = last = int(best[count * stride : count * stride + size].argmax())
        for agent in range(count - 1, 0, -1):
            _write(payload, ends[start + agent + 1], bits[agent], window)
            state, top, before = window >> bits[agent], _UNREACHABLE, uint64(agent - 1)
            row, first = (agent - 1) * stride, firsts[start + agent - 1]
            for leaving in range(1 << bits[agent]):
                rival = leaving << (window_bits - bits[agent]) | state
                total = best[uint64(row + (rival >> bits[before]))]
                total += scores[before, labels[uint64(first + rival)]]
                window, top = rival if total > top or not leaving else window, max(top, total)
        # The first agent's window holds the lead too.
        _write(payload, ends[start + 1], bits[0] + (0 if start else ends[0]), window)
    return payload
