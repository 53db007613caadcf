import pytest

from bitbandit_decision_maker.round import ledger
from tests.faults.promises import BrokenPromise
from tests.faults.schedule import FAULT_RATES, run


def test_a_batch_of_schedules_meets_every_fault_and_keeps_every_promise():
    met = {fault for seed in range(100) for fault in run(seed).counts}
    assert met >= {*FAULT_RATES, "answer 200", "answer 202", "answer 409"}


@pytest.mark.parametrize("seed", [8, 284, 529, 578, 3162])
def test_a_repeat_that_is_refused_does_not_undo_an_earlier_202(seed):
    assert run(seed).counts["answer 202"] > 0


@pytest.mark.parametrize("seed", [235, 407, 438, 518, 574, 920, 1017, 1162])
def test_a_call_is_answered_for_all_of_its_own_rewards_and_no_others(seed):
    assert run(seed).counts["conflicting reward"] > 0


def test_a_removed_duplicate_check_is_caught(monkeypatch):
    monkeypatch.setattr(ledger, "new_rewards", lambda known, offered: offered)
    with pytest.raises(BrokenPromise, match=r"^once: .* python -m tests.faults \d+$"):
        for seed in range(10):
            run(seed)


def test_a_seed_replays_identically():
    assert run(3).trace == run(3).trace != run(4).trace
