"""The `marginal` scheme: every agent samples the policy's marginal, so no index is sent."""

import numpy as np

from bitbandit_decision_maker.coding.codebook_changes import send_clusters
from bitbandit_decision_maker.coding.paper.divergence import mean_kl_nats
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_protocol.link.setup import StateKind
from bitbandit_protocol.payloads.cluster import cited_codebook
from bitbandit_protocol.payloads.codebook import Centroid, Codebook


class MarginalScheme(Scheme):
    name = "marginal"
    state_kind = StateKind.ONE_CENTROID
    uses_clusters = True
    honours_barred = False
    usual_learner = "thompson"

    def encode(self, given: EncoderInput) -> Encoded:
        current, policy = cited_codebook(given.shared), given.policy()
        marginal = policy.frequencies @ policy.probabilities
        centroid = Centroid.quantised(marginal, given.settings.codebook_bits)
        wanted = Codebook(current.action_count, (centroid,), (0,))
        drift = mean_kl_nats(current.probabilities, wanted.probabilities, np.ones(1))
        # As in Algorithm 2, a policy is sent at the start, and then when it has moved far enough.
        if current.centroids[0].weights and drift <= given.settings.codebook_threshold:
            wanted = current
        return send_clusters(given, wanted, lambda _: np.zeros(given.shared.agents, np.int32))
