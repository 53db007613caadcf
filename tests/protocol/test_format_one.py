"""The vectors of wire format 1, which must still be read. They never change."""

from dataclasses import replace

import numpy as np
import pytest

from bitbandit_controller.served_round import ServedRound
from bitbandit_protocol.errors import Invalid, MissingState
from bitbandit_protocol.link.control import RetireFrame, SetupFrame
from bitbandit_protocol.link.reading import read_frame
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.payloads.codebook import Centroid, Codebook
from bitbandit_protocol.payloads.decoding import unpack_state
from tests.memory_controller import MemoryController
from tests.protocol import format_one_writers

_B = Setup(1, 5, 0, 1, "b", "c", 7, tuple("01234567"), StateKind.CODEBOOK, 3.0)
_B = replace(_B, keep_rounds=100, notice_ms=0, format_one=True, window_bits=(0, 0, 0))
SETUPS = {
    "b": _B,
    "t": replace(
        _B,
        handle=2,
        token=6,
        name="t",
        state_kind=StateKind.ACTION_SHARES,
        bits_per_agent=1.5,
        window_bits=(20, 8, 10),
    ),
    "h": replace(
        _B,
        handle=3,
        token=7,
        name="h",
        bits_per_agent=1.0,
        fallback=2,
        holdout_parts=32768,
        uniform_actions=(2, 5),
    ),
}
_ACTIONS = "01300131013201330134013501360137"
SETUP_FRAMES = {
    "b": "40010500010007000300000064000000000000000801620163" + _ACTIONS,
    "t": "40020600010007010f010000640014080a0000000801740163" + _ACTIONS,
    "h": "400307000100070001000000640300000080800200000801680163" + _ACTIONS + "8900",
}
CONTROL = {
    "codebook": "41010004104cab00b0802180",
    "marginal": "4102000200f0000000100000000000000000000000000000000000000000000000000000",
    "retire": "420105",
}
# Bandit, round, kind, header, payload and actions.
ROUNDS = [
    ("b", 1, "raw", "540000400102", "c4", "6 1"),
    ("b", 2, "cluster", "580010010103", "9880", "6 1 4"),
    ("b", 3, "change", "60001801010a", "558d532a", "0 0 0 0 0 0 0 0 0 0"),
    ("b", 4, "change", "600020010110", "c02c20086640", "3 3 3 3 3 4 3 3 1 3 3 3 3 3 3 3"),
    ("b", 5, "cluster", "580028010110", "ffea2e58", "3 0 7 7 4 7 7 7 0 1 0 3 3 0 7 0"),
    ("b", 6, "change", "60003001010c", "b1c63aa8", "3 3 0 3 3 3 3 3 3 7 3 3"),
    ("t", 1, "trellis", "6c000040020a", "b53c", "2 4 0 4 2 3 5 7 7 3"),
    ("t", 3, "exact", "70001801020c", "7350", "0 0 1 0 0 0 0 0 6 0 0 0"),
    ("h", 1, "preset", "7c0000400308", "00", "2 5 2 2 2 2 5 2"),
    ("h", 2, "cluster", "580010010304", "", "5 5 2 2"),
]
# Name, round, bytes and rewards, all for bandit b. A dash is an agent with no reward.
REPORTS = [
    ("ones", 1, "4801015020", "1 0"),
    ("float32", 2, "490102ad1f800000001e", "0.5 - 0"),
    ("float64", 1, "4a01010fee6666666666668ffc00000000000000f3", "0.1 1"),
    ("fetch notice", 1, "48010180f4", "- -"),
    ("part", 3, "4c010346a892", "- - - - 1 0 1 - - -"),
    ("merge", 1, "434801015020", "1 0"),
]


def played_until(name, number):
    """A controller after a bandit's rounds before `number`."""
    controller = MemoryController()
    controller.receive(bytes.fromhex(SETUP_FRAMES[name]))
    if name == "t":
        controller.receive(bytes.fromhex(CONTROL["marginal"]))
    for bandit, earlier, _, header, payload, _ in ROUNDS:
        if bandit == name and earlier < number:
            controller.receive(bytes.fromhex(header + payload))
    return controller


@pytest.mark.parametrize("name", SETUPS)
def test_a_setup_is_read_and_survives_being_stored_in_format_two(name):
    frame, expected = bytes.fromhex(SETUP_FRAMES[name]), SetupFrame(SETUPS[name], 0)
    assert read_frame(frame) == expected == read_frame(expected.pack())
    assert format_one_writers.setup_frame(SETUPS[name], 0) == frame


def test_state_and_retire_frames():
    codebook, marginal, retire = (read_frame(bytes.fromhex(each)) for each in CONTROL.values())
    assert retire == RetireFrame(1, 5)
    assert (codebook.handle, codebook.setup_version, codebook.number) == (1, 0, 4)
    weighted = Centroid(tuple(range(8)), (0, 0, 0, 0, 1, 0, 0, 3))
    state = unpack_state(_B, codebook.packed_state)
    assert state.model == Codebook(8, (Centroid((3,)), Centroid((0, 1)), weighted), (1, 2, 2))
    assert state == played_until("b", 5).states[4]
    assert state.packed == codebook.packed_state
    weights = unpack_state(SETUPS["t"], marginal.packed_state).model.weights
    assert weights.tolist() == [15 << 20, 1 << 20, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("name", "number", "kind", "header", "payload", "actions"), ROUNDS)
def test_a_round_gives_its_actions_and_is_refused_if_cut_short(
    name, number, kind, header, payload, actions
):
    frame, controller = bytes.fromhex(header + payload), played_until(name, number)
    read = read_frame(frame)
    assert (read.kind.name.lower(), read.size_bytes) == (kind, len(header) // 2)
    assert read.citation.handle == SETUPS[name].handle
    for length in range(len(frame)):
        if (kind, length) == ("raw", read.size_bytes):
            continue  # The next test has this case.
        with pytest.raises(Invalid):
            controller.receive(frame[:length])
    served = controller.receive(frame)
    assert served.number == number
    assert served.actions.tolist() == [int(action) for action in actions.split()]


def test_a_raw_frame_that_lost_its_whole_payload_is_refused():
    with pytest.raises(Invalid):
        played_until("b", 1).receive(bytes.fromhex("540000400102"))


@pytest.mark.parametrize(("name", "number", "data", "rewards"), REPORTS)
def test_a_report_gives_its_rewards(name, number, data, rewards):
    rewards = [np.nan if each == "-" else float(each) for each in rewards.split()]
    report = Report.read(bytes.fromhex(data))
    assert (report.handle, report.round, report.merges) == (1, number, name == "merge")
    np.testing.assert_array_equal(
        report.said(ServedRound(number, _B, b"", np.zeros(len(rewards)))).rewards, rewards
    )


def test_format_one_is_refused_under_a_setup_of_format_two():
    setup, controller = replace(_B, format_one=False), MemoryController()
    controller.receive(SetupFrame(setup, 0).pack())
    with pytest.raises(MissingState):
        controller.receive(bytes.fromhex("540000400102c4"))
    with pytest.raises(Invalid):
        Report.read(bytes.fromhex("4801015020")).said(ServedRound(1, setup, b"", np.zeros(2)))


def test_tags():
    key = LinkKey(b"0123456789abcdef")
    key.verify(bytes.fromhex("540000400102c4 8d97529e46425fff"), binding(_B, 1))
    key.verify(bytes.fromhex("420105 c4149215b29f7149"), SELF_CONTAINED)
