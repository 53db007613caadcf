"""A `LocalBandit` whose every frame and report is also read by an end that knows nothing else."""

import numpy as np

import bitbandit
from bitbandit.kept_rounds import KeptRounds
from bitbandit_protocol.link.control import SetupFrame, shortest_form
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.rewards import merged
from tests.memory_controller import MemoryController


class _ReadingReports(KeptRounds):
    def _count(self, record, sent):
        super()._count(record, sent)
        if not record.setup.controller_ends_wait:
            reports = (each for each in map(Report.read, sent) if not each.commits)
            said = np.fmax.reduce([each.said(record).rewards for each in reports])
            known = merged(record.outcome and record.outcome.rewards, said)
            assert np.array_equal(known, self.served[record.number].rewards, equal_nan=True)


class LocalBandit(bitbandit.LocalBandit):
    """One that was loaded from a file has no such controller."""

    controller = None

    def __init__(self, **settings):
        self.controller = MemoryController()
        super().__init__(**settings)
        self._kept.__class__ = _ReadingReports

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
