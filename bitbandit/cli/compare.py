"""`bitbandit compare` and `bitbandit limit`."""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit import plots
from bitbandit.cli.terminal import print_json, print_table, progress_bar
from bitbandit.cli.values import RunOptions
from bitbandit.simulation import compare as comparison
from bitbandit.simulation.environment import load_environment
from bitbandit.simulation.parallel import run_all
from bitbandit.simulation.run import Experiment, player_for
from bitbandit.theory.rate_distortion import best_action_entropy_bits, floor_regret

_LABELS = {"perfect": "raw actions", "comm": "comm (a bound, no bitstream)"}


def limit(env: str, bits: float, as_json: bool) -> None:
    world = load_environment(env)
    floor = floor_regret(world.means, world.frequencies, bits)
    entropy = best_action_entropy_bits(world.means, world.frequencies)
    if as_json:
        print_json(
            {
                "bits": bits,
                "floor_regret_per_agent": floor,
                "best_action_entropy_bits": entropy,
            }
        )
        return
    print(f"At {bits:g} bits per agent, no code has less regret than {floor:.4f} per agent.")
    print(f"The best action's entropy H(A*) is {entropy:.3f} bits: above that, the floor is zero.")


def compare(
    run: RunOptions,
    settings: dict[str, Any],
    schemes: Sequence[str],
    budgets: Sequence[float],
    seeds: int,
    plot: Path | None,
    *,
    as_csv: bool,
    as_json: bool,
) -> None:
    world = load_environment(run.env)
    base = Experiment(world, "", 0, run.agents, run.rounds, run.seed, settings)
    tasks = comparison.experiments(base, schemes, budgets, seeds)
    for task in tasks[::seeds]:
        player_for(task)
    if plot:
        plots.check_can_plot(plot)
    with progress_bar() as progress:
        bar = progress.add_task("runs", total=len(tasks))
        runs = run_all(comparison.summarised, tasks, lambda: progress.advance(bar))
    rows = comparison.rows(base, runs)
    if as_json:
        print_json(rows)
    elif as_csv:
        writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    else:
        _print(rows)
    if plot:
        _plot(base, rows, plot)


def _print(rows: list[comparison.Row]) -> None:
    print_table(
        ["Scheme", "Learner", "Budget", "All-in bits", "Regret", "Std. error", "Floor"],
        [
            (
                row["scheme"] + (" (bound)" if row["bound"] else ""),
                row["learner"],
                f"{row['bits']:g}",
                f"{row['all_in_bits_per_agent']:.2f}",
                f"{row['regret']:,.0f}",
                "" if (error := row["regret_standard_error"]) is None else f"{error:,.0f}",
                f"{row['floor_regret']:,.0f}",
            )
            for row in rows
        ],
    )


def _plot(base: Experiment, rows: list[comparison.Row], path: Path) -> None:
    figure, (axes,) = plots.figure()
    for scheme, colour in plots.colours(row["scheme"] for row in rows).items():
        own = [row for row in rows if row["scheme"] == scheme]
        axes.errorbar(
            [row["all_in_bits_per_agent"] for row in own],
            [row["regret"] for row in own],
            [row["regret_standard_error"] or 0 for row in own],
            fmt="o:" if scheme == "comm" else "s" if len(own) == 1 else "o-",
            color=colour,
            label=f"{_LABELS.get(scheme, scheme)}, {own[0]['learner']} learner",
        )
    rates = np.linspace(0, 1, 30) ** 2 * 1.04 * max(row["all_in_bits_per_agent"] for row in rows)
    floor = [comparison.total_floor(base, rate) for rate in rates]
    axes.fill_between(rates, floor, color="0.88", label="below the floor: no code can reach this")
    axes.set(xlabel="measured bits per agent, all in", ylabel="regret", xlim=(0, rates[-1]), ylim=0)
    title = f"{base.environment.name}: {base.rounds} rounds of {base.agents:,} agents"
    axes.set_title(title, parse_math=False)
    axes.legend(frameon=False, fontsize="small")
    figure.savefig(path)
