"""A fleet's part of a stored round: its cited state and its new ids."""

from functools import partial

import sqlalchemy as sa

from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import ROSTERS, STATE_LOG, rounds
from bitbandit_protocol.link.control import read_control
from bitbandit_protocol.link.rosters import Joiners
from bitbandit_serving.storage.database import matching
from bitbandit_serving.storage.outbox import Lane

_OLDEST_LOGGED = (
    sa.select(rounds.c.logged_at)
    .where(matching(rounds, "handle", "controller"), rounds.c.logged_at.is_not(None))
    .order_by(rounds.c.number)
    .limit(1)
)
_GENERATIONS = sa.select(rounds.c.generation).where(matching(rounds, "handle")).distinct()


def log_state(session: Session, controller: str, packed: bytes) -> int:
    """Returns its position in the log."""
    transaction, logged = session.transaction, session.stored.logged
    oldest = partial(
        transaction.value, _OLDEST_LOGGED, handle=session.handle, controller=controller
    )
    lane = Lane(controller, session.handle)
    logged[controller] = STATE_LOG.append(transaction, lane, packed, logged.get(controller), oldest)
    return logged[controller].position


def save_joiners(session: Session, record: Round) -> None:
    """A roster that begins again is the moment to forget those that no kept round has."""
    transaction, handle = session.transaction, session.handle
    for message in map(read_control, record.prelude[-2:]):
        if isinstance(message, Joiners):
            ROSTERS.add(transaction, message)
    if record.ids and record.ids.mark.generation == record.number:
        used = {generation for (generation,) in transaction.rows(_GENERATIONS, handle=handle)}
        used |= {c.roster.mark.generation for c in session.bandit.channels.values() if c.roster}
        ROSTERS.keep_only(transaction, handle, used.__contains__)
