import shutil

import pytest

from bitbandit_controller.store.holdings import StoredHoldings
from bitbandit_decision_maker.round import ledger
from bitbandit_decision_maker.store import histories
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Pruned
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.link.tags import LinkKey
from tests.carried import Carried
from tests.faults.promises import BrokenPromise
from tests.faults.schedule import FAULT_RATES, run


def test_a_batch_of_schedules_meets_every_fault_and_keeps_every_promise():
    met = {fault for seed in range(100) for fault in run(seed).counts}
    answers = {"answer 200", "answer 202", "answer 409"}
    fleets = {"fleet by id", "fleet by position"}
    assert met >= {*FAULT_RATES, *answers, "report in parts", "round replayed"} | fleets


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(200_193, id="an amendment whose base and result are both superseded"),
        pytest.param(206_492, id="a lost history's frame that arrives after a newer one"),
    ],
)
def test_a_rare_schedule_breaks_no_promise(seed):
    assert run(seed).counts["decision maker restored"]


@pytest.mark.parametrize(
    "names",
    [
        ("decision maker restored",),
        ("controller restored",),
        ("clock jump",),
        ("one-way partition",),
        ("split reports", "conflicting reward"),
    ],
    ids=", ".join,
)
def test_a_fault_alone_breaks_no_promise(names):
    faults = {name: 2 * FAULT_RATES[name] for name in names}
    assert {fault for seed in range(10) for fault in run(seed, faults=faults).counts} >= {*names}


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "promise"),
    [
        (ledger, "new_rewards", lambda known, offered, ids: offered, "once"),
        (DecisionMaker, "outcome", lambda end, entry_id: True, "agreement"),
        (histories, "settle", lambda *_: None, "(agreement|delivery)"),
        (StoredHoldings, "void_lost_history", lambda *_: None, "(agreement|delivery)"),
        (Report, "awaits_commit", lambda *_: False, "(once|delivery)"),
    ],
)
def test_a_removed_safeguard_is_caught(monkeypatch, owner, name, stand_in, promise):
    monkeypatch.setattr(owner, name, stand_in)
    with pytest.raises(BrokenPromise, match=rf"^{promise}: .* python -m tests.faults \d+$"):
        for seed in range(100):
            run(seed)


def test_a_restore_shows_when_the_lost_rounds_were_under_a_later_set_up(tmp_path):
    def restart(change):
        link.maker.database.close()
        change()
        link.maker = DecisionMaker(tmp_path / "maker", [], LinkKey())

    (link := Carried(tmp_path)).play(["x"] * 8)
    restart(lambda: shutil.copytree(tmp_path / "maker", tmp_path / "copy"))
    link.decide(["x"] * 8)
    link.maker.configure("b", {"bits_per_agent": 2})
    assert link.play(["x"] * 8).number == 3
    shutil.rmtree(tmp_path / "maker")
    restart(lambda: (tmp_path / "copy").rename(tmp_path / "maker"))
    with pytest.raises(Pruned):
        link.controller.receive(link.decide(["y"] * 8)[1][-1], 0, carried=True)
    link.close()


def test_a_seed_replays_identically():
    assert run(3).trace == run(3).trace != run(4).trace
