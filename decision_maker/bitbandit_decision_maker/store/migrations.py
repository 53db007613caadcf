"""How each older schema of the decision maker's database becomes the next.

A migration spells out its own columns, since `tables.py` will move on without it.
"""

from typing import TYPE_CHECKING

from bitbandit_decision_maker.store.tables import TABLES
from bitbandit_serving.storage.schema import Schema

if TYPE_CHECKING:
    from alembic.operations import Operations


def _to_schema_2(operations: "Operations") -> None:
    # A retry is compared with the stored round itself.
    operations.drop_column("rounds", "request_digest")


SCHEMA = Schema("decision-maker", TABLES, [_to_schema_2])
