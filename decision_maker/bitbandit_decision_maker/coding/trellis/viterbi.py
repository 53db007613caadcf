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

# A long round is settled a stretch at a time, so that about this many values stay in the cache,
# and their memory need not come afresh from the system. A few stretches are quicker done as one.
_STRETCH_VALUES, _FEW_STRETCHES = 2**16, 4
# The search runs this many windows past a stretch, by when the best paths agree on its end.
_LOOK_WINDOWS, _MOST_LOOK_AGENTS = 10, 1024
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
def _best_windows(
    best: Floats,
    stride: int,
    scores: Floats,
    labels: Integers,
    firsts: Integers,
    bits: Integers,
    window_bits: int,
) -> Integers:
    """Each agent's window on the best path, from what `_search` left."""
    windows, last_row = np.empty(len(bits), np.int64), len(bits) * stride
    window = windows[-1] = best[last_row : last_row + (1 << window_bits)].argmax()
    for agent in range(len(bits) - 2, -1, -1):
        leaving_bits, top = bits[agent + 1], _UNREACHABLE
        state, at = window >> leaving_bits, uint64(agent)
        for leaving in range(1 << leaving_bits):
            rival = leaving << (window_bits - leaving_bits) | state
            total = best[uint64(agent * stride + (rival >> bits[at]))]
            total += scores[at, labels[uint64(firsts[at] + rival)]]
            window, top = rival if total > top or not leaving else window, max(top, total)
        windows[at] = window
    return windows


@kernel
def _write(payload: Integers, start: int, stop: int, window: int) -> None:
    """The window's last bits, as bits `start` to `stop` of the payload."""
    for place in range(start, stop):
        payload[uint64(place >> 3)] |= (window >> (stop - 1 - place) & 1) << (7 - (place & 7))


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
    look = min(_MOST_LOOK_AGENTS, _LOOK_WINDOWS * window_bits * agents // ends[-1] + 1)
    span = _STRETCH_VALUES // max(stride, len(table))
    span = agents if agents <= _FEW_STRETCHES * span else min(agents, max(5 * look, span))
    best = np.empty(span * stride + size, np.float32)
    scores = np.empty((span, draws.shape[1] + 1), np.float32)
    payload, own_bits = np.zeros(ends[-1] >> 3, np.uint8), ends[1:] - ends[:-1]
    best[:stride], start = _UNREACHABLE, 0
    best[: min(stride, 1 << ends[0])] = 0
    while start < agents:
        bits, count = own_bits[start : start + span], min(span, agents - start)
        _label_scores(scores[:count], draws, groups, held, start, least)
        _search(best, stride, scores, labels, firsts[start:], bits, size)
        windows = _best_windows(best, stride, scores, labels, firsts[start:], bits, window_bits)
        settled = count if start + count == agents else count - look
        for agent in range(start, start + settled):
            # The first agent's window holds the lead too.
            _write(payload, ends[agent] if agent else 0, ends[agent + 1], windows[agent - start])
        if settled < count:
            best[:stride] = _UNREACHABLE
            best[windows[settled] >> bits[settled]] = 0
        start += settled
    return payload
