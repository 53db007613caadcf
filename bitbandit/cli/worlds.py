"""From a command's options to the world that it plays."""

from typing import Any

from bitbandit.cli.values import FleetOptions, RunOptions
from bitbandit.files.traces import read_trace
from bitbandit.simulation.environment import Environment, load_environment
from bitbandit.simulation.fleet import Fleet
from bitbandit.simulation.run import Experiment


def fleet_for(options: FleetOptions, world: Environment, rounds: int | None = None) -> Fleet:
    if options.trace:
        return Fleet.replaying(read_trace(options.trace, world.contexts), rounds)
    return Fleet.one_for_each_context() if options.one_each else Fleet(options.stay or 0.0)


def experiment_for(
    run: RunOptions, settings: dict[str, Any], scheme: str = "", bits: float = 0
) -> Experiment:
    world = load_environment(run.env)
    fleet = fleet_for(run.fleet, world, run.rounds)
    agents = fleet.size(world, run.agents)
    return Experiment(world, scheme, bits, agents, run.rounds, run.seed, settings, fleet)
