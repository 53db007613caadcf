"""Backup and restore while serving. A backup is an SQLite file, whichever database is in use."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from bitbandit_decision_maker.store import announcing, round_store, tables
from bitbandit_decision_maker.store.bandit_store import WHOLE_BANDIT_SECONDS, Broken, issue
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_protocol.errors import Conflict, Invalid, Refusal, Unavailable, Unknown
from bitbandit_serving.storage.database import Database, Transaction, sqlite_address
from bitbandit_serving.storage.outbox import Lane

_ROWS_AT_ONCE = 16
_INSERTS = {table: table.insert() for table in tables.BANDIT_TABLES}
_RAISE_HANDLES = (
    tables.issued.update()
    .where(tables.issued.c.handle < sa.bindparam("least"))
    .values(handle=sa.bindparam("least"))
)


def write_backup(database: Database, folder: Path) -> Path:
    """Every table as of one moment. Writers are not held up."""
    try:
        _copy_tables(database, folder)
    except sa.exc.OperationalError as error:
        raise Unavailable(f"the backup could not be written: {error.orig}") from None
    return Path(str(sqlite_address(folder, SCHEMA.service).database))


def _copy_tables(database: Database, folder: Path) -> None:
    copy = Database(SCHEMA, folder)
    with (
        closing(copy),
        database.engine.connect() as source,
        copy.engine.connect() as target,
        database.timed(source.connection.driver_connection, WHOLE_BANDIT_SECONDS),
    ):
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
    """As the same life, so that the controller keeps the rounds that the backup has too.

    If another bandit has taken its handle, it starts a new life, and its rounds are withdrawn.
    """
    transaction.call_seconds = WHOLE_BANDIT_SECONDS
    handle, token = issue(transaction, now) if end.store.has_handle(transaction, old) else (old, 0)
    for table in tables.BANDIT_TABLES:
        for row in _rows(source, table, old):
            transaction.write(_INSERTS[table], **row | {"handle": handle})
    with end.store.adopt(transaction, handle) as session:
        bandit = session.bandit
        if handle == old:
            for row in sorted(_rows(source, tables.OUTBOX.table, old), key=itemgetter("id")):
                message = row["round"], row["body"], row["bound_to"]
                end.outbox.put(transaction, Lane(row["peer"], handle), *message, promised=True)
            end.resume_bandit(session)
            for controller in bandit.channels:
                announcing.queue(session, controller, announcing.setup_frame(bandit, controller))
            return
        session.stored.token = token
        for controller, channel in bandit.channels.items():
            round_store.withdraw(session, controller, 1, bandit.rounds)
            setup = replace(channel.setup, handle=handle, token=token, fork=None)
            channel.restart(
                replace(setup, version=setup.version + 1, first_round=bandit.next_round)
            )
        announcing.announce(session, [channel.setup for channel in bandit.channels.values()])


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
    except Broken as error:
        raise Invalid(f"this is not a whole bitbandit backup: {error.__cause__}") from None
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
                try:
                    transaction, replaced = stack.enter_context(end.store.erasing(name))
                except Unknown:
                    transaction, replaced = stack.enter_context(end.database.transaction()), []
                transaction.begin_writing()
                announcing.retire(
                    transaction, [each for each in replaced if each.handle != old_handle]
                )
                _restore_bandit(end, transaction, source, old_handle, now)
    end.resume()
    return list(saved)
