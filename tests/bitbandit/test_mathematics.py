import numpy as np
import pytest

from bitbandit.paper.experiments import EVEN, target_policies
from bitbandit.simulation.environment import load_environment
from bitbandit.theory.rate_distortion import (
    best_action_entropy_bits,
    entropy_bits,
    floor_regret,
    information_bits,
    rate_distortion,
)
from bitbandit_decision_maker.coding.paper.policy_codebooks import cluster_policies
from bitbandit_decision_maker.learning.exact_policy import thompson_policy

HALVES = np.full(2, 0.5)


def policy_of(*posteriors):
    alpha, beta = np.array(posteriors, float).T
    return thompson_policy(alpha[None], beta[None])[0]


@pytest.mark.parametrize(
    ("posteriors", "expected"),
    [
        ([(2, 1), (1, 1)], [2 / 3, 1 / 3]),
        ([(751, 251), (13, 9)], [0.9413, 0.0587]),
        ([(4001, 996001), (4101, 995901)], [0.1328, 0.8672]),
        ([(5, 5)], [1]),
        ([(1, 1)] * 200, [0.005] * 200),
    ],
)
def test_thompson_probabilities(posteriors, expected):
    assert policy_of(*posteriors) == pytest.approx(expected, abs=1e-4)


def test_sharp_posteriors_beside_a_flat_one():
    found = policy_of((4001, 996001), (4101, 995901), (1, 1))
    assert found == pytest.approx([0.00054, 0.00357, 0.99589], abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_thompson_probabilities_match_draws(seed):
    random = np.random.default_rng(seed)
    pulls = np.floor(10 ** random.uniform(0, 4, 12))
    wins = random.binomial(pulls.astype(int), [0.005, 0.3, 0.9, 0.999][seed])
    best = random.beta(1 + wins, 1 + pulls - wins, (200_000, 12)).argmax(axis=1)
    found = policy_of(*zip(1 + wins, 1 + pulls - wins, strict=True))
    assert found == pytest.approx(np.bincount(best, minlength=12) / len(best), abs=0.004)


@pytest.mark.parametrize(
    ("name", "full_rate", "distortions"),
    [
        ("Deterministic", 3.880138, {1: 2.409299, 2: 1.066527, 3: 0.281666}),
        ("Block", 1.960039, {0.5: 2.093537, 1: 0.929862, 1.5: 0.259250}),
    ],
)
def test_the_rate_distortion_function(name, full_rate, distortions):
    target = target_policies()[name]
    assert rate_distortion(target, EVEN, distortion_bits=0).rate_bits == pytest.approx(
        full_rate, abs=1e-6
    )
    for rate, distortion in distortions.items():
        at_rate = rate_distortion(target, EVEN, rate_bits=rate)
        assert at_rate.distortion_bits == pytest.approx(distortion, abs=2e-6)
        at_distortion = rate_distortion(target, EVEN, distortion_bits=distortion)
        assert at_distortion.rate_bits == pytest.approx(rate, abs=2e-6)


def test_the_floor_on_regret():
    world, block = load_environment("paper-deterministic"), load_environment("paper-block")
    floors = [floor_regret(world.means, world.frequencies, bits) for bits in (0.5, 1.5, 2.5, 4)]
    assert floors == pytest.approx([0.1806, 0.0857, 0.0371, 0], abs=1e-4)
    assert floor_regret(world.means, world.frequencies, 0) == pytest.approx(
        world.gaps.mean(0).min()
    )
    assert best_action_entropy_bits(block.means, block.frequencies) == pytest.approx(3)


def test_tied_best_actions_need_no_bits():
    means = np.array([[1.0, 0, 1], [0, 1, 1]])
    assert best_action_entropy_bits(means, HALVES) == floor_regret(means, HALVES, 0.01) == 0


def test_policies_with_zeros():
    policy = np.array([[1.0, 0, 0], [0, 1, 0]])
    assert entropy_bits(HALVES @ policy) == information_bits(policy, HALVES) == 1


@pytest.mark.parametrize("bits", [0.01, 1])
def test_certain_posteriors_give_finite_policies(bits):
    alpha = np.array([[1000001.0, 1], [1, 1000001]])
    target = thompson_policy(alpha, alpha[::-1])
    point = rate_distortion(target, HALVES, rate_bits=bits)
    centroids, _, _ = cluster_policies(target, HALVES, target[:1])
    for policy in (target, point.policy, centroids):
        assert policy.sum(axis=1) == pytest.approx(1)
    assert point.rate_bits == pytest.approx(bits, abs=1e-6)


@pytest.mark.parametrize("distortion", ["kl", "forward-kl", "reward"])
@pytest.mark.parametrize("seed", range(5))
def test_lloyds_objective_never_rises(distortion, seed):
    random = np.random.default_rng(seed)
    points, weights = (
        random.dirichlet(np.full(9, 0.6), 60) * 0.99 + 0.01 / 9,
        random.dirichlet(np.ones(60)),
    )
    costs = []
    for steps in range(12):
        centroids, labels, _ = cluster_policies(points, weights, points[:5], distortion, steps)
        own = centroids[labels]
        if distortion == "reward":
            costs.append(weights @ (points.max(axis=1) - (own * points).sum(axis=1)))
        else:
            first, second = (own, points) if distortion == "kl" else (points, own)
            costs.append(weights @ (first * np.log(first / second)).sum(axis=1))
    assert (np.diff(costs) <= 1e-6).all()
    assert costs[-1] < costs[0]


def test_centroids_are_geometric_or_arithmetic_means():
    points, weights = np.array([[0.9, 0.1], [0.5, 0.5]]), HALVES
    assert cluster_policies(points, weights, points[:1], "kl")[0][0] == pytest.approx([0.75, 0.25])
    assert cluster_policies(points, weights, points[:1], "forward-kl")[0][0] == pytest.approx(
        [0.7, 0.3]
    )
