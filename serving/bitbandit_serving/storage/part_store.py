"""The parts of long control frames, until each is whole."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

import sqlalchemy as sa

from bitbandit_protocol.link.parts import Part, whole_of
from bitbandit_serving.storage.database import Database, column, key, matching

if TYPE_CHECKING:
    from alembic.operations import Operations


class PartStore:
    """There are 256 keys, and a part replaces any in its place, so what is left over is bounded."""

    def __init__(self, tables: sa.MetaData) -> None:
        self.table = table = sa.Table(
            "parts", tables, key("key"), key("place"), column("data", sa.LargeBinary)
        )
        self._held = (
            sa.select(*table.c["place", "data"]).where(matching(table, "key")).order_by("place")
        )
        self._drop = table.delete().where(matching(table, "key"))

    def take(self, database: Database, frame: bytes, receive: Callable[[bytes], None]) -> bool:
        """True if it made a whole. One that `receive` refuses is kept: it may only be too soon."""
        part = Part.read(frame)
        with database.transaction() as transaction:
            transaction.put(self.table, **asdict(part))
            held = transaction.rows(self._held, key=part.key)
        leading = [data for index, (place, data) in enumerate(held) if place == index]
        if whole := whole_of(part.key, leading):
            receive(whole)
            with database.transaction(durable=False) as transaction:
                transaction.write(self._drop, key=part.key)
        return bool(whole)


def parts_to_schema_2(operations: "Operations") -> None:
    operations.create_table("parts", key("key"), key("place"), column("data", sa.LargeBinary))
