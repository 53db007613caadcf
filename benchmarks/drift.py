"""Recovery when every context's best action changes in mid-run. Draws docs/half-life.png."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.rig import Row, random_means
from bitbandit import LocalBandit, plots

AGENTS, ROUNDS, SEEDS = 200, 1200, 5


def regrets(seed: int, **settings: object) -> np.ndarray:
    """Per agent, in each round."""
    bandit = LocalBandit(actions=list(range(8)), bits_per_agent=2, seed=seed, **settings)
    random, worlds, found = np.random.default_rng(seed), [random_means(8, 8, n) for n in (1, 2)], []
    for number in range(ROUNDS):
        contexts = random.integers(8, size=AGENTS)
        chances = worlds[2 * number // ROUNDS][contexts, bandit.decide(contexts).action_indices]
        bandit.reward(bandit.rounds, random.random(AGENTS) < chances)
        found.append(0.8 - chances.mean())
    return np.array(found)


def measure() -> Iterator[Row]:
    figure, panels = plots.figure(1, 2, (9, 3.4), sharey=True)
    for axes, scheme in zip(panels, ("cluster", "trellis"), strict=True):
        row: Row = {"Regret per agent, rounds 801 to 1,200": scheme}
        for label, half_life in (("no half-life", None), ("half-life of 50 rounds", 50)):
            curve = np.mean(
                [regrets(n, scheme=scheme, half_life_rounds=half_life) for n in range(SEEDS)],
                axis=0,
            )
            axes.plot(np.arange(5, ROUNDS, 10), curve.reshape(-1, 10).mean(axis=1), label=label)
            row[label] = f"{curve[800:].mean():.3f}"
        axes.set(title=f"{scheme}, 2 bits", xlabel="round (the means change at 600)", ylim=0)
        yield row
    panels[0].set_ylabel("regret per agent")
    panels[0].legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/half-life.png")
