"""Opening a service's database, and transactions on it."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout

from bitbandit_protocol.errors import Invalid, Unavailable
from bitbandit_serving.storage.prepared import PreparedStatements
from bitbandit_serving.storage.schema import STAMP, Schema
from bitbandit_serving.storage.time_limits import TimeLimits

Row = tuple[Any, ...]
# How long one call may take, or wait for SQLite's one writer.
_CALL_SECONDS = 5
_CONNECT_SECONDS = 3
_SLOWEST_BYTES_PER_SECOND = 10e6
# After PostgreSQL fails to answer, calls fail at once for this long, so that queues drain.
_REST_SECONDS = 1.0
_TOUCH = STAMP.update().values(syncs=STAMP.c.syncs + 1)
_COMMIT_WITHOUT_WAITING = sa.text("SET LOCAL synchronous_commit = off")
_SCHEMA_LOCK = sa.select(sa.func.pg_advisory_xact_lock(0xB17BA2D17))


def column(name: str, kind: Any = sa.BigInteger, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, **{"nullable": False, **options})


def key(name: str, kind: Any = sa.BigInteger) -> sa.Column[Any]:
    return column(name, kind, primary_key=True, autoincrement=False)


def filtering(table: sa.Table, name: str) -> sa.ColumnElement[bool]:
    """As `matching`, but adding 0 keeps the planner off this column's index, for a better one."""
    return table.c[name] + 0 == sa.bindparam(name)


def matching(table: sa.Table, *names: str) -> sa.ColumnElement[bool]:
    """`column = :column` for each name."""
    return sa.and_(*(table.c[name] == sa.bindparam(name) for name in names))


def left_joined(left: sa.Table, right: sa.Table, keys: tuple[str, ...]) -> sa.Join:
    """Each row of `left`, with the row of `right` that has the same keys if there is one."""
    return left.outerjoin(right, sa.and_(*(right.c[name] == left.c[name] for name in keys)))


def updating(table: sa.Table, keys: tuple[str, ...], *names: str) -> sa.Update:
    """Set the named columns from parameters of the same names."""
    return table.update().where(matching(table, *keys)).values({n: sa.bindparam(n) for n in names})


class Transaction:
    """Runs Core statements, compiled once, on the driver's own cursor.

    Going through `Connection.execute` would cost more than SQLite takes to do the work.
    """

    def __init__(self, database: "Database", connection: Any, durable: bool) -> None:
        self._database, self._connection, self._durable = database, connection, durable
        # As text, a blob of over half a gigabyte could be written and not read back.
        self._cursor = connection.cursor(binary=True) if database.shared else connection.cursor()
        self.writing = False
        # A caller who deletes or copies a whole bandit raises this.
        self.call_seconds: float = _CALL_SECONDS

    def allow_for(self, size_bytes: int) -> None:
        """Give this transaction's calls more time, since they move so many bytes."""
        self.call_seconds += size_bytes / _SLOWEST_BYTES_PER_SECOND

    def timed(self) -> AbstractContextManager[None]:
        return self._database.timed(self._connection, self.call_seconds)

    def _execute(self, statement: sa.ClauseElement, parameters: dict[str, Any]) -> Any:
        text, defaults = self._database.compiled(statement)
        with self.timed():
            return self._cursor.execute(text, defaults | parameters)

    def rows(self, statement: sa.ClauseElement, **parameters: Any) -> list[Row]:
        return list(self._execute(statement, parameters).fetchall())

    def row(self, statement: sa.ClauseElement, **parameters: Any) -> Row | None:
        rows = self.rows(statement, **parameters)
        return rows[0] if rows else None

    def value(self, statement: sa.ClauseElement, **parameters: Any) -> Any:
        row = self.row(statement, **parameters)
        return row and row[0]

    def begin_writing(self) -> None:
        """SQLite has one writer, so its lock is taken only once the computing is done."""
        if self.writing:
            return
        if self._database.shared:
            self.writing = True
            if not self._durable:
                self._execute(_COMMIT_WITHOUT_WAITING, {})
            return
        if not self._database.write_lock.acquire(timeout=self.call_seconds):
            raise Unavailable("the database is busy with a long write")
        self.writing = True
        self._cursor.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        self._cursor.execute("BEGIN IMMEDIATE")

    def write(self, statement: sa.ClauseElement, **parameters: Any) -> int:
        """Returns the number of rows changed."""
        self.begin_writing()
        return int(self._execute(statement, parameters).rowcount)

    def write_many(self, statement: sa.ClauseElement, rows: Iterable[dict[str, Any]]) -> None:
        self.begin_writing()
        text, defaults = self._database.compiled(statement)
        with self.timed():
            self._cursor.executemany(text, (defaults | row for row in rows))

    def put(self, table: sa.Table, /, **row: Any) -> None:
        """Insert a whole row, or replace the one with its primary key."""
        self.write(_upsert(table, self._database.engine.dialect.name), **row)


@cache
def _upsert(table: sa.Table, dialect: str) -> sa.Insert:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    others = {each.name: insert.excluded[each.name] for each in table.c if not each.primary_key}
    upsert: sa.Insert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=others)
    return upsert


class Database:
    """SQLite in `data_dir`, or PostgreSQL at `url`, which several processes may share."""

    def __init__(
        self,
        schema: Schema,
        data_dir: Path,
        url: str | None = None,
    ) -> None:
        self.write_lock = threading.Lock()
        self._compiled: dict[sa.ClauseElement, tuple[str, dict[str, Any]]] = {}
        self._idle: list[Any] = []
        self._prepared = PreparedStatements()
        self._owner: FileLock | None = None
        address = _address(url) if url else sqlite_address(data_dir, schema.service)
        self.shared = address.get_backend_name() == "postgresql"
        self.time_limits: TimeLimits | None = None
        self._resting_until, self._last_failure = 0.0, ""
        if self.shared:
            self.engine, self.time_limits = _open_postgresql(address), TimeLimits()
        else:
            self.engine = self._open_sqlite(address)
        try:
            self._prepare(schema)
        except BaseException:
            self.close()
            raise

    def _open_sqlite(self, address: sa.URL) -> sa.Engine:
        path = Path(address.database or "")
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._owner = FileLock(path.with_suffix(".lock"), thread_local=False)
        try:
            self._owner.acquire(timeout=0)
        except Timeout:
            raise Invalid(
                f"another process is serving from {path.parent}; "
                "replicas need PostgreSQL (--database-url)"
            ) from None
        engine = sa.create_engine(
            address,
            paramstyle="named",
            poolclass=sa.NullPool,
            connect_args={
                "isolation_level": None,
                "timeout": _CALL_SECONDS,
                "check_same_thread": False,
            },
        )
        # On macOS a plain fsync stops at the drive's cache. Elsewhere this does nothing.
        sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA fullfsync = ON"))
        return engine

    def _prepare(self, schema: Schema) -> None:
        try:
            with self.engine.begin() as connection:
                connection.execute(_SCHEMA_LOCK if self.shared else sa.text("BEGIN IMMEDIATE"))
                schema.prepare(connection)
        except sa.exc.DBAPIError as error:
            raise Unavailable(f"the database cannot be opened: {error.orig}") from None
        if not self.shared:
            with closing(self.engine.raw_connection()) as raw:
                raw.cursor().execute("PRAGMA journal_mode = WAL")

    def timed(self, connection: Any, seconds: float) -> AbstractContextManager[None]:
        """Fail the connection's calls after so long. SQLite's wait only for its lock, by itself."""
        return self.time_limits.on(connection, seconds) if self.time_limits else nullcontext()

    def compiled(self, statement: sa.ClauseElement) -> tuple[str, dict[str, Any]]:
        if (entry := self._compiled.get(statement)) is None:
            compiled = statement.compile(dialect=self.engine.dialect)
            entry = self._compiled[statement] = str(compiled), dict(compiled.params or {})
        return entry

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[Transaction]:
        """Any commit survives a crash of the process. A `durable` one survives a power cut too."""
        if time.monotonic() < self._resting_until:
            raise Unavailable(self._last_failure)
        connection = transaction = None
        started = time.monotonic()
        try:
            connection = self._take_connection()
            transaction = Transaction(self, connection, durable)
            try:
                if self.shared:
                    with transaction.timed():
                        self._prepared.keep_fit(connection)
                yield transaction
                with transaction.timed():
                    self.commit(connection)
            except BaseException:
                with transaction.timed():
                    connection.rollback()
                raise
        except self.engine.dialect.loaded_dbapi.OperationalError as error:
            if connection is not None:
                connection.close()
                connection = None
            if self.shared:
                # A restart of the server breaks the rest too, and each would fail one request.
                self._close_idle()
            self._last_failure = f"the database is not available: {error}"
            if self.shared and time.monotonic() - started >= _CONNECT_SECONDS:
                self._resting_until = time.monotonic() + _REST_SECONDS
            raise Unavailable(self._last_failure) from error
        finally:
            if transaction and transaction.writing and not self.shared:
                self.write_lock.release()
            if connection is not None:
                self._idle.append(connection)

    def _take_connection(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            pooled = self.engine.raw_connection()
            connection = pooled.driver_connection
            pooled.detach()
            return connection

    def sync(self) -> None:
        """Force every commit so far to disk."""
        with self.transaction() as transaction:
            transaction.write(_TOUCH)

    def commit(self, connection: Any) -> None:
        connection.commit()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        self._close_idle()
        self.engine.dispose()
        if self.time_limits:
            self.time_limits.close()
        if self._owner:
            self._owner.release()


def sqlite_address(data_dir: Path, service: str) -> sa.URL:
    return sa.URL.create("sqlite", database=str(data_dir / f"{service}.sqlite"))


def _open_postgresql(address: sa.URL) -> sa.Engine:
    try:
        options = {"prepare_threshold": None, "connect_timeout": _CONNECT_SECONDS}
        return sa.create_engine(address, poolclass=sa.NullPool, connect_args=options)
    except ImportError:
        raise Invalid(
            'PostgreSQL needs the psycopg driver: pip install ".[postgres]" in the source folder'
        ) from None


def _address(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise Invalid("--database-url must look like postgresql://user@host/database") from None
    if "@" in (address.host or ""):
        # The rest of the password would be taken for the host, and shown in the driver's error.
        raise Invalid("in --database-url, write a password's @ as %40")
    if address.get_backend_name() in ("postgres", "postgresql"):
        return address.set(drivername="postgresql+psycopg")
    if address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
        return address
    raise Invalid("--database-url takes a PostgreSQL URL or an SQLite file")
