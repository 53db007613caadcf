"""Noticing that rewards contradict their history: Page's CUSUM test, up and down, at two sizes.

Each sum is a log likelihood ratio for a shift of the mean. It restarts whenever it falls below
zero, and raises the alarm at a threshold. With no change, that happens about once in e^threshold
restarts.

Rewards may also swing with the time of day while the best action stays the same. Only forgetting
can show that, so each time that forgetting proves needless, larger shifts are tolerated.
"""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.reward_scale import RewardScale
from bitbandit_decision_maker.learning.tabular import PULLS, SQUARES, SUMS
from bitbandit_protocol.arrays import Floats, Integers

# For few actions. With more, forgetting costs more, and the threshold rises by twice their log.
_THRESHOLD = 10.0
# No one round can raise the alarm, however large it is: it takes this many in a row.
_FEWEST_ROUNDS = 3
# Rewards of one round may share their luck. How much is averaged over about this many rounds.
_DISPERSION_ROUNDS = 16
# Shifts are in log odds, or in deviations for unbounded rewards. A context is watched for these.
_CELL_SHIFTS = (0.3, 1.0)
# A rise leaves the action that is played on top, so it must be this much larger to matter.
_RISE_TOLERANCE = 0.7
_FIRST_TOLERANCE = 0.6
# A cell is played again because it has been lucky, so a short history is bound to be contradicted.
_LEAST_OUTCOMES = 8.0
# What is kept for each thing that is watched: the four sums, then these. `_OLD_BEST` is one more
# than the action that was played most before the last forgetting, until that has been judged.
_LAST_SURPRISE, _EXTRA_DISPERSION, TOLERANCE, _OLD_BEST = range(4, 8)
WATCH_COLUMNS = 8


@kernel
def is_alarmed(
    watch: Floats,
    excess: float,
    variance: float,
    shifts: tuple[float, float],
    actions: int,
) -> bool:
    """Take in a round's rewards: how far their sum is over its expectation, and its variance.

    With no variance, `excess` is of late rewards that replaced defaults. Those defaults looked like
    a shift, and so will the ones that now stand in for rewards to come, so it is taken back twice.
    """
    if variance <= 0:
        for place in range(int(excess < 0), 4, 2):
            watch[place] = max(0.0, watch[place] - 2 * shifts[place // 2] * abs(excess))
        return False
    dispersion, surprise = 1 + max(0.0, watch[_EXTRA_DISPERSION]), excess / np.sqrt(variance)
    # The step from the last round measures shared luck, and hardly sees a lasting change.
    step = min((surprise - watch[_LAST_SURPRISE]) ** 2 / 2, 9 * dispersion)
    watch[_EXTRA_DISPERSION] += (step - 1 - watch[_EXTRA_DISPERSION]) / _DISPERSION_ROUNDS
    watch[_LAST_SURPRISE], alarmed, threshold = surprise, False, _THRESHOLD + 2 * np.log(actions)
    for place in range(4):
        shift, beyond = shifts[place // 2], -excess - watch[TOLERANCE] * variance
        if place % 2:
            beyond = excess - np.expm1(watch[TOLERANCE] + _RISE_TOLERANCE) * variance
        # Bennett's bound, so that a few rare successes are not taken for a change.
        ratio = shift * beyond - variance * (np.expm1(shift) - shift)
        watch[place] = max(0.0, watch[place] + min(ratio / dispersion, threshold / _FEWEST_ROUNDS))
        alarmed |= watch[place] >= threshold - 1e-6
    if alarmed:
        watch[:4] = watch[_LAST_SURPRISE] = 0
    return alarmed


@kernel
def next_tolerance(tolerance: float, was_needless: bool) -> float:
    return min(3.0, 2 * tolerance + _FIRST_TOLERANCE) if was_needless else tolerance / 2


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
    """The places in `rows` whose history should go, given the evidence that `table` just took.

    `least_variance` is 0 for rewards from 0 to 1. This is the two-sample score test in each cell,
    summed over a context's cells.
    """
    excess, variance = np.zeros(len(rows)), np.zeros(len(rows))
    for entry in range(len(contexts)):
        place, action, count = contexts[entry], actions[entry], columns[PULLS, entry]
        if pulls_before[entry] > 0:
            cells = table[rows[place]]
            pulls = cells[PULLS, action]
            mean, unit = cells[SUMS, action] / pulls, 1.0
            noise = mean * (1 - mean)
            if least_variance:
                own = cells[SQUARES, action] / pulls - mean**2
                noise, unit = 1.0, max(own, least_variance) ** -0.5
            if pulls_before[entry] * min(noise, 0.25) < _LEAST_OUTCOMES:
                continue
            excess[place] += unit * (columns[SUMS, entry] - count * mean)
            variance[place] += count * noise * pulls_before[entry] / pulls
    changed = np.zeros(len(rows), np.bool_)
    for place in range(len(rows)):
        watch, pulls = watches[rows[place]], table[rows[place], PULLS]
        if is_alarmed(watch, excess[place], variance[place], _CELL_SHIFTS, len(pulls)):
            best = pulls.argmax() + 1
            changed[place] = best != watch[_OLD_BEST]
            if watch[_OLD_BEST]:
                watch[TOLERANCE] = next_tolerance(watch[TOLERANCE], not changed[place])
            watch[_OLD_BEST] = best * changed[place]
    return changed.nonzero()[0]


def renumber_actions(watches: Floats, kept: Integers) -> None:
    old = watches[:, _OLD_BEST] - 1
    watches[:, _OLD_BEST] = (kept.searchsorted(old) + 1) * np.isin(old, kept)


def ends_silence(before: RewardScale, evidence: Evidence) -> bool:
    """Whether all rewards so far were zeros, and these are too many to have been missed by chance.

    Then those zeros were defaults for rewards that were not being reported yet.
    """
    if before.squares or before.origin or not before.count or not evidence.counts.all():
        return False
    rewarded = np.count_nonzero(evidence.about(0)[0]) if evidence.origin else evidence.sums.sum()
    return bool(rewarded * np.log1p(before.count / max(1, evidence.counts.sum())) > _THRESHOLD)
