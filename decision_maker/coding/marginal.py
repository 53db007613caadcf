"""The `marginal` scheme: every agent samples the policy's marginal, so no index is sent."""

import numpy as np

from decision_maker.coding.changes import packed_change, send, unfinished_change
from decision_maker.coding.job import Encoded, Job
from protocol.cluster import cited_codebook
from protocol.codebook import Centroid, Codebook

# The marginal is sent again once this share of agents would play another action under it.
_RESEND_AT_DISTANCE = 0.01


def encode(job: Job) -> Encoded:
    current, change = cited_codebook(job.slot), unfinished_change(job)
    if not current.pending:
        policy = job.policy()
        marginal = policy.frequencies @ policy.probabilities
        centroid = Centroid.quantised(marginal, job.settings.codebook_bits)
        new = Codebook(current.action_count, (centroid,), (0,))
        if np.abs(new.probabilities - current.probabilities).sum() / 2 > _RESEND_AT_DISTANCE:
            change = packed_change(current, new)
    return send(job.slot, change, lambda writer, codebook: None)
