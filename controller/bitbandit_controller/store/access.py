"""One bandit at a time: its lock, a transaction, and what the controller holds of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bitbandit_controller.store.holdings import StoredHoldings
from bitbandit_controller.store.registry import Registry
from bitbandit_controller.store.reporting import COLLECTOR
from bitbandit_protocol.errors import (
    Unknown,
)
from bitbandit_serving.storage.database import Database, Transaction
from bitbandit_serving.storage.outbox import Lane

LOCKS = 64


class Access:
    def __init__(self, database: Database) -> None:
        self.database, self.registry = database, Registry()
        # Handles share these, so that frames with made-up handles take no memory.
        self._locks = [threading.Lock() for _ in range(LOCKS)]

    @contextmanager
    def locked(self, *handles: int, durable: bool = True) -> Iterator[Transaction]:
        locks = [self._locks[stripe] for stripe in sorted({handle % LOCKS for handle in handles})]
        for lock in locks:
            lock.acquire()
        transaction = None
        try:
            with self.database.transaction(durable) as transaction:
                yield transaction
        except BaseException:
            if transaction and transaction.writing:
                self.registry.forget()
            raise
        finally:
            for lock in locks:
                lock.release()

    @contextmanager
    def bandit(self, name: str, durable: bool = True) -> Iterator[StoredHoldings]:
        for handle in self._handles_of(name):
            with self.locked(handle, durable=durable) as transaction:
                if self.registry.handle_of(transaction, name) == handle:
                    yield self.holdings(transaction, handle)
                    return
        raise Unknown(f"the bandit {name!r} was replaced during this call")

    def _handles_of(self, name: str) -> Iterator[int]:
        """The one that it had last time, if that is known, and then the one that is stored."""
        if (known := self.registry.cached_handle(name)) is not None:
            yield known
        with self.database.transaction() as transaction:
            handle = self.registry.handle_of(transaction, name)
        yield handle

    def holdings(self, transaction: Transaction, handle: int) -> StoredHoldings:
        return StoredHoldings(transaction, self.registry.get(transaction, handle))

    @contextmanager
    def collected(self, name: str) -> Iterator[tuple[Transaction, Lane]]:
        """Where a name's reports wait. Even a deleted bandit may have its position to report."""
        with self.database.transaction() as transaction:
            handle = self.registry.last_handle_of(transaction, name)
        with self.locked(handle) as transaction:
            yield transaction, Lane(COLLECTOR, handle)
