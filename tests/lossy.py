"""Both ends in memory, with a link that loses, repeats and reorders frames."""

from dataclasses import dataclass

import numpy as np

from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_protocol.errors import MissingState
from bitbandit_protocol.link.control import SetupFrame
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.rest.settings import Settings
from tests.memory_controller import MemoryController


@dataclass
class Tally:
    arrived: int = 0
    decoded: int = 0
    wrong: int = 0
    regret: float = 0.0
    late_regret: float = 0.0
    largest_bytes: int = 0


def run(world, agents, served_rounds, loss, seed, stay=0, report_loss=0, **settings):
    """Play until so many rounds were served. With any loss, a tenth come late and a tenth twice."""
    chosen = Settings(actions=world.actions, seed=seed, **{"bits_per_agent": 2} | settings)
    bandit, random, tally = Bandit("b", 0, chosen), np.random.default_rng(seed), Tally()
    controller, in_flight = MemoryController(), []
    drawn = None
    controller.receive(SetupFrame(bandit.open_channel("default", 1), 0).pack())
    while tally.arrived < served_rounds:
        fresh = world.draw_contexts(random, agents)
        drawn = (
            np.where(random.random(agents) < stay, drawn, fresh)
            if stay and bandit.rounds
            else fresh
        )
        contexts = drawn
        record = bandit.decide(RoundRequest(Contexts.checked(contexts)), 0)
        tally.largest_bytes = max(tally.largest_bytes, len(record.frame))
        copies = (random.random() >= loss) * (1 + (loss and random.random() < 0.1))
        for _ in range(copies):
            delay = random.integers(1, 6) if loss and random.random() < 0.1 else 0
            in_flight.append((record.number + delay, record, contexts))
        due = [each for each in in_flight if each[0] <= bandit.rounds]
        in_flight = [each for each in in_flight if each[0] > bandit.rounds]
        for _, record, contexts in reversed(due):
            repeat = record.number in controller.rounds
            tally.arrived += not repeat
            try:
                served = controller.receive(record.frame)
            except MissingState:
                continue
            tally.wrong += (
                served.number != record.number or (served.actions != record.actions).any()
            )
            if repeat:
                continue
            tally.decoded += 1
            regret = world.gaps[contexts, served.actions].mean()
            tally.regret += regret / served_rounds
            tally.late_regret += 0.05 * (regret - tally.late_regret)
            for data in served.report(world.draw_rewards(random, contexts, served.actions)):
                tally.largest_bytes = max(tally.largest_bytes, len(data))
                is_lost = report_loss and random.random() < report_loss
                if not ((report := Report.read(data)).commits or is_lost):
                    bandit.reward(record, report.said(record), 0)
    return tally
