"""The `paper-cluster` scheme: Algorithm 2, with its codebook outside the budget."""

import math
from dataclasses import replace

import numpy as np

from bitbandit_decision_maker.coding.paper.divergence import mean_kl_nats
from bitbandit_decision_maker.coding.paper.policy_codebooks import (
    cluster_policies,
    points_of,
    policy_codebook,
)
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_protocol.codes.bits import BitWriter
from bitbandit_protocol.codes.randomness import Purpose
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CLUSTERS
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.cluster import cited_codebook, write_indices
from bitbandit_protocol.rest.settings import Settings


class PaperClusterScheme(Scheme):
    name = "paper-cluster"
    uses_clusters = True
    honours_barred = False
    usual_learner = "thompson"

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if settings.delivery == "external" or settings.max_frame_bytes:
            raise Invalid(
                "paper-cluster sends its codebook outside the budget, so it takes neither "
                "external delivery nor max_frame_bytes"
            )

    def compared_at(self, bits_per_agent: float, action_count: int) -> float:
        return math.ceil(bits_per_agent)

    def adjusted(self, setup: Setup, settings: Settings) -> Setup:
        return replace(setup, bits_per_agent=float(math.ceil(setup.bits_per_agent)))

    def encode(self, given: EncoderInput) -> Encoded:
        """The memory is one byte, then pi_last for the contexts that had evidence at the time."""
        shared, settings, policy = given.shared, given.settings, given.policy()
        distortion = settings.distortion or "kl"
        codebook, memory, uncharged = cited_codebook(shared), given.memory, None
        last = np.full_like(policy.probabilities, 1 / shared.action_count)
        remembered = np.frombuffer(memory[1:], "<f4").reshape(-1, shared.action_count)
        last[: len(remembered)] = remembered
        drift = mean_kl_nats(last, policy.probabilities, policy.frequencies)
        if (
            not memory
            or codebook.centroids[0].weights is None
            or drift > settings.codebook_threshold
        ):
            clusters = min(1 << int(shared.setup.bits_per_agent), MAX_CLUSTERS)
            key = shared.key(Purpose.ENCODER)
            codebook = uncharged = policy_codebook(
                policy, clusters, distortion, settings.codebook_bits, key
            )
            memory = b"\1" + policy.probabilities[: policy.known].astype("<f4").tobytes()
            last = policy.probabilities
        points = last if distortion != "reward" else points_of(policy, distortion)
        _, labels, _ = cluster_policies(
            points, policy.frequencies, codebook.probabilities, distortion, 0
        )
        writer = BitWriter(shared.allowance_bytes)
        write_indices(writer, shared, codebook, labels.take(policy.context_of_agent))
        return Encoded(Kind.CLUSTER, writer.to_bytes(), memory, uncharged)
