"""Giving a round's ids their slots in a channel's roster."""

from dataclasses import dataclass

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_ID_CHARACTERS, MAX_IDS
from bitbandit_protocol.link.rosters import Joiners, RosterMark
from bitbandit_protocol.roster import Roster

# A round's work grows with the roster, so ids that have left must go in the end. The roster begins
# again when it would pass this many ids, and this many times the round's.
_ROOMY_IDS = 2**17
_ROOMY_ROUNDS = 16


@dataclass(frozen=True)
class Enrolment:
    """What a round would do to a roster. Nothing changes until `joiners` are added to it."""

    roster: Roster
    joiners: Joiners | None
    # Rising, and the caller's place of the agent in each.
    slots: Integers
    order: Integers

    @property
    def mark(self) -> RosterMark:
        return self.joiners.after if self.joiners else self.roster.mark

    @classmethod
    def of(cls, ids: list[str], roster: Roster | None, handle: int, number: int) -> "Enrolment":
        roster = roster or Roster.begun(number)
        slots, joiners = roster.slots(ids), None
        if len(new := (slots < 0).nonzero()[0]):
            joining, size = [ids[place] for place in new.tolist()], len(roster.ids)
            most = min(MAX_IDS, max(_ROOMY_IDS, _ROOMY_ROUNDS * len(ids)))
            characters = roster.characters + sum(map(len, joining))
            if size + len(new) > most or characters > MAX_ID_CHARACTERS:
                if not size:
                    raise Invalid(
                        f"the round's ids have over {MAX_ID_CHARACTERS} characters in all"
                    )
                return cls.of(ids, None, handle, number)
            slots[new] = np.arange(size, size + len(new))
            joiners = Joiners.of(handle, roster.mark, joining)
        order = slots.argsort(kind="stable")
        return cls(roster, joiners, slots.take(order), order)
