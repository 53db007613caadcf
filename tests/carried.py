"""Both ends with their disks, on a link that the user carries and that may lose or damage."""

import shutil
from base64 import b64decode
from contextlib import suppress
from random import Random

from bitbandit_controller.store.endpoint import Controller
from bitbandit_decision_maker.api import views
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Refusal, Unknown
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards


class Carried:
    """It carries messages and reports, once each, and takes no notice of the answers."""

    def __init__(self, folder, loss=0.0, damage=0.0, seed=0, **settings):
        self.folder, self.loss, self.damage, self.random = folder, loss, damage, Random(seed)
        self.maker, self.controller = (
            DecisionMaker(folder / "maker", [], LinkKey()),
            self._controller(),
        )
        values = {"actions": [*range(4)], "bits_per_agent": 1, "delivery": "external", "seed": seed}
        self.maker.create("b", Settings.checked(values | settings), 0)
        self.now, self.sizes = 0.0, []

    def _controller(self):
        return Controller(self.folder / "controller", LinkKey())

    def wipe_controller(self):
        self.controller.database.close()
        shutil.rmtree(self.folder / "controller")
        self.controller = self._controller()

    def close(self):
        self.maker.database.close()
        self.controller.database.close()

    def carry(self, end, message):
        self.sizes.append(len(message))
        data, random = bytearray(message), self.random
        if random.random() < self.damage:
            for _ in range(random.choice((1, 2, 4))):
                data[random.randrange(len(data))] ^= random.choice(
                    (1 << random.randrange(8), random.randrange(256))
                )
        if random.random() >= self.loss:
            with suppress(Refusal):
                end.receive(bytes(data), self.now, carried=True)

    def decide(self, contexts, ids=None, exclude=None):
        """The round's record, and its messages."""
        request = RoundRequest.checked(contexts, ids, "default", exclude)
        record = self.maker.decide("b", request, None, self.now).record
        return record, list(
            map(b64decode, views.round_view(record, True, self.maker.key_for)["messages"])
        )

    def play(self, contexts, ids=None, exclude=None):
        """The round as the controller serves it, if it does. It must be as it was decided."""
        record, messages = self.decide(contexts, ids, exclude)
        for message in messages:
            self.carry(self.controller, message)
        with suppress(Unknown):
            served = self.controller.fetch("b", record.number, self.now).served
            assert served.actions.tolist() == record.actions.tolist()
            assert (served.ids and served.ids.names) == (record.ids and record.ids.names)
            return served
        return None

    def reward(self, number, *given, **more):
        self.controller.reward("b", number, GivenRewards.checked(*given, **more), self.now)

    def reports(self):
        if reports := self.controller.reports(None, 10_000):
            self.controller.drop_reports(None, reports[-1][0])
        return [report for _, report in reports]

    def carry_reports(self):
        for report in self.reports():
            self.carry(self.maker, report)

    def wait(self, seconds):
        self.now += seconds
        for end in (self.controller, self.maker):
            for handle in end.due_bandits(self.now):
                end.tick(handle, self.now)

    @property
    def bandit(self):
        with self.maker.store.open("b") as session:
            return session.bandit
