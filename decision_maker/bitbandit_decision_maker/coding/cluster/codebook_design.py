"""Proposing codebooks for a sample of agents, and saying what each would earn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import LOWEST_PRICE, NOT_SPARSE, assign
from bitbandit_decision_maker.coding.paper.lloyd import REWARD, lloyd, merits
from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.scores import BARRED, Scores
from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.codes.prefix_codes import huffman_lengths
from bitbandit_protocol.limits import MAX_CLUSTERS
from bitbandit_protocol.payloads.codebook import LONGEST_CODEWORD_BITS, Centroid, Codebook

# A cluster with this share of the agents costs less unlisted than with a codeword.
_SPARSE_FROM_SHARE = 0.6
# Actions within this many standard errors of a cluster's best one share the cluster with it.
_TIE_ERRORS = 1.0
# Another cluster's leader does so only if next to nothing tells the two apart.
_LEADER_TIE_ERRORS = 0.02
# A codebook with clusters to spare gives every other action a long codeword, out of this share of
# the code. A rare winning draw repays no change of codebook, so without one it is never tried.
_SPARES_SHARE = 0.03
_SPARES_PER_CLUSTER = 8
_PRICE_STEPS = 3


@dataclass(frozen=True)
class Worth:
    """Per agent: the value of a codebook at some budget, and of its default cluster alone."""

    value: float
    default_value: float


@dataclass(frozen=True)
class Sample:
    """Some agents' draws, standing in for rounds of `agents` agents and `bits` bits."""

    scores: Scores
    groups: Integers
    agents: int
    bits: int

    @property
    def rate(self) -> float:
        """Bits per agent, up to the most that a codebook's indices can use."""
        return min(self.bits / self.agents, float(np.log2(MAX_CLUSTERS)))

    @cached_property
    def draws(self) -> Floats:
        return self.scores.draws.take(self.groups, axis=0)

    @cached_property
    def shares(self) -> Floats:
        return np.full(len(self.groups), 1 / len(self.groups), np.float32)

    @cached_property
    def typical_gain(self) -> float:
        return _typical_gain(self.draws)

    @property
    def best_value(self) -> float:
        return float(self.draws.max(axis=1).mean(dtype=np.float64))

    def values(self, codebook: Codebook) -> Floats:
        return merits(self.draws, codebook.probabilities, REWARD)

    def worth(self, codebook: Codebook, values: Floats, bits: float) -> Worth:
        """Bits count against a codebook at the lowest price, so that the shorter wins a tie."""
        default_value = float(values[codebook.default].sum(dtype=np.float64)) / len(self.groups)
        if bits <= 0:
            return Worth(default_value, default_value)
        _, value, used, _ = assign(
            values, self.shares, *index_costs(codebook), self.agents, bits, self.typical_gain
        )
        if used > bits:
            value, used = default_value + (value - default_value) * bits / used, bits
        return Worth(value - self.least_cost(used), default_value)

    def least_cost(self, bits: float) -> float:
        return LOWEST_PRICE * self.typical_gain * bits / self.agents


def index_costs(codebook: Codebook) -> tuple[Floats, int]:
    lengths = np.array(codebook.lengths, np.float32)
    return lengths, codebook.default if codebook.sparse else NOT_SPARSE


def proposals(
    sample: Sample, current: Codebook, safe_actions: Integers | None, turn: int | None
) -> Iterator[Codebook]:
    """Lloyd's algorithm from the current centroids and from fresh starts of several sizes.

    With a `turn`, only one of these: a small round cannot pay for them all.
    """
    most = min(MAX_CLUSTERS, current.action_count)
    sizes = sorted({min(most, int(2**sample.rate * factor)) for factor in (1, 2, 4, 12)})
    starts: list[int | None] = [None, *sizes]
    if turn is not None:
        starts = [starts[turn % len(starts)]]
    order = _greedy_actions(sample.draws, max(size or 0 for size in starts))
    for size in starts:
        if size is None:
            centroids = current.probabilities.copy()
        else:
            chosen = order[:size]
            centroids = np.zeros((len(chosen), current.action_count), np.float32)
            centroids[np.arange(len(chosen)), chosen] = 1
        labels = _fit(
            sample.draws, sample.shares, centroids, sample.agents, sample.bits, sample.typical_gain
        )
        new = _codebook(sample, centroids.argmax(axis=1), labels, safe_actions)
        yield new.arranged_after(current)
        if new.sparse and len(new.centroids) == 2:
            # One bit each for as many agents as fit may beat listing a few.
            yield replace(new, lengths=(1, 1), sparse=False).arranged_after(current)


def _codebook(
    sample: Sample, actions: Integers, labels: Integers, safe_actions: Integers | None
) -> Codebook:
    count = sample.draws.shape[1]
    members = np.bincount(actions.take(labels), minlength=count)
    default = int(members.argmax())
    if safe_actions is not None:
        # Agents cut off by the budget play the default cluster, whatever their context.
        default = int(safe_actions[sample.draws[:, safe_actions].sum(axis=0).argmax()])
        members[default] += 1
    if count <= min(MAX_CLUSTERS, _SPARES_PER_CLUSTER * (np.count_nonzero(members) - 3)):
        members = members + _SPARES_SHARE * len(labels) / count
    leaders = members.nonzero()[0][:MAX_CLUSTERS]
    scores = sample.scores
    contexts = scores.context_of_group.take(sample.groups)
    clusters = np.minimum(leaders.searchsorted(actions), len(leaders) - 1).astype(np.int32)
    if safe_actions is None:
        ties = _ties(scores.centre, scores.spread, contexts, clusters.take(labels), leaders)
        tied = iter(ties.nonzero()[1].tolist())
        centroids = tuple(Centroid(tuple(islice(tied, size))) for size in ties.sum(axis=1).tolist())
    else:
        centroids = tuple(Centroid((leader,)) for leader in leaders.tolist())
    place = min(int(leaders.searchsorted(default)), len(leaders) - 1)
    weights = members[leaders].tolist()
    short_of_bits = sample.bits < sample.agents
    sparse = len(weights) > 1 and (
        short_of_bits or weights[place] >= _SPARSE_FROM_SHARE * len(labels)
    )
    if sparse:
        del weights[place]
    lengths = list(huffman_lengths(weights))
    if max(lengths) > LONGEST_CODEWORD_BITS:
        lengths = list(huffman_lengths([1] * len(weights)))
    if sparse:
        lengths.insert(place, 0)
    return Codebook(count, centroids, tuple(lengths), place, sparse)


@kernel
def _typical_gain(draws: Floats) -> float:
    """How much better an agent's best allowed action is than its average one."""
    total = 0.0
    for row in draws:
        best, allowed_sum, allowed = BARRED, np.float32(0), np.float32(0)
        for value in row:
            is_allowed = np.float32(value > BARRED / 2)
            best = max(best, value)
            allowed_sum += is_allowed * value
            allowed += is_allowed
        total += float(best - allowed_sum / allowed)
    return max(total / len(draws), 1e-12)


@kernel
def _greedy_actions(draws: Floats, most: int) -> Integers:
    """Actions in the order that adds most to the agents' best draw so far, while any adds."""
    count, width = draws.shape
    order = np.empty(most, np.int64)
    best = np.empty(count, np.float32)
    gains = np.empty(width, np.float32)
    for size in range(most):
        gains[:] = 0
        for point in range(count):
            floor = best[point] if size else np.float32(0)
            least = np.float32(0) if size else BARRED
            for action in range(width):
                gains[action] += max(draws[point, action] - floor, least)
        top = 0
        for action in range(width):
            top = action if gains[action] > gains[top] else top
        if size and gains[top] <= 0:
            return order[:size]
        order[size] = top
        for point in range(count):
            best[point] = max(best[point], draws[point, top]) if size else draws[point, top]
    return order


@kernel
def _fit(
    draws: Floats, shares: Floats, centroids: Floats, agents: int, bits: int, typical_gain: float
) -> Integers:
    """Entropy-constrained Lloyd: an index costs -log2 of its cluster's share, at a price."""
    clusters = len(centroids)
    lengths = np.zeros(clusters, np.float32)
    surcharges = np.zeros(clusters, np.float32)
    labels, _ = lloyd(draws, shares, centroids, surcharges, REWARD, 2)
    if np.log2(clusters) * agents <= bits:
        return labels
    for _ in range(_PRICE_STEPS):
        lengths[:] = 0
        for label in labels:
            lengths[label] += shares[0]
        for cluster in range(clusters):
            lengths[cluster] = -np.log2(max(lengths[cluster], 1e-9))
        values = merits(draws, centroids, REWARD)
        labels, _, used, price = assign(
            values, shares, lengths, NOT_SPARSE, agents, float(bits), typical_gain
        )
        # While even the commonest index is too long, aim part of the way to the budget.
        if used > bits:
            aim = used + 0.6 * bits
            _, _, _, price = assign(values, shares, lengths, NOT_SPARSE, agents, aim, typical_gain)
        for cluster in range(clusters):
            surcharges[cluster] = price * lengths[cluster]
        labels, _ = lloyd(draws, shares, centroids, surcharges, REWARD, 1)
    return labels


@kernel
def _ties(
    centre: Floats, spread: Floats, contexts: Integers, labels: Integers, leaders: Integers
) -> Flags:
    """Cluster by action: the cluster's leader, and the actions that may be as good.

    Sharing a cluster lets them all be tried in one round, where leaders would take turns.
    """
    clusters, width = len(leaders), centre.shape[1]
    members = np.zeros((clusters, len(centre)), np.float32)
    sizes = np.zeros(clusters, np.float32)
    for point in range(len(labels)):
        members[labels[point], contexts[point]] += 1
        sizes[labels[point]] += 1
    ties = np.zeros((clusters, width), np.bool_)
    totals = np.empty(width, np.float32)
    for cluster in range(clusters):
        leader = leaders[cluster]
        ties[cluster, leader] = True
        if sizes[cluster] == 0:
            continue
        variance = 0.0
        totals[:] = 0
        for context in range(len(centre)):
            count = members[cluster, context]
            if count > 0:
                variance += (count * spread[context, leader]) ** 2
                for action in range(width):
                    totals[action] += count * centre[context, action]
        error = np.sqrt(variance)
        for action in range(width):
            ties[cluster, action] = totals[action] > totals[leader] - _TIE_ERRORS * error
        for other in leaders:
            ties[cluster, other] = abs(totals[other] - totals[leader]) < _LEADER_TIE_ERRORS * error
        ties[cluster, leader] = True
    return ties
