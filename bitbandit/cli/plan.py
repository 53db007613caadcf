"""`bitbandit plan`."""

from pathlib import Path

from bitbandit import plots
from bitbandit.cli.connection import client_for
from bitbandit.cli.logs import log_for
from bitbandit.cli.terminal import print_json, print_paragraph, print_table, progress_bar
from bitbandit.cli.values import Connection, FleetOptions, LogOptions
from bitbandit.client.calls import Json
from bitbandit.files.traces import read_trace
from bitbandit.simulation.fleet import Fleet
from bitbandit_decision_maker.analysis import planning
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.rest.settings import Settings


def plan(
    source: LogOptions | None,
    connection: Connection,
    bandit: str | None,
    agents: int,
    fleet: FleetOptions,
    plot: Path | None,
    as_json: bool,
) -> None:
    if plot:
        plots.check_can_plot(plot)
    if bool(source) == bool(bandit):
        raise Invalid("give a FILE with --context, --action and --reward; or --bandit NAME")
    if bandit and fleet.id_column:
        raise Invalid("--id names a column of a log; with --bandit, give --stay or --trace")
    stay, measured_on = fleet.stay or 0.0, None
    if fleet.trace:
        trace = read_trace(fleet.trace)
        rounds, agents = trace.contexts.shape
        stay, measured_on = Fleet.replaying(trace).stay, f"{rounds:,} rounds of {trace.name}"
    with progress_bar() as progress:
        bar = progress.add_task("planning", total=None)
        if source:
            log = log_for(source, id_column=fleet.id_column)
            if returns := log.returns:
                stay = returns.stay
                measured_on = f"{returns.rows:,} returns of {returns.ids:,} ids"
            model = "gaussian" if log.unbounded else "bernoulli"
            settings = Settings.checked(
                {"actions": log.action_names, "bits_per_agent": 1, "reward_model": model, "seed": 0}
            )
            evidence = log.evidence(log.unbounded)
            progress.update(bar, total=2 * len(planning.budgets_for(len(log.action_names), stay)))
            result = planning.plan(
                evidence, settings, agents=agents, stay=stay, done_one=lambda: progress.advance(bar)
            )
        elif bandit:
            with client_for(connection) as client:
                result = client.run(client.calls(bandit).get("/plan", agents=agents, stay=stay))
    result["stay_measured_on"] = measured_on
    if as_json:
        print_json(result)
    else:
        _print(result)
        _print_assumptions(result)
    if plot:
        _plot(result, plot)


def _assumed(result: Json) -> str:
    fleet = Fleet(round(result["stay"], 4))
    return f"{result['agents']:,} agents in each round, and {fleet}"


def _print(result: Json) -> None:
    schemes, base = result["schemes"], result["reward_with_no_bits"]
    if result["verdict"] == "too-thin":
        print(
            f"The data is too thin to plan from: {result['rewards']:,.0f} rewards cannot show "
            "whether these contexts prefer\ndifferent actions. Log more rows, or use fewer "
            "contexts or actions."
        )
        return
    rows = [["0", *[f"{base:.4g}", "", ""] * len(schemes)]]
    for place, first in enumerate(next(iter(schemes.values()))["budgets"]):
        rows.append([f"{first['bits']:g}"])
        for scheme in schemes.values():
            each = scheme["budgets"][place]
            before = scheme["budgets"][place - 1] if place else {"bits": 0, "reward": base}
            slope = (each["reward"] - before["reward"]) / (each["bits"] - before["bits"])
            counts = each["bits"] <= scheme["enough_bits"]
            gain = f"{each['gain']:+.3g} ± {each['gain_margin']:.1g}"
            rows[-1] += [f"{each['reward']:.4g}", gain, f"{slope:+.2g}" if counts else "none shown"]
    titles = [title for name in schemes for title in (f"{name} reward", "gain", "per further bit")]
    print_table(["Bits", *titles], rows)
    if result["verdict"] == "no-gain":
        print("No budget beats playing one action for all: these contexts need no bits.")
    else:
        for name, scheme in schemes.items():
            print(f"With {name}, the data shows no gain past {scheme['enough_bits']:g} bits.")


def _print_assumptions(result: Json) -> None:
    print_paragraph(f"This assumes {_assumed(result)}.")
    if measured_on := result["stay_measured_on"]:
        print(f"The chance of staying, {result['stay']:.4f}, was measured on {measured_on}.")
    elif not result["stay"]:
        print("Agents that come back need fewer bits: give --stay, --trace or --id.")


def _plot(result: Json, path: Path) -> None:
    figure, (axes,) = plots.figure()
    base = result["reward_with_no_bits"]
    colours = plots.colours(result["schemes"])
    for name, scheme in result["schemes"].items():
        bits, rewards, margins = (
            [first, *(each[key] for each in scheme["budgets"])]
            for key, first in (("bits", 0), ("reward", base), ("gain_margin", 0))
        )
        axes.errorbar(bits, rewards, margins, fmt="o-", color=colours[name], label=name)
        if enough := scheme["enough_bits"]:
            axes.axvline(enough, color=colours[name], linestyle=":", label=f"enough for {name}")
    axes.axhline(base, color="0.5", linestyle="--", label="one action for all")
    title = (
        "The data is too thin" if result["verdict"] == "too-thin" else "What each budget would earn"
    )
    axes.set(
        xlabel="bits per agent", ylabel="mean reward, with 95% interval of the gain", title=title
    )
    figure.supxlabel(f"This assumes {_assumed(result)}.", fontsize="x-small")
    axes.legend(frameon=False)
    figure.savefig(path)
