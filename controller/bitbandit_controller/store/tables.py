"""The controller's database as it is today. `migrations.py` brings older ones to this."""

import sqlalchemy as sa

from bitbandit_serving.storage.database import column, key
from bitbandit_serving.storage.outbox import Outbox

TABLES = sa.MetaData()

# A retired bandit keeps its row, so that a late copy of its set-up cannot bring it back.
bandits = sa.Table(
    "bandits",
    TABLES,
    key("handle"),
    column("name", sa.Text, index=True),
    column("token"),
    column("retired", sa.Integer),
    column("pruned_through"),
    # Rounds pruned since the decision maker was last told that they are closed.
    column("untold", server_default="0"),
    # Of the latest resume frames, eight bytes each.
    column("nonces", sa.LargeBinary, nullable=True),
)
setups = sa.Table("setups", TABLES, key("handle"), key("version"), column("frame", sa.LargeBinary))
states = sa.Table(
    "states",
    TABLES,
    key("handle"),
    key("number"),
    column("setup_version"),
    column("packed", sa.LargeBinary),
)
rounds = sa.Table(
    "rounds",
    TABLES,
    key("handle"),
    key("number"),
    column("setup_version"),
    column("received_at", sa.Double),
    column("frame", sa.LargeBinary),
    column("actions", sa.LargeBinary),
)
# A round has a row here once it is fetched or rewarded. `notice_at` is when to report the fetch.
outcomes = sa.Table(
    "outcomes",
    TABLES,
    key("handle"),
    key("number"),
    column("touched_at", sa.Double),
    column("notice_at", sa.Double, nullable=True, index=True),
    column("complete", sa.Integer),
    column("rewards", sa.LargeBinary, nullable=True),
)
OUTBOX = Outbox(TABLES)
