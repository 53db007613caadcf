"""The rate-distortion function of Eq. 2, and the floor on regret, by Blahut-Arimoto.

Both solutions have the form Q(a|s) ∝ q(a)^gamma * exp(beta * utility(s, a)), with q the marginal
of Q (Eq. 5). Eq. 7 has utility = log(pi) and beta = 1 - gamma. The floor has utility = the mean
reward and gamma = 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bitbandit_decision_maker.coding.paper.divergence import floored_log, mean_kl_nats
from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Floats

_BISECTIONS = 40
_CLOSE_ENOUGH_BITS = 1e-7
_MOST_STEPS = 3000
_SETTLED = 1e-9


@dataclass(frozen=True)
class Point:
    """A policy Q, context by action, with I(S;A) and KL(Q || pi)."""

    policy: Floats
    rate_bits: float
    distortion_bits: float


def entropy_bits(probabilities: Floats) -> float:
    present = probabilities[probabilities > 0]
    return float(abs(present @ np.log2(present)))


def information_bits(policy: Floats, frequencies: Floats) -> float:
    """I(S;A) = H(A) - H(A|S): the rate that conveys `policy` with no distortion."""
    joint = frequencies[:, None] * policy
    bits = entropy_bits(joint.sum(axis=0)) + entropy_bits(frequencies) - entropy_bits(joint)
    return max(0.0, bits)


@kernel
def _alternate(tilts: Floats, frequencies: Floats, gamma: float, marginal: Floats) -> Floats:
    """Eq. 6 and Eq. 5 in turn until the marginal, updated in place, settles."""
    policy, powers = np.empty(tilts.shape), np.empty(len(marginal))
    for _ in range(_MOST_STEPS):
        before = marginal.copy()
        for action in range(len(marginal)):
            powers[action], marginal[action] = max(before[action], 1e-200) ** gamma, 0.0
        for context in range(len(tilts)):
            total = 0.0
            for action in range(len(marginal)):
                total += powers[action] * tilts[context, action]
            for action in range(len(marginal)):
                policy[context, action] = powers[action] * tilts[context, action] / total
                marginal[action] += frequencies[context] * policy[context, action]
        moved = 0.0
        for action in range(len(marginal)):
            moved += abs(marginal[action] - before[action])
        if moved < _SETTLED:
            break
    return policy


def _tilted(utility: Floats, frequencies: Floats, gamma: float, beta: float) -> Floats:
    tilts = np.exp(beta * (utility - utility.max(axis=1, keepdims=True)))
    marginal = np.full(utility.shape[1], 1 / utility.shape[1])
    return _alternate(
        np.ascontiguousarray(tilts), np.ascontiguousarray(frequencies), gamma, marginal
    )


def _solve(
    policy_at: Callable[[float], Floats],
    excess: Callable[[Floats], float],
    ends: tuple[Floats, Floats],
) -> Floats:
    """The policy whose `excess` is zero. It rises with the knob, from ends[0] at 0 to ends[1] at 1.

    Where the curve is straight the excess jumps, and the answer is a mixture of the two sides.
    """
    knobs, policies, excesses = [0.0, 1.0], list(ends), [excess(end) for end in ends]
    for step in range(_BISECTIONS):
        share = excesses[0] / (excesses[0] - excesses[1])
        knob = knobs[0] + (knobs[1] - knobs[0]) * (share if step % 3 else 0.5)
        policy = policy_at(knob)
        if abs(value := excess(policy)) < _CLOSE_ENOUGH_BITS:
            return policy
        side = int(value > 0)
        knobs[side], policies[side], excesses[side] = knob, policy, value
    share = excesses[0] / (excesses[0] - excesses[1])
    return (1 - share) * policies[0] + share * policies[1]


def rate_distortion(
    target: Floats,
    frequencies: Floats,
    *,
    rate_bits: float | None = None,
    distortion_bits: float | None = None,
) -> Point:
    """The closest policy to `target` at a given rate, or the cheapest at a given distortion."""
    if (rate_bits is None) == (distortion_bits is None):
        raise ValueError("give either rate_bits or distortion_bits")
    target, utility = np.asarray(target, float), floored_log(np.asarray(target, float))

    def distortion(policy: Floats) -> float:
        return mean_kl_nats(policy, target, frequencies) / math.log(2)

    def excess(policy: Floats) -> float:
        if rate_bits is not None:
            return information_bits(policy, frequencies) - rate_bits
        return (distortion_bits or 0.0) - distortion(policy)

    # With no bits all contexts share one policy, and Eq. 8 gives the best.
    shared = np.exp(frequencies @ utility)
    free = np.broadcast_to(shared / shared.sum(), target.shape)
    if excess(target) <= 0:
        policy = target
    elif excess(free) >= 0:
        policy = free
    else:
        policy = _solve(lambda k: _tilted(utility, frequencies, 1 - k, k), excess, (free, target))
    return Point(policy, information_bits(policy, frequencies), distortion(policy))


def _greedy(means: Floats, frequencies: Floats) -> Floats:
    """The best action in each context. Ties go to the action that most others can share."""
    best, policy = means >= means.max(axis=1, keepdims=True), np.zeros(means.shape)
    waiting = np.ones(len(means), np.bool_)
    while waiting.any():
        action = ((frequencies[waiting] + 1e-300) @ best[waiting]).argmax()
        policy[waiting & best[:, action], action] = 1
        waiting &= ~best[:, action]
    return policy


def best_action_entropy_bits(means: Floats, frequencies: Floats) -> float:
    """H(A*) of section 3.4: above this rate regret can be sub-linear, and below it cannot."""
    return entropy_bits(frequencies @ _greedy(means, frequencies))


def best_policy(means: Floats, frequencies: Floats, rate_bits: float) -> Floats:
    """The policy with the highest mean reward of all with I(S;A) <= `rate_bits`."""
    greedy, single = _greedy(means, frequencies), np.zeros(means.shape)
    single[:, (frequencies @ means).argmax()] = 1
    typical_gap = float(frequencies @ ((greedy - single) * means).sum(axis=1))

    def excess(policy: Floats) -> float:
        return information_bits(policy, frequencies) - rate_bits

    def policy_at(knob: float) -> Floats:
        return _tilted(means, frequencies, 1.0, knob / max(1 - knob, 1e-12) / typical_gap)

    if excess(greedy) <= 0:
        return greedy
    if typical_gap <= 0 or rate_bits <= _CLOSE_ENOUGH_BITS:
        return single
    return _solve(policy_at, excess, (single, greedy))


def floor_regret(means: Floats, frequencies: Floats, rate_bits: float) -> float:
    """The least regret per agent that any code of `rate_bits` can have, with the means known."""
    gaps = means.max(axis=1, keepdims=True) - means
    return float(frequencies @ (best_policy(means, frequencies, rate_bits) * gaps).sum(axis=1))
