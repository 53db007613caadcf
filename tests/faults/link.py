"""A scripted link, and a courier that takes one step at a time over it."""

import math

from bitbandit_serving.link.waiters import Waiters

from bitbandit_protocol.errors import Refusal, Unavailable
from bitbandit_serving.link.delivery import LinkDown, attempt


class Link:
    def __init__(self, fate):
        self.fate, self.parted, self.late = fate, False, []

    def send(self, machine, message, **options):
        """The machine's answer, None if it accepted. Raises LinkDown if there is none."""
        fate = self.fate
        if self.parted:
            raise LinkDown("partition", sent=False)
        if fate.strikes("late copy"):
            self.late.append((machine, message, options))
        if fate.strikes("lost message"):
            raise LinkDown("lost message", sent=True)
        answer = self._arrive(machine, message, options)
        if fate.strikes("repeat"):
            answer = self._arrive(machine, message, options)
        if fate.strikes("lost answer"):
            raise LinkDown("lost answer", sent=True)
        return answer

    def _arrive(self, machine, message, options):
        answer = None
        try:
            with machine.running() as end:
                end.receive(message, self.fate.now, **options)
        except Refusal as refusal:
            answer = refusal
        except ConnectionError as error:
            raise LinkDown(str(error), sent=True) from None
        self.fate.note("arrival", machine.name, message.hex(), repr(answer))
        return answer

    def release_late_copy(self):
        if self.late:
            try:
                self._arrive(*self.late.pop(self.fate.randrange(len(self.late))))
            except LinkDown:
                return


class SteppedCourier:
    """The rules of `serving.courier`, with anything free to happen between two messages."""

    def __init__(self, sender, receiver, link):
        self.sender, self.receiver, self.link = sender, receiver, link
        self._forget()
        sender.on_restart = self._forget

    def _forget(self):
        self.waiters, self._attempts = Waiters(), {}

    def lanes(self):
        end = self.sender.end
        with end.database.transaction() as transaction:
            queued = [lane for lane in end.outbox.lanes(transaction) if lane.peer]
        return sorted({*queued, *self._attempts, *self.waiters.by_lane})

    def time_out(self):
        if waiting := list(self.waiters.by_lane.values()):
            self.waiters.time_out(waiting[0][0])

    def step(self, lane):
        try:
            with self.sender.running() as end:
                self._send_one(end, lane)
        except ConnectionError:
            return
        except (LinkDown, Unavailable) as error:
            at_once = isinstance(error, LinkDown) and error.sent and self.link.fate.random() < 0.5
            if not at_once:
                self.waiters.link_is_down(lane)

    def _send_one(self, end, lane):
        if lane in self._attempts:
            entry, steps, message = self._attempts.pop(lane)
        else:
            entry = end.next_entry(lane)
            self.waiters.arrived_below(lane, entry.id if entry else math.inf)
            if not entry:
                return
            steps = attempt(end, entry)
            message = next(steps)
        try:
            answer = self.link.send(self.receiver, message)
            self._attempts[lane] = entry, steps, steps.send(answer)
            return
        except LinkDown as error:
            if error.sent:
                end.count_resent(lane, len(entry.body) + end.link_key.tag_bytes)
            raise
        except StopIteration as stop:
            refusal = stop.value
        if refusal is None:
            self.waiters.arrived_below(lane, entry.id + 1)
            end.next_entry(lane, entry)
        else:
            end.refused(entry, refusal, self.waiters.awaits(lane, entry.id))
            self.waiters.refuse(lane, entry.id, refusal)
