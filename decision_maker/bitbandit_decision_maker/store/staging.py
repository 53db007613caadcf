"""The parts of a split report, until their commit comes."""

import sqlalchemy as sa

from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import (
    staged,
)
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.limits import MAX_AGENTS
from bitbandit_protocol.link.reports import Report, rewards_in
from bitbandit_serving.storage.database import matching

_KEYS = ("handle", "number")
_STAGE = staged.insert()
_UNSTAGE = staged.delete().where(
    matching(staged, *_KEYS),
    staged.c.start < sa.bindparam("stop"),
    staged.c.stop > sa.bindparam("start"),
)
_STAGED = sa.select(staged.c.part).where(matching(staged, *_KEYS))


def stage(session: Session, record: Round, part: Report) -> None:
    """A call's parts come in order. Whatever an earlier call left is cleared by its commit."""
    span = part.said(record).span
    place = {
        "handle": session.handle,
        "number": record.number,
        "start": span.start,
        "stop": span.stop,
    }
    session.transaction.write(_UNSTAGE, **place)
    session.transaction.write(_STAGE, **place, part=part.data)


def staged_rewards(session: Session, record: Round) -> Floats:
    parts = session.transaction.rows(_STAGED, handle=session.handle, number=record.number)
    return rewards_in(record, (Report.read(part) for (part,) in parts))


def unstage(session: Session, number: int) -> None:
    session.transaction.write(
        _UNSTAGE, handle=session.handle, number=number, start=0, stop=MAX_AGENTS
    )
