"""Telling controllers of a bandit's set-ups, of where it stands, and of its end."""

import secrets
from collections.abc import Mapping

from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.store import round_store
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import OUTBOX
from bitbandit_protocol.link.checks import frame_digest
from bitbandit_protocol.link.control import (
    Position,
    ResumeFrame,
    RetireFrame,
    SetupFrame,
    shortest_form,
)
from bitbandit_protocol.link.frames import SALT_BITS
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import SELF_CONTAINED
from bitbandit_serving.storage.database import Transaction
from bitbandit_serving.storage.outbox import NO_ROUND, Entry, Lane

# The last entry that a change queued in each lane.
Queued = dict[Lane, Entry]


def setup_frame(bandit: Bandit, controller: str) -> bytes:
    return SetupFrame(bandit.channels[controller].setup, bandit.next_round - 1).pack()


def announce(
    session: Session, setups: list[Setup], bases: Mapping[str, Setup] | None = None
) -> Queued:
    """Store new set-ups, and queue those that are pushed: as amendments of `bases`, if given."""
    queued: Queued = {}
    for setup in setups:
        session.save_setup(setup)
        frame = SetupFrame(setup, session.bandit.next_round - 1)
        sent = shortest_form(frame, (bases or {}).get(setup.controller))
        queued |= queue(session, setup.controller, frame.pack(), sent)
    return queued


def queue(session: Session, controller: str, frame: bytes, sent: bytes | None = None) -> Queued:
    """`sent` is a shorter form of the frame, which is tried first."""
    channel, lane = session.bandit.channels[controller], Lane(controller, session.handle)
    if not channel.setup.external:
        channel.meter.setup_bytes += len(sent or frame) + session.bandit.tag_bytes
    session.save_channel(controller)
    if channel.setup.external:
        # It goes with the next round's messages, and is metered then.
        return {}
    messages = [sent or frame]
    return {lane: OUTBOX.put(session.transaction, lane, NO_ROUND, frame, SELF_CONTAINED, messages)}


def resume(session: Session) -> None:
    """This must come before a process sends anything new, since it may run on an older copy."""
    for controller, channel in session.bandit.channels.items():
        if not (setup := channel.setup).external:
            number, frame = round_store.last_standing(session, controller, session.bandit.rounds)
            last = max(number, setup.first_round - 1)
            digest = frame_digest(frame if last == number else None)
            position = Position(
                setup.handle, setup.token, setup.version, setup.digest, last, digest
            )
            queue(session, controller, ResumeFrame(position, secrets.randbits(56)).pack())
        else:
            channel.salt = secrets.randbits(SALT_BITS) or 1
            session.save_channel(controller)


def retire(transaction: Transaction, setups: list[Setup]) -> Queued:
    """A controller with rounds answers with its position, and then gets a frame that cites it."""
    queued = {}
    for setup in (each for each in setups if not each.external):
        lane, frame = (
            Lane(setup.controller, setup.handle),
            RetireFrame(setup.handle, setup.token, 0),
        )
        queued[lane] = OUTBOX.put(transaction, lane, NO_ROUND, frame.pack(), SELF_CONTAINED)
    return queued
