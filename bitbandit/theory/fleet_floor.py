"""The floor on regret when agents come back, and tend to keep their contexts."""

import math

from bitbandit.theory.rate_distortion import floor_regret
from bitbandit_protocol.arrays import Floats


def fleet_floor_regret(means: Floats, frequencies: Floats, rate_bits: float, stay: float) -> float:
    """A lower bound on any round's expected regret per agent: the fresh floor at R / (1 - stay).

    Each of N agents keeps its context with chance `stay`, and otherwise draws a new one by
    `frequencies`, independently of all else. A frame has at most N R bits. The controller acts on
    the frames so far, and does not infer contexts from the rewards that it sees.

    Let J(t) = I(S(t); frames up to t), where S(t) is all of round t's contexts.

    1. A redrawn context is independent of earlier frames, so those tell only of the contexts that
       were kept. As contexts are independent, a random share `stay` of them holds on average at
       most that share of the information (Shearer's inequality). That leaves stay * J(t - 1).
    2. A new frame adds at most N R. So J(t) <= stay * J(t - 1) + N R <= N R / (1 - stay).
    3. Actions come from frames, and contexts are independent, so the agents' I(S; A) add up to at
       most J(t). The fresh floor is convex and falls with the rate, which gives the bound.

    With `stay` 0 long codes approach it. Otherwise it may be loose, since it charges nothing for
    saying which agents moved.
    """
    if stay == 1:
        return floor_regret(means, frequencies, math.inf if rate_bits else 0.0)
    return floor_regret(means, frequencies, rate_bits / (1 - stay))
