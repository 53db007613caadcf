"""The `cluster` scheme: change the codebook when that repays its bits, then send the indices."""

from collections.abc import Iterable

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import assign
from bitbandit_decision_maker.coding.cluster.codebook_design import Sample, index_costs, proposals
from bitbandit_decision_maker.coding.codebook_changes import packed_change, send, unfinished_change
from bitbandit_decision_maker.coding.paper.lloyd import REWARD, merits
from bitbandit_decision_maker.coding.paper.policy_codebooks import policy_codebook
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitWriter
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.codes.masks import positions_bits
from bitbandit_protocol.codes.randomness import Purpose
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CLUSTERS
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.cluster import cited_codebook, write_indices
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.raw import raw_bytes, write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.rest.settings import Settings

# Codebooks are fitted to a sample of agents, made up from recent rounds if need be.
_FEWEST_SAMPLED = 100
_SAMPLED = 512
_MOST_SAMPLED = 8192
# A change must repay its bits within this many rounds, or this many agents if that is longer.
_PAYBACK_ROUNDS = 10
_PAYBACK_AGENTS = 300
_POLICY_PRECISION_BITS = 3
# Every proposal is tried in the first rounds, and in rounds that can pay for it. Otherwise one is.
_ALL_PROPOSALS_UNTIL_AGE = 12
_ALL_PROPOSALS_FROM_AGENTS = 500
# Reviews are how a small codebook explores. As the policy ages they come less often, down to this.
_LONGEST_REVIEW_ROUNDS = 6
_ALWAYS_REVIEWED_FROM_AGENTS = 50_000


def _is_review(shared: SharedRound) -> bool:
    """By lot and not by count, since a controller may get only every second round, say."""
    period = min(
        1 + (shared.round - shared.setup.first_round) // 64,
        1 + shared.agents // 16,
        _LONGEST_REVIEW_ROUNDS,
    )
    return (
        shared.agents >= _ALWAYS_REVIEWED_FROM_AGENTS or shared.key(Purpose.ENCODER) % period == 0
    )


class ClusterScheme(Scheme):
    name = "cluster"
    uses_clusters = True

    def check(self, settings: Settings) -> None:
        if settings.distortion in ("kl", "forward-kl") and any(settings.barred.values()):
            raise Invalid("cluster honours barred only with the reward distortion")

    def encode(self, given: EncoderInput) -> Encoded:
        shared = given.shared
        raw_size = raw_bytes(shared.agents, shared.action_count)
        raw_fits = raw_size <= shared.allowance_bytes
        reviewing = raw_fits or _is_review(shared)
        scores = given.scores(_FEWEST_SAMPLED if reviewing else 0)
        groups = scores.group_of_agent
        if len(groups) > (size := min(_MOST_SAMPLED, max(_SAMPLED, shared.agents // 20))):
            # A stride through all the agents, since callers often sort them by context.
            groups = groups[np.arange(size) * 1_000_003 % len(groups)]
        sample = Sample(scores, groups, shared.agents, 8 * shared.allowance_bytes)

        def indices(writer: BitWriter, codebook: Codebook) -> None:
            write_indices(writer, shared, codebook, _clusters(sample, codebook, writer.free_bits))

        if (change := unfinished_change(given)) or not reviewing:
            return send(shared, change, indices)
        if not (raw_fits and raw_size <= 1):
            change, value = _best_change(given, sample, whole_only=raw_fits)
            if not raw_fits or value > sample.best_value - sample.least_cost(8 * raw_size):
                return send(shared, change, indices)
        return Encoded(Kind.RAW, write_raw(shared, scores.best_actions(shared.agents)))


def _best_change(given: EncoderInput, sample: Sample, whole_only: bool) -> tuple[bytes, float]:
    """The change to make, if any, and the mean value per agent over the payback time."""
    shared, current = given.shared, cited_codebook(given.shared)
    now = sample.worth(current, sample.values(current), sample.bits)
    horizon = max(_PAYBACK_ROUNDS, _PAYBACK_AGENTS / shared.agents)
    best, best_value = b"", now.value
    if current.pending:
        # The rest of this change is forgotten. A frame with no change clears it at both ends.
        return best, best_value
    for new in _proposals(given, sample, current):
        values = sample.values(new)
        later = sample.worth(new, values, sample.bits)
        if later.value <= best_value:
            continue
        change = packed_change(current, new)
        change_bits = 8 * len(change) - 4
        waiting_rounds, last_bits = divmod(change_bits, sample.bits)
        # A large codebook flatters itself on a small sample, and is not worth rounds of waiting.
        overgrown = waiting_rounds > 1 and len(new.centroids) > 2 ** (1 + sample.rate)
        if overgrown or (waiting_rounds and whole_only):
            continue
        first = sample.worth(new, values, sample.bits - last_bits)
        total = waiting_rounds * now.default_value + first.value - sample.least_cost(change_bits)
        value = (total + (horizon - 1) * later.value) / (horizon + waiting_rounds)
        if value > best_value:
            best, best_value = change, value
    return best, best_value


def _proposals(given: EncoderInput, sample: Sample, current: Codebook) -> Iterable[Codebook]:
    shared, distortion = given.shared, given.settings.distortion or "reward"
    if distortion != "reward":
        clusters = min(
            2 ** max(1, sample.bits // shared.agents),
            MAX_CLUSTERS,
            2 ** index_bits(shared.action_count),
        )
        key = shared.key(Purpose.ENCODER)
        new = policy_codebook(given.policy(), clusters, distortion, _POLICY_PRECISION_BITS, key)
        return [new.arranged_after(current)]
    thorough = (
        shared.agents >= _ALL_PROPOSALS_FROM_AGENTS
        or shared.round - shared.setup.first_round < _ALL_PROPOSALS_UNTIL_AGE
    )
    return proposals(
        sample, current, given.safe_actions, None if thorough else shared.key(Purpose.ENCODER) >> 32
    )


def _clusters(sample: Sample, codebook: Codebook, bits: int) -> Integers:
    """A cluster for each of the round's agents, such that a sparse list of them fits in `bits`."""
    agents, scores = sample.agents, sample.scores
    if len(codebook.centroids) == 1 or not bits:
        return np.full(agents, codebook.default)
    groups = scores.group_of_agent[:agents]
    shares = (np.bincount(groups) / agents).astype(np.float32)
    values = merits(scores.draws[: len(shares)], codebook.probabilities, REWARD)
    lengths, unlisted = index_costs(codebook)
    labels, *_ = assign(values, shares, lengths, unlisted, agents, float(bits), sample.typical_gain)
    clusters = labels.take(groups)
    while codebook.sparse:
        listed = (clusters != unlisted).nonzero()[0]
        used = positions_bits(listed, agents) + int(lengths.take(clusters[listed]).sum(dtype=float))
        if used <= bits:
            break
        gains = values[clusters[listed], groups[listed]] - values[unlisted, groups[listed]]
        surplus = -(-len(listed) * (used - bits) // used)
        clusters[listed[gains.argpartition(surplus - 1)[:surplus]]] = unlisted
    return clusters
