"""Regret against the paper's scheme, the floor and plain Thompson sampling."""

import csv
from collections.abc import Iterator

import numpy as np

from benchmarks.rig import DATA, Row
from bitbandit.simulation.environment import BUILT_IN, Environment, load_environment
from bitbandit.simulation.parallel import run_all
from bitbandit.simulation.run import Experiment, simulate
from bitbandit.theory.rate_distortion import floor_regret
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.rest.settings import HIGHEST_EFFORT, Settings

SEEDS = range(101, 109)
THOMPSON = {"learner": "thompson"}


def _world(name: str) -> Environment:
    return load_environment(name if name in BUILT_IN else str(DATA / f"{name}.csv"))


def _regrets(shapes: list[tuple], settings: dict, seeds: range = SEEDS) -> np.ndarray:
    tasks = [Experiment(*shape, seed, settings) for shape in shapes for seed in seeds]
    return np.reshape([each.regret for each in run_all(simulate, tasks)], (len(shapes), -1)).mean(1)


def _geometric_mean(values: np.ndarray) -> str:
    return f"{np.exp(np.log(values).mean()):.3f}"


def _reference() -> Iterator[Row]:
    with (DATA / "reference.csv").open() as file:
        rows = list(csv.DictReader(file))

    def ratios(scheme: str, settings: dict, column: str = "paper_cluster") -> np.ndarray:
        chosen = rows[::3] if scheme == "perfect" else [row for row in rows if row[column]]
        shapes = [
            (
                _world(r["environment"]),
                scheme,
                8 if scheme == "perfect" else float(r["bits"]),
                int(r["agents"]),
                int(r["rounds"]),
            )
            for r in chosen
        ]
        return _regrets(shapes, settings) / [float(row[column]) for row in chosen]

    columns = {
        "trellis": ratios("trellis", {}),
        "trellis, effort 5": ratios("trellis", {"effort": HIGHEST_EFFORT}),
        "cluster": ratios("cluster", {}),
        "paper-cluster": ratios("paper-cluster", {}),
        "trellis, thompson": ratios("trellis", THOMPSON),
        "cluster, thompson": ratios("cluster", THOMPSON),
        "paper-cluster, thompson": ratios("paper-cluster", THOMPSON),
    }
    for place, row in enumerate(rows):
        shown = {name: f"{values[place]:.2f}" for name, values in columns.items()}
        yield {"Environment": row["environment"], "Bits": row["bits"], **shown}
    yield {"Environment": "**Geometric mean**", "Bits": ""} | {
        n: _geometric_mean(v) for n, v in columns.items()
    }
    for label, found in {
        "`cluster`, `kl`, to the paper's scheme": ratios("cluster", {"distortion": "kl"}),
        "`cluster`, `forward-kl`, to the paper's scheme": ratios(
            "cluster", {"distortion": "forward-kl"}
        ),
        "`perfect`, `pooled`, to plain Thompson": ratios("perfect", {}, "plain_thompson"),
        "`perfect`, `thompson`, to plain Thompson": ratios("perfect", THOMPSON, "plain_thompson"),
        "`comm`, `thompson`, to Algorithm 1": ratios("comm", THOMPSON, "paper_comm"),
    }.items():
        yield {
            "Ratio": label,
            "Geometric mean": _geometric_mean(found),
            "Range": f"{found.min():.2f} to {found.max():.2f}",
        }
    for place, row in enumerate(rows):
        if row["bits"] == "1" and row["environment"] not in BUILT_IN:
            ours = columns["trellis"][place] * float(row["paper_cluster"])
            yield {
                "Environment": row["environment"],
                "trellis at 1 bit": f"{ours:,.0f}",
                "The paper at 3 bits": rows[place + 2]["paper_cluster"],
            }


def _long_runs() -> Iterator[Row]:
    shapes = [(_world(name), "perfect", 4, 100, 3000) for name in BUILT_IN]
    pooled, plain = (_regrets(shapes, settings, range(101, 125)) for settings in ({}, THOMPSON))
    for name, ours, theirs in zip(BUILT_IN, pooled, plain, strict=True):
        yield {
            "3,000 rounds, 24 seeds": name,
            "pooled": f"{ours:,.0f}",
            "thompson": f"{theirs:,.0f}",
            "Ratio": f"{ours / theirs:.2f}",
        }


def _bits_from_floor(task: tuple[Environment, float]) -> float:
    """How many fewer bits the floor needs for the regret that the trellis has with known means."""
    world, bits = task
    chosen = Settings(
        actions=world.actions, bits_per_agent=bits, scheme="trellis", effort=HIGHEST_EFFORT, seed=1
    )
    bandit, random, regrets = Bandit("known", 0, chosen), np.random.default_rng(1), []
    bandit.open_channel("default", 0)

    def known_scores(contexts: Contexts, *_: object) -> Scores:
        means = world.means[list(map(int, contexts.names))].astype(np.float32)
        return Scores(
            means,
            contexts.of_agent,
            np.arange(len(means), dtype=np.int32),
            contexts.counts,
            means,
            0 * means,
        )

    bandit.learner.scores = known_scores
    for _ in range(50):
        drawn = world.draw_contexts(random, 10_000)
        record = bandit.decide(RoundRequest(Contexts.checked(drawn)), 0)
        regrets.append(world.gaps[drawn, record.actions].mean())
    rates = np.linspace(bits, bits - 0.45, 10)
    floors = [floor_regret(world.means, world.frequencies, rate) for rate in rates]
    return bits - float(np.interp(np.mean(regrets[-20:]), floors, rates))


def _known_means() -> Iterator[Row]:
    for name in (*BUILT_IN, "radio", "letters"):
        gaps = run_all(_bits_from_floor, [(_world(name), bits) for bits in (0.5, 1, 2)])
        yield {"Bits above the floor": name} | {
            f"At {b}": f"{gap:.3f}" for b, gap in zip((0.5, 1, 2), gaps, strict=True)
        }


def _settling() -> Iterator[Row]:
    block = _world("paper-block")
    one_best = Environment.of_means(
        "one best action", np.where(np.arange(16) == 5, 0.9, block.means)
    )
    for world in (block, one_best):
        for scheme in ("trellis", "cluster"):
            runs = run_all(
                simulate, [Experiment(world, scheme, 3.5, 1000, 300, seed) for seed in SEEDS]
            )
            payload_bytes = np.mean([run.payload_bytes[250:] for run in runs])
            yield {
                "Rounds 251 to 300, at 3.5 bits": f"{world.name}, {scheme}",
                "Regret per agent": f"{np.mean([run.regrets[250:] for run in runs]) / 1000:.4f}",
                "Payload bits per agent": f"{payload_bytes * 8 / 1000:.3f}",
            }


def _other_worlds() -> Iterator[Row]:
    """None of these was used to choose a constant."""
    random = np.random.default_rng(2027)

    def low_rank(contexts: int, actions: int) -> np.ndarray:
        taste = random.normal(size=(contexts, 3)) @ random.normal(size=(3, actions))
        return 1 / (1 + np.exp(1.5 - 0.6 * taste - 0.5 * random.normal(size=actions)))

    worlds = [
        (
            Environment.of_means(
                "Zipf contexts, 300 × 20", random.beta(1.5, 4, (300, 20)), 1 / np.arange(1, 301)
            ),
            1000,
        ),
        (
            Environment.of_means("clicks near 0.5%, 12 × 10", random.gamma(3, 0.005 / 3, (12, 10))),
            10_000,
        ),
        (Environment.of_means("rewards near 1, 40 × 8", random.beta(25, 1, (40, 8))), 1000),
        (Environment.of_means("K = 200, 20 × 200", low_rank(20, 200)), 1000),
        (Environment.of_means("L = 2,000, 2,000 × 12", low_rank(2000, 12)), 2000),
    ]
    for world, agents in worlds:
        row: Row = {"Ratio to paper-cluster": world.name, "Agents": agents}
        paper = _regrets(
            [(world, "paper-cluster", bits, agents, 100) for bits in (1, 2)], THOMPSON, SEEDS[:5]
        )
        for scheme in ("trellis", "cluster"):
            ours = _regrets([(world, scheme, bits, agents, 100) for bits in (1, 2)], {}, SEEDS[:5])
            row[f"{scheme} at 1, 2 bits"] = ", ".join(f"{ratio:.2f}" for ratio in ours / paper)
        yield row


def measure() -> Iterator[Row]:
    for part in (_reference, _long_runs, _known_means, _settling, _other_worlds):
        yield from part()
