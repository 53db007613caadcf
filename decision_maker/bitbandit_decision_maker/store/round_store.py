"""Rounds and their rewards on the decision maker's disk."""

import zlib
from collections.abc import Iterator
from functools import cache

import numpy as np
import sqlalchemy as sa

from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.request.exclusions import Exclusions
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_decision_maker.round.outcome import Outcome
from bitbandit_decision_maker.round.record import Round, missing_round
from bitbandit_decision_maker.snapshot import (
    contexts_from,
    marks_document,
    restore_marks,
    table_document,
)
from bitbandit_decision_maker.store import fleet_store
from bitbandit_decision_maker.store.session import Session, configuration
from bitbandit_decision_maker.store.tables import (
    OUTBOX,
    STATE_LOG,
    outcomes,
    rounds,
    staged,
    withdrawn,
)
from bitbandit_protocol.codes.bits import joined, split
from bitbandit_protocol.codes.reward_values import pack_rewards, unpack_rewards
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_QUEUED
from bitbandit_protocol.payloads.decoding import unpack_state
from bitbandit_protocol.payloads.shared_round import State
from bitbandit_protocol.retention import FINISHED, PRUNED_AT_ONCE, UNFINISHED, KeptRound, prunable
from bitbandit_protocol.roster import RoundIds, unpack_slots
from bitbandit_serving.storage import blobs
from bitbandit_serving.storage.database import (
    Transaction,
    filtering,
    left_joined,
    matching,
    updating,
)
from bitbandit_serving.storage.outbox import Lane

_SETTLED_AT_ONCE = 16
_KEYS = ("handle", "number")
_JOINED = left_joined(rounds, outcomes, _KEYS)
_IS_WITHDRAWN = sa.exists().where(*(withdrawn.c[name] == rounds.c[name] for name in _KEYS))
_OF_CHANNEL = matching(rounds, "handle", "controller") & (
    rounds.c.number <= sa.bindparam("through")
)
_ROUND = (
    sa.select(
        *rounds.c["controller", "setup_version", "cited_state", "agents", "frame", "decided_at"],
        *rounds.c["codebook_frame", "prelude", "ids", "logged_at", "settings_version"],
        *outcomes.c["rewards", "due_at", "applied_default", "marks"],
        _IS_WITHDRAWN,
    )
    .select_from(_JOINED)
    .where(matching(rounds, *_KEYS))
)
_BY_KEY = sa.union_all(
    *(
        sa.select(rounds.c.number).where(
            matching(rounds, "handle"), rounds.c.idempotency_key == sa.bindparam(spelling)
        )
        for spelling in ("key", "quoted")
    )
)
_FIRST_AFTER = (
    sa.select(rounds.c.number, rounds.c.settings_version)
    .where(matching(rounds, "handle"), rounds.c.number > sa.bindparam("number"))
    .order_by(rounds.c.number)
    .limit(1)
)
_FRAMES_AFTER = (
    sa.select(rounds.c.number, rounds.c.frame)
    .where(matching(rounds, "handle", "controller"), rounds.c.number > sa.bindparam("after"))
    .order_by(rounds.c.number.desc())
    .limit(sa.bindparam("most"))
)
_INSERT = rounds.insert()
_IS_DUE = outcomes.c.due_at <= sa.bindparam("now")
_DUE_HANDLES = sa.select(outcomes.c.handle).where(_IS_DUE).distinct()
_DUE = (
    sa.select(outcomes.c.number)
    .where(_IS_DUE, filtering(outcomes, "handle"))
    .order_by(outcomes.c.due_at)
    .limit(_SETTLED_AT_ONCE)
)
_ENDS_LATER = (outcomes.c.due_at > sa.bindparam("latest")) & filtering(outcomes, "handle")
_TOO_LONG = sa.select(outcomes.c.number).where(_ENDS_LATER).limit(1)
_SHORTEN = outcomes.update().where(_ENDS_LATER).values(due_at=sa.bindparam("latest"))
_UNLEARNED = (
    sa.select(rounds.c.number)
    .select_from(_JOINED)
    .where(matching(rounds, "handle"), outcomes.c.applied_default.is_(None))
    .where(sa.func.coalesce(outcomes.c.complete, 0) == 0)
)
_LAST_STANDING = (
    sa.select(rounds.c.number, rounds.c.frame)
    .select_from(_JOINED)
    .where(_OF_CHANNEL, ~_IS_WITHDRAWN)
    .order_by(rounds.c.number.desc())
    .limit(1)
)
_LAST_HEARD_OF = _LAST_STANDING.where(outcomes.c.number.is_not(None))
_WITHDRAW = withdrawn.insert().from_select(
    _KEYS,
    sa.select(*rounds.c[_KEYS]).where(
        _OF_CHANNEL, rounds.c.number >= sa.bindparam("first"), ~_IS_WITHDRAWN
    ),
)
_SINCE = (
    sa.select(rounds.c.number)
    .select_from(_JOINED)
    .where(matching(rounds, "handle"))
    .where((rounds.c.number > sa.bindparam("number")) | outcomes.c.due_at.is_not(None))
    .order_by(rounds.c.number)
)
_FREE_KEY = updating(rounds, _KEYS, "idempotency_key")
_WAITING = sa.select(sa.func.count()).where(
    outcomes.c.due_at.is_not(None), filtering(outcomes, "handle")
)
_OLDEST = (
    sa.select(rounds.c.number, outcomes.c.due_at, outcomes.c.complete, _IS_WITHDRAWN)
    .select_from(_JOINED)
    .where(_OF_CHANNEL)
    .order_by(rounds.c.number)
    .limit(PRUNED_AT_ONCE)
)
_DELETE = [
    table.delete().where(matching(table, *_KEYS)) for table in (rounds, outcomes, withdrawn, staged)
]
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
        "positions": blobs.narrowed(record.actions, len(record.setup.actions)),
        "was_restricted": record.was_restricted,
    }
    if exclusions := record.exclusions:
        agents |= {"excluded": exclusions.lists, "list_of_agent": exclusions.of_agent}
    state, logged_at = (cited := record.cited_state()).packed, None
    if cited.fleet:
        state, logged_at = b"", fleet_store.log_state(session, record.setup.controller, state)
    if record.ids:
        fleet_store.save_joiners(session, record)
    session.transaction.write(
        _INSERT,
        handle=session.handle,
        number=record.number,
        controller=record.setup.controller,
        setup_version=record.setup.version,
        settings_version=session.stored.settings_version,
        decided_at=record.decided_at,
        idempotency_key=idempotency_key,
        cited_state=state,
        logged_at=logged_at,
        prelude=joined(record.prelude) or None,
        ids=record.ids and record.ids.packed,
        generation=record.ids and record.ids.mark.generation,
        codebook_frame=record.codebook_frame,
        frame=record.frame,
        agents=blobs.pack(agents),
    )


def load(session: Session, number: int) -> Round:
    if (row := session.transaction.row(_ROUND, handle=session.handle, number=number)) is None:
        raise missing_round(number, session.bandit.rounds)
    controller, version, state, blob, frame, decided_at, codebook, prelude, ids, *rest = row
    logged_at, settings_version, rewards, due_at, default, marks, gone = rest
    agents = blobs.unpack(blob)
    contexts = contexts_from(agents)
    setup = session.setup(controller, version)
    if "positions" in agents:
        actions = agents["positions"].astype(np.int32)
    else:
        # Release 0.1.0 stored each action's place among all that the bandit had ever had.
        names = configuration(session.transaction, session.handle, settings_version)["action_names"]
        actions = places_of(names, setup.actions).take(agents["actions"])

    def cited_state() -> State:
        lane = Lane(controller, session.handle)
        return unpack_state(setup, state or STATE_LOG.read(session.transaction, lane, logged_at))

    record = Round(
        number, setup, cache(cited_state), contexts, actions, frame, decided_at, codebook
    )
    record.withdrawn, record.prelude = bool(gone), split(prelude) if prelude else ()
    record.was_restricted = agents.get("was_restricted", False)
    if "excluded" in agents:
        record.exclusions = Exclusions(
            list(map(tuple, agents["excluded"])), agents["list_of_agent"]
        )
    if ids:
        mark, slots = unpack_slots(ids)
        record.ids = RoundIds(session.roster(controller, mark), mark, slots)
    if rewards is not None:
        record.due_at, record.settled = due_at, due_at is None
        record.outcome = Outcome.of(unpack_rewards(rewards, record.agents), record.settled, default)
        if marks:
            restore_marks(record.outcome, blobs.unpack(zlib.decompress(marks)))
    return record


def first_after(session: Session, number: int) -> tuple[int, ...] | None:
    """The next kept round's number, and the version of the settings that it was played under."""
    return session.transaction.row(_FIRST_AFTER, handle=session.handle, number=number)


def earlier_try(session: Session, idempotency_key: str, request: RoundRequest) -> Round | None:
    # The first release stored a quoted key with its quotes.
    spellings = {"key": idempotency_key, "quoted": f'"{idempotency_key}"'}
    number = session.transaction.value(_BY_KEY, handle=session.handle, **spellings)
    if number is None:
        return None
    record, understood = load(session, number), session.bandit.understood
    if not understood(record.request).asks_the_same_as(understood(request)):
        raise Invalid(f"this Idempotency-Key was used for round {number}, with another body")
    return record


def save_outcome(session: Session, record: Round) -> None:
    outcome, marks = record.outcome, None
    assert outcome
    if record.setup.controller_ends_wait:
        marks = zlib.compress(blobs.pack(marks_document(outcome)), 1)
    counted = outcome.counted
    session.transaction.put(
        outcomes,
        handle=session.handle,
        number=record.number,
        due_at=record.due_at,
        applied_default=outcome.default,
        reward_count=counted.count,
        reward_sum=counted.sum,
        marks=marks,
        rewards=pack_rewards(outcome.rewards),
        complete=int(outcome.given.count == record.agents),
    )


def free_key(session: Session, number: int) -> None:
    session.transaction.write(_FREE_KEY, handle=session.handle, number=number, idempotency_key=None)


def last_standing(
    session: Session, controller: str, through: int, heard_of: bool = False
) -> tuple[int, bytes | None]:
    """The number and frame of a controller's last round that is not withdrawn, or 0 and None."""
    statement = _LAST_HEARD_OF if heard_of else _LAST_STANDING
    place = {"handle": session.handle, "controller": controller, "through": through}
    number, frame = session.transaction.row(statement, **place) or (0, None)
    return number, frame


def frames_after(
    session: Session, controller: str, after: int, most: int
) -> list[tuple[int, bytes]]:
    """The numbers and frames of a controller's rounds, latest first."""
    place = {"handle": session.handle, "controller": controller}
    return session.transaction.rows(_FRAMES_AFTER, **place, after=after, most=most)


def withdraw(session: Session, controller: str, first: int, last: int) -> None:
    place = {"handle": session.handle, "controller": controller}
    session.transaction.write(_WITHDRAW, **place, first=first, through=last)


def unlearned(session: Session) -> Iterator[ContextTable]:
    """The contexts of each kept round that has rewards still to give the learner."""
    for (number,) in session.transaction.rows(_UNLEARNED, handle=session.handle):
        yield load(session, number).contexts.table


def since(session: Session, number: int) -> Iterator[Round]:
    """The kept rounds after this one, and earlier ones that wait for rewards."""
    for (each,) in session.transaction.rows(_SINCE, handle=session.handle, number=number):
        yield load(session, each)


def due_handles(transaction: Transaction, now: float) -> list[int]:
    return [handle for (handle,) in transaction.rows(_DUE_HANDLES, now=now)]


def due(session: Session, now: float) -> list[int]:
    """The first few rounds whose wait is over."""
    return [number for (number,) in session.transaction.rows(_DUE, handle=session.handle, now=now)]


def shorten_waits(session: Session, now: float) -> None:
    """A wait that began while the clock was fast ends no later than one that begins now."""
    place = {"handle": session.handle, "latest": now + session.bandit.settings.reward_wait_seconds}
    if session.transaction.rows(_TOO_LONG, **place):
        session.transaction.write(_SHORTEN, **place)


def waiting(session: Session) -> int:
    return int(session.transaction.value(_WAITING, handle=session.handle))


def prune(session: Session, lane: Lane, now: float) -> None:
    """Drop a controller's oldest rounds past `keep_rounds`, up to one that may yet be rewarded."""
    transaction, settings = session.transaction, session.bandit.settings
    if (through := session.bandit.rounds - settings.keep_rounds) < 1:
        return
    if undelivered := transaction.value(_FIRST_QUEUED, **lane._asdict()):
        through = min(through, undelivered - 1)
    channel = session.bandit.channels[lane.peer]
    closed_through, pushed = channel.closed_through, not channel.setup.external
    if not pushed:
        # Reports may never be collected, and then word that rounds are closed never comes.
        closed_through = max(closed_through, through - MAX_QUEUED)
    rows = transaction.rows(_OLDEST, handle=lane.handle, controller=lane.peer, through=through)
    oldest = (
        KeptRound(
            number,
            FINISHED
            if not due_at and (complete or number <= closed_through or (gone and pushed))
            else UNFINISHED,
        )
        for number, due_at, complete, gone in rows
    )
    for number in prunable(oldest, through, now):
        for statement in _DELETE:
            transaction.write(statement, handle=lane.handle, number=number)
