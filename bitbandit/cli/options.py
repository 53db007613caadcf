"""The options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from bitbandit.cli import values
from bitbandit.cli.parsing import Decorator, bundle
from bitbandit_serving.options import Options

# These names are only for the help, which cannot wait for the schemes and learners to be imported.
SERVED_SCHEMES = "cluster, trellis, perfect, paper-cluster, marginal"
SIMULATED_SCHEMES = (
    f"{SERVED_SCHEMES}, comm, changes-only, raw-for-some, alone; module:name loads your own"
)
SERVED_LEARNERS = "pooled, thompson, linear"
SIMULATED_LEARNERS = f"{SERVED_LEARNERS}; module:name loads your own"

PATH = click.Path(path_type=Path)
LINKS = click.Choice(["http", "websocket"])


def from_environment(flag: str, *names: str, **more: Any) -> Decorator:
    """An option that BITBANDIT_<FLAG> can also give. The help never shows the variable's value."""
    variable = "BITBANDIT_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, show_envvar=True, **more)


bits = click.option("--bits", type=values.amount, default=2.0, help="bits per agent")
plot = click.option("--plot", type=PATH, metavar="FILE", help="draw a .png, .svg or .pdf")
as_json = click.option("--json", "as_json", is_flag=True, help="print JSON")
env = click.option(
    "--env",
    default="paper-deterministic",
    metavar="FILE",
    help="paper-deterministic, paper-block, or a CSV of context, weight and each action's mean",
)
connection = bundle(
    "connection",
    values.Connection,
    from_environment("--url", default="http://127.0.0.1:8000", help="the decision maker"),
    from_environment("--api-key", help="its key"),
)
_stay = click.option(
    "--stay",
    type=values.chance,
    help="the chance that an agent keeps its context from one round to the next",
)
_trace = click.option(
    "--trace",
    type=PATH,
    metavar="FILE",
    help="a table of contexts, with a column for each agent and a row for each round",
)
fleet = bundle(
    "fleet",
    values.fleet,
    _stay,
    _trace,
    click.option("--one-each", is_flag=True, help="make each context one agent, which keeps it"),
)
logged_fleet = bundle(
    "fleet",
    values.fleet,
    _stay,
    _trace,
    click.option(
        "--id", "id_column", metavar="COL", help="measure --stay from this column of agents' ids"
    ),
)


assignments = click.option(
    "--set",
    "assignments",
    type=values.assignment,
    multiple=True,
    metavar="NAME=VALUE",
    help="any other setting of the bandit, such as effort=5; may be repeated",
)


def agents(default: int) -> Decorator:
    return click.option("--agents", type=values.agents, default=default, help="agents in a round")


def scheme(names: str) -> Decorator:
    return click.option(
        "--scheme", default="cluster", metavar="NAME", help=f"how to encode: {names}"
    )


def run(
    default_agents: int = 100, default_rounds: int = 200, seed_help: str = "keys all randomness"
) -> Decorator:
    return bundle(
        "run",
        values.RunOptions,
        env,
        agents(default_agents),
        click.option("--rounds", type=values.count, default=default_rounds, help="rounds in a run"),
        click.option("--seed", type=values.seed, default=1, help=seed_help),
        fleet,
    )


def settings(learners: str, default_learner: str | None = "pooled") -> Decorator:
    return bundle(
        "settings",
        values.bandit_settings,
        click.option(
            "--learner", default=default_learner, metavar="NAME", help=f"how to learn: {learners}"
        ),
        assignments,
    )


def log(required: bool = True) -> Decorator:
    column = partial(click.option, metavar="COL")
    return bundle(
        "source",
        values.log,
        click.argument("file", type=PATH, required=required),
        column("--context", metavar="COL[,COL]", help='the context\'s columns, or else "context"'),
        column("--action", default="action", help="the action's column"),
        column("--reward", default="reward", help="the reward's column"),
        column("--propensity", help="the chance that the action was logged with"),
        column("--categorical", metavar="COL[,COL]", help="columns whose numbers are categories"),
    )


def server(default_port: int, whose_key: str, *more: Decorator) -> Decorator:
    """All of a server's `Options` but its peers, which each end names in its own way."""
    option = from_environment
    return bundle(
        "server",
        partial(Options, peers={}),
        option("--host", default="127.0.0.1", help="address to listen on"),
        option("--port", type=values.port, default=default_port, help="port to listen on"),
        option("--data-dir", type=PATH, default="bitbandit-data", help="folder for the database"),
        option("--api-key", help=f"key that {whose_key} send as a bearer token"),
        option("--link-key", help="key shared by both services, which tags frames and reports"),
        option("--allow-keyless", is_flag=True, help="listen beyond loopback with no keys"),
        option(
            "--allowed-hosts",
            type=values.hosts,
            default="",
            show_default=False,
            help="NAME or NAME:PORT by which the service or its proxy is called, with commas",
        ),
        option(
            "--link",
            type=click.Choice([*LINKS.choices, "mqtt"]),
            default="http",
            help="how frames travel",
        ),
        option("--broker-url", help="for MQTT: mqtt://user:password@host:port/prefix, or mqtts://"),
        option(
            "--broker-keepalive",
            "keepalive_seconds",
            type=click.IntRange(1, 65535),
            default=60,
            help="seconds between pings to the broker on an idle link",
        ),
        option("--tls-cert", type=PATH, help="certificate chain to serve HTTPS with"),
        option("--tls-key", type=PATH, help="its private key file"),
        option(
            "--tls-ca",
            type=PATH,
            help="certificates to trust when calling the other service or the broker",
        ),
        option(
            "--delivery-wait",
            "delivery_wait_seconds",
            type=values.amount,
            default=5.0,
            help="seconds to wait for the other service before a 202",
        ),
        *more,
    )
