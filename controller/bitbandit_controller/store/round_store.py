"""Rounds and their rewards on the controller's disk."""

import struct
from typing import Any, NamedTuple

import sqlalchemy as sa

from bitbandit_controller.served_round import ServedRound, Spending
from bitbandit_controller.store.holdings import Registered, StoredHoldings
from bitbandit_controller.store.registry import WAY_OUT
from bitbandit_controller.store.tables import OUTBOX, bandits, outcomes, rounds
from bitbandit_protocol.codes.bits import joined, split
from bitbandit_protocol.codes.reward_values import pack_rewards, unpack_rewards
from bitbandit_protocol.errors import Pruned, Unknown
from bitbandit_protocol.link.budgeted import Totals
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.retention import FINISHED, PRUNED_AT_ONCE, UNFINISHED, KeptRound, prunable
from bitbandit_protocol.rewards import missing_count
from bitbandit_protocol.roster import RoundIds, unpack_slots
from bitbandit_serving.storage import blobs
from bitbandit_serving.storage.database import (
    Transaction,
    filtering,
    left_joined,
    matching,
    updating,
)

_FEWEST_CLOSED_AT_ONCE = 8
_SPENT = struct.Struct(">QQd")
_KEYS = ("handle", "number")
_JOINED = left_joined(rounds, outcomes, _KEYS)
_ROUND = (
    sa.select(
        *(rounds.c.setup_version, rounds.c.frame, rounds.c.actions),
        *(rounds.c.ids, rounds.c.received_at - rounds.c.waited_seconds),
        *outcomes.c["touched_at", "notice_at", "spending", "rewards"],
    )
    .select_from(_JOINED)
    .where(matching(rounds, *_KEYS))
)
_INSERT = rounds.insert()
_UPDATE_REWARDS = updating(outcomes, _KEYS, "complete", "rewards")
_IS_DUE = outcomes.c.notice_at <= sa.bindparam("now")
_DUE_HANDLES = sa.select(outcomes.c.handle).where(_IS_DUE).distinct()
_DUE = sa.select(outcomes.c.number).where(_IS_DUE, filtering(outcomes, "handle"))
_ENDS_LATER = (outcomes.c.notice_at > sa.bindparam("latest")) & filtering(outcomes, "handle")
_TOO_LONG = sa.select(outcomes.c.number).where(_ENDS_LATER).limit(1)
_SHORTEN = outcomes.update().where(_ENDS_LATER).values(notice_at=sa.bindparam("latest"))
_QUEUED = sa.exists().where(
    OUTBOX.table.c.handle == rounds.c.handle, OUTBOX.table.c.round == rounds.c.number
)
_OLDEST = (
    sa.select(
        rounds.c.number,
        sa.func.coalesce(outcomes.c.touched_at, rounds.c.received_at),
        outcomes.c.complete,
        outcomes.c.notice_at.is_not(None) | _QUEUED,
    )
    .select_from(_JOINED)
    .where(matching(rounds, "handle"), rounds.c.number <= sa.bindparam("through"))
    .order_by(rounds.c.number)
    .limit(PRUNED_AT_ONCE)
)
_PRUNE = [
    each.delete().where(matching(each, "handle"), each.c.number <= sa.bindparam("through"))
    for each in (rounds, outcomes)
]
_MARK_PRUNED = updating(bandits, ("handle",), "pruned_through", "untold")


def refuse_if_pruned(held: Registered, number: int) -> None:
    if 1 <= number <= held.pruned_through:
        raise Pruned(f"round {number} is older than keep_rounds, and was pruned")


def refuse_if_overtaken(holdings: StoredHoldings, shared: SharedRound) -> None:
    """Later rounds from another start of the decision maker may be of a history that it lost."""
    salt = shared.state.salt
    if salt and holdings.has_later_round_of_other_salt(shared.round, salt):
        raise Pruned(
            f"this controller has later rounds from another start of the decision maker; {WAY_OUT}"
        )


class Kept(NamedTuple):
    served: ServedRound
    # By this controller's clock.
    decided_at: float
    # Whether it was fetched or rewarded before.
    touched: bool = False
    wait_ends_at: float | None = None


def load(holdings: StoredHoldings, number: int) -> Kept:
    transaction, held = holdings.transaction, holdings.held
    if (row := transaction.row(_ROUND, handle=held.setup.handle, number=number)) is None:
        refuse_if_pruned(held, number)
        raise Unknown(f"this controller has no round {number} of {held.setup.name!r}")
    version, frame, packed_actions, packed_ids, decided_at, *outcome = row
    touched_at, notice_at, spending, packed_rewards = outcome
    actions = blobs.unpack(packed_actions)["actions"]
    rewards = packed_rewards and unpack_rewards(packed_rewards, len(actions))
    served = ServedRound(number, held.setup_version(version), frame, actions, rewards)
    if packed_ids:
        mark, slots = unpack_slots(packed_ids)
        roster = holdings.roster(mark)
        assert roster, "a roster is kept as long as its rounds"
        served.ids = RoundIds(roster, mark, slots)
    served.is_open = touched_at is None or notice_at is not None
    if spending:
        head, *reports = split(spending)
        payload_bytes, *tally = _SPENT.unpack(head)
        served.spending = Spending(payload_bytes, Totals(*tally), reports)
    return Kept(served, decided_at, touched_at is not None, notice_at)


def add(transaction: Transaction, served: ServedRound, now: float, waited_seconds: float) -> None:
    setup = served.setup
    transaction.write(
        _INSERT,
        handle=setup.handle,
        number=served.number,
        setup_version=setup.version,
        received_at=now,
        waited_seconds=waited_seconds,
        frame=served.frame,
        actions=blobs.pack({"actions": blobs.narrowed(served.actions, len(setup.actions))}),
        ids=served.ids and served.ids.packed,
        generation=served.ids and served.ids.mark.generation,
    )


def save_outcome(transaction: Transaction, kept: Kept, now: float) -> None:
    """The round's wait starts, if it is open and has none."""
    served, spending, packed = kept.served, kept.served.spending, None
    notice_at = (kept.wait_ends_at or now + served.wait_seconds) if served.is_open else None
    if spending.reports:
        head = _SPENT.pack(spending.payload_bytes, spending.tally.count, spending.tally.sum)
        packed = joined([head, *spending.reports])
    row = _rewards_row(served) | {"touched_at": now, "notice_at": notice_at, "spending": packed}
    transaction.put(outcomes, **row)


def save_rewards(transaction: Transaction, served: ServedRound) -> None:
    transaction.write(_UPDATE_REWARDS, **_rewards_row(served))


def _rewards_row(served: ServedRound) -> dict[str, Any]:
    rewards = served.rewards
    return {
        "handle": served.setup.handle,
        "number": served.number,
        "complete": int(rewards is not None and not missing_count(rewards)),
        "rewards": None if rewards is None else pack_rewards(rewards),
    }


def due_handles(transaction: Transaction, now: float) -> list[int]:
    return [handle for (handle,) in transaction.rows(_DUE_HANDLES, now=now)]


def due_notices(transaction: Transaction, handle: int, now: float) -> list[int]:
    return [number for (number,) in transaction.rows(_DUE, handle=handle, now=now)]


def shorten_waits(transaction: Transaction, handle: int, latest: float) -> None:
    """A wait that began while the clock was fast ends no later than one that begins now."""
    if transaction.rows(_TOO_LONG, handle=handle, latest=latest):
        transaction.write(_SHORTEN, handle=handle, latest=latest)


def prune(transaction: Transaction, held: Registered, now: float) -> ServedRound | None:
    """Drop the oldest rounds past `keep_rounds`, up to the first that still waits for anything.

    The decision maker keeps a round that lacks rewards until it hears that none can come. So now
    and then this returns the last round dropped, which it should be told is closed.
    """
    setup = held.setup
    cutoff = held.receiver.highest_known - setup.keep_rounds
    if cutoff <= held.pruned_through:
        return None
    wait_seconds = setup.reward_wait_seconds
    oldest = (
        KeptRound(number, UNFINISHED if unsent else FINISHED if complete else at + wait_seconds)
        for number, at, complete, unsent in transaction.rows(
            _OLDEST, handle=setup.handle, through=cutoff
        )
    )
    if not (numbers := prunable(oldest, cutoff, now)):
        return None
    closed, through, held.untold = None, numbers[-1], held.untold + len(numbers)
    if held.untold >= max(_FEWEST_CLOSED_AT_ONCE, setup.keep_rounds // 64):
        closed, held.untold = load(StoredHoldings(transaction, held), through).served, 0
    for statement in _PRUNE:
        transaction.write(statement, handle=setup.handle, through=through)
    transaction.write(_MARK_PRUNED, handle=setup.handle, pruned_through=through, untold=held.untold)
    held.pruned_through = through
    StoredHoldings(transaction, held).drop_unused_setups()
    return closed
