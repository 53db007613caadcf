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
from protocol.randomness import Purpose
from protocol.raw import raw_bytes, write_raw

# Codebooks are fitted to a sample of this many agents, made up from recent rounds if need be.
FEWEST_SAMPLED = 256
MOST_SAMPLED = 1024
# A change must repay its bits within this many rounds, or this many agents if that is longer.
PAYBACK_ROUNDS = 10
PAYBACK_AGENTS = 300
_POLICY_PRECISION_BITS = 3
_ALL_PROPOSALS_FROM_AGENTS = 500
_ALL_PROPOSALS_UNTIL_ROUND = 20


def encode(job: Job) -> Encoded:
    slot = job.slot
    scores = job.scores(FEWEST_SAMPLED)
    count = len(scores.group_of_agent)
    # An odd stride through the agents, since callers often sort them by context.
    picks = np.arange(min(count, MOST_SAMPLED)) * 1_000_003 % count
    sample = Sample(scores, scores.group_of_agent[picks], slot.agents, 8 * slot.allowance_bytes)

    def indices(writer: BitWriter, codebook: Codebook) -> None:
        write_indices(writer, slot, codebook, _clusters(sample, codebook, writer.free_bits))

    if change := unfinished_change(job):
        return send(slot, change, indices)
    raw_size = raw_bytes(slot.agents, slot.action_count)
    raw_fits = raw_size <= slot.allowance_bytes
    if not (raw_fits and raw_size <= 1):
        change, value = _best_change(job, sample, whole_only=raw_fits)
        best_possible = float(sample.draws.max(axis=1).mean(dtype=np.float64))
        if not raw_fits or value > best_possible - sample.least_cost(8 * raw_size):
            return send(slot, change, indices)
    return Encoded(Kind.RAW, write_raw(slot, scores.best_actions(slot.agents)))


def _best_change(job: Job, sample: Sample, whole_only: bool) -> tuple[bytes, float]:
    """The change to make, if any, and the mean value per agent over the payback time."""
    slot, current = job.slot, cited_codebook(job.slot)
    now = sample.worth(current, sample.values(current), sample.bits)
    horizon = max(PAYBACK_ROUNDS, PAYBACK_AGENTS / slot.agents)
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
        if waiting_rounds and whole_only:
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
    thorough = slot.agents >= _ALL_PROPOSALS_FROM_AGENTS or slot.round <= _ALL_PROPOSALS_UNTIL_ROUND
    return proposals(sample, current, job.safe_actions, None if thorough else slot.round)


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
