"""`bitbandit simulate`."""

from typing import Any

from bitbandit.cli.terminal import print_json, print_table, progress_bar
from bitbandit.cli.values import RunOptions
from bitbandit.cli.worlds import experiment_for
from bitbandit.simulation import run as simulation


def simulate(
    run: RunOptions, settings: dict[str, Any], scheme: str, bits: float, as_json: bool
) -> None:
    experiment = experiment_for(run, settings, scheme, bits)
    # Refuse a bad scheme or setting before any progress is shown.
    simulation.player_for(experiment)
    if as_json:
        print_json(simulation.summary(experiment, simulation.simulate(experiment)))
        return
    with progress_bar() as progress:
        task = progress.add_task("rounds", total=experiment.rounds)
        outcome = simulation.simulate(experiment, lambda _: progress.advance(task))
    rows = [
        (name.replace("_", " "), f"{value:.6g}" if isinstance(value, float) else value)
        for name, value in simulation.summary(experiment, outcome).items()
        if value is not None and value is not False
    ]
    print_table(["", ""], rows)
