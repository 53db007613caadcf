"""What a bandit has learned of each context, a page at a time."""

from typing import Any

import numpy as np

from bitbandit_decision_maker.analysis.frame_fields import cluster_shares
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.payloads.codebook import Codebook


def _best_clusters(bandit: Bandit, contexts: ContextTable, controller: str) -> Integers | None:
    """The allowed cluster with the best mean for each context, if the scheme has clusters."""
    channel = bandit.channels.get(controller)
    if not channel or not bandit.scheme.uses_clusters:
        return None
    values, _ = bandit.learner.estimates(contexts, bandit.live, bandit.next_round)
    barred = bandit.barred_in(contexts)
    if isinstance(model := channel.state.model, Codebook):
        values, barred = values @ model.probabilities.T, barred @ model.probabilities.T > 0
    values[barred] = -np.inf
    clusters: Integers = values.argmax(axis=1)
    return clusters


def policy_page(bandit: Bandit, controller: str, offset: int, limit: int) -> dict[str, Any]:
    learner, live, number = bandit.learner, bandit.live, bandit.next_round
    known, _ = learner.known_contexts()
    page = ContextTable(known[offset : offset + limit])
    pulls, (means, _) = learner.pulls(page, live, number), learner.estimates(page, live, number)
    probabilities, clusters = bandit.policy(page), _best_clusters(bandit, page, controller)
    centroids = None
    if clusters is not None:
        channel = bandit.channels[controller]
        centroids = cluster_shares(channel.state.model, channel.setup)
    return {
        "actions": bandit.settings.actions,
        "total_contexts": len(known),
        "offset": offset,
        "next_offset": offset + limit if offset + limit < len(known) else None,
        "contexts": [
            {
                "context": name,
                "counts": None if pulls is None else pulls[row].tolist(),
                "means": means[row].tolist(),
                "probabilities": probabilities[row].tolist(),
                "cluster": None if clusters is None else int(clusters[row]),
            }
            for row, name in enumerate(page.names)
        ],
        "clusters": centroids,
    }
