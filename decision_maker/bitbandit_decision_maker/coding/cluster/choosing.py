"""Choosing the table and the price that earn most, and with them each agent's cluster."""

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import (
    OUT_OF_REACH,
    assign,
    best_plan,
    ceiling,
    lengths_in,
    sampled,
)
from bitbandit_decision_maker.coding.cluster.exploration import context_terms
from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.payloads.indices import MODE_BITS, table_bounds
from bitbandit_protocol.payloads.marginal import floored_bounds
from bitbandit_protocol.payloads.shares import action_weights

# Plans are compared on this many agents, or on fewer if there are many actions.
_SAMPLED_AGENTS = 256
_SAMPLED_SCORES = 2**17
# The range coder's rounding adds less than this to an index, on average.
_ROUNDING_BITS = 0.001
# How far choices lean to the rest action in a cut, from 0 to 1. More would explore too little.
_LEAN = 0.2
# They lean only if it earns this much of the gain over even play. If not, the cut is the best code.
_STANDS_OUT = 1 / 3


@kernel
def chosen_clusters(
    draws: Floats,
    context_of_group: Integers,
    groups: Integers,
    centre: Floats,
    spread: Floats,
    agent_counts: Integers,
    weights: Integers,
    allowance_bytes: int,
    first_named: int,
) -> tuple[Integers, int, bool, bool]:
    """The clusters, their `Mode`, and whether they are just those that the agents want.

    `groups` are in the order of the indices. `weights` are the cited shares'.
    """
    evens, caps, sober, doubt = context_terms(centre, spread, agent_counts)
    choices, agents = (draws, context_of_group, evens, caps), len(groups)
    size = min(_SAMPLED_AGENTS, _SAMPLED_SCORES // len(sober))
    sample, sample_caps, means, gain = sampled(choices, groups[:size])
    # Many agents on one action learn no more than a few would, so the rest's is chosen soberly.
    rest, marginal = int(sober.argmax()), floored_bounds(action_weights(weights))
    sampling_score, sober_sampling = _expected(means, marginal), _expected(sober, marginal)
    # Sampling explores at no cost in bits, so it is chosen until one action is plainly better.
    prefers_sampling = sober_sampling >= sober[rest] - doubt

    plan, table, lengths, samples = (0.0, 0.0, 0.0), 0, np.zeros(0, np.float32), False
    for rival in range(len(MODE_BITS)):
        own = lengths_in(
            table_bounds(weights, rival, first_named), 8 * allowance_bytes - MODE_BITS[rival, 0]
        )
        must_sample = prefers_sampling or own[rest] == OUT_OF_REACH
        rate = _room_bits(allowance_bytes, agents, rival, must_sample) / agents
        rest_score = sampling_score if must_sample else means[rest]
        if rival and ceiling(sample, sample_caps, own, rate, rest_score, plan[2]) <= plan[0]:
            continue
        own_plan = best_plan(sample, sample_caps, own, rate, rest_score, gain)
        if not rival or own_plan[0] > plan[0]:
            plan, table, lengths, samples = own_plan, rival, own, must_sample
        if not own_plan[1] and own.max() < OUT_OF_REACH:
            break
    _, low, high = plan
    is_cut = low == high
    # If all should get an index, the rest do not matter, and the shortest mode is best.
    room = _room_bits(allowance_bytes, agents, table, is_cut and samples)
    clusters = assign(choices, groups, lengths, room, low, high)
    if is_cut and not samples:
        indexed = room / lengths.astype(np.float64)[clusters].sum()
        if indexed < 1 and means[rest] - means[-1] > _STANDS_OUT * gain:
            leaning = _leaning(lengths, rest, indexed**_LEAN)
            clusters = assign(choices, groups, leaning, room, low, high)
        clusters[0] = rest
    return clusters, table, is_cut and samples, not low


@kernel
def _expected(scores: Floats, bounds: Integers) -> float:
    total = 0.0
    for action in range(len(bounds) - 1):
        total += scores[action] * (bounds[action + 1] - bounds[action]) / SCALE
    return total


@kernel
def _leaning(lengths: Floats, rest: int, indexed: float) -> Floats:
    """The lengths if the shares counted all agents, and not only the `indexed` share of them.

    Choosing by these makes the rest action cheaper round by round, so that more agents get an
    index. By the true lengths, a cut could go on for ever beside a code that earns more.
    """
    leaning = lengths.copy()
    for cluster, length in enumerate(lengths):
        if length != OUT_OF_REACH:
            leaning[cluster] -= np.log2(indexed)
    leaning[rest] = -np.log2(indexed * 2.0 ** -lengths[rest] + 1 - indexed)
    return leaning


@kernel
def _room_bits(allowance_bytes: int, agents: int, table: int, rest_samples: bool) -> float:
    mode_bits: float = MODE_BITS[table, int(rest_samples)]
    return max(1.0, 8 * allowance_bytes - mode_bits - _ROUNDING_BITS * agents)
