"""A controller for one bandit that keeps everything in memory."""

from bitbandit_controller.receiver import Receiver
from bitbandit_controller.served_round import ServedRound
from bitbandit_protocol.link.control import Bundle, SetupFrame, StateFrame
from bitbandit_protocol.link.frames import Header
from bitbandit_protocol.link.reading import read_frame
from bitbandit_protocol.link.rosters import Joiners, Members, RosterMark
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.shared_round import State
from bitbandit_protocol.roster import Roster


class MemoryController:
    def __init__(self) -> None:
        self.receiver = Receiver([])
        self.rounds: dict[int, ServedRound] = {}
        self.states: dict[int, State] = {}
        self._members: dict[int, Members] = {}
        self._roster = Roster.begun(0)
        self._batches: list[Joiners] = []

    def receive(self, frame: bytes) -> ServedRound | None:
        """Take any frame. Returns the round, if it is a round's."""
        match message := read_frame(frame):
            case SetupFrame():
                self.receiver.setups = [message.setup]
                self.receiver.highest_known = max(
                    self.receiver.highest_known, message.current_round
                )
            case StateFrame():
                self.receiver.install(message, self)
            case Bundle():
                for each in message.frames:
                    self.receive(each)
            case Joiners() if not self._roster.has_been(message.after):
                self._batches.append(message)
            case Members():
                self._members[message.round] = message
            case Header():
                if isinstance(placed := self.receiver.place(message, frame, self), int):
                    return self.rounds[placed]
                served = self.receiver.decode(placed, message.kind, frame, self)
                self.rounds[served.number] = served
                return served
        return None

    def resume(self, setup: Setup, last_round: int, roster: Roster | None) -> None:
        """Take up where another left off. The caller then fills in `rounds` and `states`."""
        self.receiver = Receiver([setup], last_round)
        if roster:
            self._roster = Roster.begun(roster.mark.generation)
            self._roster.grow_to(roster.mark, roster.batches(setup.handle))

    def drop(self, number: int) -> None:
        del self.rounds[number]
        self.states.pop(number, None)
        self._members.pop(number, None)

    def state(self, setup: Setup, number: int) -> State | None:
        return self.states.get(number)

    def frame(self, number: int) -> bytes | None:
        return self.rounds[number].frame if number in self.rounds else None

    def keep_state(self, setup: Setup, number: int, state: State) -> None:
        self.states[number] = state

    def members(self, number: int) -> Members | None:
        return self._members.get(number)

    def roster(self, mark: RosterMark) -> Roster | None:
        if mark.generation > self._roster.mark.generation:
            self._roster = Roster.begun(mark.generation)
        if not self._roster.has_been(mark):
            if not self._roster.grow_to(mark, self._batches):
                return None
            self._batches = [each for each in self._batches if each.after > mark]
        return self._roster
