"""Noticing that rewards contradict their history: Page's CUSUM test, up and down, at two sizes.

Each sum is a log likelihood ratio for a shift of the mean. It is restarted whenever it falls below
zero, and raises the alarm at a threshold. With no change, that happens about once in e^threshold
restarts.
"""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.tabular import PULLS, SQUARES, SUMS
from bitbandit_protocol.arrays import Floats, Integers

_THRESHOLD = 14.0
# No one round can raise the alarm, however large it is: it takes this many in a row.
_FEWEST_ROUNDS = 3
# Rewards of one round may share their luck. How much is averaged over about this many rounds.
_DISPERSION_ROUNDS = 16
# What is kept for each thing that is watched: the four sums, then these.
_LAST_SURPRISE, _EXTRA_DISPERSION, _LATE_SUM = range(4, 7)
WATCH_COLUMNS = 7
# The shifts that a context is watched for: in log odds, or in deviations for unbounded rewards.
CELL_SHIFTS = (0.3, 1.0)


@kernel
def is_alarmed(watch: Floats, excess: float, variance: float, shifts: tuple[float, float]) -> bool:
    """Take in a round's rewards: how far their sum is over its expectation, and its variance."""
    if variance <= 0:
        return False
    dispersion, surprise = 1 + max(0.0, watch[_EXTRA_DISPERSION]), excess / np.sqrt(variance)
    # The step from the last round measures shared luck, and hardly sees a lasting change.
    step = min((surprise - watch[_LAST_SURPRISE]) ** 2 / 2, 9 * dispersion)
    watch[_EXTRA_DISPERSION] += (step - 1 - watch[_EXTRA_DISPERSION]) / _DISPERSION_ROUNDS
    watch[_LAST_SURPRISE], alarmed = surprise, False
    for place in range(4):
        shift = shifts[place // 2]
        # Bennett's bound, so that a few rare successes are not taken for a change.
        ratio = shift * (excess if place % 2 else -excess) - variance * (np.expm1(shift) - shift)
        watch[place] = max(0.0, watch[place] + min(ratio / dispersion, _THRESHOLD / _FEWEST_ROUNDS))
        alarmed |= watch[place] >= _THRESHOLD - 1e-6
    if alarmed:
        watch[:4] = watch[_LATE_SUM] = watch[_LAST_SURPRISE] = 0
    return alarmed


@kernel
def changed_rows(
    table: Floats,
    watches: Floats,
    rows: Integers,
    contexts: Integers,
    actions: Integers,
    columns: Floats,
    pulls_before: Floats,
    least_variance: float,
) -> Integers:
    """The places in `rows` whose history is contradicted by the evidence that `table` just took.

    `least_variance` is 0 for rewards from 0 to 1. This is the two-sample score test in each cell,
    summed over a context's cells.
    """
    excess, variance, counts = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows))
    for entry in range(len(contexts)):
        place, action, count = contexts[entry], actions[entry], columns[PULLS, entry]
        cells = table[rows[place]]
        if count == 0:
            watches[rows[place], _LATE_SUM] += columns[SUMS, entry]
        elif pulls_before[entry] > 0:
            pulls = cells[PULLS, action]
            mean, share = cells[SUMS, action] / pulls, pulls_before[entry] / pulls
            noise, unit = mean * (1 - mean), 1.0
            if least_variance:
                noise, unit = (
                    1.0,
                    max(cells[SQUARES, action] / pulls - mean**2, least_variance) ** -0.5,
                )
            excess[place] += unit * (columns[SUMS, entry] - count * mean)
            variance[place] += count * share * noise
            counts[place] += unit * count * share
    changed = np.zeros(len(rows), np.bool_)
    for place in range(len(rows)):
        watch = watches[rows[place]]
        if watch[_LATE_SUM] and counts[place]:
            # History holds rewards that came after their wait. This round's are still to come.
            excess[place] += counts[place] * watch[_LATE_SUM] / table[rows[place], PULLS].sum()
        changed[place] = is_alarmed(watch, excess[place], variance[place], CELL_SHIFTS)
    return changed.nonzero()[0]
