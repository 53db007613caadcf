"""Rounds per second with the dashboard open in Chromium, and with it closed."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.rest import Binary
from benchmarks.rig import Row, services
from benchmarks.speed import Timed
from bitbandit import Client
from tests.browser import open_page


def measure() -> Iterator[Row]:
    with services() as both, Client(*(each.url for each in both)) as client:
        timed = Timed(partial(Binary, client), 100, 16, 16)
        timed.rate(3, time.perf_counter)
        closed, opened = [], []
        for _ in range(4):
            closed.append(timed.rate(4, time.perf_counter) / 100)
            with open_page(both[0].url) as page:
                page.wait_for_selector("#plan-chart:not([hidden])")
                opened.append(timed.rate(4, time.perf_counter) / 100)
    yield {
        "Rounds per second, closed": f"{np.mean(closed):.0f}",
        "Open, with the browser on the same two cores": f"{np.mean(opened):.0f}",
        "Slower by": f"{1 - np.mean(opened) / np.mean(closed):.1%}",
    }
