"""Memory and disk over 100,000 rounds of 10 agents, both ends in one process, keep_rounds 1000."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.rig import Row, random_means
from bitbandit_controller.store.endpoint import Controller
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.storage.outbox import Lane

_REPORTED_AT = (20_000, 60_000, 100_000)
_AGENTS, _CONTEXTS, _ACTIONS = 10, 16, 8
# The sizes are the same on any disk, and in memory the run does not wait for 300,000 syncs.
_FAST_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


def _carry(sender: DurableEndpoint, receiver: DurableEndpoint, lane: Lane, now: float) -> None:
    entry = sender.next_entry(lane)
    while entry:
        receiver.receive(sender.link_key.seal(entry.body, entry.bound_to), now)
        entry = sender.next_entry(lane, entry)


def _resident_megabytes() -> str:
    status = Path("/proc/self/status").read_text()
    return f"{int(status.partition('VmRSS:')[2].split()[0]) / 1024:.1f}"


def _kilobytes(folder: Path) -> str:
    main, log = (
        sum(path.stat().st_size for path in folder.glob(pattern)) // 1024
        for pattern in ("*.sqlite", "*-wal")
    )
    return f"{main} + {log}"


def measure() -> Iterator[Row]:
    random, means = np.random.default_rng(0), random_means(_CONTEXTS, _ACTIONS)
    settings = {"actions": list(range(_ACTIONS)), "bits_per_agent": 2, "keep_rounds": 1000}
    with tempfile.TemporaryDirectory(dir=_FAST_FOLDER) as name:
        folders = Path(name, "decision-maker"), Path(name, "controller")
        maker, controller = (
            DecisionMaker(folders[0], [], LinkKey()),
            Controller(folders[1], LinkKey()),
        )
        with closing(maker.database), closing(controller.database):
            (down,) = maker.create("soak", Settings.checked(settings | {"seed": 1}), 0.0)
            for number in range(1, _REPORTED_AT[-1] + 1):
                now, contexts = float(number), random.integers(_CONTEXTS, size=_AGENTS)
                maker.decide("soak", RoundRequest(Contexts.checked(contexts)), f"key-{number}", now)
                _carry(maker, controller, down, now)
                actions = controller.fetch("soak", number, now).served.actions
                rewards = (random.random(_AGENTS) < means[contexts, actions]).astype(float)
                if number % 10 == 0:
                    # Left incomplete, so that the wait and the default reward take part too.
                    up, _ = controller.reward(
                        "soak", number, GivenRewards.checked(rewards[:1], [0]), now
                    )
                    maker.tick(down.handle, now)
                    controller.tick(down.handle, now)
                else:
                    up, _ = controller.reward("soak", number, GivenRewards.checked(rewards), now)
                _carry(controller, maker, up, now)
                if number in _REPORTED_AT:
                    yield {
                        "Rounds": f"{number:,}",
                        "Resident MB": _resident_megabytes(),
                        "Decision maker, database + write-ahead log, kB": _kilobytes(folders[0]),
                        "Controller, database + write-ahead log, kB": _kilobytes(folders[1]),
                    }
