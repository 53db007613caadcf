import numpy as np
import pytest

import bitbandit
from bitbandit.simulation.environment import load_environment
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_protocol.link.control import SetupFrame
from bitbandit_protocol.link.frames import Header
from bitbandit_protocol.link.reports import Said
from bitbandit_protocol.rest.settings import Settings
from tests import lossy
from tests.memory_controller import MemoryController

WORLD = load_environment("paper-deterministic")
pytestmark = pytest.mark.parametrize("scheme", ["cluster", "trellis"])


def test_a_fifth_of_the_frames_lost(scheme):
    clean = [lossy.run(WORLD, 100, 200, 0, seed, scheme=scheme) for seed in range(4)]
    runs = [
        lossy.run(WORLD, 100, 200, 0.2, seed, scheme=scheme, delivery="external")
        for seed in range(4)
    ]
    assert all(run.wrong == 0 and run.decoded == run.arrived for run in runs)
    assert np.mean([run.regret for run in runs]) <= 1.25 * np.mean([run.regret for run in clean])


@pytest.mark.parametrize(("cap", "agents"), [(51, 200), (8, 16), (7, 5)])
def test_capped_frames_and_reports_still_learn(scheme, cap, agents):
    run = lossy.run(
        WORLD, agents, 1500, 0.2, 1, scheme=scheme, delivery="external", max_frame_bytes=cap
    )
    assert (run.largest_bytes, run.wrong) == (cap, 0)
    assert run.late_regret < 0.6 * WORLD.gaps.mean()


def test_a_cap_too_small_names_the_smallest_that_works(scheme):
    settings = {"actions": [1, 2, 3], "bits_per_agent": 1, "scheme": scheme}
    with pytest.raises(bitbandit.Invalid, match=r"smallest that works is 7$"):
        bitbandit.LocalBandit(max_frame_bytes=6, **settings)
    with pytest.raises(bitbandit.Invalid, match="for 200 agents is 8"):
        bitbandit.LocalBandit(max_frame_bytes=7, **settings).decide([0] * 200)


def test_frames_cite_the_setup_while_nothing_is_confirmed(scheme):
    bandit = bitbandit.LocalBandit(
        actions=list("abc"), bits_per_agent=1, scheme=scheme, delivery="external"
    )
    assert [cited_age(bandit.decide([1] * 9)) for _ in range(3)] == [None] * 3
    bandit.reward(2, [1] * 9)
    assert cited_age(bandit.decide([1] * 9)) == 2


def cited_age(decision):
    return Header.read(decision.frame).citation.state_age


def test_frames_may_come_hundreds_of_rounds_late_and_in_reverse(scheme):
    chosen = Settings(
        actions=[1, 2, 3], bits_per_agent=1, scheme=scheme, seed=1, delivery="external"
    )
    bandit, controller = Bandit("b", 0, chosen), MemoryController()
    controller.receive(SetupFrame(bandit.open_channel("default", 1), 0).pack())
    request = RoundRequest(Contexts.checked([1] * 9))
    controller.receive((first := bandit.decide(request, 0)).frame)
    bandit.reward(first, Said(np.ones(9)), 0)
    for record in [bandit.decide(request, 0) for _ in range(700)][::-1]:
        served = controller.receive(record.frame)
        assert (served.number, served.actions.tolist()) == (record.number, record.actions.tolist())
