"""A quick batch of what `python -m benchmarks fuzz` does a million times."""

from functools import partial
from random import Random

import pytest

from bitbandit_controller.store.endpoint import Controller
from bitbandit_protocol.errors import Invalid, Unauthorized
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.decoding import decode, first_state
from bitbandit_protocol.payloads.shared_round import SharedRound
from tests.fuzzer import Tally, corpus, fuzz, mutated


@pytest.fixture(scope="module")
def samples():
    return corpus(Random(0), 16)


def test_the_corpus_has_every_kind_of_payload_and_codebook(samples):
    assert {sample.kind for sample in samples} == set(Kind) - {Kind.CONTROL, Kind.REPORT}
    codebooks = [each.shared.state for each in samples if isinstance(each.shared.state, Codebook)]
    assert {(each.sparse, bool(each.pending)) for each in codebooks} >= {
        (False, False),
        (True, False),
        (False, True),
    }


@pytest.mark.parametrize("subject", ["frames", "reports"])
def test_damaged_messages_are_refused_or_decode_validly(subject):
    tally = fuzz(subject, 4000, bandits=16)
    assert tally.failures == []
    assert tally.refused > 2000
    assert tally.accepted > 100


def test_a_trellis_frame_is_refused_if_the_cap_leaves_no_payload():
    setup = Setup(1, 1, 0, 1, "b", "default", 0, ("a", "b"), StateKind.ACTION_SHARES, 1.0, 6)
    with pytest.raises(Invalid, match="no room"):
        decode(SharedRound(setup, 1, 8, first_state(setup)), Kind.TRELLIS, b"")


def test_a_controller_accepts_or_refuses_every_damaged_message(tmp_path, samples):
    controller, random, tally = Controller(tmp_path, LinkKey()), Random(1), Tally()
    receive = partial(controller.receive, now=0.0)
    for sample in samples:
        setup_frame, state_frame, _ = sample.control_frames()
        for message in (setup_frame, state_frame):
            tally.attempt(message, receive)
        for _ in range(8):
            tally.attempt(mutated(random, sample.frame), receive)
    # These come last, for one that is accepted may replace or retire its bandit.
    for sample in samples:
        for message in (*sample.control_frames(), sample.frame):
            tally.attempt(mutated(random, message), receive)
    controller.database.close()
    assert tally.failures == []
    assert tally.refused > 1500
    assert tally.accepted > 300


def test_with_a_link_key_no_damaged_message_is_accepted(tmp_path, samples):
    key, random, tally = LinkKey(b"0123456789abcdef"), Random(2), Tally()
    controller, sample = Controller(tmp_path, key), samples[0]
    setup_frame = key.seal(sample.control_frames()[0], SELF_CONTAINED)
    frame = key.seal(sample.frame, binding(sample.shared.setup, 1))
    controller.receive(setup_frame, 0.0)
    for message in (setup_frame, frame) * 250:
        if (damaged := mutated(random, message)) != message:
            tally.attempt(damaged, partial(controller.receive, now=0.0))
    assert (tally.accepted, tally.failures) == (0, [])
    with pytest.raises(Unauthorized):
        controller.receive(key.seal(sample.frame, binding(sample.shared.setup, 2)), 0.0)
    controller.receive(frame, 0.0)
    actions = decode(sample.shared, sample.kind, sample.payload).actions
    assert controller.fetch(sample.shared.setup.name, 1, 0.0).actions.tolist() == actions.tolist()
    controller.database.close()
