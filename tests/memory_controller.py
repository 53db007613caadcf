"""A controller for one bandit that keeps everything in memory."""

from bitbandit_controller.receiver import Receiver
from bitbandit_controller.served_round import ServedRound
from bitbandit_protocol.link.control import Amendment, Bundle, LateFrame, SetupFrame, StateFrame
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
        # Of the set-up that each state is under.
        self._versions: dict[int, int] = {}
        self._members: dict[int, Members] = {}
        self._roster = Roster.begun(0)
        self._batches: list[Joiners] = []

    def receive(self, frame: bytes) -> ServedRound | None:
        """Take any frame. Returns the round, if it is a round's."""
        match message := read_frame(frame):
            case SetupFrame():
                self._set_up(message)
            case Amendment():
                if amended := message.applied(self.receiver.setups):
                    self._set_up(amended)
            case LateFrame():
                return self.receive(message.frame)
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

    def _set_up(self, frame: SetupFrame) -> None:
        receiver, used = self.receiver, set(self._versions.values()) - {frame.setup.version}
        receiver.setups = [*(each for each in receiver.setups if each.version in used), frame.setup]
        receiver.highest_known = max(receiver.highest_known, frame.current_round)

    def state(self, setup: Setup, number: int) -> State | None:
        return self.states[number] if self._versions.get(number) == setup.version else None

    def frame(self, number: int) -> bytes | None:
        return self.rounds[number].frame if number in self.rounds else None

    def keep_state(self, setup: Setup, number: int, state: State) -> None:
        self.states[number], self._versions[number] = state, setup.version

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
