"""How each older schema of the controller's database becomes the next.

A migration spells out its own columns, since `tables.py` will move on without it.
"""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from bitbandit_controller.store.tables import TABLES
from bitbandit_serving.storage.database import column, key
from bitbandit_serving.storage.outbox import outbox_to_schema_2
from bitbandit_serving.storage.part_store import parts_to_schema_2
from bitbandit_serving.storage.roster_store import rosters_to_schema_2
from bitbandit_serving.storage.schema import Schema
from bitbandit_serving.storage.state_log import state_log_to_schema_2

if TYPE_CHECKING:
    from alembic.operations import Operations


def _to_schema_2(operations: "Operations") -> None:
    outbox_to_schema_2(operations)
    rosters_to_schema_2(operations)
    parts_to_schema_2(operations)
    state_log_to_schema_2(operations)
    operations.add_column(
        "bandits", sa.Column("untold", sa.BigInteger, nullable=False, server_default="0")
    )
    operations.add_column("bandits", sa.Column("nonces", sa.LargeBinary))
    operations.add_column(
        "rounds", sa.Column("waited_seconds", sa.Double, nullable=False, server_default="0")
    )
    operations.add_column("outcomes", sa.Column("spending", sa.LargeBinary))
    operations.add_column("states", sa.Column("logged_at", sa.BigInteger))
    operations.create_table(
        "members", key("handle"), key("number"), column("frame", sa.LargeBinary)
    )
    operations.create_table(
        "departures",
        key("handle"),
        key("id", sa.Text),
        column("number"),
        column("action", sa.Text),
        column("decided_at", sa.Double),
    )


SCHEMA = Schema("controller", TABLES, [_to_schema_2])
