"""The four promises over 10,000 seeded fault schedules, with both ends' real stores."""

import sys
from collections import Counter
from collections.abc import Iterator

from benchmarks.rig import Row
from tests.faults.promises import BrokenPromise
from tests.faults.schedule import FAULT_RATES, run

_SCHEDULES = 10_000


def measure() -> Iterator[Row]:
    counts, broken = Counter[str](), 0
    for seed in range(_SCHEDULES):
        try:
            counts += run(seed).counts
        except BrokenPromise as failure:
            broken += 1
            print(failure, file=sys.stderr)
    yield {
        "Schedules": f"{_SCHEDULES:,}",
        "With a broken promise": broken,
        "Rounds": f"{counts['round']:,}",
        "Fetches compared": f"{counts['fetch']:,}",
        "Reward calls answered 200 / 202 / 409": " / ".join(
            f"{counts[f'answer {status}']:,}" for status in (200, 202, 409)
        ),
        "Retries": f"{counts['round retried'] + counts['reward retried']:,}",
    }
    for fault in FAULT_RATES:
        yield {"Fault": fault, "Times": f"{counts[fault]:,}"}
