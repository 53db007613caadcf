"""What to do with one queued message, with no I/O of its own.

The courier runs these steps over a network, and the fault simulation over a scripted link.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator

from bitbandit_protocol.errors import (
    Conflict,
    Invalid,
    MissingState,
    Pruned,
    Refusal,
    TooLarge,
    Unknown,
)
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_serving.storage.database import Database
from bitbandit_serving.storage.outbox import Entry, Lane, Outbox

_FINAL_REFUSALS = (Conflict, Invalid, Pruned, TooLarge, Unknown)


class LinkDown(Exception):
    """No answer came. If the message was `sent`, it may or may not have arrived."""

    def __init__(self, cause: str, sent: bool) -> None:
        super().__init__(cause)
        self.sent = sent


class DurableEndpoint(ABC):
    """One end's durable state, as delivery sees it."""

    database: Database
    outbox: Outbox
    link_key: LinkKey

    @abstractmethod
    def receive(self, sealed: bytes, now: float) -> None:
        """Take one message from the other end, or refuse it."""

    @abstractmethod
    def tick(self, now: float) -> None:
        """Do what has fallen due with no traffic."""

    @abstractmethod
    def refused(self, entry: Entry, refusal: Refusal, awaited: bool) -> None:
        """Take the entry off the queue. If `awaited`, its caller has had no answer yet."""

    def repairs(self, entry: Entry) -> list[bytes]:
        """Sealed messages that give the other end what it lacks to read `entry`."""
        return []

    def count_resent(self, lane: Lane, size_bytes: int) -> None:
        """Meter a copy of a message beyond the one that was counted when it was queued."""
        return

    def next_entry(self, lane: Lane, after_removing: Entry | None = None) -> Entry | None:
        # A removal lost in a power cut only means a harmless repeat.
        with self.database.transaction(durable=False) as transaction:
            if after_removing:
                self.outbox.remove(transaction, after_removing.id)
            return next(iter(self.outbox.first(transaction, lane)), None)


def attempt(end: DurableEndpoint, entry: Entry) -> Generator[bytes, Refusal | None, Refusal | None]:
    """Yields messages to send, and is sent each answer: None for accepted.

    Returns None once the entry has arrived, or its final refusal. Raises LinkDown to try later.
    """
    sealed = end.link_key.seal(entry.body, entry.bound_to)
    answer = yield sealed
    if isinstance(answer, MissingState) and (repairs := end.repairs(entry)):
        end.count_resent(entry.lane, len(sealed))
        for message in repairs:
            if answer := (yield message):
                raise LinkDown(f"the other end refused to be set up again: {answer}", sent=False)
        answer = yield sealed
    if answer and (isinstance(answer, MissingState) or not isinstance(answer, _FINAL_REFUSALS)):
        raise LinkDown(f"the other end answered: {answer}", sent=True)
    return answer
