"""The Viterbi search for the payload whose actions have the highest total score.

A window is the last `window_bits` bits of the payload: an agent's state, then its own bits, the
branch. `totals[window]` is the best score of any path that ends in it. Indices in the inner loops
are unsigned, which spares Numba a test for negative ones on each.
"""

import numpy as np
from numpy import uint64

from bitbandit_decision_maker.kernels import inlined, kernel
from bitbandit_protocol.arrays import Flags, Floats, Integers

# Choices are kept for this many states in all. A longer round is settled a stretch at a time,
# which loses a few bits in every several thousand.
_MOST_CHOICES = 2**22
_UNREACHABLE = np.float32(-1e30)

# In a fleet: each agent's last cluster, its score if it keeps that, and the action that its labels
# count from. Otherwise all are empty.
HeldActions = tuple[Integers, Floats, Integers]


@inlined
def _survive(
    totals: Floats, survivors: Floats, choices: Integers, first: int, own_bits: int
) -> None:
    """Of the windows that differ only in the bits about to leave, keep the best, and note which."""
    states, start = uint64(len(totals) >> own_bits), uint64(first)
    if own_bits == 0:
        for state in range(states):
            survivors[uint64(state)] = totals[uint64(state)]
        return
    for state in range(states):
        at = uint64(state)
        held, rival = totals[at], totals[states + at]
        survivors[at], choices[start + at] = max(held, rival), rival > held
    for leaving in range(2, 1 << own_bits):
        rivals, mark = uint64(leaving) * states, np.uint16(leaving)
        for state in range(states):
            at = uint64(state)
            held, rival, choice = survivors[at], totals[rivals + at], choices[start + at]
            survivors[at], choices[start + at] = max(held, rival), mark if rival > held else choice


@inlined
def _branch(
    totals: Floats, survivors: Floats, scores: Floats, labels: Integers, first: int, own_bits: int
) -> None:
    """Extend each survivor by each branch, four windows at a time."""
    start, shift = uint64(first), uint64(own_bits)
    one, two, three = uint64(1), uint64(2), uint64(3)
    for quad in range(len(totals) >> 2):
        at = uint64(quad) << two
        a = b = c = d = survivors[at >> shift]
        if own_bits < 2:
            b, c, d = (
                survivors[(at + one) >> shift],
                survivors[(at + two) >> shift],
                survivors[(at + three) >> shift],
            )
        label = start + at
        a, b = a + scores[labels[label]], b + scores[labels[label + one]]
        c, d = c + scores[labels[label + two]], d + scores[labels[label + three]]
        totals[at], totals[at + one], totals[at + two], totals[at + three] = a, b, c, d


@inlined
def _write(payload: Flags, end: int, count: int, window: int) -> None:
    for bit in range(count):
        payload[end - 1 - bit] = window >> bit & 1


@kernel
def best_path(
    draws: Floats,
    groups: Integers,
    kept: HeldActions,
    labels: Integers,
    first_labels: Integers,
    ends: Integers,
    window_bits: int,
) -> Flags:
    """The payload's bits.

    The action of an agent whose window is w is `labels[first_labels[agent] + w]`.
    """
    size, agents = 1 << window_bits, len(groups)
    payload = np.zeros(ends[-1], np.bool_)
    totals, survivors = np.full(size, _UNREACHABLE), np.zeros(size, np.float32)
    totals[: 1 << ends[0]] = 0
    stride = size >> max(1, (ends[-1] - ends[0]) // agents)
    stretch = min(agents, max(1024, _MOST_CHOICES // stride))
    (standing, kept_scores, bases), keep = kept, draws.shape[1]
    choices, scores = np.empty(stretch * stride, np.uint16), np.empty(keep + 1, np.float32)
    for start in range(0, agents, stretch):
        stop = min(agents, start + stretch)
        for agent in range(start, stop):
            own_bits, group = ends[agent + 1] - ends[agent], groups[agent]
            _survive(totals, survivors, choices, (agent - start) * stride, own_bits)
            if agent % 64 == 0:
                # float32 would soon lose small differences in a growing total.
                top = _UNREACHABLE
                for state in range(size >> own_bits):
                    top = max(top, survivors[state])
                for state in range(size >> own_bits):
                    survivors[state] -= top
            if len(standing):
                for label in range(keep):
                    action = (label + bases[agent]) % keep
                    is_kept = action == standing[agent]
                    scores[label] = kept_scores[agent] if is_kept else draws[group, action]
                scores[keep] = kept_scores[agent]
            else:
                for action in range(keep):
                    scores[action] = draws[uint64(group), action]
            _branch(totals, survivors, scores, labels, first_labels[agent], own_bits)
        last = 0
        for window in range(size):
            last = window if totals[window] > totals[last] else last
        totals[:] = _UNREACHABLE
        totals[last] = 0
        for agent in range(stop - 1, start - 1, -1):
            own_bits = ends[agent + 1] - ends[agent]
            if own_bits:
                _write(payload, ends[agent + 1], own_bits, last)
                last >>= own_bits
                last |= int(choices[(agent - start) * stride + last]) << (window_bits - own_bits)
        if start == 0:
            _write(payload, ends[0], ends[0], last)
    return payload
