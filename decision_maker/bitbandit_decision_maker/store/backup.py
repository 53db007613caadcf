"""Backup and restore while serving. A backup is an SQLite file, whichever database is in use."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from bitbandit_decision_maker.store import tables
from bitbandit_decision_maker.store.bandit_store import issue
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_protocol.errors import Conflict, Invalid, Refusal, Unavailable, Unknown
from bitbandit_serving.storage.database import Database, Transaction, sqlite_address

_ROWS_AT_ONCE = 64
_INSERTS = {table: table.insert() for table in (*tables.BANDIT_TABLES, tables.OUTBOX.refused_table)}
_RAISE_HANDLES = (
    tables.issued.update()
    .where(tables.issued.c.handle < sa.bindparam("least"))
    .values(handle=sa.bindparam("least"))
)
_LOWEST_REFUSED = sa.select(sa.func.min(tables.OUTBOX.refused_table.c.id))


def write_backup(database: Database, folder: Path) -> Path:
    """Every table as of one moment. Writers are not held up."""
    try:
        _copy_tables(database, folder)
    except sa.exc.OperationalError as error:
        raise Unavailable(f"the backup could not be written: {error.orig}") from None
    return Path(str(sqlite_address(folder, SCHEMA.service).database))


def _copy_tables(database: Database, folder: Path) -> None:
    copy = Database(SCHEMA, folder)
    with closing(copy), database.engine.connect() as source, copy.engine.connect() as target:
        snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if database.shared else "BEGIN"
        source.exec_driver_sql(snapshot)
        target.exec_driver_sql("PRAGMA journal_mode = DELETE")
        target.exec_driver_sql("BEGIN")
        for table in (tables.issued, *tables.BANDIT_TABLES, tables.OUTBOX.table):
            target.execute(table.delete())
            found = source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE))
            for rows in found.mappings().partitions():
                target.execute(table.insert(), list(map(dict, rows)))
        target.commit()


def _rows(source: sqlite3.Connection, table: sa.Table, handle: int) -> Iterator[dict[str, Any]]:
    return map(dict, source.execute(f"SELECT * FROM {table.name} WHERE handle = ?", [handle]))


def _restore_bandit(
    end: DecisionMaker, transaction: Transaction, source: sqlite3.Connection, old: int, now: float
) -> None:
    """Under a new handle and token, so that no controller serves the old life's actions."""
    handle, token = issue(transaction, now)
    for table in tables.BANDIT_TABLES:
        for row in _rows(source, table, old):
            if table is tables.bandits:
                row["progress"] = to_json(from_json(row["progress"]) | {"token": token})
            transaction.write(_INSERTS[table], **row | {"handle": handle})
    for row in _rows(source, tables.OUTBOX.table, old):
        # Ids below zero cannot meet those that the outbox gives.
        entry_id = min(0, transaction.value(_LOWEST_REFUSED) or 0) - 1
        row |= {"id": entry_id, "handle": handle, "reason": "it was restored before it was sent"}
        transaction.write(_INSERTS[tables.OUTBOX.refused_table], **row)
    with end.store.adopt(transaction, handle) as session:
        for channel in session.bandit.channels.values():
            version, first_round = channel.setup.version + 1, session.bandit.rounds + 1
            channel.restart(
                replace(
                    channel.setup,
                    handle=handle,
                    token=token,
                    version=version,
                    first_round=first_round,
                )
            )
        end.announce(session, [channel.setup for channel in session.bandit.channels.values()])


@contextmanager
def _readable(path: Path) -> Iterator[sqlite3.Connection]:
    """The backup, brought up to today's schema in place: `path` must be a copy."""
    try:
        with closing(sqlite3.connect(path)) as source:
            source.row_factory = sqlite3.Row
            source.execute("SELECT version FROM schema_stamp")
            if (verdict := source.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
            Database(SCHEMA, path.parent, f"sqlite:///{path}").close()
            yield source
    except Refusal:
        raise
    except (sqlite3.DatabaseError, LookupError, TypeError, ValueError) as error:
        raise Invalid(f"this is not a whole bitbandit backup: {error}") from None


def restore(end: DecisionMaker, path: Path, may_replace: bool, now: float) -> list[str]:
    """Bring back every bandit in a backup, each all or nothing. Other bandits stay as they are."""
    with _readable(path) as source:
        saved = dict(source.execute("SELECT name, handle FROM bandits ORDER BY name").fetchall())
        if not may_replace and (taken := sorted(saved.keys() & end.store.names())):
            raise Conflict(f"{', '.join(taken[:5])} would be replaced; ask for that with replace")
        with end.database.transaction() as transaction:
            (issued,) = source.execute("SELECT handle FROM issued").fetchone()
            transaction.write(_RAISE_HANDLES, least=issued)
        for name, old_handle in saved.items():
            with ExitStack() as stack:
                current = None
                with suppress(Unknown):
                    current = stack.enter_context(end.store.open(name))
                transaction = (
                    current.transaction
                    if current
                    else stack.enter_context(end.database.transaction())
                )
                transaction.begin_writing()
                if current:
                    current.erase()
                _restore_bandit(end, transaction, source, old_handle, now)
    end.resume()
    return list(saved)
