"""The Kullback-Leibler divergence between policies."""

import numpy as np

from bitbandit_protocol.arrays import Floats

# Probabilities are raised to this before a logarithm is taken.
PROBABILITY_FLOOR = 1e-6


def floored_log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, PROBABILITY_FLOOR))


def mean_kl_nats(first: Floats, second: Floats, frequencies: Floats) -> float:
    """The mean over contexts of KL(first || second), which sums first * log(first / second)."""
    return float(frequencies @ (first * (floored_log(first) - floored_log(second))).sum(axis=1))
