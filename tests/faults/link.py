"""A scripted link, and a courier that takes one step at a time over it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from bitbandit_protocol.errors import Refusal, Unavailable
from bitbandit_serving.link.delivery import LinkDown, attempt
from bitbandit_serving.storage.outbox import Lane


class Link:
    def __init__(self, fate):
        self.fate, self.late = fate, []
        # Nothing passes while it is `parted`. No message reaches the machine that is `cut_off`.
        self.parted, self.cut_off = False, None
        # By message: the latest event at which it was sent, and at which it was accepted.
        self.sent_at, self.accepted_at = {}, {}
        # By a late round's message: that round's frame as it would have gone at once.
        self.on_time = {}

    def send(self, machine, message, **options):
        """The machine's answer, None if it accepted. Raises LinkDown if there is none."""
        fate = self.fate
        if self.parted or machine is self.cut_off:
            raise LinkDown("partition", sent=False)
        self.sent_at[self.on_time.get(message, message)] = len(fate.trace)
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
                end.receive(message, machine.now, **options)
            self.accepted_at[self.on_time.get(message, message)] = len(self.fate.trace)
        except Refusal as refusal:
            answer = refusal
        except ConnectionError as error:
            raise LinkDown(str(error), sent=True) from None
        self.fate.note("arrival", machine.name, message.hex(), repr(answer))
        return answer

    def release_late_copy(self):
        if self.late:
            self.fate.note("late copy released")
            try:
                self._arrive(*self.late.pop(self.fate.randrange(len(self.late))))
            except LinkDown:
                return


class Waiter(NamedTuple):
    """A call that waits for its entry. `answer` gets True, False for later, or the refusal."""

    lane: Lane
    entry_id: int
    answer: Callable


class SteppedCourier:
    """The rules of `link.courier`, with anything free to happen between two messages."""

    def __init__(self, sender, receiver, link):
        self.sender, self.receiver, self.link = sender, receiver, link
        self._forget()
        sender.on_restart = self._forget

    def _forget(self):
        self.waiters, self._attempts = [], {}

    def lanes(self):
        end = self.sender.end
        with end.database.transaction() as transaction:
            queued = [lane for lane in end.outbox.lanes(transaction) if lane.peer]
        return sorted({*queued, *self._attempts, *(waiter.lane for waiter in self.waiters)})

    def time_out(self):
        if self.waiters:
            self._answer(self.waiters[0], seen_to_arrive=False)

    def _answer(self, waiter, seen_to_arrive):
        self.waiters.remove(waiter)
        try:
            with self.sender.running() as end:
                outcome = seen_to_arrive or end.outcome(waiter.entry_id)
        except (ConnectionError, Unavailable):
            return
        except Refusal as refusal:
            outcome = refusal
        waiter.answer(outcome)

    def _release(self, lane, below_id, accepted_id=None):
        """A call that is woken may be slow to ask for its outcome, and then stays a while."""
        for waiter in [w for w in self.waiters if w.lane == lane and w.entry_id < below_id]:
            arrived = waiter.entry_id == accepted_id
            if waiter in self.waiters and (arrived or not self.link.fate.strikes("slow caller")):
                self._answer(waiter, arrived)

    def step(self, lane):
        try:
            with self.sender.running() as end:
                left = self._send_one(end, lane)
        except ConnectionError:
            return
        except (LinkDown, Unavailable) as error:
            at_once = isinstance(error, LinkDown) and error.sent and self.link.fate.random() < 0.5
            left = (0 if at_once else math.inf), None
        self._release(lane, *left)

    def _send_one(self, end, lane):
        """Returns the id below which all entries have left, and the one just accepted."""
        if lane in self._attempts:
            entry, steps, message = self._attempts.pop(lane)
        elif entry := end.next_entry(lane):
            steps = attempt(end, entry, self.sender.now)
            message = next(steps)
            if entry.decided_at is not None:
                self.link.on_time[message] = end.link_key.seal(entry.body, entry.bound_to)
            if entry.parts:
                self.link.fate.note("report in parts")
        else:
            return math.inf, None
        try:
            answer = self.link.send(self.receiver, message)
            self._attempts[lane] = entry, steps, steps.send(answer)
            return entry.id, None
        except LinkDown as error:
            if error.sent:
                end.count_resent(lane, len(entry.body) + end.link_key.tag_bytes)
            raise
        except StopIteration as stop:
            refusal = stop.value
        if refusal:
            end.refused(entry, refusal)
            return entry.id + 1, None
        end.next_entry(lane, entry)
        return entry.id + 1, entry.id
