"""Agents' ids on disk, in the batches in which they joined."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import sqlalchemy as sa

from bitbandit_protocol.link.rosters import Joiners, RosterMark
from bitbandit_protocol.roster import Roster
from bitbandit_serving.storage.database import Transaction, column, key, matching

if TYPE_CHECKING:
    from alembic.operations import Operations

_KEYS = ("handle", "generation", "size", "digest", "size_before")


class RosterStore:
    """A batch is known by its start and the roster that it ends, so histories cannot be mixed."""

    def __init__(self, tables: sa.MetaData) -> None:
        self.table = table = sa.Table(
            "joiners",
            tables,
            *map(key, _KEYS),
            column("digest_before"),
            column("ids", sa.LargeBinary),
        )
        batches = sa.select(*table.c["size_before", "digest_before", "ids"])
        self._after = batches.where(
            matching(table, "handle", "generation"), table.c.size > sa.bindparam("size")
        )
        self._generations = (
            sa.select(table.c.generation).where(matching(table, "handle")).distinct()
        )
        self._drop = table.delete().where(matching(table, "handle", "generation"))

    def add(self, transaction: Transaction, joiners: Joiners) -> None:
        before = {"size_before": joiners.before.size, "digest_before": joiners.before.digest}
        place = {"handle": joiners.handle, **joiners.after._asdict()}
        transaction.put(self.table, **place, **before, ids=joiners.deflated)

    def reaching(
        self, transaction: Transaction, handle: int, mark: RosterMark, known: Roster | None
    ) -> Roster | None:
        """A roster that has been `mark`: `known`, grown if need be, or another, or None."""
        if known and known.has_been(mark):
            return known
        for roster in (known, Roster.begun(mark.generation)):
            if roster and roster.mark.generation == mark.generation:
                rows = transaction.rows(
                    self._after, handle=handle, generation=mark.generation, size=roster.mark.size
                )
                batches = (Joiners(handle, RosterMark(mark.generation, *r[:2]), r[2]) for r in rows)
                if roster.grow_to(mark, batches):
                    return roster
        return None

    def keep_only(
        self, transaction: Transaction, handle: int, is_kept: Callable[[int], bool]
    ) -> None:
        for (generation,) in transaction.rows(self._generations, handle=handle):
            if not is_kept(generation):
                transaction.write(self._drop, handle=handle, generation=generation)


def rosters_to_schema_2(operations: "Operations") -> None:
    operations.create_table(
        "joiners",
        *map(key, ("handle", "generation", "size", "digest", "size_before")),
        column("digest_before"),
        column("ids", sa.LargeBinary),
    )
    operations.add_column("rounds", sa.Column("ids", sa.LargeBinary))
    operations.add_column("rounds", sa.Column("generation", sa.BigInteger))
