"""A bandit that lives in one process, as a backup file; and one bandit of any backup, in memory."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.registry import Registry
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.snapshot import Document
from bitbandit_decision_maker.store import backup, imports, round_store, tables
from bitbandit_decision_maker.store.bandit_store import WHOLE_BANDIT_SECONDS, BanditStore
from bitbandit_decision_maker.store.journal import Journal
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_decision_maker.store.session import Session, Stored
from bitbandit_protocol.errors import Invalid, Unknown
from bitbandit_serving.storage import blobs
from bitbandit_serving.storage.database import Database, sqlite_address


@dataclass
class WholeBandit:
    bandit: Bandit
    rounds: dict[int, Round]
    rows_by_digest: dict[str, int]
    # What only the process knew, by round, and under 0 for the bandit. Empty if a service wrote it.
    in_process: dict[int, Document] = field(default_factory=dict)


def write_bandit(path: Path, name: str, whole: WholeBandit) -> None:
    """An earlier file stays whole until the new one is."""
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as folder:
        with closing(Database(SCHEMA, Path(folder))) as database:
            _write_rows(database, name, whole)
        written = Path(str(sqlite_address(Path(folder), SCHEMA.service).database))
        with closing(sqlite3.connect(written)) as file:
            file.execute("PRAGMA journal_mode = DELETE")
        written.replace(path)


def _write_rows(database: Database, name: str, whole: WholeBandit) -> None:
    bandit, handle = whole.bandit, whole.bandit.handle
    with database.engine.begin() as connection:
        tables.in_process.create(connection)
    with database.transaction() as transaction:
        transaction.call_seconds = WHOLE_BANDIT_SECONDS
        row = {"version": 0, "settings_version": 0, "progress": b""}
        transaction.write(tables.bandits.insert(), handle=handle, name=name, **row)
        session = Session(transaction, Stored(bandit, 0, Journal(handle)))
        session.save_settings()
        for record in whole.rounds.values():
            round_store.add(session, record, None)
            if record.outcome:
                round_store.save_outcome(session, record)
        records, channels = whole.rounds.values(), bandit.channels.values()
        setups = [each.setup for each in records] + [each.setup for each in channels]
        for setup in {(each.controller, each.version): each for each in setups}.values():
            session.save_setup(setup)
        rosters = [r.ids.roster for r in records if r.ids] + [
            c.roster for c in channels if c.roster
        ]
        for roster in {id(each): each for each in rosters}.values():
            for joiners in roster.batches(handle):
                tables.ROSTERS.add(transaction, joiners)
        for controller in bandit.channels:
            session.save_channel(controller)
        imports.note(session, whole.rows_by_digest)
        documents = ({"number": n, "blob": blobs.pack(d)} for n, d in whole.in_process.items())
        transaction.write_many(tables.in_process.insert(), documents)
        session.advance()


def read_bandit(path: Path, name: str | None, registry: Registry, kept_rounds: int) -> WholeBandit:
    """Of a service's rounds, only the latest `kept_rounds` and those that wait are read."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            copy = Path(shutil.copyfile(path, Path(folder) / "copy"))
        except OSError as error:
            raise Invalid(f"{path}: {error.strerror or error}") from None
        with (
            backup.readable(copy) as source,
            closing(Database(SCHEMA, Path(folder), f"sqlite:///{copy}")) as database,
        ):
            store, in_process = BanditStore(database, 0, registry), backup.in_process(source)
            with store.open(_chosen(store.names(), name)) as session:
                oldest = 0 if in_process else session.bandit.rounds - kept_rounds
                rounds = {each.number: each for each in round_store.since(session, oldest)}
                for record in rounds.values():
                    # It is read on demand, and the file is about to go.
                    record.cited_state()
                return WholeBandit(session.bandit, rounds, imports.noted(session), in_process)


def _chosen(names: list[str], name: str | None) -> str:
    if name is None and len(names) != 1:
        raise Invalid(f"the file holds {len(names)} bandits, so name one: {', '.join(names[:20])}")
    if name is not None and name not in names:
        raise Unknown(f"the file has no bandit {name!r:.80}; it has {', '.join(names[:20])}")
    return name or names[0]
