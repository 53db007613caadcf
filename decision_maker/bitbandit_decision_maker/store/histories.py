"""Finding that a controller's history differs from ours, and starting again from what is shared.

It happens when an end's data is put back from an older copy. `docs/wire-format.md` has the rules.
"""

import logging
import secrets
from dataclasses import replace

from bitbandit_decision_maker.round.record import withdrawn_round
from bitbandit_decision_maker.store import round_store, totals
from bitbandit_decision_maker.store.announcing import announce
from bitbandit_decision_maker.store.bandit_store import TOKEN_RANDOM_BITS
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import OUTBOX
from bitbandit_protocol.errors import Conflict, Refusal
from bitbandit_protocol.link.checks import frame_digest
from bitbandit_protocol.link.control import Position, PositionReport
from bitbandit_protocol.link.setup import Fork, Setup
from bitbandit_serving.storage.outbox import Entry, Lane

_log = logging.getLogger("bitbandit.store")
DIFFERENT_HISTORIES = "the controller holds rounds that the decision maker does not"


def take_position(session: Session, report: PositionReport) -> None:
    """With external delivery, a controller that refused a frame says so in a report."""
    channel = session.bandit.channels.get(report.controller)
    if not (channel and channel.setup.external):
        return
    if not (_agrees(session, report) or _is_settled(channel.setup, report.position)):
        settle(session, report.controller, report.position)


def settle(session: Session, controller: str, theirs: Position) -> None:
    _log.warning(
        "the ends' histories differ", extra={"bandit": session.bandit.name, "peer": controller}
    )
    while entries := OUTBOX.first(session.transaction, Lane(controller, session.handle), 64):
        for entry in entries:
            refusal = withdrawn_round(entry.round) if entry.round else Conflict(DIFFERENT_HISTORIES)
            give_up(session, entry, refusal)
    announce(session, [_start_again(session, controller, theirs)])


def give_up(session: Session, entry: Entry, refusal: Refusal) -> None:
    OUTBOX.set_aside(session.transaction, entry, refusal)
    round_store.withdraw(session, entry.lane.peer, entry.round, entry.round)


def holds_other_rounds(session: Session, controller: str, theirs: Position, sending: int) -> bool:
    """Whether a controller that cannot read round `sending` has a round that we do not."""
    if theirs.token != session.bandit.channels[controller].setup.token:
        return False
    if theirs.last_round >= sending:
        return True
    if not theirs.frame_digest or theirs.last_round < totals.first_kept_round(session):
        return False
    number, frame = round_store.last_standing(session, controller, theirs.last_round)
    return (number, frame_digest(frame)) != (theirs.last_round, theirs.frame_digest)


def _is_settled(setup: Setup, theirs: Position) -> bool:
    """Whether `setup` already answers this position, so that the controller only has to get it."""
    if theirs.token != setup.token or not theirs.setup_digest:
        return theirs.token <= setup.token
    return setup.version > theirs.setup_version and setup.first_round > theirs.last_round


def _agrees(session: Session, report: PositionReport) -> bool:
    """Whether the controller's history is ours, so that it only lacked something."""
    bandit, theirs = session.bandit, report.position
    setup = bandit.channels[report.controller].setup
    if report.disputed_round or (theirs.token, theirs.setup_digest) != (setup.token, setup.digest):
        return False
    return not holds_other_rounds(session, report.controller, theirs, bandit.next_round)


def _start_again(session: Session, controller: str, theirs: Position) -> Setup:
    """A set-up past all that either end has used. Rounds that never arrived are withdrawn first."""
    bandit, channel = session.bandit, session.bandit.channels[controller]
    token, fork, shared = channel.setup.token, None, 0
    if theirs.token > token:
        # The controller has a later life of this name or handle, and this one must outrank it.
        token = theirs.token + secrets.randbits(TOKEN_RANDOM_BITS)
    else:
        shared, frame = round_store.last_standing(
            session, controller, bandit.rounds, heard_of=channel.setup.external
        )
        resumed_at = max(bandit.next_round, theirs.last_round + 1)
        fork = Fork(shared, frame_digest(frame), resumed_at, theirs.frame_digest)
    round_store.withdraw(session, controller, shared + 1, bandit.rounds)
    bandit.skipped_through = max(bandit.skipped_through, theirs.last_round)
    version = max(channel.setup.version, theirs.setup_version) + 1
    channel.restart(
        replace(
            channel.setup, token=token, version=version, first_round=bandit.next_round, fork=fork
        )
    )
    return channel.setup
