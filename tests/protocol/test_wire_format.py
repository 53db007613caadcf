"""The vectors in docs/wire-vectors.json, and those that docs/wire-format.md annotates."""

import json
import re
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest

from bitbandit_protocol.codes.randomness import word
from bitbandit_protocol.codes.range_code import Code, Interval, read_symbols
from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.link.control import (
    ControlType,
    Lack,
    PositionReport,
    RetireFrame,
    read_answer,
)
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.parts import Part, whole_of
from bitbandit_protocol.link.reading import read_frame
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from tests.memory_controller import MemoryController
from tests.protocol import wire_vectors

TEXT = wire_vectors.PATH.read_text(encoding="utf-8")
PAGE = wire_vectors.PATH.with_name("wire-format.md").read_text(encoding="utf-8")
VECTORS = json.loads(TEXT)
MESSAGES = [message for messages in VECTORS["bandits"].values() for message in messages]
# A merge prefix is part of a report, and the kinds from 8 up are only in format 1.
KINDS = {kind.name.lower() for kind in (*Kind, *ControlType) if kind < 8} - {
    "control",
    "merge",
    "extended",
}
KINDS |= {"joiners", "members", "bundle", "lack", "part", "amendment", "late"}


def test_the_file_is_what_the_code_writes():
    assert wire_vectors.text() == TEXT, (
        "the format changed; if that is meant, run python -m tests.protocol.wire_vectors"
    )


def test_every_kind_of_message_has_a_vector():
    assert {message["kind"] for message in MESSAGES} == KINDS


def test_the_page_annotates_a_vector_of_every_kind():
    kinds = {message["bytes"]: message["kind"] for message in MESSAGES}
    annotated = [
        " ".join(line.split("  ")[0] for line in block.splitlines() if line[0] != " ")
        for block in re.findall(r"```text\n(.*?)```", PAGE.split("\n## Vectors\n")[1], re.S)
    ]
    assert [each for each in annotated if each not in kinds] == []
    assert {kinds[each] for each in annotated} == KINDS


def test_shared_randomness():
    for row in VECTORS["words"]:
        assert word(int(row["key"], 16), row["counter"]) == int(row["word"], 16)


@pytest.mark.parametrize("row", VECTORS["range_code"])
def test_range_coded_symbols(row):
    payload, first = bytes.fromhex(row["payload"]), Interval(row["start"], row["stop"])
    code = Code((np.array(row["bounds"]),), first, row["reserve"])
    assert read_symbols(payload, code, row["agents"], row["full"]).tolist() == row["symbols"]


def check_frame(controller, vector, frame):
    """Returns what the frame's tag is bound to."""
    served, message = controller.receive(frame), read_frame(frame)
    setup = controller.receiver.setups[-1]
    match vector["kind"]:
        case "setup" | "amendment":
            assert json.loads(json.dumps(asdict(setup))) == vector["setup"]
            assert getattr(message, "current_round", None) == vector.get("current_round")
            assert setup.digest == vector["digest"]
            return SELF_CONTAINED
        case "retire":
            assert message == RetireFrame(setup.handle, setup.token)
            return SELF_CONTAINED
        case "resume":
            assert list(message.position.numbers()) == vector["position"]
            return SELF_CONTAINED
        case "joiners":
            assert (message.ids, list(message.after)) == (vector["ids"], vector["after"])
            return SELF_CONTAINED
        case "late":
            assert message.frame == controller.rounds[vector["round"]].frame
            return binding(setup, vector["round"])
        case "members":
            assert message.round == vector["round"]
            return SELF_CONTAINED
        case "bundle":
            assert [each.hex(" ") for each in message.frames] == vector["frames"]
            return SELF_CONTAINED
        case "state":
            assert controller.states[vector["number"]].packed.hex(" ") == vector["state"]
            return binding(setup, 0)
    assert message.kind.name.lower() == vector["kind"]
    assert (message.citation.handle, message.size_bytes) == (setup.handle, vector["header_bytes"])
    assert message.was_built_on(frame, vector["context"], setup.version)
    assert (served.number, served.actions.tolist()) == (vector["round"], vector["actions"])
    assert controller.states[served.number].packed.hex(" ") == vector["state_after"]
    assert (served.ids and served.ids.slots.tolist()) == vector.get("slots")
    return binding(setup, served.number)


_COMMITTED = [0.5, 0.25, 0.75]


def read_report(controller, data):
    report = Report.read(data)
    if (served := controller.rounds.get(report.round)) is None:
        raise Refusal("no such round")
    if report.closes:
        report.verify_closing(served)
        return report, served.setup, []
    return report, served.setup, report.said(served, np.array(_COMMITTED)).rewards


def check_position(controller, vector, data):
    assert list(PositionReport.unpack(data).position.numbers()) == vector["position"]
    return SELF_CONTAINED


def check_lack(controller, vector, data):
    lack = read_answer(data)
    assert lack == Lack.of(lack.what, lack.handle, controller.rounds[vector["round"]].frame)
    return SELF_CONTAINED


def check_part(controller, vector, data):
    parts = [Part.read(bytes.fromhex(v["bytes"])) for v in VECTORS["bandits"]["f"] if "whole" in v]
    assert Part.read(data) in parts
    assert whole_of(parts[0].key, [each.data for each in parts]).hex(" ") == vector["whole"]
    return SELF_CONTAINED


def read_lack(data):
    if not read_answer(data):
        raise Refusal("it is another kind of message")


def check_report(controller, vector, data):
    """Returns what the report's tag is bound to."""
    report, setup, rewards = read_report(controller, data)
    assert (report.handle, report.round) == (setup.handle, vector["round"])
    assert report.merges == vector["merges"]
    np.testing.assert_array_equal(rewards, np.array(vector["rewards"], float))
    return binding(setup, report.round)


@pytest.mark.parametrize("name", VECTORS["bandits"])
def test_each_message_means_what_the_file_says_and_is_refused_if_cut_or_flipped(name):
    controller, key = MemoryController(), LinkKey(VECTORS["link_key"].encode())
    for vector in VECTORS["bandits"][name]:
        data, is_report = bytes.fromhex(vector["bytes"]), vector["kind"] == "report"
        cut = [data[:length] for length in range(len(data))]
        number = int.from_bytes(data)
        flipped = [(number ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data))]
        read = partial(read_report, controller) if is_report else controller.receive
        check = check_report if is_report else check_frame
        read, check = {
            "position": (PositionReport.unpack, check_position),
            "lack": (read_lack, check_lack),
            "part": (Part.read, check_part),
        }.get(vector["kind"], (read, check))
        for damaged in cut + flipped:
            with pytest.raises(Refusal):
                read(damaged)
        bound_to = check(controller, vector, data)
        assert bound_to.hex(" ") == vector["binding"]
        key.verify(data + bytes.fromhex(vector["tag"]), bound_to)
