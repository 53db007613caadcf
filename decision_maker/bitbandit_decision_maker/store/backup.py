"""Backup and restore while serving. A backup is an SQLite file, whichever database is in use."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from bitbandit_decision_maker.snapshot import Document
from bitbandit_decision_maker.store import announcing, intake, round_store, tables
from bitbandit_decision_maker.store.bandit_store import WHOLE_BANDIT_SECONDS, Broken, issue
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.errors import Conflict, Invalid, Refusal, Unavailable, Unknown
from bitbandit_protocol.link.report_frames import Word
from bitbandit_protocol.link.reports import Said
from bitbandit_serving.storage import blobs
from bitbandit_serving.storage.database import Database, Transaction, sqlite_address
from bitbandit_serving.storage.outbox import Lane

_ROWS_AT_ONCE = 16
_INSERTS = {table: table.insert() for table in tables.BANDIT_TABLES}
_RAISE_HANDLES = (
    tables.issued.update()
    .where(tables.issued.c.handle < sa.bindparam("least"))
    .values(handle=sa.bindparam("least"))
)


class Part(NamedTuple):
    """One bandit, without its rounds before `from_round`."""

    handle: int
    from_round: int


def write_backup(database: Database, folder: Path, part: Part | None = None) -> Path:
    """Every table as of one moment. Writers are not held up."""
    try:
        _copy_tables(database, folder, part)
    except sa.exc.OperationalError as error:
        raise Unavailable(f"the backup could not be written: {error.orig}") from None
    return Path(str(sqlite_address(folder, SCHEMA.service).database))


def _selected(table: sa.Table, part: Part | None) -> sa.Select[Any]:
    rows = table.select()
    if part and table is not tables.issued:
        rows = rows.where(table.c.handle == part.handle)
    if part and table in (tables.rounds, tables.outcomes):
        rows = rows.where(table.c.number >= part.from_round)
    return rows


def _copy_tables(database: Database, folder: Path, part: Part | None) -> None:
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
        sites = () if part else (tables.sites,)
        for table in (tables.issued, *tables.BANDIT_TABLES, tables.OUTBOX.table, *sites):
            target.execute(table.delete())
            found = source.execute(
                _selected(table, part).execution_options(yield_per=_ROWS_AT_ONCE)
            )
            for rows in found.mappings().partitions():
                target.execute(table.insert(), list(map(dict, rows)))
        target.commit()


def _rows(source: sqlite3.Connection, table: sa.Table, handle: int) -> Iterator[dict[str, Any]]:
    return map(dict, source.execute(f"SELECT * FROM {table.name} WHERE handle = ?", [handle]))


def in_process(source: sqlite3.Connection) -> dict[int, Document]:
    if not source.execute("SELECT 1 FROM sqlite_master WHERE name = 'in_process'").fetchone():
        return {}
    rows = source.execute("SELECT number, blob FROM in_process")
    return {number: blobs.unpack(blob) for number, blob in rows}


def _end_waits(session: Session, held: dict[int, Document], now: float) -> None:
    """The process's controller is gone, so what it had yet to report is taken now."""
    for record in list(round_store.since(session, 0)) if held else ():
        rewards = held[record.number]["rewards"]
        if not record.settled and rewards is not None:
            intake.take_rewards(session, record, Said(rewards, Word.FINAL), now)


def _restore_bandit(
    end: DecisionMaker,
    transaction: Transaction,
    source: sqlite3.Connection,
    place: tuple[str, int, bool],
    now: float,
) -> None:
    """`place` is its name here, its handle in the file, and whether it is the same life.

    If so, the controller keeps the rounds that the backup has too. If not, or if another bandit has
    taken its handle, it starts a new life, and its rounds are withdrawn.
    """
    transaction.call_seconds, (name, old, is_same) = WHOLE_BANDIT_SECONDS, place
    is_same = is_same and not end.store.has_handle(transaction, old)
    handle, token = (old, 0) if is_same else issue(transaction, now)
    for table in tables.BANDIT_TABLES:
        changes = {"handle": handle} | ({"name": name} if table is tables.bandits else {})
        for row in _rows(source, table, old):
            transaction.write(_INSERTS[table], **row | changes)
    with end.store.adopt(transaction, handle) as session:
        bandit = session.bandit
        if is_same:
            for row in sorted(_rows(source, tables.OUTBOX.table, old), key=itemgetter("id")):
                message = row["round"], row["body"], row["bound_to"]
                end.outbox.put(
                    transaction,
                    Lane(row["peer"], handle),
                    *message,
                    promised=True,
                    decided_at=row["decided_at"],
                )
            end.resume_bandit(session)
            for controller in bandit.channels:
                announcing.queue(session, controller, announcing.setup_frame(bandit, controller))
            return
        session.stored.token = token
        _end_waits(session, in_process(source), now)
        for controller, channel in bandit.channels.items():
            round_store.withdraw(session, controller, 1, bandit.rounds)
            setup = replace(channel.setup, handle=handle, token=token, name=name, fork=None)
            channel.restart(
                replace(setup, version=setup.version + 1, first_round=bandit.next_round)
            )
        announcing.announce(session, [channel.setup for channel in bandit.channels.values()])


@contextmanager
def readable(path: Path) -> Iterator[sqlite3.Connection]:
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


def restore(
    end: DecisionMaker, path: Path, may_replace: bool, now: float, new_name: str | None = None
) -> list[str]:
    """Bring back every bandit in a backup, each all or nothing. Other bandits stay as they are.

    `new_name` picks one bandit of the file, or renames its only one.
    """
    with readable(path) as source:
        saved = dict(source.execute("SELECT name, handle FROM bandits ORDER BY name").fetchall())
        is_same = not in_process(source) and (new_name is None or new_name in saved)
        if new_name in saved:
            saved = {new_name: saved[new_name]}
        elif new_name:
            if len(saved) != 1:
                raise Invalid(
                    f"the file has no {new_name!r}, and {len(saved)} bandits to give that name"
                )
            saved = dict.fromkeys([new_name], *saved.values())
        if not may_replace and (taken := sorted(saved.keys() & end.store.names())):
            raise Conflict(f"{', '.join(taken[:5])} would be replaced; ask for that with replace")
        with end.database.transaction() as transaction:
            (issued,) = source.execute("SELECT handle FROM issued").fetchone()
            transaction.write(_RAISE_HANDLES, least=issued)
        if new_name is None:
            end.sites.restore(map(dict, source.execute("SELECT name, url, salt FROM sites")))
        for name, old_handle in saved.items():
            with ExitStack() as stack:
                try:
                    transaction, replaced = stack.enter_context(end.store.erasing(name))
                except Unknown:
                    transaction, replaced = stack.enter_context(end.database.transaction()), []
                transaction.begin_writing()
                announcing.retire(
                    transaction,
                    [each for each in replaced if each.handle != old_handle or not is_same],
                )
                _restore_bandit(end, transaction, source, (name, old_handle, is_same), now)
    end.resume()
    return list(saved)
