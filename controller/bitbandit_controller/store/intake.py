"""Taking in the decision maker's frames, of every kind."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from bitbandit_controller.receiver import Disputed
from bitbandit_controller.served_round import ServedRound
from bitbandit_controller.store import agents, answers, reporting, round_store
from bitbandit_controller.store.access import LOCKS, Access
from bitbandit_controller.store.early import EarlyMessages
from bitbandit_controller.store.registry import WAY_OUT
from bitbandit_controller.store.round_store import Kept
from bitbandit_controller.store.tables import PARTS
from bitbandit_protocol.errors import (
    Conflict,
    Invalid,
    MissingIds,
    MissingMembers,
    MissingState,
    Pruned,
    Refusal,
    Retired,
    Unauthorized,
    Unknown,
)
from bitbandit_protocol.link.control import (
    Amendment,
    Bundle,
    LateFrame,
    ResumeFrame,
    RetireFrame,
    SetupFrame,
    StateFrame,
)
from bitbandit_protocol.link.frames import AgentsAre, Header
from bitbandit_protocol.link.parts import PART_PREFIX, in_parts
from bitbandit_protocol.link.reading import read_frame, read_header
from bitbandit_protocol.link.reports import (
    closing_report,
)
from bitbandit_protocol.link.rosters import Joiners, Members
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_serving.storage.outbox import NO_ROUND

# Called once a round's frame is committed, with the round unless it was a repeat, and the time.
OnRound = Callable[[Setup, ServedRound | None, float], None]


class Intake:
    def __init__(self, access: Access, link_key: LinkKey, on_round: OnRound) -> None:
        self.access, self.link_key, self._on_round = access, link_key, on_round
        self._early = EarlyMessages()

    def receive(self, sealed: bytes, now: float, carried: bool) -> None:
        try:
            may_unblock = self._receive(sealed, now, carried)
        except MissingState:
            if carried:
                self._early.hold(sealed)
            raise
        if may_unblock:
            self._early.try_again(partial(self._receive_again, now=now))

    def _receive_again(self, sealed: bytes, now: float) -> None:
        self._receive(sealed, now, carried=False)
        frame = self.link_key.strip(sealed)
        if not frame.startswith(PART_PREFIX) and isinstance(header := read_frame(frame), Header):
            with self.access.locked(handle := header.citation.handle) as transaction:
                answers.take_back_lack(transaction, handle, frame)

    def _receive(self, sealed: bytes, now: float, carried: bool) -> bool:
        """Returns whether it was a whole control frame, which others may have waited for."""
        frame = self.link_key.strip(sealed)
        if frame.startswith(PART_PREFIX):
            self.link_key.verify(sealed, SELF_CONTAINED)
            return PARTS.take(self.access.database, frame, self._receive_control)
        match message := read_frame(frame):
            case Header():
                try:
                    self._receive_round(sealed, LateFrame(0, frame), message, now, carried)
                except (MissingState, Retired) as lack:
                    if carried and not isinstance(lack, MissingMembers):
                        with self.access.locked(handle := message.citation.handle) as transaction:
                            answers.tell_lack(transaction, handle, frame, lack)
                    raise
            case LateFrame():
                self._receive_round(sealed, message, read_header(message.frame), now, carried)
            case StateFrame():
                self._receive_state(message, sealed)
            case _:
                self.link_key.verify(sealed, SELF_CONTAINED)
                self._receive_control(frame)
        return not isinstance(message, Header | LateFrame)

    def _receive_control(self, frame: bytes, may_bundle: bool = True) -> None:
        """One whose tag has been verified."""
        match message := read_frame(frame):
            case Bundle() if may_bundle:
                for each in message.frames:
                    self._receive_control(each, may_bundle=False)
            case StateFrame():
                self._receive_state(message)
            case Joiners():
                with self.access.locked(message.handle) as transaction:
                    self.access.holdings(transaction, message.handle).keep_joiners(message)
            case Members():
                with self.access.locked(message.handle) as transaction:
                    self.access.holdings(transaction, message.handle).keep_members(message, frame)
            case ResumeFrame():
                with self.access.locked(message.position.handle) as transaction:
                    self.access.registry.resume(transaction, message)
            case RetireFrame():
                with self.access.locked(message.handle) as transaction:
                    self.access.registry.retire(transaction, message)
            case SetupFrame():
                self._set_up(message)
            case Amendment():
                known: list[Setup] = []
                with suppress(Retired), self.access.locked(message.handle) as transaction:
                    known += self.access.registry.get(transaction, message.handle).receiver.setups
                if amended := message.applied(known):
                    self._set_up(amended)
            case _:
                raise Invalid("the frame is malformed: it holds a kind of frame that must go alone")

    def _set_up(self, frame: SetupFrame) -> None:
        # A set-up may replace a bandit of the same name under any other handle.
        with (
            self._reporting_position(frame.setup),
            self.access.locked(*range(LOCKS)) as transaction,
        ):
            if self.access.registry.set_up(transaction, frame):
                agents.note_again(self.access.holdings(transaction, frame.setup.handle))

    def _receive_state(self, message: StateFrame, sealed: bytes | None = None) -> None:
        with self.access.locked(message.handle) as transaction:
            holdings = self.access.holdings(transaction, message.handle)
            try:
                if sealed:
                    self.link_key.verify(sealed, binding(holdings.held.setup, 0))
                holdings.held.receiver.install(message, holdings)
            except (Conflict, Unauthorized) as refusal:
                refusal.position = holdings.position()
                raise

    def _receive_round(
        self, sealed: bytes, sent: LateFrame, header: Header, now: float, carried: bool
    ) -> None:
        frame, waited_seconds = sent.frame, sent.waited_ms / 1000
        with (
            ExitStack() as outer,
            self.access.locked(handle := header.citation.handle) as transaction,
        ):
            holdings = self.access.holdings(transaction, handle)
            held = holdings.held
            try:
                placed = held.receiver.place(header, frame, holdings)
                if held.setup.external and not isinstance(placed, int):
                    # No resume frame has come first, so a restore may show in no other way.
                    round_store.refuse_if_pruned(held, placed.round)
                    round_store.refuse_if_overtaken(holdings, placed)
            except (MissingState, Pruned) as refusal:
                refusal.position = holdings.position()
                if carried and not isinstance(refusal, MissingIds):
                    outer.enter_context(self._reporting_position(held.setup))
                raise
            except Disputed as dispute:
                self.link_key.verify(sealed, binding(held.setup, dispute.number))
                outer.enter_context(self._reporting_position(held.setup))
                cause = (
                    f"round {dispute.number} is already known, and this frame of it is different"
                )
                raise Conflict(f"{cause}; {WAY_OUT}", holdings.position(dispute.number)) from None
            number = placed if isinstance(placed, int) else placed.round
            self.link_key.verify(sealed, binding(held.setup, number))
            if not isinstance(placed, int):
                round_store.refuse_if_pruned(held, number)
                served = held.receiver.decode(placed, header.kind, frame, holdings)
                agents.note_departures(holdings, Kept(served, now - waited_seconds))
                round_store.add(transaction, served, now, waited_seconds)
                if header.citation.agents_are == AgentsAre.MEMBERS:
                    holdings.drop_members(number)
                if closed := round_store.prune(transaction, held, now):
                    reporting.queue(transaction, closed, [closing_report(closed)], NO_ROUND)
        self._on_round(held.setup, None if isinstance(placed, int) else served, now)

    @contextmanager
    def _reporting_position(self, setup: Setup) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if setup.external and refusal.position:
                with self.access.locked(setup.handle) as transaction:
                    self.access.registry.name_if_retired(transaction, setup)
                with suppress(Unknown), self.access.collected(setup.name) as (transaction, lane):
                    answers.tell(
                        transaction, lane, in_parts(refusal.position, setup.max_frame_bytes)
                    )
            raise
