"""What the benchmarks share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bitbandit.processes import ServiceProcess, both_services

Row = dict[str, object]


@contextmanager
def services(**options: Any) -> Iterator[tuple[ServiceProcess, ServiceProcess]]:
    with tempfile.TemporaryDirectory() as folder, both_services(Path(folder), **options) as both:
        yield both
