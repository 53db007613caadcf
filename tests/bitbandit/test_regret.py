"""Regret against `reference.csv`, on fewer seeds than the benchmark uses."""

import numpy as np

from bitbandit.simulation.run import Experiment, simulate
from tests.data import environment, reference_rows


def ratios(scheme, column="paper_cluster", seeds=2, rows=None, **settings):
    found = []
    for row in rows or reference_rows():
        bits = 8 if scheme == "perfect" else float(row["bits"])
        shape = (
            environment(row["environment"]),
            scheme,
            bits,
            int(row["agents"]),
            int(row["rounds"]),
        )
        regrets = [simulate(Experiment(*shape, seed, settings)).regret for seed in range(seeds)]
        found.append(np.mean(regrets) / float(row[column]))
    return np.array(found)


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def test_cluster_beats_the_paper_under_the_papers_learner():
    found = ratios("cluster", learner="thompson")
    assert geometric_mean(found) <= 0.85
    assert found.max() <= 1.05
