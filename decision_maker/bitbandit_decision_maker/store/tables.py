"""The decision maker's database as it is today. `migrations.py` brings older ones to this."""

import sqlalchemy as sa

from bitbandit_serving.storage.database import column, key
from bitbandit_serving.storage.outbox import Outbox
from bitbandit_serving.storage.part_store import PartStore
from bitbandit_serving.storage.roster_store import RosterStore
from bitbandit_serving.storage.state_log import StateLog

TABLES = sa.MetaData()

# One row: the last handle and token given out. Neither is ever given twice.
issued = sa.Table("issued", TABLES, key("id"), column("handle"), column("token"))
sa.event.listen(issued, "after_create", sa.DDL("INSERT INTO issued VALUES (1, -1, 0)"))  # type: ignore[no-untyped-call]

# `version` rises with every change, and each change is conditional on it.
bandits = sa.Table(
    "bandits",
    TABLES,
    key("handle"),
    column("name", sa.Text, unique=True),
    column("version"),
    column("settings_version"),
    column("progress", sa.LargeBinary),
)
settings = sa.Table(
    "settings", TABLES, key("handle"), key("version"), column("document", sa.LargeBinary)
)
setups = sa.Table(
    "setups",
    TABLES,
    key("handle"),
    key("controller", sa.Text),
    key("version"),
    column("frame", sa.LargeBinary),
)
channels = sa.Table(
    "channels",
    TABLES,
    key("handle"),
    key("controller", sa.Text),
    column("setup_version"),
    column("state_number"),
    column("state", sa.LargeBinary),
    column("encoder_memory", sa.LargeBinary),
    column("document", sa.LargeBinary),
)
# The learner is its latest snapshot and the evidence since. `position` orders the entries.
journal = sa.Table(
    "journal",
    TABLES,
    key("handle"),
    key("position"),
    column("is_snapshot", sa.Integer),
    column("blob", sa.LargeBinary),
)
rounds = sa.Table(
    "rounds",
    TABLES,
    key("handle"),
    key("number"),
    column("controller", sa.Text),
    column("setup_version"),
    column("settings_version"),
    column("decided_at", sa.Double),
    column("idempotency_key", sa.Text, nullable=True),
    column("cited_state", sa.LargeBinary),
    column("codebook_frame", sa.LargeBinary, nullable=True),
    column("frame", sa.LargeBinary),
    column("agents", sa.LargeBinary),
    # With ids: which slots of which roster its agents have, and that roster's generation.
    column("ids", sa.LargeBinary, nullable=True),
    column("generation", nullable=True),
    # A fleet's cited state is at this position in the state log, and `cited_state` is empty.
    column("logged_at", nullable=True),
    column("prelude", sa.LargeBinary, nullable=True),
    sa.Index("rounds_by_controller", "handle", "controller", "number"),
)
_HAS_KEY = rounds.c.idempotency_key.is_not(None)
sa.Index(
    "rounds_by_key",
    rounds.c.handle,
    rounds.c.idempotency_key,
    unique=True,
    sqlite_where=_HAS_KEY,
    postgresql_where=_HAS_KEY,
)
# A round has a row here from the first word that it was fetched. `due_at` is null once it settles.
outcomes = sa.Table(
    "outcomes",
    TABLES,
    key("handle"),
    key("number"),
    column("due_at", sa.Double, nullable=True),
    column("applied_default", sa.Double, nullable=True),
    column("reward_count"),
    column("reward_sum", sa.Double),
    column("rewards", sa.LargeBinary),
    column("complete", sa.Integer, server_default="0"),
    # Given if its agents did not all wait together, or their rewards were rounded.
    column("marks", sa.LargeBinary, nullable=True),
)
_WAITING = outcomes.c.due_at.is_not(None)
sa.Index(
    "outcomes_waiting",
    outcomes.c.due_at,
    outcomes.c.handle,
    sqlite_where=_WAITING,
    postgresql_where=_WAITING,
)
# Rounds that their controller refused for good, or dropped when the ends' histories differed.
withdrawn = sa.Table("withdrawn", TABLES, key("handle"), key("number"))
# The parts of a split report, until its commit comes. `start` is a part's first agent.
staged = sa.Table(
    "staged",
    TABLES,
    key("handle"),
    key("number"),
    key("start"),
    column("stop"),
    column("part", sa.LargeBinary),
)
# Digests of the logs that a bandit has learned from.
imports = sa.Table("imports", TABLES, key("handle"), key("digest", sa.Text), column("row_count"))
# Sites that were added while running. A removed one has no salt, and its queue is then dropped.
sites = sa.Table(
    "sites",
    TABLES,
    key("name", sa.Text),
    column("url", sa.Text, nullable=True),
    column("salt", sa.LargeBinary, nullable=True),
)
# Each replica's socket counts, so that any of them can give the sum.
replicas = sa.Table("replicas", TABLES, key("replica", sa.Text), column("traffic", sa.LargeBinary))
# Only in a file that `LocalBandit` saved: what its controller held, by round.
in_process = sa.Table("in_process", sa.MetaData(), key("number"), column("blob", sa.LargeBinary))
OUTBOX, ROSTERS, STATE_LOG = Outbox(TABLES), RosterStore(TABLES), StateLog(TABLES)
PARTS = PartStore(TABLES)
BANDIT_TABLES = (
    bandits,
    settings,
    setups,
    channels,
    journal,
    rounds,
    outcomes,
    withdrawn,
    staged,
    imports,
    ROSTERS.table,
    STATE_LOG.table,
)
