"""The Viterbi search for the payload whose actions have the highest total score.

A window is the last `window_bits` bits of the payload: an agent's state, then its own bits, the
branch. The search keeps, for each agent and state, the best score of any path that leads there.
It notes no choices: the few along the best path are quicker to make again on the way back.
Indices in the inner loops are unsigned, which spares Numba a test for negative ones on each.
"""

import numpy as np
from numpy import uint64

from bitbandit_decision_maker.coding.trellis.branches import branch_labels
from bitbandit_decision_maker.kernels import inlined, kernel
from bitbandit_decision_maker.scores import LEAST_ALLOWED
from bitbandit_protocol.arrays import Floats, Integers

# Scores are kept for this many states in all. A longer round is settled a stretch at a time,
# which loses a few bits in every several thousand.
_MOST_STATES = 2**20
_LEAST_STRETCH = 1024
_UNREACHABLE = np.float32(-1e30)
# A barred action scores this many ranges below the rest: about what the bits to patch it earn.
_PATCH_RANGES = 4

# In a fleet: each agent's last cluster, its score if it keeps that, and the action that its labels
# count from. Otherwise all are empty.
HeldActions = tuple[Integers, Floats, Integers]


@kernel
def _least_score(draws: Floats) -> np.float32:
    """What a barred action counts as."""
    least, most = -_UNREACHABLE, _UNREACHABLE
    scores = draws.reshape(-1)
    for place in range(len(scores)):
        score = scores[place]
        least, most = (
            min(least, score if score > LEAST_ALLOWED else -_UNREACHABLE),
            max(most, score),
        )
    return np.float32(least - _PATCH_RANGES * (most - least) - 1e-3)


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


@inlined
def _four_windows(
    best: Floats, scores: Floats, labels: Integers, first: uint64, own_bits: uint64, window: uint64
) -> tuple[float, float, float, float]:
    """The best scores of paths that end in this window and the next three."""
    one, two, three = uint64(1), uint64(2), uint64(3)
    a = b = c = d = best[window >> own_bits]
    if own_bits < two:
        b, c = best[(window + one) >> own_bits], best[(window + two) >> own_bits]
        d = best[(window + three) >> own_bits]
    label = first + window
    a, b = a + scores[labels[label]], b + scores[labels[label + one]]
    return a, b, c + scores[labels[label + two]], d + scores[labels[label + three]]


@kernel
def _advance(
    best: Floats,
    scores: Floats,
    labels: Integers,
    first: int,
    own_bits: int,
    leaving_bits: int,
    out: Floats,
) -> None:
    """Of an agent's windows that differ only in the bits about to leave, keep the best."""
    states, start, shift = uint64(len(out)), uint64(first), uint64(own_bits)
    for quad in range(len(out) >> 2):
        state = uint64(quad) << uint64(2)
        a, b, c, d = _four_windows(best, scores, labels, start, shift, state)
        for leaving in range(1, 1 << leaving_bits):
            window = uint64(leaving) * states + state
            e, f, g, h = _four_windows(best, scores, labels, start, shift, window)
            a, b, c, d = max(a, e), max(b, f), max(c, g), max(d, h)
        out[state], out[state + uint64(1)] = a, b
        out[state + uint64(2)], out[state + uint64(3)] = c, d


@inlined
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
    most_states = size >> (ends[-1] - ends[0]) // agents
    stretch = min(agents, max(_LEAST_STRETCH, _MOST_STATES // max(most_states, len(table))))
    best, totals = np.empty((stretch, most_states), np.float32), np.empty(size, np.float32)
    scores = np.empty((stretch, draws.shape[1] + 1), np.float32)
    payload, last = np.zeros(ends[-1] >> 3, np.uint8), 0
    for start in range(0, agents, stretch):
        count, bits = min(stretch, agents - start), np.diff(ends[start : start + stretch + 1])
        _label_scores(scores[:count], draws, groups, held, start, least)
        best[0] = _UNREACHABLE
        if start:
            best[0, last % (size >> bits[0])] = 0
        else:
            best[0, : 1 << ends[0]] = 0
        for place in range(count):
            leaving_bits = bits[place + 1] if place + 1 < count else 0
            out = best[place + 1, : size >> leaving_bits] if place + 1 < count else totals
            first = firsts[start + place]
            _advance(best[place], scores[place], labels, first, bits[place], leaving_bits, out)
            if place % 64 == 63:
                # float32 would soon lose small differences in a growing total.
                out -= out.max()
        window = last = totals.argmax()
        for place in range(count - 1, -1, -1):
            _write(payload, ends[start + place + 1], bits[place], window)
            state = window = window >> bits[place]
            top, before = _UNREACHABLE, place - 1
            for rival in range(state, size if place else 0, size >> bits[place]):
                label = labels[firsts[start + before] + rival]
                total = best[before, rival >> bits[before]] + scores[before, label]
                window, top = rival if total > top else window, max(top, total)
        if not start:
            _write(payload, ends[0], ends[0], window)
    return payload
