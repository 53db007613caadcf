"""Giving a controller what it lacks, as after it has lost its disk."""

from collections.abc import Iterable

from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store import round_store
from bitbandit_decision_maker.store.announcing import setup_frame
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.link.control import (
    Bundle,
    ExtendedType,
    Lack,
    SetupFrame,
    StateFrame,
    roster_frame,
)
from bitbandit_protocol.link.frames import FROM_SETUP, AgentsAre

# A report of a lack is matched with this many of the latest rounds. If it is older, more follow.
_RECENT_ROUNDS = 256


def basis_of(record: Round) -> bytes:
    """One frame with all that an empty controller needs before a round's own."""
    setup, header = record.setup, record.header
    frames = [SetupFrame(setup, record.number).pack()]
    if (cited := header.state_number(record.number)) != FROM_SETUP:
        frames.append(
            StateFrame(setup.handle, setup.version, cited, record.cited_state().packed).pack()
        )
    if record.ids:
        frames.append(
            roster_frame(record.ids.roster.joiners(setup.handle, 0, record.ids.mark.size))
        )
    if header.citation.agents_are == AgentsAre.MEMBERS:
        frames.append(record.prelude[-1])
    return _as_one(frames)


def basis_of_next(session: Session, controller: str) -> bytes:
    """The same for the rounds to come: what a user is given as `setup_frame`."""
    channel, frames = session.bandit.channels[controller], [setup_frame(session.bandit, controller)]
    if channel.state_number != FROM_SETUP:
        numbers = session.handle, channel.setup.version, channel.state_number
        frames.append(StateFrame(*numbers, channel.state.packed).pack())
    if roster := channel.roster:
        frames.append(roster_frame(roster.joiners(session.handle, 0, roster.mark.size)))
    return _as_one(frames)


def _as_one(frames: list[bytes]) -> bytes:
    return frames[0] if len(frames) == 1 else Bundle(frames).pack()


def take_lack(session: Session, lack: Lack, controllers: Iterable[str]) -> None:
    """On a lossy link: have the next round's messages make it good."""
    for controller in controllers:
        channel = session.bandit.channels[controller]
        reminders = channel.reminders
        after = max(channel.state_number, reminders.lacked_through)
        unconfirmed = round_store.frames_after(session, controller, after, _RECENT_ROUNDS)
        numbers = [n for n, frame in unconfirmed if Lack.of(lack.what, lack.handle, frame) == lack]
        if not (numbers and channel.setup.external):
            continue
        reminders.lacked_through, silence = numbers[0], reminders.silence
        if lack.what == ExtendedType.LACKS_IDS:
            reminders.has_setup = numbers[0] >= channel.setup.first_round
        else:
            channel.restart(channel.setup)
        # A controller that holds a confirmed state also holds that round's ids.
        if lack.what != ExtendedType.LACKS_STATE and channel.state_number == FROM_SETUP:
            reminders.confirmed_ids = 0
        reminders.silence = 0 if numbers[0] >= reminders.last_round else silence
        session.save_channel(controller)
