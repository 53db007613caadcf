"""`bitbandit import` and `bitbandit evaluate`."""

from bitbandit.cli.connection import client_for
from bitbandit.cli.terminal import print_json, progress_bar
from bitbandit.cli.values import Connection, LogOptions
from bitbandit.client.calls import Json
from bitbandit.logs.log import Columns, read_log
from bitbandit_protocol.errors import Refusal, Unavailable, Unknown


def import_log(
    name: str, source: LogOptions, connection: Connection, settings_if_new: Json
) -> None:
    with client_for(connection) as client, progress_bar() as progress:
        bar, bandit, new = progress.add_task("reading", total=3), client.bandit(name), None
        try:
            settings = bandit.info()
        except Unknown:
            settings = new = settings_if_new
        log = read_log(source.file, Columns.named(**source.columns), settings["learner"])
        progress.update(bar, advance=1, description="summing")
        unbounded = settings.get("reward_model") == "gaussian"
        log.check_fits(log.action_names if new else settings["actions"], unbounded)
        request = log.request(unbounded)
        progress.update(bar, advance=1, description="sending")
        if new:
            client.create(name, actions=sorted(log.action_names, key=lambda n: (len(n), n)), **new)
        try:
            reply = client.run(bandit.calls.send_log(request))
        except Refusal as refusal:
            if new and not isinstance(refusal, Unavailable):
                bandit.delete()
            raise
        progress.advance(bar)
    rows = reply["rows"]
    if new:
        bits = new["bits_per_agent"]
        print(f"Made {name}: {len(log.action_names)} actions, {bits:g} bits per agent.")
    if not reply["counted"]:
        print(f"{name} has already learned this file's {rows:,} rows. Nothing changed.")
    elif log.columns.contexts:
        print(f"Imported {rows:,} rows of {len(request.contexts):,} contexts into {name}.")
    else:
        print(f"Imported {rows:,} rows into {name}, with no context, since --context named none.")


def evaluate(
    name: str | None, source: LogOptions, connection: Connection, policy: Json, as_json: bool
) -> None:
    from bitbandit.logs.evaluation import evaluate

    with client_for(connection) as client:
        bandit = client.bandit(name) if name else None
        result = evaluate(source.file, bandit, **source.columns, **policy)
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)
