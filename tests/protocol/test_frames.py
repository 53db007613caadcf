from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitbandit_protocol.errors import Invalid, Truncated
from bitbandit_protocol.limits import MAX_AGENTS
from bitbandit_protocol.link.control import SetupFrame, read_control
from bitbandit_protocol.link.frames import FROM_SETUP, Header, Kind
from bitbandit_protocol.link.reports import Report, write_reports
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.decoding import decode, first_state
from bitbandit_protocol.payloads.raw import write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound


def setup_with(actions=32, **fields):
    names = tuple(map(str, range(actions)))
    return replace(
        Setup(3, 99, 0, 1, "ads", "default", 7, names, StateKind.CODEBOOK, 8.0), **fields
    )


def shared_with(agents, **fields):
    setup = setup_with(**fields)
    return SharedRound(setup, 1, agents, first_state(setup))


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
    for state, highest in ((number - age, number - age), (FROM_SETUP, max(0, number - 500_000))):
        packed = Header.citing(Kind.CLUSTER, handle, agents, number, state, 70).pack()
        header = Header.read(packed)
        assert len(packed) == header.size_bytes <= (6 if agents < 128 else 8)
        assert (header.handle, header.agents) == (handle, agents)
        assert header.round_number(highest) == header.round_number(number + 30_000) == number
        assert header.state_number(number) == state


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
    frame = setup.pack(12)
    assert read_control(frame) == SetupFrame(setup, 12)
    for length in range(len(frame)):
        with pytest.raises(Invalid):
            read_control(frame[:length])


REWARDS = st.lists(
    st.sampled_from([0.0, 1.0, np.nan, 0.5]) | st.floats(-1e100, 1e100), min_size=1, max_size=200
)


@given(REWARDS, st.none() | st.integers(18, 60))
def test_reports_are_lossless_and_split_to_fit(rewards, cap):
    rewards, setup = np.array(rewards), setup_with(max_frame_bytes=cap)
    received = np.full(len(rewards), np.nan)
    for data in write_reports(setup, 300, rewards):
        report = Report.read(data)
        assert (report.handle, report.round) == (3, 300)
        assert cap is None or len(data) <= cap
        received = np.fmax(received, report.rewards(setup.token, len(rewards)))
    assert np.array_equal(received, rewards, equal_nan=True)


def test_reports_are_small():
    random = np.random.default_rng(0)
    for _ in range(50):
        (even,) = write_reports(setup_with(), 10**8, (random.random(100) < 0.5) * 1.0)
        assert len(even) <= 20
        (rare,) = write_reports(setup_with(), 1000, (random.permutation(10_000) < 100) * 1.0)
        assert len(rare) <= 130


def test_a_report_for_an_earlier_life_of_the_handle_is_refused():
    (data,) = write_reports(setup_with(), 1, np.ones(4))
    with pytest.raises(Invalid, match="another bandit's"):
        Report.read(data).rewards(100, 4)
