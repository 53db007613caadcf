"""`bitbandit plan`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit import plots
from bitbandit.cli.connection import client_for
from bitbandit.cli.terminal import print_json, progress_bar
from bitbandit.cli.values import Connection, FleetOptions, LogOptions
from bitbandit.files.traces import read_trace
from bitbandit.logs.log import Columns, read_log
from bitbandit.logs.plan_report import Plan
from bitbandit.logs.plans import plan_log
from bitbandit.simulation.fleet import Fleet
from bitbandit_decision_maker.analysis.planning import budgets_for
from bitbandit_decision_maker.bandit import AGENTS_IF_UNKNOWN
from bitbandit_protocol.errors import Invalid


def plan(
    source: LogOptions | None,
    connection: Connection,
    bandit: str | None,
    agents: int | None,
    fleet: FleetOptions,
    settings: dict[str, Any],
    plot: Path | None,
    as_json: bool,
) -> None:
    if plot:
        plots.check_can_plot(plot)
    if bool(source) == bool(bandit):
        raise Invalid("give a FILE with --context, --action and --reward; or --bandit NAME")
    if bandit and fleet.id_column:
        raise Invalid("--id names a column of a log; with --bandit, give --stay or --trace")
    if bandit and settings:
        raise Invalid("--set is for a log; a bandit is planned for with its own settings")
    stay, measured_on = fleet.stay or 0.0, None
    if fleet.trace:
        trace = read_trace(fleet.trace)
        rounds, agents = trace.contexts.shape
        stay, measured_on = Fleet.replaying(trace).stay, f"{rounds:,} rounds of {trace.name}"
    with progress_bar() as progress:
        bar = progress.add_task("planning", total=None)
        if source:
            log = read_log(source.file, Columns.named(**source.columns, id=fleet.id_column))
            stay = log.returns.stay if log.returns else stay
            progress.update(bar, total=2 * len(budgets_for(len(log.action_names), stay)))
            size = agents or AGENTS_IF_UNKNOWN
            result = plan_log(log, size, stay, settings, lambda: progress.advance(bar))
        elif bandit:
            with client_for(connection) as client:
                result = client.bandit(bandit).plan(agents=agents, stay=stay)
    result = replace(result, stay_measured_on=measured_on or result.stay_measured_on)
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)
    if plot:
        _plot(result, plot)


def _plot(result: Plan, path: Path) -> None:
    figure, (axes,) = plots.figure()
    base = result.reward_with_no_bits
    colours = plots.colours(result.schemes)
    for name, scheme in result.schemes.items():
        bits, gains, lows, highs = (
            np.array([0, *(each[key] for each in scheme["budgets"])], float)
            for key in ("bits", "gain", "gain_low", "gain_high")
        )
        margins = np.nan_to_num([gains - lows, highs - gains], posinf=0).clip(0)
        axes.errorbar(bits, base + gains, margins, fmt="o-", color=colours[name], label=name)
        if enough := scheme["enough_bits"]:
            axes.axvline(enough, color=colours[name], linestyle=":", label=f"enough for {name}")
    axes.axhline(base, color="0.5", linestyle="--", label="one action for all")
    title = (
        "The data is too thin" if result.verdict == "too-thin" else "What each budget would earn"
    )
    axes.set(
        xlabel="bits per agent", ylabel="mean reward, with 95% interval of the gain", title=title
    )
    figure.supxlabel(result.assumption, fontsize="x-small")
    axes.legend(frameon=False)
    figure.savefig(path)
