"""On a lossy link: when to send again what the controller is not known to have."""

from dataclasses import dataclass

# With no word from the controller, the gap between reminders doubles up to this many rounds.
_LONGEST_GAP = 1024


@dataclass
class Reminders:
    # Rounds played since the controller was last heard from. At 0, a reminder is due.
    silence: int = 0
    # The last round that went with one. Word that an earlier frame lacked something is stale.
    last_round: int = 0
    # It could not use this round's frame, so word of earlier rounds proves nothing any more.
    lacked_through: int = 0
    # How much of the roster the controller is known to have.
    confirmed_ids: int = 0
    # Whether it has shown that it has the set-up, though no round is confirmed.
    has_setup: bool = False

    def count_round(self, number: int) -> bool:
        """Returns whether a reminder goes with it."""
        silence, self.silence = self.silence, self.silence + 1
        due = silence % _LONGEST_GAP == 0 or (silence > 1 and silence.bit_count() == 1)
        self.last_round = number if due else self.last_round
        return due
