"""The Viterbi search for the payload whose actions have the highest total score."""

import numpy as np

from decision_maker.kernels import kernel
from protocol.arrays import Flags, Floats, Integers

# Choices are kept for this many states in all. A longer round is settled a stretch at a time,
# which loses a few bits in every several thousand.
_MOST_CHOICES = 2**23
_UNREACHABLE = np.float32(-1e30)


@kernel
def best_path(
    draws: Floats,
    groups: Integers,
    fewer_labels: Integers,
    more_labels: Integers,
    ends: Integers,
    offsets: Integers,
    window_bits: int,
) -> Flags:
    """The payload's bits. An agent in group -1 does not care which action it gets.

    A window is the last `window_bits` bits: an agent's state, then its own bits, the branch.
    `totals[window]` is the best score of any path that ends in it.
    """
    size, agents = 1 << window_bits, len(groups)
    payload = np.zeros(ends[-1], np.bool_)
    totals, survivors = np.full(size, _UNREACHABLE), np.empty(size, np.float32)
    totals[: 1 << ends[0]] = 0
    own_most = int(np.log2(len(more_labels)))
    states_most = size >> max(1, own_most - (len(more_labels) > len(fewer_labels)))
    stretch = min(agents, _MOST_CHOICES // states_most)
    choices = np.empty((stretch, states_most), np.uint16)
    indifferent = np.zeros(draws.shape[1], np.float32)
    for start in range(0, agents, stretch):
        stop = min(agents, start + stretch)
        for agent in range(start, stop):
            own_bits = ends[agent + 1] - ends[agent]
            states, branches = size >> own_bits, 1 << own_bits
            # Of the windows that differ only in bits about to leave, the best survives.
            chosen = choices[agent - start]
            for state in range(states):
                survivors[state] = totals[state]
            if own_bits:
                chosen[:states] = 0
            for leaving in range(1, branches):
                rivals, mark = totals[leaving * states : (leaving + 1) * states], np.uint16(leaving)
                for state in range(states):
                    better = rivals[state] > survivors[state]
                    chosen[state] = mark if better else chosen[state]
                    survivors[state] = rivals[state] if better else survivors[state]
            if agent % 64 == 0:
                # float32 would soon lose small differences in a growing total.
                top = _UNREACHABLE
                for state in range(states):
                    top = max(top, survivors[state])
                for state in range(states):
                    survivors[state] -= top
            scores = draws[groups[agent]] if groups[agent] >= 0 else indifferent
            pool = fewer_labels if len(fewer_labels) == branches else more_labels
            for branch in range(branches):
                labels = pool[branch, offsets[agent] : offsets[agent] + states]
                window, step = np.uint64(branch), np.uint64(branches)
                for state in range(states):
                    totals[window] = survivors[state] + scores[labels[state]]
                    window += step
        last = 0
        for candidate in range(size):
            last = candidate if totals[candidate] > totals[last] else last
        totals[:] = _UNREACHABLE
        totals[last] = 0
        for agent in range(stop - 1, start - 1, -1):
            own_bits = ends[agent + 1] - ends[agent]
            for bit in range(own_bits):
                payload[ends[agent + 1] - 1 - bit] = last >> bit & 1
            if own_bits:
                last >>= own_bits
                last |= int(choices[agent - start, last]) << (window_bits - own_bits)
        if start == 0:
            for bit in range(ends[0]):
                payload[ends[0] - 1 - bit] = last >> bit & 1
    return payload
