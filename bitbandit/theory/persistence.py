"""Measuring how long agents keep their contexts."""

import numpy as np

from bitbandit_protocol.arrays import Integers


def fitted_stay(before: Integers, after: Integers) -> float:
    """The chance of staying that explains these pairs of one agent's successive contexts.

    An agent that redraws may get the same context again. So the share of unchanged pairs is
    stay + (1 - stay) * luck, where luck is the sum of the contexts' squared frequencies.
    """
    unchanged = float(np.mean(before == after))
    if unchanged == 1:
        return 1.0
    frequencies = np.bincount(np.concatenate((before, after), axis=None)) / (2 * before.size)
    luck = float(frequencies @ frequencies)
    return max(0.0, (unchanged - luck) / (1 - luck))
