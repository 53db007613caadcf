"""The seed's dice and clock, and an end on a machine that can crash, fill up or lose data."""

import random
import shutil
import sqlite3
from collections import Counter
from contextlib import contextmanager

# Statements compile to the same text for every SQLite file, and compiling is most of a restart.
_COMPILED = {}
_EMPTY_DATABASES = {}


class Crash(BaseException):
    """Not an Exception, for no handler outlives its process."""


class Fate(random.Random):
    """Each schedule turns on its own mix of faults, so that no common one hides a rare one."""

    def __init__(self, seed, rates, show):
        super().__init__(seed)
        self.rates = {fault: rate * self.choice((0, 1, 1, 2)) for fault, rate in rates.items()}
        self.now, self.show = 1_000_000.0, show
        self.trace, self.counts = [], Counter()

    def note(self, kind, *details):
        self.counts[kind] += 1
        self.trace.append((kind, *details))
        if self.show:
            self.show(f"{self.now:7.1f}", kind, *details)

    def strikes(self, fault, *details):
        struck = self.random() < self.rates.get(fault, 0)
        if struck:
            self.note(fault, *details)
        return struck

    def heal(self):
        self.rates = {}
        self.note("heal")


class Machine:
    """`on_restart` lets the owner drop what lived in the process's memory."""

    def __init__(self, name, folder, open_end, fate):
        self.name, self.fate = name, fate
        self._folder, self._open_end = folder / name, open_end
        self.on_restart = lambda: None
        self.clock_error_seconds = 0
        self._install()

    @property
    def now(self):
        return self.fate.now + self.clock_error_seconds

    def _install(self, copy=None):
        if self.name not in _EMPTY_DATABASES:
            self._open_end(self._folder).database.close()
            (path,) = self._folder.glob("*.sqlite")
            _EMPTY_DATABASES[self.name] = path.name, path.read_bytes()
        file_name, contents = _EMPTY_DATABASES[self.name]
        self._folder.mkdir(exist_ok=True)
        (self._folder / file_name).write_bytes(copy or contents)
        self._start()

    def _start(self):
        self.end = self._open_end(self._folder)
        self.end.database._compiled = _COMPILED
        if resume := getattr(self.end, "resume", None):
            resume()
        self.end.database.commit = self._commit

    def _commit(self, connection):
        if not connection.in_transaction:
            return
        if self.fate.strikes("full disk", self.name):
            raise sqlite3.OperationalError("database or disk is full")
        if self.fate.strikes("crash before a commit", self.name):
            raise Crash
        connection.commit()
        if self.fate.strikes("crash after a commit", self.name):
            raise Crash

    @contextmanager
    def running(self):
        """The end. If it crashes it is reopened from disk, and the caller gets no answer."""
        try:
            yield self.end
        except Crash:
            self.restart()
            raise ConnectionError(f"the {self.name} crashed") from None

    def restart(self):
        self.close()
        self._start()
        self.on_restart()

    def copy_data(self):
        with self.end.database.transaction() as transaction:
            return transaction._connection.serialize()

    def replace_data(self, copy=None):
        """Start again from a copy, or with nothing."""
        self.close()
        shutil.rmtree(self._folder)
        self._install(copy)
        self.on_restart()

    def close(self):
        self.end.database.close()
