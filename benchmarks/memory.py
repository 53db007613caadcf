"""Bandits at the corners of the limits, each filled, settled, reloaded and deleted within 4 GB."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bitbandit_decision_maker.learning.tabular import TabularLearner
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards

CAP_BYTES = 4 * 2**30
_RANDOM = np.random.default_rng(0)


def numbers(count, agents):
    return lambda _: np.arange(agents) % count


def objects(count, features):
    names = [f"f{n}" for n in range(features)]
    return lambda _: [
        dict(zip(names, row, strict=True)) for row in _RANDOM.random((count, features)).tolist()
    ]


def categories(count):
    return lambda _: [{"site": f"s{n}"} for n in range(count)]


def long_names(count):
    return lambda turn: [f"{turn}-{n}".ljust(256, "\N{GRINNING FACE}") for n in range(count)]


_GAUSSIAN = {"reward_model": "gaussian"}
# Actions, settings, each round's contexts, and the number of rounds.
CORNERS = {
    "wide": (4096, _GAUSSIAN, numbers(8192, 100_000), 2),
    "wide-thompson": (4096, _GAUSSIAN | {"learner": "thompson"}, numbers(8192, 100_000), 2),
    "tall": (33, _GAUSSIAN | {"half_life_rounds": 10}, numbers(1_000_000, 2_000_000), 2),
    "trellis": (4096, {"scheme": "trellis"}, numbers(8192, 2_000_000), 1),
    "long-names": (2, {}, long_names(60_000), 6),
    "linear": (128, {"learner": "linear"}, categories(511), 2),
    "wide-objects": (4096, _GAUSSIAN, objects(8192, 100), 2),
    "many-objects": (8, {}, objects(500_000, 4), 2),
}


def fill_every_cell(end):
    """As if the rounds had gone on until each cell had evidence."""
    with end.store.open("b") as session:
        if isinstance(learner := session.bandit.learner, TabularLearner):
            learner.table[1 : len(learner.row_of) + 1] += 1e-3
        session.save_settings()


def play(corner, folder, url=None):
    actions, settings, contexts_of, rounds = CORNERS[corner]
    end, refused = DecisionMaker(folder, [], LinkKey(b""), url), 0
    end.create("b", Settings(actions=list(range(actions)), bits_per_agent=1, **settings), 0)
    for turn in range(rounds + 1):
        if turn == rounds:
            fill_every_cell(end)
            end.store.forget(0)
        try:
            request = RoundRequest(Contexts.checked(contexts_of(turn)))
            record = end.decide("b", request, None, 0).record
        except Invalid:
            refused += 1
            continue
        end.reward("b", record.number, GivenRewards.checked(_RANDOM.random(record.agents)), 0)
    end.configure("b", {"bits_per_agent": 2})
    end.delete("b")
    return refused


def one_corner(corner, url=None):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        refused = play(corner, Path(folder), url)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = round(time.monotonic() - started)
    print(
        json.dumps(
            {"corner": corner, "peak_gb": round(peak_gb, 2), "refused": refused, "seconds": seconds}
        )
    )


def measure():
    for corner in CORNERS:
        command = [sys.executable, "-m", "benchmarks.memory", corner]
        yield json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    one_corner(*sys.argv[1:])
