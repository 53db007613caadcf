"""The rules of the indices payload, as docs/wire-format.md states them."""

import re

import numpy as np
import pytest

from bitbandit_protocol.codes.randomness import Purpose
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.decoding import first_state
from bitbandit_protocol.payloads.indices import (
    Mode,
    Table,
    agent_order,
    bounds_of,
    read_indices,
    write_indices,
)
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.payloads.shares import Shares
from tests.data import ROOT


def a_round(action_count, agents, allowance_bytes, number=1, **fields):
    actions, bits = tuple(map(str, range(action_count))), 8 * allowance_bytes / agents
    setup = Setup(1, 5, 0, 1, "b", "c", 7, actions, StateKind.ACTION_SHARES, bits, **fields)
    shared = SharedRound(setup, number, agents, first_state(setup), 7)
    assert shared.allowance_bytes == allowance_bytes
    return shared


def test_the_page_gives_each_modes_top_five_bits():
    page = (ROOT / "docs/wire-format.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| (\d+), (\d+) \| ([a-z ]+) \| (join|sample) \|", page)
    assert len(rows) == 2 * len(Table)
    shared = a_round(4, 16, 8)
    for start, stop, table, rest in rows:
        mode = Mode(Table[table.upper().replace(" ", "_")], rest == "sample")
        lowest, highest = (write_indices(shared, mode, np.full(16, c))[0] for c in (0, 4))
        assert int.from_bytes(lowest.ljust(2, b"\0")[:2]) >> 11 == int(start) >> 11
        assert highest[0] >> 3 == (int(stop) - 1) >> 11


@pytest.mark.parametrize("table", Table)
@pytest.mark.parametrize(("rest_samples", "expected"), [(False, 3), (True, 5)])
def test_agents_with_no_index_join_the_first_or_sample(table, rest_samples, expected):
    shared = a_round(4, 64, 4)
    payload, written = write_indices(shared, Mode(table, rest_samples), np.array([3] + [1] * 63))
    clusters = read_indices(shared, payload).clusters[agent_order(shared)]
    assert clusters[:written].tolist() == [3] + [1] * (written - 1)
    assert set(clusters[32:].tolist()) == {expected}


def test_all_agents_sample_if_no_index_fits():
    shared = a_round(1000, 16, 1)
    payload, written = write_indices(shared, Mode(Table.TRACKED), np.full(16, 3))
    assert written == 0
    assert set(read_indices(shared, payload).clusters.tolist()) == {1001}


@pytest.mark.parametrize("action_count", [15, 40, 100])
def test_one_byte_names_any_of_fourteen_actions_and_in_time_all_of_them(action_count):
    reached = set()
    for number in range(1, 61):
        shared = a_round(action_count, 16, 1, number)
        window = (shared.key(Purpose.ROTATION) % action_count + np.arange(14)) % action_count
        parts = np.diff(bounds_of(shared, Table.ACTIONS_ALIKE))
        assert set((parts > 4000).nonzero()[0].tolist()) == set(window.tolist())
        for action in window.tolist():
            payload, _ = write_indices(shared, Mode(Table.ACTIONS_ALIKE), np.full(16, action))
            assert np.sum(read_indices(shared, payload).actions == action) >= 15
            reached.add(action)
    assert len(reached) == action_count


@pytest.mark.parametrize(("agents", "times"), [(3, 1), (5, 1), (10, 3), (24, 8), (1000, 8)])
def test_an_index_is_counted_for_up_to_eight_agents(agents, times):
    weights = np.array([12 << 20, 2 << 20, 2 << 20])
    after = Shares(Marginal(weights)).after(np.array([1, 1, 2]), agents)
    counts = times * np.array([0, 2, 1])
    expected = (300 * weights + 2**24 * counts) // (300 + counts.sum())
    assert after.named.weights.tolist() == expected.tolist()


def test_the_even_clusters_weight_is_shared_out_rounded_up():
    assert Shares(Marginal(np.array([0, 0, 0, 1]))).marginal.weights.tolist() == [1, 1, 1]
