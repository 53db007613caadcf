"""Giving each agent a cluster within a number of bits.

Every agent takes the cluster with the best value less `price` times the bits of its index, and the
price is the lowest at which the round fits.
"""

import numpy as np

from bitbandit_decision_maker.coding.paper.lloyd import nearest
from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Floats, Integers

NOT_SPARSE = -1
# Prices run from this share of a typical gain, so that bits that earn nothing are not spent ...
LOWEST_PRICE = 1e-4
# ... to this multiple, at which only the shortest indices are worth having.
_HIGHEST_PRICE = 100.0
# A settled policy gives many agents nearly the same gain, and only a fine price splits them.
_BISECTIONS = 22
_FULL_ENOUGH = 0.995


@kernel
def _listing_bits(listed: float, agents: int) -> float:
    """About what `protocol.masks.write_positions` takes for so many of the agents."""
    if listed <= 0:
        return 1.0
    width = max(0.0, np.floor(np.log2(max(1.0, (agents - listed) / max(1.0, listed)))))
    quotients = (agents - listed) * listed / (listed + 1) / 2**width - listed * (1 - 0.5**width) / 2
    return float(2 * np.log2(listed + 1) + listed * (width + 1) + max(0.0, quotients))


@kernel
def assign(
    values: Floats,
    shares: Floats,
    lengths: Floats,
    unlisted: int,
    agents: int,
    bits: float,
    typical_gain: float,
) -> tuple[Integers, float, float, float]:
    """Returns each group's cluster, the mean value, the round's bits and the price.

    `values` is cluster by group, and `shares` are the groups' parts of the round. `unlisted` is a
    sparse codebook's default cluster. The bits may be over `bits` if even the shortest indices are.
    """
    costs = np.empty(len(lengths), np.float32)
    listing = max(1.0, np.log2(6 * agents / max(bits, 1.0))) if unlisted != NOT_SPARSE else 0.0
    for cluster in range(len(costs)):
        costs[cluster] = 0 if cluster == unlisted else lengths[cluster] + listing
    labels = np.empty(len(shares), np.int32)
    best = np.empty(len(shares), np.float32)
    surcharges = np.empty(len(costs), np.float32)
    low, high = LOWEST_PRICE * typical_gain, _HIGHEST_PRICE * typical_gain
    price, used, shortest = low, 0.0, 1e9
    for cost in costs:
        shortest = min(shortest, float(cost))
    # If even the shortest indices overflow, the caller will cut some off, and no price helps.
    hopeless = shortest * agents > bits * (1 + 1e-6)
    price = high if hopeless else low
    for step in range(_BISECTIONS + 2):
        for cluster in range(len(costs)):
            surcharges[cluster] = price * costs[cluster]
        nearest(values, surcharges, labels, best)
        index_bits, listed = 0.0, 0.0
        for group in range(len(shares)):
            index_bits += shares[group] * lengths[labels[group]]
            listed += shares[group] if labels[group] != unlisted else 0.0
        used = index_bits * agents
        if unlisted != NOT_SPARSE:
            used += _listing_bits(listed * agents, agents)
        fits = used <= bits * (1 + 1e-6)
        if (
            (fits and (step == 0 or used >= _FULL_ENOUGH * bits - 0.5))
            or step > _BISECTIONS
            or hopeless
        ):
            break
        low, high = (low, price) if fits else (price, high)
        price = high if step == _BISECTIONS else np.sqrt(low * high)
    value = 0.0
    for group in range(len(shares)):
        value += np.float64(shares[group]) * values[labels[group], group]
    return labels, value, used, price
