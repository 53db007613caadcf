"""A fleet's states on disk. Each is stored as its difference from the last, and a few whole."""

import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sqlalchemy as sa

from bitbandit_serving.storage.database import Transaction, column, key, matching
from bitbandit_serving.storage.outbox import Lane

if TYPE_CHECKING:
    from alembic.operations import Operations

# Reading a state applies at most this many differences.
_LONGEST_RUN = 64


class Newest(NamedTuple):
    """A writer's memory of its last entry, and of how many came since a whole one."""

    position: int
    packed: bytes
    run: int


def _difference(data: bytes, base: bytes) -> bytes:
    """Exclusive or, as long as `data`. It undoes itself."""
    mixed, shared = np.frombuffer(data, np.uint8).copy(), min(len(data), len(base))
    mixed[:shared] ^= np.frombuffer(base, np.uint8, shared)
    return mixed.tobytes()


class StateLog:
    def __init__(self, tables: sa.MetaData) -> None:
        self.table = table = sa.Table(
            "state_log",
            tables,
            key("handle"),
            key("peer", sa.Text),
            key("position"),
            column("is_whole", sa.Integer),
            column("blob", sa.LargeBinary),
        )
        lane, position = matching(table, "handle", "peer"), table.c.position
        reached = lane & (position <= sa.bindparam("position"))
        start = sa.select(sa.func.max(position)).where(reached, table.c.is_whole == 1)
        run_start = start.correlate(None).scalar_subquery()
        self._run = sa.select(table.c.blob).where(reached, position >= run_start).order_by(position)
        self._prune = table.delete().where(lane, position < run_start)
        self._last, self._insert = sa.select(sa.func.max(position)).where(lane), table.insert()

    def append(
        self,
        transaction: Transaction,
        lane: Lane,
        packed: bytes,
        newest: Newest | None,
        oldest_needed: Callable[[], int | None],
    ) -> Newest:
        place = lane._asdict()
        if newest and newest.packed == packed:
            return newest
        if newest and newest.run < _LONGEST_RUN:
            entry = Newest(newest.position + 1, packed, newest.run + 1)
            packed = _difference(packed, newest.packed)
        else:
            entry = Newest((transaction.value(self._last, **place) or 0) + 1, packed, 0)
            transaction.write(self._prune, **place, position=oldest_needed() or entry.position)
        row = {"is_whole": int(not entry.run), "blob": zlib.compress(packed, 1)}
        transaction.write(self._insert, **place, position=entry.position, **row)
        return entry

    def read(self, transaction: Transaction, lane: Lane, position: int) -> bytes:
        packed = b""
        for (blob,) in transaction.rows(self._run, **lane._asdict(), position=position):
            packed = _difference(zlib.decompress(blob), packed)
        return packed


def state_log_to_schema_2(operations: "Operations") -> None:
    operations.create_table(
        "state_log",
        key("handle"),
        key("peer", sa.Text),
        key("position"),
        column("is_whole", sa.Integer),
        column("blob", sa.LargeBinary),
    )
