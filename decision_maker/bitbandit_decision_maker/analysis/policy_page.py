"""What a bandit has learned of each context, a page at a time."""

from typing import Any

from bitbandit_decision_maker.analysis.frame_fields import cluster_shares
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.request.contexts import ContextTable


def policy_page(bandit: Bandit, controller: str, offset: int, limit: int) -> dict[str, Any]:
    learner, live, number = bandit.learner, bandit.live, bandit.rounds + 1
    known, _ = learner.known_contexts()
    page = ContextTable(known[offset : offset + limit])
    pulls, (means, _) = learner.pulls(page, live, number), learner.estimates(page, live, number)
    probabilities, clusters = bandit.policy(page), bandit.best_clusters(page, controller)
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
