"""`bitbandit compare` and `bitbandit limit`."""

import csv
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

from bitbandit import plots
from bitbandit.cli.terminal import extra_settings, print_json, print_table, progress_bar
from bitbandit.simulation import compare as comparison
from bitbandit.simulation.environment import load_environment
from bitbandit.simulation.parallel import run_all
from bitbandit.simulation.run import Experiment, player_for
from bitbandit.theory.rate_distortion import best_action_entropy_bits, floor_regret

_LABELS = {"perfect": "raw actions", "comm": "comm (a bound, no bitstream)"}


def limit(arguments: Namespace) -> None:
    world = load_environment(arguments.env)
    floor = floor_regret(world.means, world.frequencies, arguments.bits)
    entropy = best_action_entropy_bits(world.means, world.frequencies)
    if arguments.json:
        print_json(
            {
                "bits": arguments.bits,
                "floor_regret_per_agent": floor,
                "best_action_entropy_bits": entropy,
            }
        )
        return
    print(
        f"At {arguments.bits:g} bits per agent, no code has less regret than {floor:.4f} per agent."
    )
    print(f"The best action's entropy H(A*) is {entropy:.3f} bits: above that, the floor is zero.")


def compare(arguments: Namespace) -> None:
    world, settings = load_environment(arguments.env), extra_settings(arguments)
    base = Experiment(world, "", 0, arguments.agents, arguments.rounds, arguments.seed, settings)
    tasks = comparison.experiments(base, arguments.schemes, arguments.bits, arguments.seeds)
    for task in tasks[:: arguments.seeds]:
        player_for(task)
    if arguments.plot:
        plots.check_can_plot(arguments.plot)
    with progress_bar() as progress:
        bar = progress.add_task("runs", total=len(tasks))
        runs = run_all(comparison.summarised, tasks, lambda: progress.advance(bar))
    rows = comparison.rows(base, runs)
    if arguments.json:
        print_json(rows)
    elif arguments.csv:
        writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    else:
        _print(rows)
    if arguments.plot:
        _plot(base, rows, arguments.plot)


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
    for scheme in dict.fromkeys(row["scheme"] for row in rows):
        own = [row for row in rows if row["scheme"] == scheme]
        axes.errorbar(
            [row["all_in_bits_per_agent"] for row in own],
            [row["regret"] for row in own],
            [row["regret_standard_error"] or 0 for row in own],
            fmt="o:" if scheme == "comm" else "s" if len(own) == 1 else "o-",
            color=plots.COLOURS[scheme],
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
