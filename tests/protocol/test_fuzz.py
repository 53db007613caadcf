"""A quick batch of what `python -m benchmarks fuzz` does a million times."""

from functools import partial
from random import Random

import pytest

from bitbandit_controller.store.endpoint import Controller
from bitbandit_protocol.errors import Invalid, Refusal, Unauthorized
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.reading import read_frame
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.decoding import decode, first_state
from bitbandit_protocol.payloads.shared_round import SharedRound
from tests.fuzzer import Tally, corpus, damaged, fuzz, mutated, resealed
from tests.memory_controller import MemoryController


@pytest.fixture(scope="module")
def samples():
    return corpus(Random(0), 16)


def test_the_corpus_has_every_kind_of_payload_and_codebook(samples):
    assert {sample.kind for sample in samples} == set(Kind) - {Kind.CONTROL, Kind.REPORT}
    models = [sample.shared.state.model for sample in samples]
    codebooks = [model for model in models if isinstance(model, Codebook)]
    assert {(each.sparse, bool(each.pending)) for each in codebooks} >= {
        (False, False),
        (True, False),
        (False, True),
    }


def test_the_corpus_has_both_formats_and_every_form_of_header(samples):
    assert {sample.frame[0] >> 6 for sample in samples} == {1, 2}
    details = {each.frame[0] & 7 for each in samples if not each.shared.setup.format_one}
    assert details >= {0, 1, 3, 4, 5, 7}


def test_the_corpus_is_valid_and_resealing_gives_its_own_checks(samples):
    for sample in samples:
        controller, controls = MemoryController(), sample.control_frames()
        for message in controls:
            controller.receive(message)
        actions = decode(sample.shared, sample.kind, sample.payload).actions
        assert controller.receive(sample.frame).actions.tolist() == actions.tolist()
        assert read_frame(controls[0]).setup == sample.shared.setup
        for message in (sample.frame, *controls):
            assert resealed(sample, message) == message


def test_every_single_bit_flip_of_a_frame_is_refused(samples):
    for sample in (each for each in samples[::5] if not each.shared.setup.format_one):
        controller, controls = MemoryController(), sample.control_frames()
        for message in controls:
            controller.receive(message)
        for message in (sample.frame, *(each for each in controls if len(each) < 100)):
            for bit in range(8 * len(message)):
                with pytest.raises(Refusal):
                    controller.receive((int.from_bytes(message) ^ 1 << bit).to_bytes(len(message)))


@pytest.mark.parametrize("subject", ["frames", "reports"])
def test_damaged_messages_are_refused_or_decode_validly(subject):
    tally = fuzz(subject, 4000, bandits=16)
    assert tally.failures == []
    assert tally.refused > 2000
    assert tally.accepted > 100


@pytest.mark.parametrize("kind", [Kind.TRELLIS, Kind.CLUSTER])
def test_a_frame_is_refused_if_the_cap_leaves_no_payload(kind):
    setup = Setup(1, 1, 0, 1, "b", "default", 0, ("a", "b"), StateKind.ACTION_SHARES, 1.0, 7)
    with pytest.raises(Invalid, match="no room"):
        decode(SharedRound(setup, 1, 8, first_state(setup), 7), kind, b"")


def test_a_controller_accepts_or_refuses_every_damaged_message(tmp_path, samples):
    controller, random, tally = Controller(tmp_path, LinkKey()), Random(1), Tally()
    receive = partial(controller.receive, now=0.0)
    for sample in samples:
        setup_frame, state_frame, _ = sample.control_frames()
        for message in (setup_frame, state_frame):
            tally.attempt(message, receive)
        for _ in range(8):
            tally.attempt(damaged(random, sample, sample.frame), receive)
    # These come last, for one that is accepted may replace or retire its bandit.
    for sample in samples:
        for message in (*sample.control_frames(), sample.frame):
            tally.attempt(damaged(random, sample, message), receive)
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
        body, tag = key.strip(message), message[-key.tag_bytes :]
        for altered in (mutated(random, message), damaged(random, sample, body) + tag):
            if altered != message:
                tally.attempt(altered, partial(controller.receive, now=0.0))
    assert (tally.accepted, tally.failures) == (0, [])
    with pytest.raises(Unauthorized):
        controller.receive(key.seal(sample.frame, binding(sample.shared.setup, 2)), 0.0)
    controller.receive(frame, 0.0)
    actions = decode(sample.shared, sample.kind, sample.payload).actions
    assert (
        controller.fetch(sample.shared.setup.name, 1, 0.0)[0].actions.tolist() == actions.tolist()
    )
    controller.database.close()
