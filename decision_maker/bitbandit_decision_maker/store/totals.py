"""Totals that are read straight from the tables, with no bandit loaded."""

import sqlalchemy as sa
from pydantic_core import from_json

from bitbandit_decision_maker.round.ledger import Ledger
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.snapshot import meter_from, progress_from
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import OUTBOX, bandits, channels, outcomes, rounds
from bitbandit_serving.storage.database import Transaction, filtering, matching

_PROGRESS = sa.select(bandits.c.name, bandits.c.progress)
_METERS = sa.select(bandits.c.name, channels.c.controller, channels.c.document).join(
    channels, channels.c.handle == bandits.c.handle
)
_FIRST_KEPT = sa.select(sa.func.min(rounds.c.number)).where(matching(rounds, "handle"))
_REWARDS = sa.select(
    sa.func.sum(outcomes.c.reward_sum), sa.func.sum(outcomes.c.reward_count)
).where(
    matching(outcomes, "handle"),
    outcomes.c.number.between(sa.bindparam("first"), sa.bindparam("last")),
    outcomes.c.due_at.is_(None),
)
_WAITING_REWARDS = sa.select(
    sa.func.sum(outcomes.c.reward_sum), sa.func.sum(outcomes.c.reward_count)
).where(outcomes.c.due_at.is_not(None), filtering(outcomes, "handle"))
_UNSENT = (
    sa.select(OUTBOX.table.c.peer, sa.func.count(OUTBOX.table.c.round.distinct()))
    .where(matching(OUTBOX.table, "handle"), OUTBOX.table.c.round > 0)
    .group_by(OUTBOX.table.c.peer)
)


def ledgers(transaction: Transaction) -> list[tuple[str, int, Ledger]]:
    """Each bandit's name, rounds played and ledger."""
    return [(name, *progress_from(from_json(saved))) for name, saved in transaction.rows(_PROGRESS)]


def meters(transaction: Transaction) -> list[tuple[str, str, Meter]]:
    """Each channel's bandit, controller and meter."""
    rows = transaction.rows(_METERS)
    return [(name, peer, meter_from(from_json(saved))) for name, peer, saved in rows]


def first_kept_round(session: Session) -> int:
    return int(session.transaction.value(_FIRST_KEPT, handle=session.handle) or 1)


def mean_reward(session: Session, first: int, last: int) -> float | None:
    """Over the settled rounds from `first` through `last`."""
    span = {"handle": session.handle, "first": first, "last": last}
    ((total, count),) = session.transaction.rows(_REWARDS, **span)
    return total / int(count) if count else None


def settled_mean_reward(session: Session) -> float | None:
    """A round that still waits may have only its successes, so it is left out."""
    ((total, count),) = session.transaction.rows(_WAITING_REWARDS, handle=session.handle)
    ledger = session.bandit.ledger
    count = ledger.rewards_counted - int(count or 0)
    return (ledger.reward_sum - (total or 0)) / count if count > 0 else None


def unsent_rounds(session: Session) -> dict[str, int]:
    """By controller."""
    return dict(session.transaction.rows(_UNSENT, handle=session.handle))
