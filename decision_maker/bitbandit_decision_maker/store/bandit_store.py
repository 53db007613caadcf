"""Bandits on disk, and the cache of them in memory."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import sqlalchemy as sa
from pydantic_core import from_json

from bitbandit_decision_maker import snapshot
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.registry import Registry, installed
from bitbandit_decision_maker.store import tables
from bitbandit_decision_maker.store.journal import Journal
from bitbandit_decision_maker.store.session import Session, Stored, configuration
from bitbandit_decision_maker.store.tables import bandits, channels, issued, setups
from bitbandit_protocol.errors import Conflict, Invalid, Refusal, Unavailable, Unknown
from bitbandit_protocol.limits import MAX_BANDITS
from bitbandit_protocol.link.reading import stored_setup
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.rest.settings import Settings
from bitbandit_serving.storage.database import Database, Row, Transaction, matching

# A token's high bits are the clock, as a first guess at outranking all earlier tokens. Its low
# bits are random, so that two copies of a database never give out the same one.
TOKEN_RANDOM_BITS = 24
# For deleting or copying all of a bandit's rows.
WHOLE_BANDIT_SECONDS = 600
# For all the bandits but the one in use.
_CACHE_BYTES = 2**30

_HANDLE = sa.select(bandits.c.handle).where(matching(bandits, "name"))
_KNOWN_HANDLE = sa.select(bandits.c.handle).where(matching(bandits, "handle"))
_NAMES = sa.select(bandits.c.name).order_by(bandits.c.name)
_LOCK = bandits.select().where(matching(bandits, "handle")).with_for_update()
_INSERT = bandits.insert()
_ISSUED = sa.select(issued.c.handle, issued.c.token).with_for_update()
_ISSUE = issued.update().values(handle=sa.bindparam("handle"), token=sa.bindparam("token"))
_CHANNELS = channels.select().where(matching(channels, "handle"))
_CURRENT_SETUPS = sa.select(setups.c.frame).where(
    matching(channels, "handle"),
    *(setups.c[name] == channels.c[name] for name in ("handle", "controller")),
    setups.c.version == channels.c.setup_version,
)
_ERASE = [table.delete().where(matching(table, "handle")) for table in tables.BANDIT_TABLES]


class Broken(Unavailable):
    """A bandit's stored state will not load. Its reports wait, since it may yet be mended."""


class BanditStore:
    def __init__(
        self, database: Database, tag_bytes: int, registry: Registry | None = None
    ) -> None:
        self._database, self._tag_bytes = database, tag_bytes
        self._registry = registry or installed()
        self._cache: dict[int, Stored] = {}
        self._last_handles: dict[str | int, int] = {}
        self._locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        # About what each cached bandit holds, least recently used first.
        self._sizes: dict[int, int] = {}
        self._cached_bytes, self._sizes_lock = 0, threading.Lock()
        # The bandits whose controllers this process has told where it stands.
        self.resumed: set[int] = set()

    def names(self) -> list[str]:
        with self._database.transaction() as transaction:
            return [name for (name,) in transaction.rows(_NAMES)]

    @contextmanager
    def create(self, name: str, settings: Settings, now: float) -> Iterator[Session]:
        with self._database.transaction() as transaction:
            transaction.begin_writing()
            handle, token = issue(transaction, now)
            if transaction.rows(_HANDLE, name=name):
                raise Conflict(f"there is already a bandit named {name!r}")
            if len(transaction.rows(_NAMES)) >= MAX_BANDITS:
                raise Invalid(f"there are already {MAX_BANDITS} bandits, which is the limit")
            row = {"version": 0, "settings_version": 0, "progress": b""}
            transaction.write(_INSERT, handle=handle, name=name, **row)
            bandit = Bandit(name, handle, settings, None, self._tag_bytes, self._registry)
            session = Session(transaction, Stored(bandit, token, Journal(handle)))
            session.save_settings()
            yield session
            session.advance()
        self._cache.pop(handle, None)
        self.resumed.add(handle)

    @contextmanager
    def open(self, which: str | int, patience_seconds: float = -1) -> Iterator[Session]:
        """A bandit by name or handle. Whatever the caller writes is committed as one change.

        Callers refuse before they change anything. After any other failure the cache is dropped.
        """
        for handle in self._handles_of(which):
            if not (lock := self._locks[handle]).acquire(timeout=patience_seconds):
                raise Unavailable("the bandit is busy with another request")
            transaction = None
            try:
                with self._database.transaction() as transaction:
                    row = transaction.row(_LOCK, handle=handle)
                    if row is None or which not in row[:2]:
                        self._cache.pop(handle, None)
                        continue
                    yield (session := self._refreshed(transaction, row))
                    if transaction.writing:
                        session.advance()
                    return
            except BaseException as error:
                harmless = isinstance(error, Refusal) and not isinstance(error, Unavailable)
                is_changed = (stored := self._cache.get(handle)) and stored.bandit.is_unsaved
                if not harmless or is_changed or (transaction and transaction.writing):
                    self.forget(handle)
                raise
            finally:
                if stored := self._cache.get(handle):
                    self._note_size(stored)
                lock.release()
        raise Unknown("the bandit was deleted")

    def _handles_of(self, which: str | int) -> Iterator[int]:
        """The one that it had last time, if that is known, and then the one that is stored."""
        if (known := self._last_handles.get(which)) is not None:
            yield known
            self._last_handles.pop(which, None)
        handle = self._last_handles[which] = self._handle(which)
        yield handle

    def forget(self, handle: int) -> None:
        self._cache.pop(handle, None)
        self.resumed.discard(handle)

    @contextmanager
    def erasing(self, name: str) -> Iterator[tuple[Transaction, list[Setup]]]:
        """Erase a bandit, with no need to load it. Gives the set-ups that it had in force."""
        with self._locks[handle := self._handle(name)], self._database.transaction() as transaction:
            transaction.call_seconds, in_force = WHOLE_BANDIT_SECONDS, []
            if transaction.row(_LOCK, handle=handle) is None:
                raise Unknown("the bandit was deleted")
            for (frame,) in transaction.rows(_CURRENT_SETUPS, handle=handle):
                with suppress(Invalid):
                    in_force.append(stored_setup(frame).setup)
            for statement in _ERASE:
                transaction.write(statement, handle=handle)
            tables.OUTBOX.drop(transaction, handle)
            self.forget(handle)
            self._last_handles.clear()
            yield transaction, in_force

    @contextmanager
    def adopt(self, transaction: Transaction, handle: int) -> Iterator[Session]:
        """A bandit whose rows the caller has just written, in a transaction that is still open."""
        self.forget(handle)
        (row,) = transaction.rows(_LOCK, handle=handle)
        session = self._refreshed(transaction, row)
        self.forget(handle)
        yield session
        session.advance()

    def has_handle(self, transaction: Transaction, handle: int) -> bool:
        return transaction.value(_KNOWN_HANDLE, handle=handle) is not None

    def _handle(self, which: str | int) -> int:
        with self._database.transaction() as transaction:
            if isinstance(which, int):
                handle = transaction.value(_KNOWN_HANDLE, handle=which)
            else:
                handle = transaction.value(_HANDLE, name=which)
        if handle is None:
            kind = "with the handle" if isinstance(which, int) else "named"
            raise Unknown(f"there is no bandit {kind} {which!r:.80}")
        return int(handle)

    def _refreshed(self, transaction: Transaction, row: Row) -> Session:
        handle, name, version, settings_version, progress_json = row
        stored = self._cache.get(handle)
        self._make_room_for(handle)
        if stored and stored.version == version:
            return Session(transaction, stored)
        if stored and stored.version > version:
            # The database was put back from an older copy under a running service.
            self.forget(handle)
        try:
            return self._loaded(transaction, handle, name, version, settings_version, progress_json)
        except (Unavailable, self._database.engine.dialect.loaded_dbapi.OperationalError):
            raise
        except Exception as error:
            cause = f"the bandit {name!r} cannot be loaded ({type(error).__name__}: {error})"
            raise Broken(f"{cause}; restore it from a backup, or delete it") from error

    def _make_room_for(self, handle: int) -> None:
        """Let go of the other bandits that were used longest ago, while they hold too much."""
        with self._sizes_lock:
            self._cached_bytes -= self._sizes.pop(handle, 0)
            while self._cached_bytes > _CACHE_BYTES:
                self._cached_bytes -= self._sizes.pop(oldest := next(iter(self._sizes)))
                self._cache.pop(oldest, None)

    def _note_size(self, stored: Stored) -> None:
        handle, size = stored.bandit.handle, stored.bandit.learner.memory_bytes()
        with self._sizes_lock:
            self._cached_bytes += size - self._sizes.pop(handle, 0)
            self._sizes[handle] = size

    def _loaded(
        self,
        transaction: Transaction,
        handle: int,
        name: str,
        version: int,
        settings_version: int,
        progress_json: bytes,
    ) -> Session:
        stored, progress = self._cache.get(handle), from_json(progress_json)
        document = None
        if not stored or stored.settings_version != settings_version:
            document = configuration(transaction, handle, settings_version)
            bandit = snapshot.configured_bandit(
                document, name, handle, self._tag_bytes, self._registry
            )
            stored = Stored(bandit, progress["token"], Journal(handle))
        bandit, session = stored.bandit, Session(transaction, stored)
        journal = Journal.restored(handle, progress["journal"])
        transaction.allow_for(journal.snapshot_bytes)
        journal.replay(transaction, bandit.learner, stored.journal.position)
        if document:
            snapshot.recall_vocabulary(bandit, document)
        stored.journal, stored.logged = journal, {}
        stored.version, stored.settings_version = version, settings_version
        snapshot.restore_progress(bandit, progress)
        for row in transaction.rows(_CHANNELS, handle=handle):
            _, controller, setup_version, number, state, memory, document = row
            saved = snapshot.ChannelSnapshot(
                setup_version, number, state, memory, from_json(document)
            )
            setup = session.setup(controller, setup_version)
            bandit.channels[controller] = saved.restored(setup, partial(session.roster, controller))
        self._cache[handle] = stored
        return session


def issue(transaction: Transaction, now: float) -> tuple[int, int]:
    """A new handle, and a token above all that this database has given."""
    ((handle, token),) = transaction.rows(_ISSUED)
    least = max(token + 1, int(now) << TOKEN_RANDOM_BITS)
    handle, token = handle + 1, least + secrets.randbits(TOKEN_RANDOM_BITS)
    transaction.write(_ISSUE, handle=handle, token=token)
    return handle, token
