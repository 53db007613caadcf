"""Messages for the other end, stored in the transaction that made them until they arrive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from bitbandit_protocol.codes.bits import joined, split
from bitbandit_protocol.errors import Pruned, Refusal, Unavailable
from bitbandit_protocol.limits import MAX_QUEUED
from bitbandit_protocol.rest.problems import refusal_for
from bitbandit_serving.storage.database import Transaction, column, matching, updating

if TYPE_CHECKING:
    from alembic.operations import Operations

NO_ROUND = 0
CLAIM_SECONDS = 3.0
_SHOWN_REFUSALS = 100
_KEPT_REFUSALS = 1000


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
    # Whether its caller was told that it will go later.
    promised: bool = False
    # If it is too long for the link: the messages that go in its place, each after its length.
    parts: bytes | None = None
    # For a round's frame.
    decided_at: float | None = None
    # Whether it is the first of its lane, and no other replica will send it for now.
    is_claimed: bool = False

    @property
    def messages(self) -> list[bytes]:
        return [self.body] if self.parts is None else split(self.parts)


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
            column("promised", sa.Integer, server_default="1"),
            column("parts", sa.LargeBinary, nullable=True),
            column("decided_at", sa.Double, nullable=True),
            sa.Index("outbox_lane", "handle", "peer", "id"),
            sqlite_autoincrement=True,
        )
        refused = sa.Table(
            "refused",
            tables,
            *entry_columns(),
            column("reason", sa.Text),
            column("code", sa.Text, server_default="conflict"),
        )
        lane = matching(table, "peer", "handle")
        given: dict[str, Any] = {each.name: sa.bindparam(each.name) for each in table.c[1:]}
        until = sa.bindparam("until", type_=sa.Double)
        given["claimed_until"] = sa.case((sa.exists().where(lane).correlate(None), 0), else_=until)
        self._insert = table.insert().values(given).returning(table.c.id, table.c.claimed_until)
        fields = sa.select(
            table.c.id,
            table.c.round,
            *table.c["body", "bound_to", "promised", "parts", "decided_at"],
        )
        self._first = fields.where(lane).order_by(table.c.id).limit(sa.bindparam("most"))
        self._of_round = fields.where(lane, matching(table, "round")).order_by(table.c.id)
        of_peer = matching(table, "peer")
        self._first_for = (
            fields.add_columns(table.c.handle).where(of_peer).order_by(table.c.id)
        ).limit(sa.bindparam("most"))
        self._remove_all_through = table.delete().where(of_peer, table.c.id <= sa.bindparam("id"))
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
            # A claim that reaches past a new one was made before the clock was put back.
            (table.c.claimed_until <= sa.bindparam("now"))
            | (table.c.claimed_until > sa.bindparam("latest"))
        )
        self._drop_queued = table.delete().where(matching(table, "handle"))
        nothing = sa.literal(b"", sa.LargeBinary)
        self._blank_refused = (
            refused.update().where(matching(refused, "handle")).values(body=nothing)
        )
        cause = sa.literal("its bandit was deleted or replaced"), sa.literal(Pruned.code)
        self._refuse_queued = refused.insert().from_select(
            ("id", "peer", "handle", "round", "body", "reason", "code"),
            sa.select(*table.c["id", "peer", "handle", "round"], nothing, *cause).where(
                matching(table, "handle"), table.c.round != NO_ROUND
            ),
        )
        self._keep_refused = refused.insert()
        self._refused = (
            refused.select()
            .where(sa.func.length(refused.c.body) > 0)
            .order_by(refused.c.id.desc())
            .limit(_SHOWN_REFUSALS)
        )
        self._refusal = sa.select(refused.c.code, refused.c.reason).where(matching(refused, "id"))
        self._forget_refused = refused.delete().where(matching(refused, "id"))
        newest = sa.select(refused.c.id).order_by(refused.c.id.desc())
        oldest_kept = newest.limit(1).offset(_KEPT_REFUSALS - 1).scalar_subquery()
        self._trim_refused = refused.delete().where(refused.c.id < oldest_kept)
        self._promise = table.update().where(matching(table, "id")).values(promised=1)
        self._remove_unpromised = self._remove.where(table.c.promised == 0)

    def check_room(self, transaction: Transaction, lane: Lane) -> None:
        if transaction.value(self._count, peer=lane.peer, handle=lane.handle) >= MAX_QUEUED:
            raise Unavailable(f"{MAX_QUEUED} messages already wait for {lane.peer!r}")

    def put(
        self,
        transaction: Transaction,
        lane: Lane,
        round_number: int,
        body: bytes,
        bound_to: bytes,
        parts: Sequence[bytes] = (),
        promised: bool = False,
        decided_at: float | None = None,
        claim_at: float | None = None,
    ) -> Entry:
        """A caller who gives the time as `claim_at` must hand the entry to its courier."""
        transaction.begin_writing()
        ((entry_id, claimed_until),) = transaction.rows(
            self._insert,
            peer=lane.peer,
            handle=lane.handle,
            round=round_number,
            body=body,
            bound_to=bound_to,
            promised=int(promised),
            parts=(in_parts := joined(parts) or None),
            decided_at=decided_at,
            until=0.0 if claim_at is None else claim_at + CLAIM_SECONDS,
        )
        told = promised, in_parts, decided_at, claimed_until > 0
        return Entry(entry_id, lane, round_number, body, bound_to, *told)

    def first(self, transaction: Transaction, lane: Lane, most: int = 1) -> list[Entry]:
        rows = transaction.rows(self._first, peer=lane.peer, handle=lane.handle, most=most)
        return [Entry(row[0], lane, *row[1:]) for row in rows]

    def first_for(self, transaction: Transaction, peer: str, most: int) -> list[Entry]:
        rows = transaction.rows(self._first_for, peer=peer, most=most)
        return [Entry(row[0], Lane(peer, row[-1]), *row[1:-1]) for row in rows]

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
        return bool(
            transaction.write(
                self._claim, id=entry.id, now=now, latest=until + 1, claimed_until=until
            )
        )

    def remove(self, transaction: Transaction, entry_id: int) -> bool:
        return bool(transaction.write(self._remove, id=entry_id))

    def remove_through(self, transaction: Transaction, lane: Lane, entry_id: int) -> None:
        transaction.write(self._remove_through, **lane._asdict(), id=entry_id)

    def remove_all_through(self, transaction: Transaction, peer: str, entry_id: int) -> None:
        transaction.write(self._remove_all_through, peer=peer, id=entry_id)

    def promise(self, transaction: Transaction, entry_id: int) -> bool:
        """Note that an entry's caller is being told that it will go later, if it still waits."""
        return bool(transaction.write(self._promise, id=entry_id))

    def set_aside(self, transaction: Transaction, entry: Entry, refusal: Refusal) -> bool:
        """Move an entry among the refused. Returns whether it had been promised."""
        promised = not transaction.write(self._remove_unpromised, id=entry.id)
        if not promised or self.remove(transaction, entry.id):
            fields = {
                "id": entry.id,
                "round": entry.round,
                "body": entry.body,
                "code": refusal.code,
            }
            transaction.write(
                self._keep_refused, **entry.lane._asdict(), **fields, reason=str(refusal)
            )
            transaction.write(self._trim_refused)
        return promised

    def refusal_of(self, transaction: Transaction, entry_id: int) -> Refusal | None:
        row = transaction.row(self._refusal, id=entry_id)
        return refusal_for(*row) if row else None

    def forget_refusal(self, transaction: Transaction, entry_id: int) -> None:
        transaction.write(self._forget_refused, id=entry_id)

    def refused(self, transaction: Transaction) -> list[dict[str, Any]]:
        """The latest entries that the other end refused for good."""
        return [
            {"peer": peer, "handle": handle, "round": number, "hex": body.hex(), "reason": reason}
            for _, peer, handle, number, body, reason, _ in transaction.rows(self._refused)
        ]

    def drop(self, transaction: Transaction, handle: int) -> None:
        """A bandit's end. Refusals stay, empty and unlisted, for callers who still wait."""
        for statement in (self._blank_refused, self._refuse_queued):
            transaction.write(statement, handle=handle)
        transaction.write(self._trim_refused)
        transaction.write(self._drop_queued, handle=handle)


def outbox_to_schema_2(operations: "Operations") -> None:
    """What is queued already may have been promised, so it is taken to have been."""
    operations.add_column(
        "outbox", sa.Column("promised", sa.Integer, nullable=False, server_default="1")
    )
    operations.add_column("outbox", sa.Column("parts", sa.LargeBinary))
    operations.add_column("outbox", sa.Column("decided_at", sa.Double))
    operations.add_column(
        "refused", sa.Column("code", sa.Text, nullable=False, server_default="conflict")
    )
