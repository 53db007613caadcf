"""Regret when a fifth of the frames are lost, and under hard caps on their size."""

from collections.abc import Iterator

import numpy as np

from benchmarks.rig import Row
from bitbandit.simulation.environment import load_environment
from tests import lossy


def measure() -> Iterator[Row]:
    world = load_environment("paper-deterministic")
    for scheme in ("cluster", "trellis"):
        clean = [lossy.run(world, 100, 200, 0, seed, scheme=scheme) for seed in range(10)]
        runs = [
            lossy.run(world, 100, 200, 0.2, seed, scheme=scheme, delivery="external")
            for seed in range(10)
        ]
        decoded = sum(run.decoded for run in runs) / sum(run.arrived for run in runs)
        ratio = np.mean([run.regret for run in runs]) / np.mean([run.regret for run in clean])
        yield {
            "20% lost, 100 agents, 2 bits": scheme,
            "Wrong actions": sum(run.wrong for run in runs),
            "Arrivals decoded": f"{decoded:.1%}",
            "Regret per served agent, to lossless": f"{ratio:.2f}",
        }
    for cap, agents in ((51, 200), (8, 16)):
        for scheme in ("cluster", "trellis"):
            run = lossy.run(
                world, agents, 1000, 0.2, 1, scheme=scheme, delivery="external", max_frame_bytes=cap
            )
            yield {
                "Cap": f"{cap} bytes, {agents} agents, {scheme}",
                "Largest frame or report": run.largest_bytes,
                "Regret per agent at the end": f"{run.late_regret:.3f}",
                "With random actions": f"{world.gaps.mean():.3f}",
            }
    block = load_environment("paper-block")
    for scheme in ("cluster", "trellis"):
        fleet = {"scheme": scheme, "stay": 0.99, "bits_per_agent": 0.25}
        lossy_link = {"delivery": "external", "report_loss": 0.2}
        clean = [lossy.run(block, 400, 400, 0, seed, **fleet) for seed in range(6)]
        runs = [lossy.run(block, 400, 400, 0.2, seed, **fleet, **lossy_link) for seed in range(6)]
        ratio = np.mean([run.regret for run in runs]) / np.mean([run.regret for run in clean])
        yield {
            "A fleet, with 20% of frames and reports lost": scheme,
            "Wrong actions": sum(run.wrong for run in runs),
            "Regret per served agent, to lossless": f"{ratio:.2f}",
        }
