"""What to do with one queued message, with no I/O of its own.

The courier runs these steps over a network, and the fault simulation over a scripted link.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

from bitbandit_protocol.errors import (
    Conflict,
    Invalid,
    MissingState,
    Occupied,
    Pruned,
    Refusal,
    TooLarge,
    Unknown,
)
from bitbandit_protocol.link.control import LateFrame, PositionReport, RetireFrame
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey
from bitbandit_serving.storage.database import Database, Transaction
from bitbandit_serving.storage.outbox import CLAIM_SECONDS, Entry, Lane, Outbox

_FINAL_REFUSALS = (Conflict, Invalid, Pruned, TooLarge, Unknown)
_LATE_FROM_SECONDS = 1.0


class LinkDown(Exception):
    """No answer came. If the message was `sent`, it may or may not have arrived."""

    def __init__(self, cause: str, sent: bool) -> None:
        super().__init__(cause)
        self.sent = sent


class Fault(NamedTuple):
    """Why a peer cannot be reached, and since when it has not been."""

    cause: str
    since: float

    @classmethod
    def after(cls, earlier: "Fault | None", cause: str, now: float) -> "Fault":
        return cls(cause, earlier.since if earlier else now)


class PeerAway(LinkDown):
    """The link will tell the courier when the peer is back, so there is no need to keep trying."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, sent=False)


class DurableEndpoint(ABC):
    """One end's durable state, as delivery sees it."""

    database: Database
    outbox: Outbox
    link_key: LinkKey

    def key_for(self, peer: str) -> LinkKey:
        return self.link_key

    @abstractmethod
    def receive(
        self, sealed: bytes, now: float, carried: bool = False, sender: str | None = None
    ) -> None:
        """Take one message from the other end, or refuse it. Some links know its `sender`."""

    @abstractmethod
    def due_bandits(self, now: float) -> list[int]:
        """The handles of the bandits for which something has fallen due with no traffic."""

    @abstractmethod
    def tick(self, handle: int, now: float) -> None:
        """Do what has fallen due for one bandit."""

    @abstractmethod
    def refused(self, entry: Entry, refusal: Refusal) -> None:
        """Take an entry off the queue, since the other end has refused it for good."""

    def repairs(self, entry: Entry, lack: MissingState) -> list[bytes] | Refusal:
        """Sealed messages that give the other end what it lacks, or why none would help."""
        return []

    def outcome(self, entry_id: int) -> bool:
        """True if an entry has arrived. False if it waits: it is then promised, and safe on disk.

        Raises its refusal if it had one. The database decides, so that a caller's answer and the
        entry's fate cannot cross, even between replicas.
        """
        with self.database.transaction() as transaction:
            if self.outbox.promise(transaction, entry_id):
                return False
            if refusal := self.outbox.refusal_of(transaction, entry_id):
                self.told_of_refusal(transaction, entry_id)
        if refusal:
            raise refusal
        return True

    def told_of_refusal(self, transaction: Transaction, entry_id: int) -> None:
        """An entry's own caller is getting its refusal."""
        return

    def count_resent(self, lane: Lane, size_bytes: int) -> None:
        """Meter a copy of a message beyond the one that was counted when it was queued."""
        return

    def next_entry(
        self, lane: Lane, after_removing: Entry | None = None, claim_at: float | None = None
    ) -> Entry | None:
        """Given the time as `claim_at`, this also claims the entry if it can."""
        # A removal lost in a power cut only means a harmless repeat.
        with self.database.transaction(durable=False) as transaction:
            if after_removing:
                self.outbox.remove(transaction, after_removing.id)
            entry = next(iter(self.outbox.first(transaction, lane)), None)
            if entry is None or claim_at is None:
                return entry
            is_claimed = not self.database.shared or self.outbox.claim(
                transaction, entry, claim_at, claim_at + CLAIM_SECONDS
            )
            return replace(entry, is_claimed=is_claimed)

    def give_up_claim(self, entry: Entry, now: float) -> None:
        with self.database.transaction(durable=False) as transaction:
            self.outbox.claim(transaction, entry, math.inf, now)


def attempt(
    end: DurableEndpoint, entry: Entry, now: float
) -> Generator[bytes, Refusal | None, Refusal | None]:
    """Yields messages to send, and is sent each answer: None for accepted.

    Returns None once the entry has arrived, or its final refusal. Raises LinkDown to try later.
    """
    key, messages = end.key_for(entry.lane.peer), entry.messages
    if entry.decided_at is not None and (waited := now - entry.decided_at) >= _LATE_FROM_SECONDS:
        messages = [LateFrame(round(1000 * waited), entry.body).pack()]
    sealed = [key.seal(message, entry.bound_to) for message in messages]
    answer = yield from _each_of(key, sealed)
    if isinstance(answer, MissingState) and (repairs := end.repairs(entry, answer)):
        if isinstance(repairs, Refusal):
            return repairs
        # If the repair is the entry in full, its shorter form may never become readable.
        again = [] if repairs == [key.seal(entry.body, entry.bound_to)] else sealed
        end.count_resent(entry.lane, sum(map(len, again)))
        if (answer := (yield from _each_of(key, repairs))) and not answer.position:
            raise LinkDown(f"the other end refused to be set up again: {answer}", sent=False)
        answer = answer or (yield from _each_of(key, again))
    if answer and (
        isinstance(answer, MissingState | Occupied) or not isinstance(answer, _FINAL_REFUSALS)
    ):
        raise LinkDown(f"the other end answered: {answer}", sent=True)
    return answer


def _each_of(
    key: LinkKey, messages: list[bytes]
) -> Generator[bytes, Refusal | None, Refusal | None]:
    for message in messages:
        answer = yield message
        # A set-up may replace two bandits, one by name and one by handle.
        for _ in range(2):
            if isinstance(answer, Occupied):
                held = PositionReport.unpack(answer.position).position
                retire = RetireFrame(held.handle, held.token, held.frame_digest).pack()
                yield key.seal(retire, SELF_CONTAINED)
                answer = yield message
        if answer:
            return answer
    return None
