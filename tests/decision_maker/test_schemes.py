"""What every scheme must do, with both ends joined in memory."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitbandit import LocalBandit
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.registry import BUILT_IN
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_protocol.codes.budget import budget_bytes
from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.link.control import SetupFrame
from bitbandit_protocol.link.reports import Said
from bitbandit_protocol.payloads.decoding import unpack_state
from bitbandit_protocol.rest.settings import Settings
from tests.data import play, share_best
from tests.memory_controller import MemoryController

SIZES = st.lists(st.integers(1, 5) | st.integers(1, 700), min_size=1, max_size=4)
BITS = st.sampled_from([0.01, 0.05, 0.25, 1, 1.1, 2, 2.5, 3.5, 9]) | st.floats(0.001, 8)
THRIFTY = ["cluster", "trellis"]


@pytest.mark.parametrize("scheme", BUILT_IN.schemes)
@settings(max_examples=60)
@given(
    SIZES,
    st.integers(1, 4) | st.integers(1, 70),
    st.integers(1, 30),
    BITS,
    st.sampled_from(list(BUILT_IN.learners)),
    st.integers(0, 2**63 - 1),
)
def test_budget_agreement_and_truncation(scheme, sizes, actions, contexts, bits, learner, seed):
    if scheme == "perfect":
        bits += math.ceil(math.log2(actions))
    chosen = Settings(
        actions=list(range(actions)), bits_per_agent=bits, scheme=scheme, learner=learner, seed=seed
    )
    bandit = Bandit("b", 5, chosen)
    controller = MemoryController()
    controller.receive(SetupFrame(bandit.open_channel("default", 1), 0).pack())
    random = np.random.default_rng(seed)
    means = random.random((contexts, actions)) ** 3

    for agents in sizes * 4:
        drawn = random.integers(contexts, size=agents)
        record = bandit.decide(RoundRequest(Contexts.checked(drawn)), 0)
        if record.codebook_frame:
            controller.receive(record.codebook_frame)
        charged = math.ceil(bits) if scheme == "paper-cluster" else bits
        assert record.payload_bytes <= budget_bytes(agents, charged)
        for length in {0, 3, len(record.frame) // 2, len(record.frame) - 1}:
            with pytest.raises(Refusal):
                controller.receive(record.frame[:length])
        served, made = controller.receive(record.frame), controller.states[record.number].packed
        controller.states[record.number] = unpack_state(record.setup, made)
        assert served.actions.tolist() == record.actions.tolist()
        bandit.reward(record, Said((random.random(agents) < means[drawn, record.actions]) * 1.0), 0)


@pytest.mark.parametrize("learner", BUILT_IN.learners)
@pytest.mark.parametrize("scheme", THRIFTY)
@pytest.mark.parametrize("agents", [1, 2, 3, 4])
def test_tiny_rounds_learn(scheme, learner, agents):
    means = np.eye(8)[[2, 5]]
    for seed in range(3):
        bandit = LocalBandit(
            actions=list(range(8)), bits_per_agent=1, scheme=scheme, learner=learner, seed=seed
        )
        assert share_best(means, play(bandit, means, agents, 300, seed)[-50:]) > 0.85


@pytest.mark.parametrize("learner", BUILT_IN.learners)
@pytest.mark.parametrize("scheme", THRIFTY)
@pytest.mark.parametrize("bits", [2, 1, 0.1])
def test_a_new_bandit_plays_all_actions_about_equally(scheme, learner, bits):
    for seed in range(5):
        bandit = LocalBandit(
            actions=list("abcd"), bits_per_agent=bits, scheme=scheme, learner=learner, seed=seed
        )
        counts = np.bincount(bandit.decide(["x"] * 4000).action_indices)
        assert counts == pytest.approx([1000] * 4, rel=0.1)


@pytest.mark.parametrize("learner", BUILT_IN.learners)
@pytest.mark.parametrize("scheme", BUILT_IN.schemes)
def test_an_even_policy_splits_afresh_each_round(scheme, learner):
    bandit = LocalBandit(
        actions=["a", "b"], bits_per_agent=1, scheme=scheme, learner=learner, seed=3
    )
    first, second = (bandit.decide(["x"] * 1000).action_indices for _ in range(2))
    assert [first.sum(), second.sum(), (first != second).sum()] == pytest.approx([500] * 3, abs=60)


def test_one_byte_a_round_finds_the_best_of_300_actions():
    means = np.eye(300)[[277]]
    bandit = LocalBandit(actions=list(range(300)), bits_per_agent=0.05, learner="thompson", seed=1)
    played = play(bandit, means, 100, 150)
    assert {each.payload_bytes for _, each in played} <= {0, 1}
    assert share_best(means, played[-20:]) > 0.95


@pytest.mark.parametrize("distortion", ["kl", "forward-kl"])
def test_a_codebook_change_may_span_rounds(distortion):
    means = np.eye(12)[[3, 7]]
    bandit = LocalBandit(actions=list(range(12)), bits_per_agent=1, distortion=distortion, seed=1)
    played = play(bandit, means, 24, 300)
    assert max(each.payload_bytes for _, each in played) == 3
    assert bandit.meter.charged_codebook_bits > 72
    assert share_best(means, played[-20:]) > 0.85


def test_frames_do_not_depend_on_the_process():
    program = (
        "from bitbandit import LocalBandit\n"
        "b = LocalBandit(actions=list('abcdef'), bits_per_agent=1, seed=1, learner='thompson')\n"
        "for _ in range(9):\n"
        "    d = b.decide(list('the quick brown fox')); print(d.frame.hex())\n"
        "    b.reward(d.round, [a < 'c' for a in d.actions])\n"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in ("1", "2")
    )
    assert first == second
    assert len(set(first.split())) == 9
