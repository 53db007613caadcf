"""Lloyd's algorithm, with the distortion as a parameter.

Each distortion between a point p and a centroid c is `offset(c) - point_form(p) . form(c)`, plus a
term of p alone, and its best centroid depends only on the members' mean `point_form`:

    distortion   what it is     point_form   best centroid
    KL           KL(c || p)     log p        normalised geometric mean (Eq. 8)
    FORWARD_KL   KL(p || c)     p            arithmetic mean
    REWARD       lost reward    scores       the action with the best mean score
"""

import numpy as np

from bitbandit_decision_maker.coding.paper.divergence import PROBABILITY_FLOOR, floored_log
from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.rest.settings import Distortion

REWARD, KL, FORWARD_KL = range(3)
DISTORTIONS: dict[Distortion, int] = {"reward": REWARD, "kl": KL, "forward-kl": FORWARD_KL}


def point_form(points: Floats, distortion: int) -> Floats:
    if distortion == KL:
        points = floored_log(points)
    return np.ascontiguousarray(points, np.float32)


@kernel
def merits(points: Floats, centroids: Floats, distortion: int) -> Floats:
    """Centroid by point: minus the distortion, less the part that no centroid can change."""
    count, width = points.shape
    result = np.empty((len(centroids), count), np.float32)
    form = np.empty(width, np.float32)
    for cluster in range(len(centroids)):
        offset, used, last_used = 0.0, 0, 0
        for action in range(width):
            share = centroids[cluster, action]
            form[action] = share
            if distortion != REWARD:
                log_share = np.log(max(share, PROBABILITY_FLOOR))
                offset += share * log_share if distortion == KL else 0.0
                form[action] = share if distortion == KL else log_share
            if form[action] != 0:
                used, last_used = used + 1, action
        for point in range(count):
            total = np.float32(-offset)
            if used == 1:
                total += points[point, last_used] * form[last_used]
            else:
                for action in range(width):
                    total += points[point, action] * form[action]
            result[cluster, point] = total
    return result


@kernel
def nearest(values: Floats, surcharges: Floats, labels: Integers, best: Floats) -> None:
    """Fill in each point's best cluster once surcharges are paid, and its net value there."""
    for point in range(len(best)):
        best[point], labels[point] = values[0, point] - surcharges[0], 0
    for cluster in range(1, len(values)):
        row, surcharge, label = values[cluster], surcharges[cluster], np.int32(cluster)
        for point in range(len(best)):
            net = row[point] - surcharge
            better = net > best[point]
            labels[point] = label if better else labels[point]
            best[point] = net if better else best[point]


@kernel
def member_means(points: Floats, weights: Floats, labels: Integers, clusters: int) -> Floats:
    """Cluster by column. The extra last column is the cluster's total weight."""
    width = points.shape[1]
    means = np.zeros((clusters, width + 1), np.float32)
    for point in range(len(points)):
        row, weight = means[labels[point]], weights[point]
        for action in range(width):
            row[action] += weight * points[point, action]
        row[width] += weight
    for row in means:
        for action in range(width):
            row[action] /= max(row[width], 1e-30)
    return means


@kernel
def recentre(
    points: Floats, weights: Floats, labels: Integers, centroids: Floats, distortion: int
) -> None:
    """Move each centroid that has members to the best place for them."""
    width = points.shape[1]
    means = member_means(points, weights, labels, len(centroids))
    for cluster in range(len(centroids)):
        mean = means[cluster]
        if mean[width] == 0:
            continue
        top, total = 0, 0.0
        for action in range(width):
            top = action if mean[action] > mean[top] else top
        for action in range(width):
            if distortion == REWARD:
                share = 1.0 if action == top else 0.0
            else:
                share = np.exp(mean[action] - mean[top]) if distortion == KL else mean[action]
            centroids[cluster, action] = share
            total += share
        for action in range(width):
            centroids[cluster, action] /= total


@kernel
def lloyd(
    points: Floats,
    weights: Floats,
    centroids: Floats,
    surcharges: Floats,
    distortion: int,
    most_steps: int,
) -> tuple[Integers, float]:
    """Improve `centroids` in place (section 3.5). Returns the labels and the objective.

    The objective is the weighted distortion plus surcharges, up to a constant. It never rises.
    """
    labels = np.empty(len(points), np.int32)
    best = np.empty(len(points), np.float32)
    objective = 1e300
    for step in range(most_steps + 1):
        nearest(merits(points, centroids, distortion), surcharges, labels, best)
        previous, objective = objective, 0.0
        for point in range(len(points)):
            objective -= weights[point] * best[point]
        if objective >= previous or step == most_steps:
            break
        recentre(points, weights, labels, centroids, distortion)
    return labels, objective
