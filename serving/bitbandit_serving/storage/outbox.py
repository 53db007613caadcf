"""Messages for the other end, stored in the transaction that made them until they arrive."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from bitbandit_protocol.errors import Unavailable
from bitbandit_protocol.limits import MAX_QUEUED
from bitbandit_serving.storage.database import Transaction, column, matching, updating

NO_ROUND = 0
_SHOWN_REFUSALS = 100


class Lane(NamedTuple):
    """Messages keep their order within one peer and one bandit. Lanes do not wait for others."""

    peer: str
    handle: int


@dataclass(frozen=True)
class Entry:
    id: int
    lane: Lane
    round: int
    body: bytes
    bound_to: bytes


class Outbox:
    """The statements on one service's two tables: `outbox`, and `refused` for those set aside."""

    def __init__(self, tables: sa.MetaData) -> None:
        def entry_columns() -> list[sa.Column[Any]]:
            serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
            return [
                sa.Column("id", serial, primary_key=True),
                column("peer", sa.Text),
                column("handle"),
                column("round"),
                column("body", sa.LargeBinary),
            ]

        self.table = table = sa.Table(
            "outbox",
            tables,
            *entry_columns(),
            column("bound_to", sa.LargeBinary),
            column("claimed_until", sa.Double),
            sa.Index("outbox_lane", "handle", "peer", "id"),
            sqlite_autoincrement=True,
        )
        self.refused_table = refused = sa.Table(
            "refused", tables, *entry_columns(), column("reason", sa.Text)
        )
        lane = matching(table, "peer", "handle")
        names = ("peer", "handle", "round", "body", "bound_to", "claimed_until")
        self._insert = (
            table.insert().values({n: sa.bindparam(n) for n in names}).returning(table.c.id)
        )
        fields = sa.select(table.c.id, table.c.round, table.c.body, table.c.bound_to)
        self._first = fields.where(lane).order_by(table.c.id).limit(sa.bindparam("most"))
        self._of_round = fields.where(lane, matching(table, "round")).order_by(table.c.id)
        self._count = sa.select(sa.func.count()).where(lane)
        self._last_of_round = sa.select(sa.func.max(table.c.id)).where(
            lane, matching(table, "round")
        )
        self._lanes = sa.select(table.c.peer, table.c.handle, sa.func.count()).group_by(
            table.c.handle, table.c.peer
        )
        self._remove = table.delete().where(matching(table, "id"))
        self._remove_through = table.delete().where(lane, table.c.id <= sa.bindparam("id"))
        self._claim = updating(table, ("id",), "claimed_until").where(
            table.c.claimed_until <= sa.bindparam("now")
        )
        self._drop = [each.delete().where(matching(each, "handle")) for each in (table, refused)]
        self._keep_refused = refused.insert()
        self._refused = refused.select().order_by(refused.c.id.desc()).limit(_SHOWN_REFUSALS)
        self._was_refused = sa.select(refused.c.reason).where(matching(refused, "handle", "round"))

    def check_room(self, transaction: Transaction, lane: Lane) -> None:
        if transaction.value(self._count, **lane._asdict()) >= MAX_QUEUED:
            raise Unavailable(f"{MAX_QUEUED} messages already wait for {lane.peer!r}")

    def put(
        self, transaction: Transaction, lane: Lane, round_number: int, body: bytes, bound_to: bytes
    ) -> int:
        transaction.begin_writing()
        fields = {"round": round_number, "body": body, "bound_to": bound_to, "claimed_until": 0.0}
        return int(transaction.value(self._insert, **lane._asdict(), **fields))

    def first(self, transaction: Transaction, lane: Lane, most: int = 1) -> list[Entry]:
        rows = transaction.rows(self._first, **lane._asdict(), most=most)
        return [Entry(row[0], lane, *row[1:]) for row in rows]

    def of_round(self, transaction: Transaction, lane: Lane, round_number: int) -> list[Entry]:
        rows = transaction.rows(self._of_round, **lane._asdict(), round=round_number)
        return [Entry(row[0], lane, *row[1:]) for row in rows]

    def last_of_round(self, transaction: Transaction, lane: Lane, round_number: int) -> int | None:
        last: int | None = transaction.value(
            self._last_of_round, **lane._asdict(), round=round_number
        )
        return last

    def lanes(self, transaction: Transaction) -> dict[Lane, int]:
        """How many entries wait in each lane that has any."""
        return {Lane(peer, handle): count for peer, handle, count in transaction.rows(self._lanes)}

    def claim(self, transaction: Transaction, entry: Entry, now: float, until: float) -> bool:
        """Keep other replicas from sending an entry too. A claim lapses if its replica dies."""
        return bool(transaction.write(self._claim, id=entry.id, now=now, claimed_until=until))

    def remove(self, transaction: Transaction, entry_id: int) -> bool:
        return bool(transaction.write(self._remove, id=entry_id))

    def remove_through(self, transaction: Transaction, lane: Lane, entry_id: int) -> None:
        transaction.write(self._remove_through, **lane._asdict(), id=entry_id)

    def keep_refused(self, transaction: Transaction, entry: Entry, reason: str) -> None:
        fields = {"id": entry.id, "round": entry.round, "body": entry.body, "reason": reason}
        transaction.write(self._keep_refused, **entry.lane._asdict(), **fields)

    def was_refused(self, transaction: Transaction, handle: int, round_number: int) -> bool:
        return bool(transaction.rows(self._was_refused, handle=handle, round=round_number))

    def refused(self, transaction: Transaction) -> list[dict[str, Any]]:
        """The latest entries that the other end refused for good."""
        return [
            {"peer": peer, "handle": handle, "round": number, "hex": body.hex(), "reason": reason}
            for _, peer, handle, number, body, reason in transaction.rows(self._refused)
        ]

    def drop(self, transaction: Transaction, handle: int) -> None:
        for statement in self._drop:
            transaction.write(statement, handle=handle)
