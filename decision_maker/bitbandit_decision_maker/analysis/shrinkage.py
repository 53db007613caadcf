"""Estimates of every cell's mean that do not take noise for signal.

A cell's mean is an action's level, plus a context's shift, plus an interaction. Only interactions
can make bits worth having. Their variance is estimated from pairs of rewards within a cell, which
noise does not bias, and each cell is shrunk by it. Unlike a held-out split, this stays sound when
the rewards came from a bandit that dropped whatever looked bad.
"""

from dataclasses import dataclass

import numpy as np

from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_protocol.arrays import Floats

_STEPS = 12


@dataclass(frozen=True)
class Shrunk:
    """Context by action, about the evidence's origin. `interaction` is a variance."""

    means: Floats
    variances: Floats
    visits: Floats
    interaction: float
    interaction_error: float


def _effects(weights: Floats, weighted: Floats, axis: int, spread: float) -> tuple[Floats, Floats]:
    """Means along an axis, drawn toward zero as far as their scatter is noise; and variances."""
    precision, total = weights.sum(axis, keepdims=True), weighted.sum(axis, keepdims=True)
    trust = 1 / (1 + precision * spread) ** 2
    scatter = (trust * (total**2 - precision)).sum() / max((trust * precision**2).sum(), 1e-300)
    variances = 1 / (precision + 1 / max(scatter, 1e-6 * spread))
    return total * variances, variances


def shrink(evidence: Evidence, action_count: int) -> Shrunk:
    shape = len(evidence.table), action_count
    cells = evidence.contexts.astype(np.intp) * action_count + evidence.actions
    counts, sums, squares = (
        np.bincount(cells, each, shape[0] * shape[1]).reshape(shape).astype(float)
        for each in (evidence.counts, evidence.sums, evidence.squares)
    )
    # In units of the rewards' deviation, so that no scale overflows.
    mean = sums.sum() / counts.sum()
    scale = max(squares.sum() / counts.sum() - mean**2, 0.0) ** 0.5 or 1.0
    squares = (squares - mean * (2 * sums - counts * mean)) / scale**2
    sums = (sums - counts * mean) / scale
    observed, pairs = sums / np.maximum(counts, 1e-9), counts * np.maximum(counts - 1, 0)
    repeats = np.maximum(counts - 1, 0).sum()
    noise = max(((squares - sums * observed)[counts > 1].sum() + 1) / (repeats + 1), 1e-9)

    interaction, error = 0.0, np.inf
    centre = 0.0
    shifts: Floats = np.zeros((shape[0], 1))
    for _ in range(_STEPS):
        weights = counts / (noise + counts * interaction)
        levels, doubt = _effects(weights, weights * (observed - centre - shifts), 0, 1.0)
        shifts, _ = _effects(weights, weights * (observed - centre - levels), 1, 1.0)
        centre = float((weights * (observed - levels - shifts)).sum() / weights.sum())
        fitted = centre + levels + shifts
        products = (sums - counts * fitted) ** 2 - (squares - fitted * (2 * sums - counts * fitted))
        trust = (counts > 1) / (noise + counts * interaction) ** 2
        if information := float((trust * pairs).sum()):
            interaction = max(0.0, float((trust * products).sum()) / information)
            # What noise alone could give: in theory, or as seen if rare outcomes make that more.
            seen = float(((trust * np.minimum(products, counts * noise * 8)) ** 2).sum()) ** 0.5
            error = max(noise * float(2 * (trust**2 * pairs).sum()) ** 0.5, seen / 2) / information
    own = counts * interaction / (noise + counts * interaction)
    means = mean + scale * (fitted + own * (observed - fitted))
    variances = scale**2 * (1 - own) * (interaction + (1 - own) * doubt)
    return Shrunk(means, variances, counts.sum(axis=1), scale**2 * interaction, scale**2 * error)
