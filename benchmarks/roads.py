"""207 real road signs through both services, with ids, over WebSocket, beside changes only."""

from collections.abc import Iterator

import numpy as np

from benchmarks.fleets import experiment
from benchmarks.rig import DATA, Row, services
from bitbandit import Client
from bitbandit.files.traces import read_trace
from bitbandit.simulation.run import simulate

_ROUNDS = 400


def measure() -> Iterator[Row]:
    for bits in ("0.5", "1"):
        reference = {
            "environment": "roads",
            "stay": "trace",
            "agents": "207",
            "rounds": str(_ROUNDS),
            "bits": bits,
        }
        rival = experiment(reference, "changes-only", 1)
        world, count = rival.environment, rival.agents * _ROUNDS
        trace = read_trace(DATA / "roads-trace.csv.gz", world.contexts).contexts[:_ROUNDS]
        ids, outcome = [f"a{agent}" for agent in range(rival.agents)], simulate(rival)
        for scheme in ("cluster", "trellis"):
            random, regret = np.random.default_rng(1), 0.0
            with (
                services(decision_maker_options=["--link=websocket"]) as both,
                Client(*(each.url for each in both)) as client,
            ):
                settings = {"actions": world.actions, "scheme": scheme, "seed": 1}
                bandit = client.create("roads", bits_per_agent=float(bits), **settings)
                for contexts in trace:
                    decision = bandit.decide(contexts, ids=ids)
                    actions = decision.action_indices
                    bandit.reward(
                        decision.round, world.draw_rewards(random, contexts, actions), ids=ids
                    )
                    regret += world.gaps[contexts, actions].sum()
                sent, wire = bandit.wire(), client.wire()
            yield {
                "Bits": bits,
                "Scheme": scheme,
                "Regret per agent": f"{regret / count:.3f}",
                "Payload bytes": sent["payload_bytes"],
                "Roster bytes": sent["to_controller"]["roster"],
                "TCP bytes out": wire["socket_bytes_to_controller"],
                "TCP bytes back": wire["socket_bytes_from_controller"],
            }
        yield {
            "Bits": bits,
            "Scheme": "changes only, in process",
            "Regret per agent": f"{outcome.regret / count:.3f}",
            "Payload bytes": int(outcome.payload_bytes.sum()),
        } | dict.fromkeys(("Roster bytes", "TCP bytes out", "TCP bytes back"), "")
