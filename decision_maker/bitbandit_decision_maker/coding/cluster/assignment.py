"""Giving each agent a cluster within a number of bits.

Every agent takes the cluster with the best score less a price times the length of its index. The
price is the lowest at which the round fits, so bits go to the agents who gain most from them.
"""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.scores import BARRED, LEAST_ALLOWED
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE_BITS

# Prices are tried on a ladder. They are shares of what an agent gains by its best action, and bits
# that earn less than the first are not spent.
_PRICES = np.array([1e-4, 0.004, 0.016, *(0.04 * 1.5 ** np.arange(11)), 1e3])
_REFINEMENTS = 5
# The length given to a cluster whose index alone would overflow the payload.
OUT_OF_REACH = 99.0
_NO_CAP_BITS = 99

# All that agents choose by: the draws by group and action, the context of each group, and for each
# context the even cluster's score and the caps of `exploration.py`.
Choices = tuple[Floats, Integers, Floats, Floats]


# A mean score, a low price and a high one. If the prices differ, all agents get an index, at a
# price between them. If they are equal, the bits run out at that price, and the rest get none.
Plan = tuple[float, float, float]


@kernel
def lengths_in(bounds: Integers, room_bits: float) -> Floats:
    """The bits of each cluster's index."""
    lengths = np.empty(len(bounds) - 1, np.float32)
    for cluster in range(len(lengths)):
        length = SCALE_BITS - np.log2(np.float32(bounds[cluster + 1] - bounds[cluster]))
        lengths[cluster] = OUT_OF_REACH if length > room_bits else length
    return lengths


@kernel
def sampled(choices: Choices, groups: Integers) -> tuple[Floats, Floats, Floats, float]:
    """Some agents' scores and caps by cluster, each cluster's mean, and the gain from the best."""
    draws, context_of_group, evens, caps = choices
    count, width = len(groups), draws.shape[1]
    scores = np.empty((width + 1, count), np.float32)
    own_caps = np.empty_like(scores)
    for agent in range(count):
        group = np.uint64(groups[agent])
        context = np.uint64(context_of_group[group])
        scores[width, agent], own_caps[width, agent] = evens[context], _NO_CAP_BITS
        for action in range(width):
            scores[action, agent], own_caps[action, agent] = (
                draws[group, action],
                caps[context, action],
            )
    means, tops = np.empty(width + 1), np.full(count, BARRED)
    totals, allowed = np.zeros_like(tops), np.zeros_like(tops)
    for action in range(width):
        total = 0.0
        for agent in range(count):
            score = scores[action, agent]
            is_allowed = np.float32(score > LEAST_ALLOWED)
            total, tops[agent] = total + score, max(tops[agent], score)
            totals[agent] += is_allowed * score
            allowed[agent] += is_allowed
        means[action] = total / count
    means[width] = scores[width].mean()
    return scores, own_caps, means, max((tops - totals / allowed).mean(), 1e-12)


@kernel
def _try_price(
    scores: Floats, caps: Floats, lengths: Floats, price: float, best: Floats, places: Integers
) -> tuple[float, float]:
    """A sample's mean score and mean bits. `best` and `places` are room to work in."""
    count, unit_price = scores.shape[1], np.float32(price)
    best.fill(-1e30)
    for cluster in range(len(lengths)):
        length = lengths[cluster]
        if length == OUT_OF_REACH:
            continue
        for agent in range(count):
            # With no branch, the loop is vectorised.
            net = scores[cluster, agent] - unit_price * min(length, caps[cluster, agent])
            top, place = best[agent], places[agent]
            places[agent], best[agent] = np.uint32(cluster) if net > top else place, max(net, top)
    score = bits = 0.0
    for agent in range(count):
        score, bits = score + scores[places[agent], agent], bits + lengths[places[agent]]
    return score / count, bits / count


@kernel
def ceiling(
    scores: Floats, caps: Floats, lengths: Floats, rate: float, rest_score: float, price: float
) -> float:
    """No plan earns more than this, whichever the price: it is the Lagrangian dual's value.

    An agent earns at most its best net score, or `rest_score`, and the price of the bits it uses.
    """
    best, places = np.empty(scores.shape[1], np.float32), np.zeros(scores.shape[1], np.uint32)
    _try_price(scores, caps, lengths, price, best, places)
    return price * rate + max(float(best.mean()), rest_score)


@kernel
def best_plan(
    scores: Floats, caps: Floats, lengths: Floats, rate: float, rest_score: float, gain: float
) -> Plan:
    """For a sample with `rate` bits each. An agent with no index gets `rest_score`."""
    best_score, best_price = rest_score - 1e-9 * gain, _PRICES[-1] * gain
    last_price = last_score = last_bits = 0.0
    if lengths.min() == OUT_OF_REACH:
        return best_score, best_price, best_price
    best, places = np.empty(scores.shape[1], np.float32), np.zeros(scores.shape[1], np.uint32)
    for price in _PRICES * gain:
        score, bits = _try_price(scores, caps, lengths, price, best, places)
        if bits <= rate:
            if last_price:
                score += (last_score - score) * (rate - bits) / (last_bits - bits)
            if score >= best_score:
                return score, last_price, price
        elif (score - rest_score) * rate / bits > best_score - rest_score:
            best_score, best_price = rest_score + (score - rest_score) * rate / bits, price
        if bits <= rate or score <= best_score:
            break
        last_price, last_score, last_bits = price, score, bits
    return best_score, best_price, best_price


@kernel
def _choose(
    choices: Choices, groups: Integers, lengths: Floats, price: float, out: Integers
) -> None:
    draws, context_of_group, evens, caps = choices
    even, unit_price = draws.shape[1], np.float32(price)
    shut = (lengths == OUT_OF_REACH) * -BARRED
    for agent, group in enumerate(groups):
        row, context = draws[group], context_of_group[group]
        most, top, place = (
            caps[context],
            evens[context] - unit_price * lengths[even] - shut[even],
            even,
        )
        for action in range(even):
            net = row[action] - unit_price * min(lengths[action], most[action]) - shut[action]
            place, top = action if net > top else place, max(top, net)
        out[agent] = place


@kernel
def _assign(
    choices: Choices, groups: Integers, lengths: Floats, price: float, out: Integers
) -> float:
    """Fill in each agent's cluster at this price. Returns the bits of them all."""
    count = len(choices[0])
    if len(groups) < count:
        _choose(choices, groups, lengths, price, out)
    else:
        # Agents are in a scattered order, and large draws are read much quicker in their own.
        of_group = np.empty(count, np.int32)
        _choose(choices, np.arange(count).astype(groups.dtype), lengths, price, of_group)
        for agent, group in enumerate(groups):
            out[agent] = of_group[group]
    bits = 0.0
    for cluster in out:
        bits += lengths[cluster].item()
    return bits


@kernel
def _differing(agents: Integers, one: Integers, other: Integers) -> Integers:
    """Those of `agents` whose clusters differ. It writes over them."""
    count = 0
    for agent in agents:
        agents[count] = agent
        count += one[agent] != other[agent]
    return agents[:count]


@kernel
def assign(
    choices: Choices, groups: Integers, lengths: Floats, bits: float, low: float, high: float
) -> Integers:
    """Each agent's cluster, at the lowest price near a plan's at which they fit in `bits`."""
    thrifty, lavish = np.empty(len(groups), np.int32), np.empty(len(groups), np.int32)
    used = _assign(choices, groups, lengths, high, thrifty)
    if low == high or (low == 0 and used <= bits):
        return thrifty
    # The plan came from a sample, so the round may need the next rung up or down.
    if used > bits:
        low, high, lavish, thrifty = high, high * (1.5 if low else 40.0), thrifty, lavish
        used = _assign(choices, groups, lengths, high, thrifty)
    else:
        more = _assign(choices, groups, lengths, low, lavish)
        if more <= bits:
            low, high, lavish, thrifty, used = low / 2, low, thrifty, lavish, more
            _assign(choices, groups, lengths, low, lavish)
    # Only agents who choose differently at the two prices are looked at again.
    torn = _differing(np.arange(len(groups)), thrifty, lavish)
    for _ in range(_REFINEMENTS):
        price, more = np.sqrt(low * high), 0.0
        own_groups, middle = np.empty(len(torn), np.int32), np.empty(len(torn), np.int32)
        for place, agent in enumerate(torn):
            own_groups[place], more = groups[agent], more - lengths[thrifty[agent]]
        more += _assign(choices, own_groups, lengths, price, middle)
        if used + more <= bits:
            replaced, used, high = thrifty, used + more, price
        else:
            replaced, low = lavish, price
        for place, agent in enumerate(torn):
            replaced[agent] = middle[place]
        torn = _differing(torn, thrifty, lavish)
    # Agents with equal scores switch at the same price, so the last bits go to some of them.
    for agent in torn:
        more = lengths[lavish[agent]] - lengths[thrifty[agent]]
        if used + more <= bits:
            thrifty[agent], used = lavish[agent], used + more
    return thrifty
