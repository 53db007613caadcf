"""`bitbandit import` and `bitbandit evaluate`."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bitbandit.cli.connection import client_for
from bitbandit.cli.terminal import print_json, print_table, progress_bar
from bitbandit.cli.values import Connection, LogOptions
from bitbandit.client.calls import Json
from bitbandit.client.clients import Client
from bitbandit.logs import off_policy
from bitbandit.logs.log import Columns, Log, read_log
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.errors import Invalid, Refusal, Unavailable, Unknown
from bitbandit_protocol.limits import MAX_CELLS
from bitbandit_protocol.rest.imports import packed_cells

_ASKED_AT_ONCE = 1024


def log_for(
    source: LogOptions, numeric_features: bool = False, id_column: str | None = None
) -> Log:
    contexts, categorical = (
        [name.strip() for name in text.split(",") if name.strip()]
        for text in (source.context, source.categorical)
    )
    if not contexts or len(set(contexts)) < len(contexts):
        raise Invalid("--context must name each of its columns once")
    columns = Columns(
        contexts, source.action, source.reward, source.propensity, categorical, id_column
    )
    return read_log(source.file, columns, numeric_features)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def import_log(
    name: str, source: LogOptions, connection: Connection, settings_if_new: Json
) -> None:
    with (
        client_for(connection) as client,
        progress_bar() as progress,
        ThreadPoolExecutor(1) as side,
    ):
        bar, digest = progress.add_task("reading", total=3), side.submit(_digest, source.file)
        bandit, new = client.bandit(name), None
        try:
            settings = bandit.info()
        except Unknown:
            settings = new = settings_if_new
        log = log_for(source, settings["learner"] == "linear")
        progress.update(bar, advance=1, description="summing")
        unbounded = settings.get("reward_model") == "gaussian"
        log.check_fits(log.action_names if new else settings["actions"], unbounded)
        evidence = log.evidence(unbounded)
        body = {
            "digest": digest.result(),
            "contexts": evidence.table.names,
            "actions": log.action_names,
            "origin": evidence.origin,
            "cells": packed_cells(vars(evidence)),
        }
        progress.update(bar, advance=1, description="sending")
        if new:
            client.create(name, actions=sorted(log.action_names, key=lambda n: (len(n), n)), **new)
        try:
            reply = client.run(
                client.decision_maker.json("POST", f"{bandit.calls.path}/imports", body)
            )
        except Refusal as refusal:
            if new and not isinstance(refusal, Unavailable):
                bandit.delete()
            raise
        progress.advance(bar)
    rows = reply["rows"]
    if new:
        bits = new["bits_per_agent"]
        print(f"Made {name}: {len(log.action_names)} actions, {bits:g} bits per agent.")
    if reply["counted"]:
        print(f"Imported {rows:,} rows of {len(evidence.table.names):,} contexts into {name}.")
    else:
        print(f"{name} has already learned this file's {rows:,} rows. Nothing changed.")


def _propensities(log: Log, uniform: bool) -> Floats:
    if log.propensities is not None:
        return log.propensities
    if not uniform:
        raise Invalid(
            "evaluation needs the chance that each action was logged with. Was logging uniform? "
            "Then add --uniform; otherwise name the column with --propensity"
        )
    return np.full(len(log.rewards), 1 / len(log.action_names))


def _bandit_policy(client: Client, name: str, names: list[str]) -> tuple[list[str], Floats]:
    path, rows = f"{client.calls(name).path}/probabilities", []
    with progress_bar() as progress:
        for start in progress.track(range(0, len(names), _ASKED_AT_ONCE), description="policy"):
            body = {"contexts": names[start : start + _ASKED_AT_ONCE]}
            reply = client.run(client.decision_maker.json("POST", path, body))
            rows.append(np.array(reply["probabilities"]))
    return reply["actions"], np.vstack(rows)


def evaluate(
    name: str | None,
    source: LogOptions,
    connection: Connection,
    always: str | None,
    *,
    uniform: bool,
    as_json: bool,
) -> None:
    if bool(name) == bool(always):
        raise Invalid("give a bandit's NAME, or --always ACTION, as the policy to evaluate")
    with client_for(connection) as client:
        settings = client.bandit(name).info() if name else {"learner": "", "actions": []}
        log = log_for(source, settings["learner"] == "linear")
        propensities, names = _propensities(log, uniform), log.contexts.names
        if len(names) * len({*log.action_names, *settings["actions"]}) > MAX_CELLS:
            raise Invalid(f"distinct contexts times actions is over {MAX_CELLS}; use fewer rows")
        policy: Floats
        if always:
            actions, policy = [always], np.ones((len(names), 1))
        elif name:
            actions, policy = _bandit_policy(client, name, names)
    result = off_policy.evaluate(log, propensities, actions, policy)
    estimates = {k: v for k, v in vars(result).items() if isinstance(v, off_policy.Estimate)}
    if as_json:
        print_json(vars(result) | {key: each._asdict() for key, each in estimates.items()})
        return
    print_table(
        ["Mean reward", "Estimate", "95% interval"],
        [
            (key.replace("_", " "), f"{value:.4g}", f"{low:.4g} to {high:.4g}")
            for key, (value, low, high) in estimates.items()
        ],
    )
    print(f"{len(log.rewards):,} rows count as about {result.effective_rows:,.0f} for this policy.")
    print(f"The log could not cover {result.uncovered_share:.1%} of the policy.")
    if result.never_played:
        print(f"The log never played {', '.join(result.never_played[:10])}.")
    if name:
        print("This is the learner's policy with no budget. `bitbandit plan` shows what one costs.")
