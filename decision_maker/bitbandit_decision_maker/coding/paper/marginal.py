"""The `marginal` scheme: every agent samples the policy's marginal, so no index is sent."""

import numpy as np

from bitbandit_decision_maker.coding.codebook_changes import packed_change, send, unfinished_change
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_protocol.link.control import StateKind
from bitbandit_protocol.payloads.cluster import cited_codebook
from bitbandit_protocol.payloads.codebook import Centroid, Codebook

# The marginal is sent again once this share of agents would play another action under it.
_RESEND_AT_DISTANCE = 0.01


class MarginalScheme(Scheme):
    name = "marginal"
    state_kind = StateKind.ONE_CENTROID
    uses_clusters = True
    honours_barred = False
    usual_learner = "thompson"

    def encode(self, given: EncoderInput) -> Encoded:
        current, change = cited_codebook(given.shared), unfinished_change(given)
        if not current.pending:
            policy = given.policy()
            marginal = policy.frequencies @ policy.probabilities
            centroid = Centroid.quantised(marginal, given.settings.codebook_bits)
            new = Codebook(current.action_count, (centroid,), (0,))
            if np.abs(new.probabilities - current.probabilities).sum() / 2 > _RESEND_AT_DISTANCE:
                change = packed_change(current, new)
        return send(given.shared, change, lambda writer, codebook: None)
