"""Rounds and their rewards on the decision maker's disk."""

import numpy as np
import sqlalchemy as sa

from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.round.record import Round, missing_round
from bitbandit_decision_maker.snapshot import table_document, table_from
from bitbandit_decision_maker.store.bandit_store import Session
from bitbandit_decision_maker.store.tables import OUTBOX, outcomes, rounds
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.reports import pack_rewards, unpack_rewards
from bitbandit_protocol.retention import FINISHED, PRUNED_AT_ONCE, UNFINISHED, KeptRound, prunable
from bitbandit_serving.storage import blobs
from bitbandit_serving.storage.database import Transaction, left_joined, matching, updating
from bitbandit_serving.storage.outbox import Lane

_SETTLED_AT_ONCE = 256
_KEYS = ("handle", "number")
_JOINED = left_joined(rounds, outcomes, _KEYS)
_ROUND = (
    sa.select(
        *rounds.c["controller", "setup_version", "cited_state", "agents", "frame", "decided_at"],
        rounds.c.codebook_frame,
        *outcomes.c["rewards", "due_at", "applied_default"],
    )
    .select_from(_JOINED)
    .where(matching(rounds, *_KEYS))
)
_BY_KEY = sa.select(rounds.c.number).where(matching(rounds, "handle", "idempotency_key"))
_FIRST_AFTER = (
    sa.select(rounds.c.number, rounds.c.settings_version)
    .where(matching(rounds, "handle"), rounds.c.number > sa.bindparam("number"))
    .order_by(rounds.c.number)
    .limit(1)
)
_INSERT = rounds.insert()
_UPDATE_OUTCOME, _INSERT_OUTCOME = updating(outcomes, _KEYS), outcomes.insert()
_DUE = (
    sa.select(outcomes.c.handle, outcomes.c.number)
    .where(outcomes.c.due_at <= sa.bindparam("now"))
    .order_by(outcomes.c.due_at)
    .limit(_SETTLED_AT_ONCE)
)
_WAITING = sa.select(sa.func.count()).where(
    outcomes.c.due_at.is_not(None), outcomes.c.handle + 0 == sa.bindparam("handle")
)
_OLDEST = (
    sa.select(rounds.c.number, rounds.c.decided_at, outcomes.c.number, outcomes.c.due_at)
    .select_from(_JOINED)
    .where(matching(rounds, "handle", "controller"), rounds.c.number <= sa.bindparam("through"))
    .order_by(rounds.c.number)
    .limit(PRUNED_AT_ONCE)
)
_DELETE = [table.delete().where(matching(table, *_KEYS)) for table in (rounds, outcomes)]
_FIRST_QUEUED = (
    sa.select(OUTBOX.table.c.round)
    .where(matching(OUTBOX.table, "handle", "peer"), OUTBOX.table.c.round > 0)
    .order_by(OUTBOX.table.c.id)
    .limit(1)
)


def add(session: Session, record: Round, idempotency_key: str | None) -> None:
    contexts = record.contexts
    agents = table_document(contexts.table) | {
        "contexts": blobs.narrowed(contexts.of_agent, len(contexts.table)),
        "actions": blobs.narrowed(record.actions, len(session.bandit.action_names)),
    }
    session.transaction.write(
        _INSERT,
        handle=session.handle,
        number=record.number,
        controller=record.setup.controller,
        setup_version=record.setup.version,
        settings_version=session.stored.settings_version,
        decided_at=record.decided_at,
        idempotency_key=idempotency_key,
        cited_state=record.cited_state,
        codebook_frame=record.codebook_frame,
        frame=record.frame,
        agents=blobs.pack(agents),
    )


def load(session: Session, number: int) -> Round:
    if (row := session.transaction.row(_ROUND, handle=session.handle, number=number)) is None:
        raise missing_round(number, session.bandit.rounds)
    controller, version, state, blob, frame, decided_at, codebook, rewards, due_at, default = row
    agents = blobs.unpack(blob)
    contexts = Contexts(table_from(agents), agents["contexts"].astype(np.int32))
    setup, actions = session.setup(controller, version), agents["actions"].astype(np.int32)
    record = Round(number, setup, state, contexts, actions, frame, decided_at, codebook)
    if rewards is not None:
        record.rewards = unpack_rewards(rewards, record.agents)
        record.due_at, record.settled, record.applied_default = due_at, due_at is None, default
    return record


def first_after(session: Session, number: int) -> tuple[int, ...] | None:
    """The next kept round's number, and the version of the settings that it was played under."""
    return session.transaction.row(_FIRST_AFTER, handle=session.handle, number=number)


def earlier_try(session: Session, idempotency_key: str, request: RoundRequest) -> Round | None:
    number = session.transaction.value(
        _BY_KEY, handle=session.handle, idempotency_key=idempotency_key
    )
    if number is None:
        return None
    if not (record := load(session, number)).request.asks_the_same_as(request):
        raise Invalid(f"this Idempotency-Key was used for round {number}, with another body")
    return record


def save_outcome(session: Session, record: Round) -> None:
    assert record.rewards is not None
    counted = record.counted_rewards()
    session.transaction.put(
        _UPDATE_OUTCOME,
        _INSERT_OUTCOME,
        handle=session.handle,
        number=record.number,
        due_at=record.due_at,
        applied_default=record.applied_default,
        reward_count=len(counted),
        reward_sum=float(counted.sum()),
        rewards=pack_rewards(record.rewards),
    )


def due(transaction: Transaction, now: float) -> list[tuple[int, int]]:
    """Handles and numbers of the rounds whose wait is over."""
    return [(handle, number) for handle, number in transaction.rows(_DUE, now=now)]


def waiting(session: Session) -> int:
    return int(session.transaction.value(_WAITING, handle=session.handle))


def prune(session: Session, lane: Lane, now: float) -> None:
    """Drop a controller's oldest rounds past `keep_rounds`, up to one that is not finished with."""
    transaction, settings = session.transaction, session.bandit.settings
    if (through := session.bandit.rounds - settings.keep_rounds) < 1:
        return
    if undelivered := transaction.value(_FIRST_QUEUED, **lane._asdict()):
        through = min(through, undelivered - 1)
    # Word of a fetch comes half a wait after it, so an unheard-of round gets time for that too.
    wait_seconds = 1.5 * settings.reward_wait_seconds
    oldest = (
        KeptRound(number, UNFINISHED if due_at else FINISHED if heard else at + wait_seconds)
        for number, at, heard, due_at in transaction.rows(
            _OLDEST, handle=lane.handle, controller=lane.peer, through=through
        )
    )
    for number in prunable(oldest, through, now):
        for statement in _DELETE:
            transaction.write(statement, handle=lane.handle, number=number)
