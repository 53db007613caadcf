"""A `LocalBandit` whose frames are also read by a controller that knows nothing else."""

import numpy as np

import bitbandit
from bitbandit_protocol.link.control import SetupFrame, shortest_form
from tests.memory_controller import MemoryController


class LocalBandit(bitbandit.LocalBandit):
    """One that was loaded from a file has no such controller."""

    controller = None

    def __init__(self, **settings):
        self.controller = MemoryController()
        super().__init__(**settings)

    def _set_up(self, setup, base=None):
        super()._set_up(setup, base)
        if self.controller and not setup.external:
            self.controller.receive(shortest_form(SetupFrame(setup, self.rounds), base))

    def decide(self, *given, **named):
        decision = super().decide(*given, **named)
        if self.controller:
            record = self.record(decision.round)
            for frame in filter(None, (record.codebook_frame, *record.prelude)):
                self.controller.receive(frame)
            served = self.controller.receive(decision.frame)
            assert np.array_equal(served.actions, record.actions)
            assert (served.ids and served.ids.names) == (record.ids and record.ids.names)
        return decision
