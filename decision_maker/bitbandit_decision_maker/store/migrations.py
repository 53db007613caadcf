"""How each older schema of the decision maker's database becomes the next.

A migration spells out its own columns, since `tables.py` will move on without it.
"""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from bitbandit_decision_maker.store.tables import TABLES
from bitbandit_serving.storage.database import column, key
from bitbandit_serving.storage.outbox import outbox_to_schema_2
from bitbandit_serving.storage.part_store import parts_to_schema_2
from bitbandit_serving.storage.roster_store import rosters_to_schema_2
from bitbandit_serving.storage.schema import Schema
from bitbandit_serving.storage.state_log import state_log_to_schema_2

if TYPE_CHECKING:
    from alembic.operations import Operations


def _to_schema_2(operations: "Operations") -> None:
    # A retry is compared with the stored round itself.
    operations.drop_column("rounds", "request_digest")
    outbox_to_schema_2(operations)
    rosters_to_schema_2(operations)
    parts_to_schema_2(operations)
    state_log_to_schema_2(operations)
    operations.add_column(
        "outcomes", sa.Column("complete", sa.Integer, nullable=False, server_default="0")
    )
    operations.add_column("outcomes", sa.Column("marks", sa.LargeBinary))
    operations.add_column("rounds", sa.Column("logged_at", sa.BigInteger))
    operations.add_column("rounds", sa.Column("prelude", sa.LargeBinary))
    operations.create_table(
        "sites",
        key("name", sa.Text),
        column("url", sa.Text, nullable=True),
        column("salt", sa.LargeBinary, nullable=True),
    )
    operations.create_table("withdrawn", key("handle"), key("number"))
    operations.execute(
        "INSERT INTO withdrawn SELECT handle, number FROM rounds WHERE EXISTS "
        "(SELECT 1 FROM refused WHERE refused.handle = rounds.handle AND round = number)"
    )
    operations.create_table(
        "staged",
        key("handle"),
        key("number"),
        key("start"),
        column("stop"),
        column("part", sa.LargeBinary),
    )


SCHEMA = Schema("decision-maker", TABLES, [_to_schema_2])
