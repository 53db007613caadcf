"""Quick posterior draws: a centre plus a spread times noise that is read from a table."""

from functools import cache, partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.scores import Scores, draw_groups
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS, draws, draws_of, scattered_order
from bitbandit_protocol.limits import MAX_ACTIONS

# Thompson's full width explores too much, and changes its mind too often. Our draws have this share
# of the deviation, and are centred this many deviations above the mean.
NARROWING = 0.3
OPTIMISM = 0.55
# If these few would use under half of every ration, the rest need not be counted.
_GLIMPSED_GROUPS = 256
_singles = partial(np.ascontiguousarray, dtype=np.float32)


@cache
def _noise() -> Floats:
    """The normal distribution's quantiles in shuffled order, with room to read past the end."""
    quantiles = np.array(list(map(NormalDist().inv_cdf, (np.arange(SCALE // 2) + 0.5) / SCALE)))
    order = draws(0, np.arange(SCALE), 31).argsort(kind="stable")
    noise = np.concatenate((quantiles, -quantiles))[order].astype(np.float32)
    return np.concatenate((noise, noise[:MAX_ACTIONS]))


class Belief(NamedTuple):
    """Context by action. Draws scatter about `centre` by `spread`, or about `cautious` instead."""

    centre: Floats
    spread: Floats
    cautious: Floats
    # The reward that a difference of 1 stands for.
    unit: float = 1.0
    # The spread, as a share of the posterior's deviation.
    narrowing: float = 1.0


def drawn_scores(
    contexts: Contexts,
    belief: Belief,
    key: int,
    most_groups: int,
    rations: Floats | None = None,
    steadiness: Steadiness | None = None,
) -> Scores:
    """Once an action is best for its ration of agents, the others draw it about `cautious`."""
    centre, spread, cautious = map(_singles, belief[:3])
    group_of_agent, rows = draw_groups(contexts, most_groups)
    if steadiness:
        steady_centre = centre - np.float32(steadiness.caution / belief.narrowing) * spread
        steady_spread = np.float32(steadiness.scatter) * spread
        lots = steadiness.lots(len(rows))
        values = _draw(steady_centre, steady_spread, rows, _noise(), lots)
    else:
        values = _draw_afresh(centre, spread, rows, _noise(), np.uint64(key))
    if rations is not None:
        order = scattered_order(len(rows), key)
        _ration(values, rows, order, centre, cautious, rations, len(rows) / len(group_of_agent))
    return Scores(values, group_of_agent, rows, contexts.counts, centre, spread, *belief[3:])


@kernel
def _ration(
    values: Floats,
    rows: Integers,
    order: Integers,
    centre: Floats,
    cautious: Floats,
    rations: Floats,
    groups_an_agent: float,
) -> None:
    taken, left = np.zeros(len(rations)), rations * groups_an_agent
    if left.min() >= len(order):
        return
    for step, group in enumerate(order):
        if step == _GLIMPSED_GROUPS and (2 * taken * len(order) <= left * step).all():
            return
        best, top = 0, np.float32(-1e30)
        for action in range(len(left)):
            if taken[action] >= left[action]:
                values[group, action] -= centre[rows[group], action] - cautious[rows[group], action]
            if values[group, action] > top:
                best, top = action, values[group, action]
        taken[best] += 1


@kernel
def _draw_afresh(
    centre: Floats, spread: Floats, rows: Integers, noise: Floats, key: np.uint64
) -> Floats:
    lots = draws_of(key, np.arange(len(rows)).view(np.uint64), SCALE_BITS)
    return _draw(centre, spread, rows, noise, lots)


@kernel
def _draw(
    centre: Floats, spread: Floats, rows: Integers, noise: Floats, starts: Integers
) -> Floats:
    width = centre.shape[1]
    values = np.empty((len(rows), width), np.float32)
    for group in range(len(rows)):
        row, start = np.uint64(rows[group]), np.uint64(starts[group])
        for action in range(width):
            size = spread[row, action] * noise[start + np.uint64(action)]
            values[group, action] = centre[row, action] + size
    return values
