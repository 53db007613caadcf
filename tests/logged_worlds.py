"""Seeded worlds, logged in four ways, and how often advice from those logs is right."""

from collections import Counter

import numpy as np
import polars as pl

import bitbandit
from bitbandit.logs.log import Columns, read_log
from bitbandit.logs.plans import gain_in

POLICIES = ("uniform", "rule", "rule with 5% exploration", "bandit")
SHAPES = ("one best", "scattered", "segments", "flat", "shifts only", "one stands out")


def drawn_world(seed):
    """Each context's frequency, and the means by context and action."""
    random = np.random.default_rng(seed)
    contexts, actions = random.choice([2, 3, 8, 20, 60, 400]), random.choice([2, 3, 4, 8, 16])
    base, size = random.choice([0.01, 0.05, 0.2, 0.4]), random.choice([0.1, 0.3, 1.0, 3.0])
    rows, shape = np.arange(contexts), SHAPES[seed % len(SHAPES)]
    lift = np.zeros((contexts, actions))
    if shape == "one best":
        lift[rows, random.integers(actions, size=contexts)] = size
    elif shape == "scattered":
        lift += size * random.random(lift.shape)
    elif shape == "segments":
        lift += size * random.random((4, actions))[rows % 4]
    elif shape == "shifts only":
        lift += size * (random.random((contexts, 1)) + random.random(actions))
    elif shape == "one stands out":
        lift[:, 0] = size
        lift[rows[::5], 1] = 2 * size
    weights = 1 / (1 + random.permutation(contexts)) ** random.choice([0, 1])
    return weights / weights.sum(), (base * (1 + lift)).clip(0, 0.95)


def logged(frequencies, means, policy, rows, seed):
    random, (count, width) = np.random.default_rng(seed), means.shape
    contexts = random.choice(count, rows, p=frequencies)
    luck, chances = random.random(rows), None
    if policy == "bandit":
        bandit = bitbandit.LocalBandit(actions=range(width), bits_per_agent=2, seed=seed)
        played = []
        for part in np.array_split(np.arange(rows), 25):
            played.append((decision := bandit.decide(contexts[part])).action_indices)
            bandit.reward(decision.round, luck[part] < means[contexts[part], played[-1]])
        actions, chances = np.concatenate(played), np.ones(rows)
    else:
        # Half of the rules know best, and the others know nothing.
        rule = means.argmax(axis=1) if seed // 24 % 2 else random.integers(width, size=count)
        share = {"uniform": 1, "rule": 0}.get(policy, 0.05)
        explores = random.random(rows) < share
        actions = np.where(explores, random.integers(width, size=rows), rule[contexts])
        chances = share / width + (1 - share) * (actions == rule[contexts])
    rewards = (luck < means[contexts, actions]).astype(int)
    return pl.DataFrame({"context": contexts, "action": actions, "reward": rewards, "p": chances})


def score_advice(seeds, policy, rows=None):
    """Counts of verdicts, and of intervals that hold the truth."""
    tally = Counter()
    for seed in seeds:
        frequencies, means = drawn_world(seed)
        size = rows or int(np.random.default_rng(seed + 1).choice([2000, 10_000, 40_000]))
        frame = logged(frequencies, means, policy, size, seed)
        base = (frequencies @ means).max()
        truth = frequencies @ means.max(axis=1) - base
        log = read_log(frame, Columns(["context"], categorical=["context"]))
        gain, _ = gain_in(log, {"actions": range(means.shape[1])})
        tally[gain.verdict] += 1
        tally["held"] += gain.verdict != "too-thin" and gain.low - 1e-9 <= truth <= gain.high
        tally["wrongly none"] += gain.verdict == "no-gain" and truth > base / 10
        always = int(frame["action"][0])
        found = bitbandit.evaluate(frame, always=always, propensity="p")
        tally["evaluated"] += 1
        for name in ("inverse_propensity", "self_normalised", "doubly_robust"):
            _, low, high = getattr(found, name)
            tally[name] += low <= frequencies @ means[:, always] <= high
    return Counter({key: int(count) for key, count in tally.items()})
