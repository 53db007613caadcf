"""The exact Thompson policy of section 3.1: the chance that each action's Beta draw is highest.

    pi(a) = integral of density_a(x) * product over j != a of CDF_j(x)

It is integrated over x = logit(mean), where each density is smooth and has one peak. The step
follows the narrowest density that is still in play, so a sharp posterior is never stepped over.
"""

import math

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Flags, Floats

# A density is left out where it is this many nats below its peak.
_TAIL_NATS = 17.0
_STEP_IN_DEVIATIONS = 0.4


@kernel
def _log_shares(x: float) -> tuple[float, float]:
    """log(p) and log(1 - p), where x = logit(p)."""
    rest = math.log1p(math.exp(-abs(x)))
    return min(x, 0.0) - rest, min(-x, 0.0) - rest


@kernel
def _edge(alpha: float, beta: float, direction: float) -> float:
    x, step = math.log(alpha / beta), direction * math.sqrt(1 / alpha + 1 / beta)
    peak_up, peak_down = _log_shares(x)
    x += 4 * step
    while True:
        up, down = _log_shares(x)
        if alpha * (peak_up - up) + beta * (peak_down - down) > _TAIL_NATS:
            return x
        x += step


@kernel
def _add_integrand(totals: Floats, density: Floats, below: Floats, weight: float) -> None:
    everyone = weight
    for share in below:
        everyone *= max(share, 1e-30)
    for action in range(len(totals)):
        totals[action] += everyone * density[action] / max(below[action], 1e-30)


@kernel
def _one_context(alpha: Floats, beta: Floats, totals: Floats) -> None:
    count = len(alpha)
    left, right, log_scale = np.empty(count), np.empty(count), np.empty(count)
    x = end = 0.0
    for action in range(count):
        a, b = alpha[action], beta[action]
        left[action], right[action] = _edge(a, b, -1.0), _edge(a, b, 1.0)
        log_scale[action] = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
        x = min(x, left[action]) if action else left[action]
        end = max(end, right[action]) if action else right[action]
    # Densities at a step's start, middle and end, and the CDFs at its start or end and middle.
    density, below = np.zeros((3, count)), np.zeros((2, count))
    while x < end:
        step = end - x + 1e-9
        for action in range(count):
            if x < right[action]:
                deviation = math.sqrt(1 / alpha[action] + 1 / beta[action])
                step = min(step, max(_STEP_IN_DEVIATIONS * deviation, left[action] - x))
        for point in (1, 2):
            at = x + step * point / 2
            up, down = _log_shares(at)
            for action in range(count):
                density[point, action] = 0.0
                if left[action] < x + step * 0.99 and x < right[action]:
                    exponent = log_scale[action] + alpha[action] * up + beta[action] * down
                    density[point, action] = math.exp(exponent)
        # Simpson's rule, for each CDF and then for the integral.
        _add_integrand(totals, density[0], below[0], step / 6)
        for action in range(count):
            first, middle, last = density[0, action], density[1, action], density[2, action]
            if x >= right[action]:
                first = 0.0
            below[1, action] = below[0, action] + step * (5 * first + 8 * middle - last) / 24
            below[0, action] += step * (first + 4 * middle + last) / 6
            density[0, action] = last
        _add_integrand(totals, density[1], below[1], step * 4 / 6)
        _add_integrand(totals, density[2], below[0], step / 6)
        x += step


def thompson_policy(alpha: Floats, beta: Floats, barred: Flags | None = None) -> Floats:
    """Context by action, for Beta(alpha, beta) posteriors of that shape."""
    policy = np.zeros(np.shape(alpha))
    alpha, beta = np.ascontiguousarray(alpha, float), np.ascontiguousarray(beta, float)
    for row, shares in enumerate(policy):
        allowed = slice(None) if barred is None else ~barred[row]
        totals = np.zeros(len(shares[allowed]))
        _one_context(alpha[row, allowed], beta[row, allowed], totals)
        shares[allowed] = totals / totals.sum()
    return policy
