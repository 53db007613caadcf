"""The typed values that commands receive, and how each is read from its text."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bitbandit_protocol.limits import MAX_AGENTS

_NOT_FOR_SET = ("actions", "scheme", "bits_per_agent", "seed", "name", "clock")


@dataclass(frozen=True)
class FleetOptions:
    """How agents come back. At most one is given, and `id_column` is a column of a log."""

    stay: float | None = None
    trace: Path | None = None
    one_each: bool = False
    id_column: str | None = None

    @property
    def given(self) -> bool:
        return self != FleetOptions()


@dataclass(frozen=True)
class RunOptions:
    """The simulated world, and how long it is played."""

    env: str
    agents: int
    rounds: int
    seed: int
    fleet: FleetOptions


@dataclass(frozen=True)
class LogOptions:
    """A log's file, and its columns as `Columns.named` takes them."""

    file: Path
    columns: dict[str, Any]


@dataclass(frozen=True)
class Connection:
    """How to reach a running decision maker."""

    url: str
    api_key: str | None = field(repr=False)


@dataclass(frozen=True)
class DemoServices:
    """The running services that the demo drives. With no URLs it starts its own."""

    decision_maker_url: str | None
    controller_url: str | None
    api_key: str | None = field(repr=False)
    agent_key: str | None = field(repr=False)


@dataclass(frozen=True)
class DemoLink:
    """`drop` is the share of frames that are lost."""

    kind: str
    kbps: float | None
    drop: float


def _whole_number(text: str, least: int, most: float = math.inf) -> int:
    try:
        value = int(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a whole number") from None
    if value < least:
        raise click.BadParameter(f"must be at least {least}")
    if value > most:
        raise click.BadParameter(f"must be at most {most}")
    return value


def count(text: str) -> int:
    return _whole_number(text, 1)


def agents(text: str) -> int:
    return _whole_number(text, 1, MAX_AGENTS)


def seed(text: str) -> int:
    return _whole_number(text, 0)


def port(text: str) -> int:
    return _whole_number(text, 1, 65535)


def amount(text: str) -> float:
    # Click's FloatRange would let "nan" through.
    value = float(text)
    if not 0 <= value < math.inf:
        raise click.BadParameter("must be a number from 0 up")
    return value


def chance(text: str) -> float:
    value = float(text)
    if not 0 <= value <= 1:
        raise click.BadParameter("must be a number from 0 to 1")
    return value


def hosts(text: str) -> tuple[str, ...]:
    return tuple(text.lower().replace(",", " ").split())


def assignment(text: str) -> tuple[str, Any]:
    """NAME=VALUE. The value is JSON if it can be, and else text."""
    name, equals, value = text.partition("=")
    if not equals or name in _NOT_FOR_SET:
        raise click.BadParameter(f"takes NAME=VALUE for a setting with no option, not {text!r}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def log(
    file: Path | None,
    context: str | None,
    action: str,
    reward: str,
    propensity: str | None,
    categorical: str | None,
) -> LogOptions | None:
    columns = {"context": context, "action": action, "reward": reward, "propensity": propensity}
    return LogOptions(file, columns | {"categorical": categorical}) if file else None


def fleet(
    stay: float | None, trace: Path | None, one_each: bool = False, id_column: str | None = None
) -> FleetOptions:
    ways = {"--stay": stay is not None, "--trace": trace, "--one-each": one_each, "--id": id_column}
    given = [flag for flag, value in ways.items() if value]
    if len(given) > 1:
        raise click.UsageError(f"give {given[0]} or {given[1]}, not both")
    agents_from = click.get_current_context().get_parameter_source("agents")
    if (trace or one_each) and agents_from is ParameterSource.COMMANDLINE:
        raise click.UsageError(f"{given[0]} sets the number of agents, so leave out --agents")
    return FleetOptions(stay, trace, one_each, id_column)


def bandit_settings(
    learner: str | None, assignments: tuple[tuple[str, Any], ...]
) -> dict[str, Any]:
    return {"learner": learner, **dict(assignments)}
