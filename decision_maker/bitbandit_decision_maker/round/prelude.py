"""The control frames that go before a round's own: whatever the controller may lack."""

from itertools import pairwise

from bitbandit_decision_maker.round.channel import Channel
from bitbandit_decision_maker.round.enrolment import Enrolment
from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.link.control import SetupFrame, roster_frame, shortest_form
from bitbandit_protocol.link.parts import in_parts
from bitbandit_protocol.link.rosters import Members
from bitbandit_protocol.link.setup import Setup

_STEADY_ROUNDS = 4096


def on_the_link(setup: Setup, frame: bytes) -> list[bytes]:
    """A control frame as it travels. The cap applies to it only on a link that the user carries."""
    return in_parts(frame, setup.max_frame_bytes if setup.external else None)


def prelude(
    channel: Channel,
    number: int,
    enrolment: Enrolment | None,
    members: Members | None,
    tag_bytes: int,
) -> list[bytes]:
    """Members come last, after the round's new ids.

    This also enters the round's new ids in the roster, and meters what it returns.
    """
    setup, reminders, meter = channel.setup, channel.reminders, channel.meter
    reminds, frames = setup.external and reminders.count_round(number), []

    def added(frame: bytes) -> int:
        frames.append(frame)
        return sum(len(part) + tag_bytes for part in on_the_link(setup, frame))

    if reminds and channel.state_number < setup.first_round and not reminders.has_setup:
        # Its parts add up only while its bytes stay the same, so its current round is rounded down.
        current = max(setup.first_round - 1, number - number % _STEADY_ROUNDS)
        meter.setup_bytes += added(
            shortest_form(SetupFrame(setup, current), channel.origin and channel.origin[0])
        )
    if enrolment:
        if enrolment.roster is not channel.roster:
            channel.roster, reminders.confirmed_ids = enrolment.roster, 0
        roster, confirmed = enrolment.roster, reminders.confirmed_ids
        sizes = [confirmed, *(size for size in roster.marks if size > confirmed)] if reminds else []
        for start, stop in pairwise(sizes):
            meter.roster_bytes += added(roster_frame(roster.joiners(setup.handle, start, stop)))
        if enrolment.joiners:
            roster.add(enrolment.joiners)
            meter.roster_bytes += added(roster_frame(enrolment.joiners))
    if members:
        meter.roster_bytes += added(roster_frame(members))
    return frames


def confirm(channel: Channel, record: Round) -> None:
    """On a lossy link, word of a round proves that the controller holds the state which it made."""
    is_current = record.setup.external and record.setup.version == channel.setup.version
    if is_current and record.number > max(channel.state_number, channel.reminders.lacked_through):
        channel.advance(record.shared().state_after(record.decoded()), record.number)
        channel.reminders.silence = 1
        if record.ids and channel.roster and channel.roster.has_been(record.ids.mark):
            channel.reminders.confirmed_ids = record.ids.mark.size
