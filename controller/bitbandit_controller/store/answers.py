"""No answer crosses a link that the user carries, so word of a refusal goes as a report."""

from bitbandit_controller.store.reporting import COLLECTOR
from bitbandit_controller.store.tables import OUTBOX
from bitbandit_protocol.errors import MissingIds, MissingState, Refusal
from bitbandit_protocol.link.control import ExtendedType, Lack
from bitbandit_protocol.link.tags import SELF_CONTAINED
from bitbandit_serving.storage.database import Transaction
from bitbandit_serving.storage.outbox import Lane

# Answers are queued under this round. Only the latest few of a lane are kept.
_ANSWER = -1
_KEPT_ANSWERS = 64
# Frames with made-up handles must not fill the disk, so their answers share one lane.
_UNPLACED = Lane(COLLECTOR, -1)


def tell(transaction: Transaction, lane: Lane, answers: list[bytes]) -> None:
    """Queue those that do not wait already."""
    waiting = OUTBOX.of_round(transaction, lane, _ANSWER)
    for entry in waiting[:-_KEPT_ANSWERS]:
        OUTBOX.remove(transaction, entry.id)
    bodies = {entry.body for entry in waiting[-_KEPT_ANSWERS:]}
    for answer in (each for each in answers if each not in bodies):
        OUTBOX.put(transaction, lane, _ANSWER, answer, SELF_CONTAINED)


def tell_lack(transaction: Transaction, handle: int, frame: bytes, refusal: Refusal) -> None:
    what, lane = ExtendedType.LACKS_ALL, _UNPLACED
    if isinstance(refusal, MissingState) and refusal.position:
        lacks_ids, lane = isinstance(refusal, MissingIds), Lane(COLLECTOR, handle)
        what = ExtendedType.LACKS_IDS if lacks_ids else ExtendedType.LACKS_STATE
    tell(transaction, lane, [Lack.of(what, handle, frame).pack()])


def take_back_lack(transaction: Transaction, handle: int, frame: bytes) -> None:
    """The frame got in after all."""
    lacks = {Lack.of(what, handle, frame).pack() for what in ExtendedType}
    for lane in (Lane(COLLECTOR, handle), _UNPLACED):
        for entry in OUTBOX.of_round(transaction, lane, _ANSWER):
            if entry.body in lacks:
                OUTBOX.remove(transaction, entry.id)
