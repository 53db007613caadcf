"""A claim of the paper is judged by its interval, and not by its figure alone."""

import numpy as np
import pytest

from bitbandit.paper.experiments import Results
from bitbandit.paper.traces import Trace
from bitbandit.paper.verdicts import Claim, judge


def verdict(values, **allowed):
    runs = [Trace({}, value) for value in values]
    results = Results(list(range(len(runs))), {("group", "agent"): runs})
    claim = Claim("", "", "", lambda each: each.all_in_bits("group", "agent"), ".3f", **allowed)
    return judge(claim, results)


@pytest.mark.parametrize(
    ("allowed", "result"),
    [
        ({"least": 5, "most": 9}, "unclear"),
        ({"most": 8}, "differs"),
        ({"least": 10.5}, "differs"),
        ({"least": 8, "most": 10.5}, "holds"),
    ],
)
def test_a_claim_differs_only_outside_the_interval(allowed, result):
    judged = verdict([8.2, 9.7, 9.2, 8.7, 10.2], **allowed)
    assert (judged.measured, judged.result) == ("9.200", result)
    # Student's interval for these five: 9.2 ± 2.776 × 0.354.
    bounds = np.array(judged.interval.split(" to "), float)
    assert bounds == pytest.approx([8.218, 10.182], abs=0.08)


def test_one_seed_settles_nothing():
    assert verdict([100], most=1)[-2:] == ("needs 2 seeds", "unclear")
