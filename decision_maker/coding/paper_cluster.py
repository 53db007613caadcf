"""The `paper-cluster` scheme: Algorithm 2, with its codebook outside the budget."""

import numpy as np

from decision_maker.coding.divergence import mean_kl_nats
from decision_maker.coding.job import Encoded, Job
from decision_maker.coding.policy_codebooks import cluster_policies, points_of, policy_codebook
from protocol.bits import BitWriter
from protocol.cluster import cited_codebook, write_indices
from protocol.frames import Kind
from protocol.limits import MAX_CLUSTERS
from protocol.randomness import Purpose


def encode(job: Job) -> Encoded:
    """The memory is one byte, then pi_last for the contexts that had evidence at the time."""
    slot, settings, policy = job.slot, job.settings, job.policy()
    distortion = settings.distortion or "kl"
    codebook, memory, uncharged = cited_codebook(slot), job.memory, None
    last = np.full_like(policy.probabilities, 1 / slot.action_count)
    remembered = np.frombuffer(memory[1:], "<f4").reshape(-1, slot.action_count)
    last[: len(remembered)] = remembered
    drift = mean_kl_nats(last, policy.probabilities, policy.frequencies)
    if not memory or codebook.centroids[0].weights is None or drift > settings.codebook_threshold:
        clusters = min(1 << int(slot.setup.bits_per_agent), MAX_CLUSTERS)
        key = slot.key(Purpose.ENCODER)
        codebook = uncharged = policy_codebook(
            policy, clusters, distortion, settings.codebook_bits, key
        )
        memory = b"\1" + policy.probabilities[: policy.known].astype("<f4").tobytes()
        last = policy.probabilities
    points = last if distortion != "reward" else points_of(policy, distortion)
    _, labels, _ = cluster_policies(
        points, policy.frequencies, codebook.probabilities, distortion, 0
    )
    writer = BitWriter(slot.allowance_bytes)
    write_indices(writer, slot, codebook, labels.take(policy.context_of_agent))
    return Encoded(Kind.CLUSTER, writer.to_bytes(), memory, uncharged)
