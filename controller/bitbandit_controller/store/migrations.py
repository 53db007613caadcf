"""How each older schema of the controller's database becomes the next.

A migration spells out its own columns, since `tables.py` will move on without it.
"""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from bitbandit_controller.store.tables import TABLES
from bitbandit_serving.storage.outbox import outbox_to_schema_2
from bitbandit_serving.storage.schema import Schema

if TYPE_CHECKING:
    from alembic.operations import Operations


def _to_schema_2(operations: "Operations") -> None:
    outbox_to_schema_2(operations)
    operations.add_column(
        "bandits", sa.Column("untold", sa.BigInteger, nullable=False, server_default="0")
    )
    operations.add_column("bandits", sa.Column("nonces", sa.LargeBinary))


SCHEMA = Schema("controller", TABLES, [_to_schema_2])
