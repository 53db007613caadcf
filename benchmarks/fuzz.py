"""Mutated and random messages, under a memory cap: each must be refused or decode validly."""

import time
from collections.abc import Iterator

from benchmarks.rig import Row
from tests.fuzzer import CASES, MEMORY_CAP_BYTES, fuzz

MESSAGES = 1_000_000


def measure() -> Iterator[Row]:
    for subject in CASES:
        start = time.perf_counter()
        tally = fuzz(subject, MESSAGES)
        yield {
            "Input": f"{MESSAGES:,} {subject}",
            "Refused": f"{tally.refused:,}",
            "Decoded validly": f"{tally.accepted:,}",
            "Anything else": f"{len(tally.failures):,}, first {tally.failures[0]}"
            if tally.failures
            else "0",
            "Slowest, CPU": f"{tally.slowest_seconds * 1000:.0f} ms",
            "Memory cap": f"{MEMORY_CAP_BYTES >> 20} MiB",
            "Time": f"{time.perf_counter() - start:.0f} s",
        }
