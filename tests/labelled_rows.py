"""Classification data, played as a bandit in which the right label earns 1."""

import csv
import gzip
import time
from pathlib import Path

import numpy as np

DATASETS = {"letter-rows": "Letter", "nursery-rows": "classification"}


def labelled_rows(path: Path, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row as an object of features, and the index of the action that earns 1."""
    with gzip.open(path, "rt") as file:
        rows = list(csv.DictReader(file))
    labels = np.unique([row.pop(label) for row in rows], return_inverse=True)[1]
    if all(value.isdigit() for value in rows[0].values()):
        rows = [{key: int(value) for key, value in row.items()} for row in rows]
    return np.array(rows), labels


def one_pass(
    player: object, rows: np.ndarray, labels: np.ndarray, seed: int = 0
) -> tuple[float, float]:
    """Mean reward and agents per CPU second, over one shuffled pass in rounds of 100."""
    earned, start = 0.0, time.process_time()
    for batch in np.array_split(
        np.random.default_rng(seed).permutation(len(rows)), len(rows) // 100
    ):
        actions = player.decide(rows[batch])
        player.learn(rows[batch], actions, rewards := (actions == labels[batch]) * 1.0)
        earned += rewards.sum()
    return earned / len(rows), len(rows) / (time.process_time() - start)
