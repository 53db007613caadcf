"""Every command's arguments. Nothing heavy is imported here, so that --help is quick."""

import argparse
import math
import os
from pathlib import Path
from typing import Any

from bitbandit_protocol.limits import MAX_AGENTS

Parser = argparse.ArgumentParser
SCHEMES = ("cluster", "trellis", "perfect", "paper-cluster", "marginal", "comm")
LEARNERS = ("pooled", "thompson", "linear")


class _Help(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        secret = action.dest.endswith("_key") or action.dest == "database_url"
        shown = action.default not in (None, False, [], "", argparse.SUPPRESS) and not secret
        return (action.help or "") + (" (default: %(default)s)" if shown else "")


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def agents(text: str) -> int:
    if (value := count(text)) > MAX_AGENTS:
        raise argparse.ArgumentTypeError(f"must be at most {MAX_AGENTS}")
    return value


def seed(text: str) -> int:
    if (value := int(text)) < 0:
        raise argparse.ArgumentTypeError("must not be negative")
    return value


def amount(text: str) -> float:
    if not 0 <= (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be a number from 0 up")
    return value


def port(text: str) -> int:
    if (value := count(text)) > 65535:
        raise argparse.ArgumentTypeError("must be at most 65535")
    return value


def _from_environment(
    parser: Parser, option: str, help: str, default: Any = None, **more: Any
) -> None:
    """An option that BITBANDIT_<OPTION> can also give."""
    variable = "BITBANDIT_" + option.removeprefix("--").upper().replace("-", "_")
    value: Any = os.environ.get(variable) or default
    if more.get("action") == "store_true":
        value = str(value).lower() in ("1", "true", "yes")
    parser.add_argument(option, default=value, help=f"{help} [{variable}]", **more)


def _server(parser: Parser, default_port: int, whose_key: str) -> None:
    option = _from_environment
    option(parser, "--host", "address to listen on", "127.0.0.1")
    option(parser, "--port", "port to listen on", default_port, type=port)
    option(parser, "--data-dir", "folder for the database", "bitbandit-data", type=Path)
    option(parser, "--api-key", f"key that {whose_key} send as a bearer token")
    option(parser, "--link-key", "key shared by both services, which tags frames and reports")
    option(parser, "--allow-keyless", "listen beyond loopback with no keys", action="store_true")
    option(
        parser,
        "--allowed-hosts",
        "host names by which a keyless service is called, with commas",
        "",
    )
    option(parser, "--tls-cert", "certificate chain to serve HTTPS with", type=Path)
    option(parser, "--tls-key", "its private key file", type=Path)
    option(parser, "--tls-ca", "certificates to trust when calling the other service", type=Path)
    option(
        parser,
        "--delivery-wait",
        "seconds to wait for the other service before a 202",
        5.0,
        type=amount,
    )


def _world(parser: Parser, agents_default: int = 100, rounds_default: int = 200) -> None:
    _environment(parser)
    parser.add_argument("--agents", type=agents, default=agents_default, help="agents in a round")
    parser.add_argument("--rounds", type=count, default=rounds_default, help="rounds in a run")
    _bandit_settings(parser)


def _bandit_settings(parser: Parser) -> None:
    parser.add_argument("--learner", choices=LEARNERS, default="pooled", help="how to learn")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other setting of the bandit, such as effort=5; may be repeated",
    )


def _environment(parser: Parser) -> None:
    parser.add_argument(
        "--env",
        default="paper-deterministic",
        metavar="FILE",
        help="paper-deterministic, paper-block, or a CSV of context, weight and each action's mean",
    )


def _log(parser: Parser, required: bool = True) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        nargs=None if required else "?",
        help="CSV, gzipped CSV or Parquet",
    )
    parser.add_argument(
        "--context", required=required, metavar="COL[,COL]", help="the context's columns"
    )
    parser.add_argument("--action", required=required, metavar="COL", help="the action's column")
    parser.add_argument("--reward", required=required, metavar="COL", help="the reward's column")
    parser.add_argument(
        "--propensity", metavar="COL", help="the chance that the action was logged with"
    )
    parser.add_argument(
        "--categorical",
        default="",
        metavar="COL[,COL]",
        help="for the linear learner: numbers that are categories",
    )
    _decision_maker(parser)


def _decision_maker(parser: Parser) -> None:
    _from_environment(parser, "--url", "the decision maker", "http://127.0.0.1:8000")
    _from_environment(parser, "--api-key", "its key")


def _plot(parser: Parser) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw a .png, .svg or .pdf")


def _json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_commands(commands: "argparse._SubParsersAction[Parser]") -> None:
    def command(name: str, run: str, about: str) -> Parser:
        description = about[0].upper() + about[1:] + "."
        parser = commands.add_parser(
            name, help=about, description=description, formatter_class=_Help
        )
        parser.set_defaults(run=run)
        return parser

    parser = command(
        "decision-maker", "serve:decision_maker", "serve the end that learns and sends"
    )
    _server(parser, 8000, "operators")
    _from_environment(
        parser,
        "--controller-url",
        "the controller's URL, or NAME=URL for each of several, with commas or repeated",
        "http://127.0.0.1:8001",
        action=_Joined,
    )
    _from_environment(parser, "--link", "how frames travel", "http", choices=("http", "websocket"))
    _from_environment(parser, "--database-url", "a PostgreSQL URL, in place of SQLite")

    parser = command("controller", "serve:controller", "serve the end that decodes and acts")
    _server(parser, 8001, "agents")
    _from_environment(parser, "--decision-maker-url", "where reports go", "http://127.0.0.1:8000")

    parser = command("demo", "demo:demo", "start both services, drive them, and show the bytes")
    _world(parser, 1000, 100)
    parser.add_argument("--bits", type=amount, default=2.0, help="bits per agent")
    parser.add_argument("--seed", type=seed, default=1, help="keys all randomness")
    _from_environment(parser, "--decision-maker-url", "drive a running decision maker")
    _from_environment(parser, "--controller-url", "and its controller")
    _from_environment(parser, "--api-key", "that decision maker's key")
    _from_environment(parser, "--agent-key", "that controller's key")
    parser.add_argument(
        "--link", choices=("http", "websocket"), default="http", help="how frames travel"
    )
    parser.add_argument("--link-kbps", type=amount, help="slow the link to this many kbit/s")
    parser.add_argument(
        "--drop",
        type=amount,
        default=0.0,
        help="lose this share of frames, under external delivery",
    )

    parser = command("simulate", "simulate:simulate", "run one scheme in one process")
    _world(parser)
    parser.add_argument("--scheme", choices=SCHEMES, default="cluster", help="how to encode")
    parser.add_argument("--bits", type=amount, default=2.0, help="bits per agent")
    parser.add_argument("--seed", type=seed, default=1, help="keys all randomness")
    _json(parser)

    parser = command("limit", "compare:limit", "the least regret that any code can have")
    _environment(parser)
    parser.add_argument("--bits", type=amount, default=2.0, help="bits per agent")
    _json(parser)

    parser = command("compare", "compare:compare", "regret against measured bits, by scheme")
    _world(parser)
    parser.set_defaults(learner=None)
    parser.epilog = "Without --learner, cluster and trellis use pooled, and the rest use thompson."
    parser.add_argument(
        "--schemes",
        nargs="+",
        choices=SCHEMES,
        default=list(SCHEMES[:4]),
        metavar="SCHEME",
        help=f"any of {', '.join(SCHEMES)}",
    )
    parser.add_argument("--bits", nargs="+", type=amount, default=[1.0, 2.0, 3.0], help="budgets")
    parser.add_argument("--seeds", type=count, default=5, help="runs of each")
    parser.add_argument("--seed", type=seed, default=1, help="the first run's seed")
    _plot(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--csv", action="store_true", help="print CSV")
    output.add_argument("--json", action="store_true", help="print JSON")

    parser = command("paper", "paper:paper", "reproduce every experiment of the paper")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="where the report goes"
    )
    parser.add_argument("--seeds", type=count, default=5, help="runs of each experiment")

    parser = command("import", "logs:import_log", "warm-start a bandit from a log")
    parser.epilog = (
        "If there is no such bandit, it is made with the log's actions and the last five options."
    )
    parser.add_argument("name", metavar="NAME", help="the bandit")
    _log(parser)
    parser.add_argument("--bits", type=amount, default=2.0, help="bits per agent")
    parser.add_argument("--scheme", choices=SCHEMES[:5], default="cluster", help="how to encode")
    parser.add_argument("--seed", type=seed, help="keys all randomness")
    _bandit_settings(parser)

    parser = command("plan", "plan:plan", "what each further bit per agent would earn")
    _log(parser, required=False)
    parser.add_argument(
        "--bandit", metavar="NAME", help="plan from a live bandit, in place of a log"
    )
    parser.add_argument("--agents", type=agents, default=1000, help="agents in a round")
    _plot(parser)
    _json(parser)

    parser = command("evaluate", "logs:evaluate", "what a policy would have earned on a log")
    parser.add_argument("name", metavar="NAME", nargs="?", help="the bandit whose policy to value")
    _log(parser)
    parser.add_argument(
        "--always", metavar="ACTION", help="value this one action, in place of a bandit"
    )
    parser.add_argument(
        "--uniform", action="store_true", help="the log chose uniformly among its actions"
    )
    _json(parser)

    parser = command("backup", "backup:backup", "save every bandit of a running decision maker")
    parser.add_argument("file", type=Path, metavar="FILE", help="where the backup goes")
    _decision_maker(parser)

    parser = command("restore", "backup:restore", "bring back a backup's bandits")
    parser.add_argument("file", type=Path, metavar="FILE", help="a backup")
    parser.add_argument("--replace", action="store_true", help="replace bandits of the same name")
    _decision_maker(parser)


class _Joined(argparse.Action):
    """Repeats of the option add to one comma-separated value, which replaces the default."""

    def __call__(
        self, parser: Parser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if earlier is self.default else f"{earlier},{values}")
