"""Quick posterior draws: a centre plus a spread times noise that is read from a table."""

from functools import cache
from statistics import NormalDist

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.scores import Scores, draw_groups
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE, draws
from bitbandit_protocol.limits import MAX_ACTIONS


@cache
def _noise() -> Floats:
    """The normal distribution's quantiles in shuffled order, with room to read past the end."""
    quantiles = np.array(list(map(NormalDist().inv_cdf, (np.arange(SCALE // 2) + 0.5) / SCALE)))
    order = draws(0, np.arange(SCALE), 31).argsort(kind="stable")
    noise = np.concatenate((quantiles, -quantiles))[order].astype(np.float32)
    return np.concatenate((noise, noise[:MAX_ACTIONS]))


def drawn_scores(
    contexts: Contexts, centre: Floats, spread: Floats, key: int, most_groups: int
) -> Scores:
    group_of_agent, rows = draw_groups(contexts, most_groups)
    values = _draw(centre, spread, rows, _noise(), draws(key, np.arange(len(rows))))
    return Scores(values, group_of_agent, rows, centre, spread)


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
