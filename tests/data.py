"""Data that is not in the repository, and small worlds that are."""

import csv
from pathlib import Path

import numpy as np
import pytest

from bitbandit.simulation.environment import load_environment

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"


def shared(name):
    """A test that calls this needs the marker `shared_data`, so that CI can leave it out."""
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not in the repository; put it in ../shared/data to run this")
    return SHARED / name


def environment(name):
    return load_environment(name if name.startswith("paper") else str(shared(f"{name}.csv")))


def reference_rows():
    with shared("reference.csv").open() as file:
        return list(csv.DictReader(file))


def play(bandit, means, agents, rounds, seed=0):
    """Play uniformly drawn contexts. Returns each round's contexts and decision."""
    random, played = np.random.default_rng(seed), []
    for _ in range(rounds):
        contexts = random.integers(len(means), size=agents)
        decision = bandit.decide(contexts)
        rewards = random.random(agents) < means[contexts, decision.action_indices]
        bandit.reward(decision.round, rewards)
        played.append((contexts, decision))
    return played


def share_best(means, played):
    return np.mean([means.argmax(1)[contexts] == each.action_indices for contexts, each in played])
