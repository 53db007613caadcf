"""How each older schema of the controller's database becomes the next.

A migration spells out its own columns, since `tables.py` will move on without it.
"""

from bitbandit_controller.store.tables import TABLES
from bitbandit_serving.storage.schema import Schema

SCHEMA = Schema("controller", TABLES, [])
