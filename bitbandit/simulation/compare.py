"""Schemes and budgets side by side, over several seeds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from bitbandit.simulation.floor import Floor
from bitbandit.simulation.ideal import IdealBandit
from bitbandit.simulation.rivals import RIVALS, EachAlone
from bitbandit.simulation.run import Experiment, own_or_named, simulate, summary
from bitbandit_decision_maker.registry import installed

Row = dict[str, Any]


def experiments(
    base: Experiment, schemes: Sequence[str], budgets: Sequence[float], seeds: int
) -> list[Experiment]:
    """Unless a learner is given, our schemes use ours and the paper's use the paper's."""
    found = []
    for scheme in dict.fromkeys(schemes):
        rates, learner = budgets, "thompson"
        if scheme == EachAlone.scheme_name:
            rates = [0.0]
        elif scheme in RIVALS:
            learner = "pooled"
        elif scheme != IdealBandit.scheme_name:
            registry, named = installed().adopting({"scheme": own_or_named(scheme)})
            chosen = registry.scheme(named["scheme"])
            rates = [chosen.compared_at(bits, len(base.environment.actions)) for bits in budgets]
            learner = chosen.usual_learner
        settings = base.settings | {"learner": base.settings.get("learner") or learner}
        found += [
            replace(base, scheme=scheme, bits=float(bits), seed=base.seed + run, settings=settings)
            for bits in sorted(set(rates))
            for run in range(seeds)
        ]
    return found


def summarised(experiment: Experiment) -> Row:
    return summary(experiment, simulate(experiment))


def total_floor(experiment: Experiment, bits: float) -> float:
    floor = Floor(experiment.environment, experiment.fleet)
    return experiment.agents * experiment.rounds * floor.regret_per_agent(bits)


def rows(base: Experiment, runs: Sequence[Row]) -> list[Row]:
    """One row for each scheme and budget: means over its seeds."""
    found, floor = [], Floor(base.environment, base.fleet)
    for (scheme, learner, bits), group in groupby(
        runs, lambda r: (r["scheme"], r["learner"], r["bits"])
    ):
        seeds = list(group)
        regrets, bound = [run["regret"] for run in seeds], seeds[0]["bound"]
        error = np.std(regrets, ddof=1) / len(seeds) ** 0.5 if len(seeds) > 1 else None
        sizes = {
            key: None if bound else float(np.mean([run[key] for run in seeds]))
            for key in ("payload_bytes", "frame_bytes")
        }
        found.append(
            {
                "scheme": scheme,
                "learner": learner,
                "bits": bits,
                "all_in_bits_per_agent": float(
                    np.mean([r["all_in_bits_per_agent"] for r in seeds])
                ),
                "regret": float(np.mean(regrets)),
                "regret_standard_error": error and float(error),
                # Agents alone act on their own rewards, which the floor does not allow for.
                "floor_regret": None
                if scheme == EachAlone.scheme_name
                else total_floor(base, bits),
                "floor_is_bound": floor.is_bound,
                "floor_assumes": floor.assumes,
                **{
                    key: float(np.mean([run[key] for run in seeds]))
                    for key in ("switches", "mean_reward_net_of_switching")
                },
                **sizes,
                "seeds": len(seeds),
                "bound": bound,
            }
        )
    return found
