"""Codebooks from Lloyd's algorithm over the contexts' policies (section 3.5)."""

import numpy as np

from bitbandit_decision_maker.coding.paper.lloyd import DISTORTIONS, lloyd, point_form
from bitbandit_decision_maker.scores import Policy
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.payloads.codebook import Centroid, Codebook
from bitbandit_protocol.rest.settings import Distortion

_MOST_STEPS = 100


def cluster_policies(
    points: Floats,
    frequencies: Floats,
    starts: Floats,
    distortion: Distortion = "kl",
    most_steps: int = _MOST_STEPS,
) -> tuple[Floats, Integers, float]:
    """Lloyd's algorithm from the centroids `starts`. Returns centroids, labels and objective."""
    kind, centroids = DISTORTIONS[distortion], np.array(starts, np.float32, order="C")
    weights, surcharges = frequencies.astype(np.float32), np.zeros(len(starts), np.float32)
    labels, objective = lloyd(
        point_form(points, kind), weights, centroids, surcharges, kind, most_steps
    )
    return centroids, labels, objective


def points_of(policy: Policy, distortion: Distortion) -> Floats:
    return policy.means if distortion == "reward" else policy.probabilities


def policy_codebook(
    policy: Policy, clusters: int, distortion: Distortion, precision_bits: int, key: int
) -> Codebook:
    """`clusters` is a power of two. Centroids start at the policies of random contexts."""
    count, actions = policy.probabilities.shape
    starts = np.random.default_rng(key).permutation(count)[np.arange(clusters) % count]
    points = points_of(policy, distortion)
    centroids, labels, _ = cluster_policies(
        points, policy.frequencies, policy.probabilities[starts], distortion
    )
    return Codebook(
        actions,
        tuple(Centroid.quantised(centroid, precision_bits) for centroid in centroids),
        (index_bits(clusters),) * clusters,
        int(np.bincount(labels, policy.frequencies).argmax()),
    )
