"""`bitbandit compare`."""

import csv
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit import plots
from bitbandit.cli.terminal import print_json, print_paragraph, print_table, progress_bar
from bitbandit.cli.values import RunOptions
from bitbandit.cli.worlds import experiment_for
from bitbandit.simulation import compare as comparison
from bitbandit.simulation.floor import Floor
from bitbandit.simulation.parallel import run_all
from bitbandit.simulation.run import Experiment, player_for

_LABELS = {
    "perfect": "raw actions",
    "comm": "comm (a bound, no bitstream)",
    "changes-only": "changes only (no headers)",
    "raw-for-some": "raw actions for some (no headers)",
}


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
    base = experiment_for(run, settings)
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
        print_paragraph(Floor(base.environment, base.fleet).caveat)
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
                "" if (floor := row["floor_regret"]) is None else f"{floor:,.0f}",
            )
            for row in rows
        ],
    )


def _plot(base: Experiment, rows: list[comparison.Row], path: Path) -> None:
    figure, (axes,) = plots.figure()
    for scheme, colour in plots.colours(row["scheme"] for row in rows).items():
        own = [row for row in rows if row["scheme"] == scheme]
        if scheme == "alone":
            label = "each agent alone, with no link"
            axes.axhline(own[0]["regret"], color=colour, linestyle="--", label=label)
            continue
        axes.errorbar(
            [row["all_in_bits_per_agent"] for row in own],
            [row["regret"] for row in own],
            [row["regret_standard_error"] or 0 for row in own],
            fmt="o:" if scheme == "comm" else "s" if len(own) == 1 else "o-",
            color=colour,
            label=f"{_LABELS.get(scheme, scheme)}, {own[0]['learner']} learner",
        )
    most_bits = max(row["all_in_bits_per_agent"] for row in rows) or 1
    rates, floor = (
        np.linspace(0, 1, 30) ** 2 * 1.04 * most_bits,
        Floor(base.environment, base.fleet),
    )
    axes.fill_between(
        rates,
        [comparison.total_floor(base, rate) for rate in rates],
        color="0.88",
        label="below the floor" if floor.is_bound else "below the estimated floor",
    )
    figure.supxlabel(textwrap.fill(floor.caveat, 120), fontsize="x-small", parse_math=False)
    axes.set(xlabel="measured bits per agent, all in", ylabel="regret", xlim=(0, rates[-1]), ylim=0)
    title = f"{base.environment.name}: {base.rounds} rounds of {base.agents:,} agents\n{base.fleet}"
    axes.set_title(title, parse_math=False)
    axes.legend(
        frameon=False, fontsize="small", ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16)
    )
    figure.savefig(path)
