"""Judging a claim: its figure, that figure's 95% interval over seeds, and where the two fall."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bitbandit.paper.experiments import Results

_RESAMPLES = 400
_STUDENT_DRAWS = 200_000


@dataclass(frozen=True)
class Claim:
    """It is true if the figure is from `least` to `most`. `shown` is the figure's format.

    No figure can be negative, or over its `ceiling`.
    """

    section: str
    words: str
    test: str
    figure: Callable[[Results], float]
    shown: str
    least: float = -math.inf
    most: float = math.inf
    ceiling: float = math.inf


class Verdict(NamedTuple):
    section: str
    claim: str
    test: str
    measured: str
    interval: str
    result: Literal["holds", "differs", "unclear"]


def _margin(claim: Claim, results: Results) -> float:
    """Student's t times the standard error, which comes from resampling the seeds."""
    if (seeds := len(results.seeds)) < 2:
        return math.inf
    random = np.random.default_rng(0)
    resamples = random.integers(seeds, size=(_RESAMPLES, seeds))
    spread = np.std([claim.figure(results.of_runs(places)) for places in resamples])
    student = np.quantile(random.standard_t(seeds - 1, _STUDENT_DRAWS), 0.975)
    return float(student * spread * math.sqrt(seeds / (seeds - 1)))


def judge(claim: Claim, results: Results) -> Verdict:
    figure, margin = claim.figure(results), _margin(claim, results)
    low, high = figure - margin, figure + margin
    is_within = claim.least <= low and high <= claim.most
    is_outside = high < claim.least or low > claim.most
    span = f"{max(0, low):{claim.shown}} to {min(high, claim.ceiling):{claim.shown}}"
    return Verdict(
        claim.section,
        claim.words,
        claim.test,
        f"{figure:{claim.shown}}",
        span if margin < math.inf else "needs 2 seeds",
        "holds" if is_within else "differs" if is_outside else "unclear",
    )
