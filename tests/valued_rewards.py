"""Worlds whose rewards are not 0 or 1, played with or without a budget for them."""

import math

import numpy as np

from bitbandit import LocalBandit

# Address, count, exact sum, scale and check.
HEADER_BYTES = 18
WORLDS = {
    "ratios": ("bernoulli", lambda r, m: r.binomial(19, m) / 19),
    "offset": ("gaussian", lambda r, m: 1000 + 2 * m + r.normal(size=len(m))),
    "revenue": ("gaussian", lambda r, m: (r.random(len(m)) < m / 5) * r.lognormal(3, 0.8, len(m))),
}


def regret(world, seed, bits, agents=400, rounds=50):
    (model, draw), random = WORLDS[world], np.random.default_rng(seed)
    means, lost, earned = random.uniform(0.2, 0.9, (8, 8)), 0, 0
    settings = {"reward_model": model, "reward_bits_per_agent": bits, "seed": seed}
    bandit = LocalBandit(actions=[*range(8)], bits_per_agent=3, **settings)
    for number in range(1, rounds + 1):
        contexts, before = random.integers(8, size=agents), bandit.meter.report_bytes
        chosen = means[contexts, bandit.decide(contexts).action_indices]
        bandit.reward(number, rewards := draw(random, chosen))
        lost, earned = lost + (means.max(axis=1)[contexts] - chosen).sum(), earned + rewards.sum()
        assert (
            not bits
            or bandit.meter.report_bytes - before <= math.ceil(agents * bits / 8) + HEADER_BYTES
        )
    assert bandit.rewards_counted == agents * rounds
    assert math.isclose(bandit.reward_sum, earned, rel_tol=1e-12)
    return lost
