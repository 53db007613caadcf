"""A controller for one bandit that keeps everything in memory."""

from bitbandit_controller.receiver import Receiver, ServedRound
from bitbandit_protocol.link.control import SetupFrame, StateFrame
from bitbandit_protocol.link.frames import Header
from bitbandit_protocol.link.reading import read_frame
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.shared_round import State


class MemoryController:
    def __init__(self) -> None:
        self.receiver = Receiver([])
        self.rounds: dict[int, ServedRound] = {}
        self.states: dict[int, State] = {}

    def receive(self, frame: bytes) -> ServedRound | None:
        """Take any frame. Returns the round, if it is a round's."""
        match message := read_frame(frame):
            case SetupFrame():
                self.receiver.setups = [message.setup]
                self.receiver.highest_known = message.current_round
            case StateFrame():
                self.receiver.install(message, self)
            case Header():
                if isinstance(placed := self.receiver.place(message, frame, self), int):
                    return self.rounds[placed]
                served = self.receiver.decode(placed, message.kind, frame, self)
                self.rounds[served.number] = served
                return served
        return None

    def drop(self, number: int) -> None:
        del self.rounds[number], self.states[number]

    def state(self, setup: Setup, number: int) -> State | None:
        return self.states.get(number)

    def frame(self, number: int) -> bytes | None:
        return self.rounds[number].frame if number in self.rounds else None

    def keep_state(self, setup: Setup, number: int, state: State) -> None:
        self.states[number] = state
