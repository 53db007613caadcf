"""The controller's database as it is today. `migrations.py` brings older ones to this."""

import sqlalchemy as sa

from bitbandit_serving.storage.database import column, key
from bitbandit_serving.storage.outbox import Outbox
from bitbandit_serving.storage.part_store import PartStore
from bitbandit_serving.storage.roster_store import RosterStore
from bitbandit_serving.storage.state_log import StateLog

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
    # A fleet's state is at this position in the state log, and `packed` is empty.
    column("logged_at", nullable=True),
)
rounds = sa.Table(
    "rounds",
    TABLES,
    key("handle"),
    key("number"),
    column("setup_version"),
    column("received_at", sa.Double),
    # How long its frame had waited at the decision maker.
    column("waited_seconds", sa.Double, server_default="0"),
    column("frame", sa.LargeBinary),
    column("actions", sa.LargeBinary),
    # With ids: which slots of which roster its agents have, and that roster's generation.
    column("ids", sa.LargeBinary, nullable=True),
    column("generation", nullable=True),
)
# Members frames that wait for their round's frame.
members = sa.Table("members", TABLES, key("handle"), key("number"), column("frame", sa.LargeBinary))
# The last action of each id that is not in the latest round.
departures = sa.Table(
    "departures",
    TABLES,
    key("handle"),
    key("id", sa.Text),
    column("number"),
    column("action", sa.Text),
    column("decided_at", sa.Double),
)
# A round has a row here once it is fetched or rewarded. `notice_at` is when its wait ends.
outcomes = sa.Table(
    "outcomes",
    TABLES,
    key("handle"),
    key("number"),
    column("touched_at", sa.Double),
    column("notice_at", sa.Double, nullable=True, index=True),
    column("complete", sa.Integer),
    column("rewards", sa.LargeBinary, nullable=True),
    column("spending", sa.LargeBinary, nullable=True),
)
OUTBOX, ROSTERS, STATE_LOG = Outbox(TABLES), RosterStore(TABLES), StateLog(TABLES)
PARTS = PartStore(TABLES)
BANDIT_TABLES = (
    setups,
    states,
    rounds,
    outcomes,
    members,
    departures,
    ROSTERS.table,
    STATE_LOG.table,
)
