"""The action on every branch of a round's trellis, laid out for the search."""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS, draws_of, strides
from bitbandit_protocol.payloads.trellis import label_of_point


@kernel
def branch_labels(
    table: Integers,
    ends: Integers,
    window_bits: int,
    offset_bits: int,
    offset_key: np.uint64,
    label_key: np.uint64,
) -> tuple[Integers, Integers]:
    """From a `Trellis`: every branch's label in one array, and where each agent's windows start.

    Agents have one of two numbers of own bits, and each number has its own stretch of the array.
    """
    fewer, uneven = divmod(ends[-1] - ends[0], len(ends) - 1)
    offsets, states = 1 << offset_bits, 1 << (window_bits - fewer)
    points = draws_of(label_key, np.arange(offsets + states).view(np.uint64), SCALE_BITS)
    second = (offsets + states) << fewer
    labels = np.empty(second + (uneven > 0) * ((offsets + states // 2) << (fewer + 1)), np.uint16)
    label_at = label_of_point(table)
    for more, stretch in enumerate((labels[:second], labels[second:])):
        for place in range(len(stretch)):
            point = points[np.uint64(place >> (fewer + more))] + (
                place << (SCALE_BITS - fewer - more)
            )
            stretch[place] = label_at[point & SCALE - 1]
    firsts = strides(offset_key, len(ends) - 1, offset_bits)
    for agent in range(len(firsts)):
        own_bits = ends[agent + 1] - ends[agent]
        firsts[agent] = (firsts[agent] << own_bits) + (own_bits - fewer) * second
    return labels, firsts
