"""Every command and its options. Each imports its work when it runs, so that --help is quick."""

from pathlib import Path
from typing import Any

import click

from bitbandit.cli import options, values
from bitbandit.cli.options import from_environment
from bitbandit.cli.parsing import ListCommand, ListOption, bundle
from bitbandit.cli.values import (
    Connection,
    DemoLink,
    DemoServices,
    FleetOptions,
    LogOptions,
    RunOptions,
)
from bitbandit_serving.options import Options


@click.group(
    no_args_is_help=False,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
def commands() -> None:
    """Contextual bandits over links too thin to carry the actions."""


@commands.command("decision-maker")
@options.server(
    8000,
    "operators",
    from_environment("--database-url", help="a PostgreSQL URL, in place of SQLite"),
    from_environment("--shown-controller-url", help="the controller, in the dashboard's commands"),
)
@from_environment(
    "--controller-url",
    "controller_urls",
    multiple=True,
    default=["http://127.0.0.1:8001"],
    help="the controller's URL, or NAME=URL for each of several, with commas or repeated",
)
def decision_maker(server: Options, controller_urls: tuple[str, ...]) -> None:
    """Serve the end that learns and sends."""
    from bitbandit.cli.serve import decision_maker

    decision_maker(server, controller_urls)


@commands.command()
@options.server(
    8001, "agents", from_environment("--site", default="default", help="its name, under MQTT")
)
@from_environment("--decision-maker-url", default="http://127.0.0.1:8000", help="where reports go")
def controller(server: Options, decision_maker_url: str) -> None:
    """Serve the end that decodes and acts."""
    from bitbandit.cli.serve import controller

    controller(server, decision_maker_url)


@commands.command()
@options.run(default_agents=1000, default_rounds=100)
@options.settings(options.SERVED_LEARNERS)
@options.bits
@click.option(
    "--fleet-bits", type=values.amount, default=0.25, help="bits per agent for the default fleet"
)
@bundle(
    "services",
    DemoServices,
    from_environment("--decision-maker-url", help="drive a running decision maker"),
    from_environment("--controller-url", help="and its controller"),
    from_environment("--api-key", help="that decision maker's key"),
    from_environment("--agent-key", help="that controller's key"),
)
@bundle(
    "link",
    DemoLink,
    click.option("--link", "kind", type=options.LINKS, default="http", help="how frames travel"),
    click.option(
        "--link-kbps", "kbps", type=values.amount, help="slow the link to this many kbit/s"
    ),
    click.option(
        "--drop",
        type=values.amount,
        default=0.0,
        help="lose this share of frames, under external delivery",
    ),
)
def demo(
    run: RunOptions,
    settings: dict[str, Any],
    bits: float,
    fleet_bits: float,
    services: DemoServices,
    link: DemoLink,
) -> None:
    """Start both services, drive them, and show the bytes.

    It plays fresh contexts, and beside them a fleet whose agents keep their context with chance
    0.99. With --stay, --trace or --one-each it plays only that fleet, at --bits.
    """
    from bitbandit.cli.demo import demo

    demo(run, settings, bits, fleet_bits, services, link)


@commands.command()
@options.run()
@options.settings(options.SIMULATED_LEARNERS)
@options.scheme(options.SIMULATED_SCHEMES)
@options.bits
@options.as_json
def simulate(
    run: RunOptions, settings: dict[str, Any], scheme: str, bits: float, as_json: bool
) -> None:
    """Run one scheme in one process."""
    from bitbandit.cli.simulate import simulate

    simulate(run, settings, scheme, bits, as_json)


@commands.command()
@options.env
@options.fleet
@options.bits
@options.as_json
def limit(env: str, fleet: FleetOptions, bits: float, as_json: bool) -> None:
    """The floor on regret, for fresh contexts or for a fleet."""
    from bitbandit.cli.limit import limit

    limit(env, fleet, bits, as_json)


@commands.command(cls=ListCommand)
@options.run(seed_help="the first run's seed")
@options.settings(options.SIMULATED_LEARNERS, default_learner=None)
@click.option(
    "--schemes",
    cls=ListOption,
    multiple=True,
    default=["cluster", "trellis", "perfect", "paper-cluster"],
    metavar="NAME...",
    help=f"any of {options.SIMULATED_SCHEMES}",
)
@click.option(
    "--bits",
    "budgets",
    cls=ListOption,
    multiple=True,
    type=values.amount,
    default=[1.0, 2.0, 3.0],
    metavar="AMOUNT...",
    help="budgets, in bits per agent",
)
@click.option("--seeds", type=values.count, default=5, help="runs of each")
@options.plot
@click.option("--csv", "as_csv", is_flag=True, help="print CSV")
@options.as_json
def compare(
    run: RunOptions,
    settings: dict[str, Any],
    schemes: tuple[str, ...],
    budgets: tuple[float, ...],
    seeds: int,
    plot: Path | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Regret against measured bits, by scheme.

    Without --learner, the paper's schemes, perfect and alone use thompson. The rest use pooled.
    """
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    from bitbandit.cli.compare import compare

    compare(run, settings, schemes, budgets, seeds, plot, as_csv=as_csv, as_json=as_json)


@commands.command()
@click.option(
    "--out", type=options.PATH, required=True, metavar="DIR", help="where the report goes"
)
@click.option("--seeds", type=values.count, default=10, help="runs of each experiment")
def paper(out: Path, seeds: int) -> None:
    """Reproduce every experiment of the paper."""
    from bitbandit.cli.paper import paper

    paper(out, seeds)


@commands.command("import")
@click.argument("name")
@options.log()
@options.connection
@options.bits
@options.scheme(options.SERVED_SCHEMES)
@click.option("--seed", type=values.seed, help="keys all randomness")
@options.settings(options.SERVED_LEARNERS)
def import_log(
    name: str,
    source: LogOptions,
    connection: Connection,
    bits: float,
    scheme: str,
    seed: int | None,
    settings: dict[str, Any],
) -> None:
    """Warm-start a bandit from a log.

    FILE is CSV, JSON lines, DSJSON or Parquet, or - for standard input. If there is no bandit NAME,
    it is made with the log's actions and with --bits, --scheme, --seed, --learner and --set.
    """
    from bitbandit.cli.logs import import_log

    settings_if_new = settings | {"scheme": scheme, "seed": seed, "bits_per_agent": bits}
    import_log(name, source, connection, settings_if_new)


@commands.command()
@options.log(required=False)
@options.connection
@click.option("--bandit", metavar="NAME", help="plan from a live bandit, in place of a log")
@click.option("--agents", type=values.agents, help="agents in a round: 1000, or the bandit's usual")
@options.assignments
@options.logged_fleet
@options.plot
@options.as_json
def plan(
    source: LogOptions | None,
    connection: Connection,
    bandit: str | None,
    agents: int | None,
    assignments: tuple[tuple[str, Any], ...],
    fleet: FleetOptions,
    plot: Path | None,
    as_json: bool,
) -> None:
    """What each further bit per agent would earn.

    FILE is a log, as for import.
    """
    from bitbandit.cli.plan import plan

    plan(source, connection, bandit, agents, fleet, dict(assignments), plot, as_json)


@commands.command()
# Click would give a lone word to an optional NAME. With nargs=-1, it fills FILE first.
@click.argument("names", nargs=-1, metavar="[NAME]")
@options.log()
@options.connection
@click.option("--always", metavar="ACTION", help="value this one action, in place of a bandit")
@click.option("--uniform", is_flag=True, help="the log chose uniformly among its actions")
@click.option("--at-budget", is_flag=True, help="value the bandit at its own budget")
@click.option("--bits", type=values.amount, help="value the bandit at this budget")
@options.as_json
def evaluate(
    names: tuple[str, ...],
    source: LogOptions,
    connection: Connection,
    as_json: bool,
    **policy: Any,
) -> None:
    """What a policy would have earned on a log.

    NAME is the bandit whose policy to value. FILE is a log, as for import.
    """
    if len(names) > 1:
        raise click.UsageError("give at most one NAME, and one FILE")
    from bitbandit.cli.logs import evaluate

    name = names[0] if names else None
    evaluate(name, source, connection, policy, as_json)


@commands.command()
@click.argument("file", type=options.PATH)
@click.option("--name", help="save only this bandit")
@options.connection
def backup(file: Path, name: str | None, connection: Connection) -> None:
    """Save every bandit of a running decision maker to FILE."""
    from bitbandit.cli.backup import backup

    backup(file, connection, name)


@commands.command()
@click.argument("file", type=options.PATH)
@click.option("--replace", is_flag=True, help="replace bandits of the same name")
@click.option("--name", help="pick one bandit of FILE, or rename its only one")
@options.connection
def restore(file: Path, replace: bool, name: str | None, connection: Connection) -> None:
    """Bring back the bandits of FILE: a backup, or what LocalBandit saved."""
    from bitbandit.cli.backup import restore

    restore(file, connection, replace, name)
