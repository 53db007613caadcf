"""What the benchmarks share."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit.processes import ServiceProcess, both_services

Row = dict[str, object]
DATA = Path(os.environ.get("BITBANDIT_BENCHMARK_DATA", Path(__file__).parents[2] / "shared/data"))


def random_means(contexts: int, actions: int, seed: int = 0) -> np.ndarray:
    """As in the paper: one action of each context pays 0.8, and the rest up to 0.75."""
    random = np.random.default_rng(seed)
    means = random.uniform(0, 0.75, (contexts, actions))
    means[np.arange(contexts), random.integers(actions, size=contexts)] = 0.8
    return means


def per_second(rate: float) -> str:
    return f"{rate / 1e6:.2f}M" if rate >= 1e6 else f"{rate / 1e3:.0f}k"


def peak_megabytes(service: ServiceProcess) -> int:
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


@contextmanager
def services(**options: Any) -> Iterator[tuple[ServiceProcess, ServiceProcess]]:
    with tempfile.TemporaryDirectory() as folder, both_services(Path(folder), **options) as both:
        yield both
