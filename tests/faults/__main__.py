"""Run many fault schedules, or replay one and print each event."""

import argparse
import logging
import sys
from collections import Counter

from tests.faults.promises import BrokenPromise
from tests.faults.schedule import run

parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
parser.add_argument("seed", type=int, nargs="?", help="the schedule to replay")
parser.add_argument("--first", type=int, default=0, help="the first seed of many")
parser.add_argument("--schedules", type=int, default=10_000)
options = parser.parse_args()
logging.disable(logging.WARNING)
if options.seed is not None:
    run(options.seed, show=print)
    print("every promise held")
    sys.exit()

counts, broken = Counter(), 0
for done, seed in enumerate(range(options.first, options.first + options.schedules), 1):
    try:
        counts += run(seed).counts
    except BrokenPromise as failure:
        broken += 1
        print(failure, flush=True)
    if done % 250 == 0 or done == options.schedules:
        print(f"{done:,} schedules, {broken} with a broken promise", flush=True)
for kind, count in sorted(counts.items()):
    print(f"{count:>10,} {kind}")
sys.exit(bool(broken))
