"""The `cluster` scheme: change the codebook when that repays its bits, then send the indices."""

from collections.abc import Iterable

import numpy as np

from decision_maker.coding.assignment import assign
from decision_maker.coding.changes import packed_change, send, unfinished_change
from decision_maker.coding.codebook_design import Sample, index_costs, proposals
from decision_maker.coding.job import Encoded, Job
from decision_maker.coding.lloyd import REWARD, merits
from decision_maker.coding.policy_codebooks import policy_codebook
from protocol.arrays import Integers
from protocol.bits import BitWriter
from protocol.budget import index_bits
from protocol.cluster import cited_codebook, write_indices
from protocol.codebook import Codebook
from protocol.frames import Kind
from protocol.limits import MAX_CLUSTERS
from protocol.masks import positions_bits
from protocol.payload import Slot
from protocol.randomness import Purpose
from protocol.raw import raw_bytes, write_raw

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


def _is_review(slot: Slot) -> bool:
    """By lot and not by count, since a controller may get only every second round, say."""
    period = min(
        1 + (slot.round - slot.setup.first_round) // 64,
        1 + slot.agents // 16,
        _LONGEST_REVIEW_ROUNDS,
    )
    return slot.agents >= _ALWAYS_REVIEWED_FROM_AGENTS or slot.key(Purpose.ENCODER) % period == 0


def encode(job: Job) -> Encoded:
    slot = job.slot
    raw_size = raw_bytes(slot.agents, slot.action_count)
    raw_fits = raw_size <= slot.allowance_bytes
    reviewing = raw_fits or _is_review(slot)
    scores = job.scores(_FEWEST_SAMPLED if reviewing else 0)
    groups = scores.group_of_agent
    if len(groups) > (size := min(_MOST_SAMPLED, max(_SAMPLED, slot.agents // 20))):
        # A stride through all the agents, since callers often sort them by context.
        groups = groups[np.arange(size) * 1_000_003 % len(groups)]
    sample = Sample(scores, groups, slot.agents, 8 * slot.allowance_bytes)

    def indices(writer: BitWriter, codebook: Codebook) -> None:
        write_indices(writer, slot, codebook, _clusters(sample, codebook, writer.free_bits))

    if (change := unfinished_change(job)) or not reviewing:
        return send(slot, change, indices)
    if not (raw_fits and raw_size <= 1):
        change, value = _best_change(job, sample, whole_only=raw_fits)
        if not raw_fits or value > sample.best_value - sample.least_cost(8 * raw_size):
            return send(slot, change, indices)
    return Encoded(Kind.RAW, write_raw(slot, scores.best_actions(slot.agents)))


def _best_change(job: Job, sample: Sample, whole_only: bool) -> tuple[bytes, float]:
    """The change to make, if any, and the mean value per agent over the payback time."""
    slot, current = job.slot, cited_codebook(job.slot)
    now = sample.worth(current, sample.values(current), sample.bits)
    horizon = max(_PAYBACK_ROUNDS, _PAYBACK_AGENTS / slot.agents)
    best, best_value = b"", now.value
    if current.pending:
        # The rest of this change is forgotten. A frame with no change clears it at both ends.
        return best, best_value
    for new in _proposals(job, sample, current):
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


def _proposals(job: Job, sample: Sample, current: Codebook) -> Iterable[Codebook]:
    slot, distortion = job.slot, job.settings.distortion or "reward"
    if distortion != "reward":
        clusters = min(
            2 ** max(1, sample.bits // slot.agents),
            MAX_CLUSTERS,
            2 ** index_bits(slot.action_count),
        )
        key = slot.key(Purpose.ENCODER)
        new = policy_codebook(job.policy(), clusters, distortion, _POLICY_PRECISION_BITS, key)
        return [new.arranged_after(current)]
    thorough = (
        slot.agents >= _ALL_PROPOSALS_FROM_AGENTS
        or slot.round - slot.setup.first_round < _ALL_PROPOSALS_UNTIL_AGE
    )
    return proposals(
        sample, current, job.safe_actions, None if thorough else slot.key(Purpose.ENCODER) >> 32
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
