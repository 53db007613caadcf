from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitbandit_controller.served_round import ServedRound
from bitbandit_protocol.errors import Invalid, MissingState, Truncated
from bitbandit_protocol.limits import MAX_AGENTS
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of
from bitbandit_protocol.link.control import MERGE_PREFIX, SetupFrame, read_control
from bitbandit_protocol.link.frames import FROM_SETUP, Citation, Header, Kind
from bitbandit_protocol.link.reports import Report, rewards_in, write_reports
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.decoding import decode, first_state
from bitbandit_protocol.payloads.raw import write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound
from tests.memory_controller import MemoryController


def setup_with(actions=32, **fields):
    names = tuple(map(str, range(actions)))
    return replace(
        Setup(3, 99, 0, 1, "ads", "default", 7, names, StateKind.CODEBOOK, 8.0), **fields
    )


def shared_with(agents, **fields):
    setup = setup_with(**fields)
    return SharedRound(setup, 1, agents, first_state(setup), 7)


def test_ten_five_bit_indices_are_ten_actions():
    shared = shared_with(10)
    payload = write_raw(shared, np.full(10, 31))
    assert payload == b"\xff" * 6 + b"\xc0"
    assert decode(shared, Kind.RAW, payload).actions.tolist() == [31] * 10
    with pytest.raises(Truncated):
        decode(shared, Kind.RAW, payload[:-1])
    with pytest.raises(Invalid, match="pad bits"):
        decode(shared, Kind.RAW, payload[:-1] + b"\xc1")
    with pytest.raises(Invalid, match="follow its last field"):
        decode(shared, Kind.RAW, payload + b"\0")


def test_a_code_with_one_symbol_decodes():
    assert decode(shared_with(5, actions=1), Kind.CLUSTER, b"").actions.tolist() == [0] * 5


def test_a_payload_over_budget_is_refused():
    with pytest.raises(Invalid, match="over the budget of 2"):
        decode(shared_with(10, bits_per_agent=1.0), Kind.RAW, bytes(7))


@given(
    st.integers(0, 127), st.integers(1, MAX_AGENTS), st.integers(3000, 2**40), st.integers(0, 2047)
)
def test_headers_are_short_and_give_back_their_round(handle, agents, number, age):
    for state, highest in ((number - age, number - age), (FROM_SETUP, max(0, number - 30_000))):
        citation = Citation.of(handle, agents, number, state, 0)
        packed = citation.frame(Kind.CLUSTER, b"", 70)
        header = Header.read(packed)
        assert (
            len(packed) == header.size_bytes == citation.size_bytes <= (9 if agents < 128 else 11)
        )
        assert (header.kind, header.citation) == (Kind.CLUSTER, citation)
        assert (citation.handle, citation.agents) == (handle, agents)
        assert next(iter(header.possible_rounds(highest))) == number
        assert number in header.possible_rounds(number + (2047 if state else 30_000))
        assert header.state_number(number) == state


def raw_frame(setup, number, state, cited, agents=100):
    citation = Citation.of(setup.handle, agents, number, cited, state.agents)
    shared = SharedRound(setup, number, agents, state, citation.size_bytes)
    return citation.frame(Kind.RAW, b"", shared.context)


def controller_after_round_one(setup):
    controller = MemoryController()
    controller.receive(SetupFrame(setup, 0).pack())
    controller.receive(raw_frame(setup, 1, first_state(setup), FROM_SETUP))
    return controller


def test_a_steady_frame_of_100_agents_has_a_five_byte_header():
    controller = controller_after_round_one(setup := setup_with())
    for number in range(2, 600):
        frame = raw_frame(setup, number, controller.states[number - 1], number - 1)
        served = controller.receive(frame)
        assert (len(frame), served.number, len(served.actions)) == (5, number, 100)


def test_a_frame_built_on_another_setup_or_state_is_refused():
    controller = controller_after_round_one(setup := setup_with())
    state, other_model = controller.states[1], first_state(setup_with(fallback=1)).model
    for frame in (
        raw_frame(setup_with(seed=8), 2, state, 1),
        raw_frame(setup_with(version=1), 2, state, 1),
        raw_frame(setup, 2, replace(state, model=other_model), 1),
        raw_frame(setup, 258, state, 257),
    ):
        with pytest.raises(MissingState):
            controller.receive(frame)


def test_an_empty_raw_payload_plays_the_fallback():
    assert decode(shared_with(3), Kind.RAW, b"").actions.tolist() == [0] * 3
    assert decode(shared_with(3, fallback=5), Kind.RAW, b"").actions.tolist() == [5] * 3


def with_fields(setup, fields):
    body = SetupFrame(setup, 0).pack()[:-CHECK_BYTES] + fields
    return body + check_of(body)


def test_an_unknown_even_setup_field_is_skipped_and_an_unknown_odd_one_refused():
    setup = setup_with(max_frame_bytes=51)
    assert read_control(with_fields(setup, b"\x08\x02ab\x64\x00")).setup == setup
    assert read_control(with_fields(setup, b"\x04\x01\x09\x08\x00")).setup.notice_ms == 9
    with pytest.raises(Invalid, match="field 13, which is from a later release"):
        read_control(with_fields(setup, b"\x0d\x02ab"))


@pytest.mark.parametrize("fields", [b"\x01\x01\x33", b"\x08\x00\x04\x01\x09", b"\x08\x03ab"])
def test_setup_fields_that_repeat_fall_or_overrun_are_refused(fields):
    with pytest.raises(Invalid):
        read_control(with_fields(setup_with(max_frame_bytes=51), fields))


def test_only_odd_setup_fields_are_in_the_digest():
    assert setup_with(keep_rounds=5, notice_ms=5).digest == setup_with().digest
    assert setup_with(fallback=0).digest != setup_with().digest


def test_a_setup_frame_round_trips_and_any_truncation_is_refused():
    setup = setup_with(
        actions=3,
        bits_per_agent=1.1,
        max_frame_bytes=51,
        fallback=0,
        holdout_parts=9,
        uniform_actions=(0, 2),
    )
    setup = replace(setup, actions=("é", "=1+1", ""))
    frame = SetupFrame(setup, 12).pack()
    assert read_control(frame) == SetupFrame(setup, 12)
    for length in range(len(frame)):
        with pytest.raises(Invalid):
            read_control(frame[:length])


REWARDS = st.lists(
    st.sampled_from([0.0, 1.0, np.nan, 0.5]) | st.floats(-1e100, 1e100), min_size=1, max_size=200
)


def played(number, agents, frame=b"abc", **fields):
    return ServedRound(number, setup_with(**fields), frame, np.zeros(agents, int))


@given(REWARDS, st.none() | st.integers(19, 60), st.booleans())
def test_reports_are_lossless_and_split_to_fit(rewards, cap, external):
    rewards, served = (
        np.array(rewards),
        played(300, len(rewards), max_frame_bytes=cap, external=external),
    )
    reports = list(map(Report.read, write_reports(served, rewards)))
    for report in reports:
        assert (report.handle, report.round) == (3, 300)
        assert cap is None or len(report.data) <= cap
    received = rewards_in(served, (report for report in reports if not report.commits))
    assert np.array_equal(received, rewards, equal_nan=True)
    if reports[-1].commits:
        assert not external
        assert reports[-1].said(served, received).rewards is received


def test_a_commit_is_refused_unless_all_its_parts_are_there():
    served = played(1, 40, max_frame_bytes=16)
    *parts, commit = map(Report.read, write_reports(served, np.arange(40) / 40))
    assert all(part.awaits_commit(served) for part in parts)
    with pytest.raises(MissingState, match="not all here"):
        commit.said(served, rewards_in(served, parts[1:]))


def test_reports_are_small():
    random = np.random.default_rng(0)
    for _ in range(50):
        (even,) = write_reports(played(10**8, 100), (random.random(100) < 0.5) * 1.0)
        assert len(even) <= 21
        (rare,) = write_reports(played(1000, 10_000), (random.permutation(10_000) < 100) * 1.0)
        assert len(rare) <= 130


@pytest.mark.parametrize("other", [{"token": 100}, {"frame": b"abd"}])
def test_a_report_for_another_life_or_another_frame_is_refused(other):
    (data,) = write_reports(played(1, 4), np.ones(4))
    with pytest.raises(Invalid, match="for another round"):
        Report.read(data).said(played(1, 4, **other))


@pytest.mark.parametrize("cap", [None, 24, 10, 9, 7])
def test_every_single_bit_flip_of_a_report_is_refused(cap):
    """Under a cap of 10 bytes a report has only the last byte of its check."""
    random = np.random.default_rng(0)
    values = [0.0, 1.0, np.nan, *([0.5, 0.1] if cap in (None, 24) else [])]
    for agents in (1, 8, 20, 33):
        served = played(5, agents, max_frame_bytes=cap, external=True)
        for report in write_reports(served, random.choice(values, agents)):
            for data in (report, MERGE_PREFIX + report):
                for bit in range(8 * len(data)):
                    flipped = (int.from_bytes(data) ^ 1 << bit).to_bytes(len(data))
                    with pytest.raises(Invalid):
                        Report.read(flipped).said(served)
