"""Who is in a round, as a change from the members of the state that it cites."""

from dataclasses import replace

import numpy as np

from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.link.rosters import Members, RosterMark
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.fleet import Fleet


def _carried_over(setup: Setup, cited: Fleet | None, roster: RosterMark) -> tuple[Fleet, Flags]:
    """The cited fleet if its roster is of this generation, and its members with the new slots."""
    members = np.ones(roster.size, np.bool_)
    if cited and cited.roster and cited.roster.generation == roster.generation:
        assert cited.members is not None
        members[: cited.roster.size] = cited.members[: roster.size]
        return cited, members
    return Fleet.empty(len(setup.actions)), members


def write_members(
    setup: Setup, number: int, cited: Fleet | None, roster: RosterMark, slots: Integers
) -> Members:
    (members := np.zeros(roster.size, np.bool_))[slots] = True
    write_mask(writer := BitWriter(), members == _carried_over(setup, cited, roster)[1])
    return Members(setup.handle, number, roster, writer.to_bytes())


def read_members(setup: Setup, cited: Fleet | None, message: Members) -> Fleet:
    reader, roster = BitReader(message.unchanged), message.roster
    fleet, before = _carried_over(setup, cited, roster)
    members = before == read_mask(reader, roster.size)
    reader.finish()
    return replace(fleet.resized(roster.size), members=members, roster=roster)
