"""Rewrites docs/wire-vectors.json: `python -m tests.protocol.wire_vectors`."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from bitbandit_controller.served_round import ServedRound
from bitbandit_protocol.codes.bits import BitWriter
from bitbandit_protocol.codes.randomness import word
from bitbandit_protocol.codes.range_code import Code, Interval, read_symbols, write_symbols
from bitbandit_protocol.link.budgeted import Totals, budgeted_reports, tally_report
from bitbandit_protocol.link.checks import frame_digest
from bitbandit_protocol.link.control import (
    MERGE_PREFIX,
    Amendment,
    Bundle,
    ExtendedType,
    Lack,
    LateFrame,
    Position,
    PositionReport,
    ResumeFrame,
    RetireFrame,
    SetupFrame,
    StateFrame,
    roster_frame,
)
from bitbandit_protocol.link.frames import FROM_SETUP, VERSION, AgentsAre, Citation, Kind
from bitbandit_protocol.link.parts import in_parts
from bitbandit_protocol.link.report_frames import Word
from bitbandit_protocol.link.reports import Report, closing_report, write_reports
from bitbandit_protocol.link.rosters import Joiners, RosterMark
from bitbandit_protocol.link.setup import Fork, Setup, StateKind
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.payloads import cluster
from bitbandit_protocol.payloads.carrying import carried
from bitbandit_protocol.payloads.codebook import Centroid, Codebook
from bitbandit_protocol.payloads.decoding import decode, first_state
from bitbandit_protocol.payloads.guard import Guard, Patch, one_for_all
from bitbandit_protocol.payloads.indices import Mode, Table, bounds_of, write_indices
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.membership import write_members
from bitbandit_protocol.payloads.moves import MoveMode, write_moves
from bitbandit_protocol.payloads.raw import write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound, State
from bitbandit_protocol.payloads.shares import Shares

PATH = Path(__file__).parents[2] / "docs/wire-vectors.json"
LINK_KEY = "0123456789abcdef"
_BASE = Setup(1, 5, 0, 1, "b", "c", 7, tuple("0123"), StateKind.ACTION_SHARES, 2.0)


class Script:
    """One bandit's messages, in the order that they are sent, each with what it means."""

    def __init__(self, **fields):
        self.setup, self.messages, self.served = replace(_BASE, **fields), [], {}
        self.states, self.newest = {FROM_SETUP: first_state(self.setup)}, FROM_SETUP
        frame = SetupFrame(self.setup, 0).pack()
        meaning = {"setup": asdict(self.setup), "current_round": 0, "digest": self.setup.digest}
        self.add("setup", "the set-up", frame, SELF_CONTAINED, **meaning)

    def add(self, kind, shows, message, bound_to, **meaning):
        tag = LinkKey(LINK_KEY.encode()).seal(message, bound_to)[len(message) :]
        entry = {"kind": kind, "shows": shows, "bytes": message.hex(" "), **meaning}
        self.messages.append(entry | {"binding": bound_to.hex(" "), "tag": tag.hex(" ")})

    def round(
        self,
        shows,
        kind,
        number,
        agents,
        write,
        cited=None,
        salt=0,
        are=AgentsAre.AS_CITED,
        members=None,
    ):
        """`write` makes the payload. The frame cites the newest state unless told another."""
        cited = self.newest if cited is None else cited
        state = self.states[cited]
        citation = Citation.of(self.setup.handle, agents, number, cited, state.agents, salt, are)
        shared = SharedRound.of(self.setup, number, state, citation, citation.size_bytes, members)
        decoded = decode(shared, kind, payload := write(shared))
        self.states[number], self.newest = shared.state_after(decoded), number
        frame = citation.frame(kind, payload, shared.context)
        self.served[number] = ServedRound(number, self.setup, frame, decoded.actions)
        self.add(
            *(kind.name.lower(), shows, frame),
            binding(self.setup, number),
            round=number,
            header_bytes=citation.size_bytes,
            context=shared.context,
            actions=decoded.actions.tolist(),
            **(
                {"slots": shared.state.fleet.members.nonzero()[0].tolist()}
                if shared.state.fleet and shared.state.fleet.roster
                else {}
            ),
            state_after=self.states[number].packed.hex(" "),
        )

    def amend(self, shows, actions):
        base, number = self.setup, self.newest
        self.setup = replace(
            base, actions=actions, version=base.version + 1, first_round=number + 1
        )
        self.states[number] = carried(self.states[number], base, self.setup)
        frame = Amendment.of(SetupFrame(self.setup, number), base).pack()
        meaning = {"setup": asdict(self.setup), "digest": self.setup.digest}
        self.add("amendment", shows, frame, SELF_CONTAINED, **meaning)

    def ids(self, shows, before, ids):
        joiners = Joiners.of(self.setup.handle, before, ids)
        self.add(
            "joiners", shows, roster_frame(joiners), SELF_CONTAINED, ids=ids, after=joiners.after
        )
        return joiners.after

    def members(self, shows, number, roster, slots):
        members = write_members(self.setup, number, self.states[self.newest].fleet, roster, slots)
        self.add("members", shows, roster_frame(members), SELF_CONTAINED, round=number, slots=slots)
        return {"are": AgentsAre.MEMBERS, "members": members}

    def state(self, shows, number, state):
        self.states[number], self.newest = state, number
        frame = StateFrame(self.setup.handle, self.setup.version, number, state.packed).pack()
        packed = state.packed.hex(" ")
        self.add("state", shows, frame, binding(self.setup, 0), number=number, state=packed)

    def report(self, shows, number, rewards, merges=False, word=Word.MORE_MAY_COME):
        """`rewards` has None for an agent with none. Each part lists only those that it holds."""
        served, rewards = self.served[number], np.array(rewards, float)
        if served.setup.reward_bits_per_agent:
            reports = budgeted_reports(served, rewards)[0]
        else:
            reports = write_reports(served, rewards, word)
        for report in reports:
            self.add_report(shows, number, report, merges, rewards)

    def add_report(self, shows, number, report, merges=False, staged=None):
        said, more = Report.read(report).said(self.served[number], staged), {}
        if inexact := said.inexact:
            left_out = [] if inexact.is_tally else inexact.left_out.nonzero()[0].tolist()
            more = {"count": inexact.totals.count, "sum": inexact.totals.sum, "left_out": left_out}
        self.add(
            *("report", shows, MERGE_PREFIX * merges + report, binding(self.setup, number)),
            round=number,
            merges=merges,
            rewards=[None if np.isnan(each) else each for each in said.rewards.tolist()],
            **more,
        )

    def close(self, number):
        report, bound_to = closing_report(self.served[number]), binding(self.setup, number)
        self.add("report", "closing", report, bound_to, round=number, merges=False, rewards=[])

    def resume(self):
        setup, digest = self.setup, frame_digest(self.served[self.newest].frame)
        position = Position(
            setup.handle, setup.token, setup.version, setup.digest, self.newest, digest
        )
        frame = ResumeFrame(position, nonce=9).pack()
        self.add("resume", "a start", frame, SELF_CONTAINED, position=position.numbers())
        frame = PositionReport(position, 0, setup.controller).pack()
        self.add("position", "a controller's", frame, SELF_CONTAINED, position=position.numbers())

    def retire(self):
        frame = RetireFrame(self.setup.handle, self.setup.token).pack()
        self.add("retire", "the bandit's end", frame, SELF_CONTAINED)


def _digits(text):
    return np.array([int(digit) for digit in text], int)


def _raw(actions):
    return lambda shared: write_raw(shared, _digits(actions))


def _indices(clusters, table=Table.TRACKED, rest_samples=False):
    return lambda shared: write_indices(shared, Mode(table, rest_samples), _digits(clusters))[0]


def _given(payload):
    return lambda _: bytes.fromhex(payload)


def _codewords(clusters, new=None):
    """With `new`, what is left of the change to it comes first."""

    def write(shared):
        old, writer = shared.state.model, BitWriter(shared.allowance_bytes)
        if new:
            old.write_change(change := BitWriter(), new)
            writer.write_bits(change.bits[8 * len(old.pending) :][: writer.free_bits])
        cluster.write_indices(writer, shared, new or old, _digits(clusters))
        return writer.to_bytes()

    return write


def _shares():
    script = Script()
    script.round("citing the set-up", Kind.RAW, 1, 2, _raw("31"))
    script.round("a new size", Kind.CLUSTER, 2, 8, _indices("00200100"))
    script.round("a steady header", Kind.CLUSTER, 3, 8, _indices("10020030"))
    script.round("an empty payload", Kind.RAW, 4, 8, _given(""))
    weights = np.array([12 << 20, 2 << 20, 1 << 20, 0, 1 << 20])
    script.state("shares", 5, State(Shares(Marginal(weights)), 16))
    script.round("a payload that is not full", Kind.CLUSTER, 6, 16, _indices("0000100000400000"))
    for table in Table:
        for samples in (False, True):
            shows = f"table {table}, cut off; the rest {'sample' if samples else 'join'}"
            write = _indices("1042130213021302", table, samples)
            script.round(shows, Kind.CLUSTER, script.newest + 1, 16, write)
    script.round("an age of 10", Kind.RAW, 15, 3, _raw("123"), cited=5)
    script.round("an age of 285", Kind.RAW, 300, 3, _raw("210"))
    script.round("a late frame", Kind.RAW, 16, 3, _raw("012"), cited=15)
    script.report("ones", 1, [1, 0])
    script.report("a fetch notice", 1, [None, None])
    script.report("decimals", 15, [0.37, None, 0])
    script.report("float32", 15, [float(np.float32(1 / 3**0.5)), None, 0])
    script.report("float64", 300, [2**-0.5, 1, 0])
    script.report("float32 decimals", 300, np.array([0.37, 0.11, 0.5], np.float32))
    script.report("slips", 300, [0.1 * 3, 0.7, 0.2])
    script.report("a shared denominator", 6, np.arange(16) * 5 % 19 / 19)
    script.report("ratios", 6, 1 / (3 + np.arange(16) ** 2))
    script.report("repeated values", 6, [2**-0.5] * 14 + [3**-0.5, 0])
    script.report("a final word", 1, [1, None], word=Word.FINAL)
    script.report("the merge prefix", 1, [1, 0], merges=True)
    script.close(1)
    script.resume()
    script.retire()
    return script


def _trellis():
    script = Script(handle=2, token=6, name="t", bits_per_agent=1.5, window_bits=(22, 10, 12))
    script.round("the first shares", Kind.TRELLIS, 1, 10, _given("b53c"))
    script.round("shares that have moved", Kind.TRELLIS, 2, 20, _given("0f1e2d3c"))
    return script


def _codebooks():
    fields = {"actions": tuple("01234567"), "state_kind": StateKind.CODEBOOK, "bits_per_agent": 3.0}
    script = Script(handle=3, token=7, name="k", **fields)
    weighted = Centroid(tuple(range(8)), (0, 0, 0, 0, 1, 0, 0, 3))
    new = Codebook(8, (Centroid((3,)), Centroid((0, 1)), weighted), (1, 2, 2))
    script.round("the first codebook", Kind.CLUSTER, 1, 3, _codewords("614"))
    script.round("a change left pending", Kind.CHANGE, 2, 10, _codewords("0" * 10, new))
    script.round("its end, and a cut", Kind.CHANGE, 3, 16, _codewords("0120" * 4, new))
    script.round("sampling", Kind.CLUSTER, 4, 16, _codewords("0122" * 4))
    script.state("a codebook", 6, State(new, 0))
    script.round("an age of 0", Kind.CLUSTER, 6, 4, _codewords("0120"))
    return script


def _options():
    fields = {"max_frame_bytes": 9, "keep_rounds": 100, "external": True, "notice_ms": 1000}
    uniform = {"holdout_parts": 16384, "exploration_parts": 16384, "uniform_actions": (1, 2)}
    script = Script(handle=4, token=8, name="h", fallback=2, **fields, **uniform)
    script.round("the fallback, and uniform play", Kind.RAW, 1, 40, _given(""))
    write = _indices("1221" * 10, rest_samples=True)
    script.round("the frame cap", Kind.CLUSTER, 2, 40, write)
    write = _moves(range(40), "12" * 20, level=0)
    script.round("a cut in moves", Kind.MOVES, 4, 40, write, 2, are=AgentsAre.POSITIONS)
    script.round("a high level", Kind.MOVES, 5, 40, _moves([30], "1", level=9))
    script.round("an empty payload in a fleet", Kind.RAW, 6, 40, _given(""))
    script.round("a new salt", Kind.RAW, 3, 40, _given(""), 2, salt=0xBEEF)
    script.report("a complete round", 1, [1] * 40, word=Word.COMPLETE)
    script.report("a part, with a check of one byte", 2, [1, 0, 0, 1] * 10)
    return script


def _capped():
    script = Script(
        handle=6, token=10, name="p", max_frame_bytes=12, first_round=3, fork=Fork(0, 0, 3, 0)
    )
    script.round("after a fork", Kind.RAW, 3, 3, _raw("012"))
    script.report("parts, and their commit", 3, [0.5, 0.25, 0.75])
    return script


def _one_byte():
    actions = tuple("0123456789abcdefghij")
    script = Script(handle=5, token=9, name="w", actions=actions, bits_per_agent=0.25)

    def write(shared):
        widest = np.diff(bounds_of(shared, Table.ACTIONS_ALIKE)).argmax()
        return write_indices(shared, Mode(Table.ACTIONS_ALIKE), np.full(shared.agents, widest))[0]

    for number in (1, 2):
        script.round("one byte, and a window of 14 actions", Kind.CLUSTER, number, 32, write)
    return script


def _moves(places, clusters, level=2, table=Table.TRACKED, pins=False):
    mode = MoveMode(level, table, pins)
    return lambda shared: write_moves(shared, mode, np.array(places, int), _digits(clusters))


def _fleet():
    script = Script(handle=7, token=11, name="f")
    script.round(
        "positions begin", Kind.MOVES, 1, 12, _moves([1, 2], "30"), are=AgentsAre.POSITIONS
    )
    script.round("nobody moves", Kind.MOVES, 2, 12, _moves([], ""))
    script.round("two moves", Kind.MOVES, 3, 12, _moves([0, 5], "21"))
    write = _moves([9], "4", 5, Table.ACTIONS_ALIKE, pins=True)
    script.round("low bits, actions alike and pins", Kind.MOVES, 4, 12, write)
    script.round("cut off", Kind.MOVES, 5, 12, _moves(range(12), "012301230123", 4))
    script.round("a fleet's trellis", Kind.TRELLIS, 6, 14, _given("0f1e2d3c"))
    state = script.states[6]
    steps = Marginal(np.array([0, 15 << 20, 0, 1 << 20]))
    script.state("a fleet", 7, replace(state, fleet=replace(state.fleet, steps=steps)))
    script.round("moves by steps", Kind.MOVES, 8, 14, _moves([0, 3], "03"))
    script.round("a trellis by steps", Kind.TRELLIS, 9, 14, _given("b53c5a0f"))
    script.round(
        "indices in a fleet", Kind.CLUSTER, 10, 14, _indices("01401230123012", rest_samples=True)
    )
    script.round("strangers again", Kind.RAW, 11, 2, _raw("31"), are=AgentsAre.STRANGERS)
    roster = script.ids("the first ids", RosterMark(12, 0, 0), ["a", "b", "é"])
    named = script.members("all", 12, roster, [0, 1, 2])
    script.round("ids begin", Kind.RAW, 12, 3, _raw("123"), **named)
    roster = script.ids("one more", roster, ["d"])
    named = script.members("one comes, and one goes", 13, roster, [0, 2, 3])
    script.round("other members", Kind.MOVES, 13, 3, _moves([], ""), **named)
    script.round("the same members", Kind.MOVES, 14, 3, _moves([1], "0"))
    frame, handle = script.served[14].frame, script.setup.handle
    script.add(
        "lack",
        "a state",
        Lack.of(ExtendedType.LACKS_STATE, handle, frame).pack(),
        SELF_CONTAINED,
        round=14,
    )
    frames = [bytes.fromhex(script.messages[0]["bytes"]), RetireFrame(handle, 11).pack()]
    script.add(
        "bundle",
        "two frames",
        Bundle(frames).pack(),
        SELF_CONTAINED,
        frames=[f.hex(" ") for f in frames],
    )
    for part in in_parts(frames[0], 22):
        script.add("part", "a cap of 22", part, SELF_CONTAINED, whole=frames[0].hex(" "))
    return script


def _guarded(guard, write):
    def both(shared):
        packed = guard.pack(shared.setup)
        return packed + write(guard.inside(shared, len(packed)))

    return both


def _catalogue():
    uniform = {"holdout_parts": 16384, "uniform_actions": (0, 1, 2)}
    script, flags = Script(handle=11, token=14, name="g", **uniform), lambda text: _digits(text) > 0
    guard = Guard(Kind.CLUSTER, flags("1011"), None, (Patch(0, flags("0" * 22 + "10")),))
    script.round(
        "an action shut, and a patch", Kind.GUARDED, 1, 24, _guarded(guard, _indices("2" * 24))
    )
    script.round("one action for all", Kind.GUARDED, 2, 4, lambda shared: one_for_all(shared, 3))
    write = _moves([0, 1, 2], "123")
    script.round("a fleet", Kind.MOVES, 3, 24, write, are=AgentsAre.POSITIONS)
    guard = Guard(Kind.MOVES, flags("1101"), flags("011"))
    script.round("a narrower holdout", Kind.GUARDED, 4, 24, _guarded(guard, _moves([5], "2")))
    late = LateFrame(90_000, script.served[4].frame).pack()
    script.add("late", "a repeat, after 90 seconds", late, binding(script.setup, 4), round=4)
    script.amend("one action goes, and one comes", tuple("0234"))
    script.round("citing a state of the old set-up", Kind.MOVES, 5, 24, _moves([], ""))
    return script


def _many_rewards():
    script, places = Script(handle=8, token=12, name="m", unbounded_rewards=True), np.arange(64)
    script.round("for its reports", Kind.RAW, 1, 64, _given(""))
    script.round("a larger one", Kind.RAW, 2, 200, _given(""))
    script.report("range-coded ones", 2, np.arange(200) * 7 % 10 > 2)
    script.report(
        "a Rice code",
        1,
        [3 + (n * 37 % 64 + 1).bit_length() ** 2 * n % 41 // (1 + n % 5) for n in range(64)],
    )
    script.report("an Exp-Golomb code", 1, 1 + places * 37 % 23 + (places == 9) * 10**9)
    script.report("from the median", 1, 1000 + places * 37 % 41 + (places == 9) * -(10**6))
    return script


def _budgeted(name, handle, unbounded):
    fields = {"unbounded_rewards": unbounded, "reward_bits_per_agent": 1.5}
    script = Script(handle=handle, token=13, name=name, **fields)
    rewards = np.arange(1, 65) ** 0.5 % 1
    rewards[[3, 9]], rewards[5] = np.nan, 0
    rewards[7] *= 1 + 40 * unbounded
    for number, agents in enumerate((64, 12), 1):
        script.round("for its reports", Kind.RAW, number, agents, _given(""))
    script.report("exact within the budget", 1, rewards > 0.5)
    script.report("rounded", 1, rewards)
    script.report("bare", 2, rewards[:12])
    script.add_report("a tally", 1, tally_report(script.served[1], Totals(2, 0.75)))
    return script


def _range_code(symbols, allowance_bytes, reserve):
    bounds, first = np.array([0, 50000, 60000, 65000, 65536]), Interval(45056, 49152)
    code = Code((bounds,), first, reserve)
    payload, _ = write_symbols(_digits(symbols), code, allowance_bytes)
    full = len(payload) == allowance_bytes
    return {
        "payload": payload.hex(" "),
        "bounds": bounds.tolist(),
        **first._asdict(),
        "agents": len(symbols),
        "full": full,
        "reserve": reserve,
        "symbols": read_symbols(payload, code, len(symbols), full).tolist(),
    }


def text():
    scripts = (
        _shares(),
        _trellis(),
        _codebooks(),
        _options(),
        _one_byte(),
        _capped(),
        _fleet(),
        _catalogue(),
        _many_rewards(),
        _budgeted("r", 9, False),
        _budgeted("u", 10, True),
    )
    vectors = {
        "format": VERSION,
        "link_key": LINK_KEY,
        "words": [
            {"key": f"{key:016x}", "counter": counter, "word": f"{word(key, counter):016x}"}
            for key, counter in ((0, 0), (7, 1), (word(7, 1), 0))
        ],
        "range_code": [
            _range_code("0010203000310020", allowance_bytes, reserve)
            for allowance_bytes, reserve in ((9, 0), (3, 0), (3, 536), (1, 0))
        ],
        "bandits": {script.setup.name: script.messages for script in scripts},
    }
    # Each list of plain values goes on one line.
    spread = json.dumps(vectors, indent=2)
    return re.sub(r"\[[^][{}]*]", lambda found: json.dumps(json.loads(found[0])), spread) + "\n"


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")
