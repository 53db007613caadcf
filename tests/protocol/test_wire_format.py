"""The vectors in docs/wire-format.md, read from the page itself."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bitbandit_controller.receiver import Receiver
from bitbandit_protocol.codes.randomness import Purpose, round_key, word
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.control import MERGE_PREFIX, RetireFrame, SetupFrame, read_control
from bitbandit_protocol.link.frames import Header
from bitbandit_protocol.link.reports import Report, write_reports
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.payloads.codebook import Centroid, Codebook
from bitbandit_protocol.payloads.decoding import DECODERS, unpack_state

PAGE = (Path(__file__).parents[2] / "docs/wire-format.md").read_text(encoding="utf-8")

_B = Setup(1, 5, 0, 1, "b", "c", 7, tuple("01234567"), StateKind.CODEBOOK, 3.0, keep_rounds=100)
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


def table(heading):
    """The rows under a heading, each by column title."""
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0]
    lines = [line.replace("`", "") for line in section.splitlines() if line.startswith("|")]
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(titles, row, strict=True)) for row in rows]


CONTROL = {row["Frame"]: bytes.fromhex(row["Bytes"]) for row in table("Control vectors")}
ROUNDS = table("Round vectors")


def receive(receiver, states, frame):
    served, state = receiver.receive(Header.read(frame), frame, lambda _, cited: states.get(cited))
    states[served.number] = state
    return served


def played_until(name, number):
    """A receiver and its states, after a bandit's rounds before `number`."""
    receiver, states = Receiver([SETUPS[name]]), {}
    if name == "t":
        message = read_control(CONTROL["marginal"])
        states[message.number] = unpack_state(SETUPS[name], message.packed_state)
    for row in ROUNDS:
        if row["Bandit"] == name and int(row["t"]) < number:
            receive(receiver, states, bytes.fromhex(row["Header"] + row["Payload"]))
    return receiver, states


def test_shared_randomness():
    assert {row["Call"]: int(row["Value"], 16) for row in table("Vectors")} == {
        "word(0, 0)": word(0, 0),
        "word(word(7, 1), 0)": round_key(7, 1, Purpose.SAMPLE),
    }


def test_setups():
    frames = {row["Bandit"]: bytes.fromhex(row["Bytes"]) for row in table("Set-up vectors")}
    assert frames == {name: setup.pack(0) for name, setup in SETUPS.items()}
    for name, frame in frames.items():
        assert read_control(frame) == SetupFrame(SETUPS[name], 0)


def test_state_and_retire_frames():
    messages = {name: read_control(frame) for name, frame in CONTROL.items()}
    assert {name: message.pack() for name, message in messages.items()} == CONTROL
    assert messages["retire"] == RetireFrame(1, 5)
    codebook, marginal = messages["codebook"], messages["marginal"]
    assert (codebook.handle, codebook.setup_version, codebook.number) == (1, 0, 4)
    weighted = Centroid(tuple(range(8)), (0, 0, 0, 0, 1, 0, 0, 3))
    expected = Codebook(8, (Centroid((3,)), Centroid((0, 1)), weighted), (1, 2, 2))
    assert unpack_state(_B, codebook.packed_state) == expected == played_until("b", 5)[1][4]
    assert expected.packed == codebook.packed_state
    weights = unpack_state(SETUPS["t"], marginal.packed_state).weights
    assert weights.tolist() == [15 << 20, 1 << 20, 0, 0, 0, 0, 0, 0]


def test_every_payload_kind_has_a_vector():
    assert {row["Kind"] for row in ROUNDS} == {kind.name.lower() for kind in DECODERS}
    assert (ROUNDS[0]["Payload"], ROUNDS[0]["Actions"]) == ("c4", "6 1")


@pytest.mark.parametrize("row", ROUNDS, ids=lambda row: row["Bandit"] + row["t"])
def test_a_round_gives_its_actions_and_is_refused_if_cut_short(row):
    frame = bytes.fromhex(row["Header"] + row["Payload"])
    header = Header.read(frame)
    assert (header.kind.name.lower(), header.pack().hex(" ")) == (row["Kind"], row["Header"])
    assert header.handle == SETUPS[row["Bandit"]].handle
    receiver, states = played_until(row["Bandit"], int(row["t"]))
    for length in range(len(frame)):
        with pytest.raises(Invalid):
            receive(receiver, states, frame[:length])
    served = receive(receiver, states, frame)
    assert served.number == int(row["t"])
    assert served.actions.tolist() == [int(action) for action in row["Actions"].split()]


@pytest.mark.parametrize("row", table("Report vectors"), ids=lambda row: row["Report"])
def test_a_report_gives_its_rewards(row):
    data = bytes.fromhex(row["Bytes"])
    assert data.startswith(MERGE_PREFIX) == (row["Report"] == "merge")
    data = data.removeprefix(MERGE_PREFIX)
    rewards = np.array([np.nan if each == "-" else float(each) for each in row["Rewards"].split()])
    report = Report.read(data)
    assert (report.handle, report.round) == (_B.handle, int(row["t"]))
    np.testing.assert_array_equal(report.rewards(_B.token, len(rewards)), rewards)
    setup = replace(_B, max_frame_bytes=len(data)) if row["Report"] == "part" else _B
    assert write_reports(setup, report.round, rewards) == [data]


def test_tags():
    rows, key = table("Tag vectors"), LinkKey(b"0123456789abcdef")
    for row, bound_to in zip(rows, (binding(_B, 1), SELF_CONTAINED), strict=True):
        assert bytes.fromhex(row["Binding"]) == bound_to
        message = bytes.fromhex(row["Bytes"])
        assert key.seal(message, bound_to) == message + bytes.fromhex(row["Tag"])
