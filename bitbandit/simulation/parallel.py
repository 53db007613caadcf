"""Running experiments on all cores."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_all(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    done_one: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Results are in the order of `tasks`. Workers are spawned: Polars' threads fork badly."""
    workers = min(len(tasks), os.cpu_count() or 1)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(work, task) for task in tasks]
        for future in as_completed(futures):
            future.result()
            done_one()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
