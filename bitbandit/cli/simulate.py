"""`bitbandit simulate`."""

from argparse import Namespace

from bitbandit.cli.terminal import extra_settings, print_json, print_table, progress_bar
from bitbandit.simulation import run
from bitbandit.simulation.environment import load_environment


def simulate(arguments: Namespace) -> None:
    experiment = run.Experiment(
        load_environment(arguments.env),
        arguments.scheme,
        arguments.bits,
        arguments.agents,
        arguments.rounds,
        arguments.seed,
        extra_settings(arguments),
    )
    if arguments.json:
        print_json(run.summary(experiment, run.simulate(experiment)))
        return
    with progress_bar() as progress:
        task = progress.add_task("rounds", total=experiment.rounds)
        outcome = run.simulate(experiment, lambda _: progress.advance(task))
    rows = [
        (name.replace("_", " "), f"{value:.6g}" if isinstance(value, float) else value)
        for name, value in run.summary(experiment, outcome).items()
        if value is not None and value is not False
    ]
    print_table(["", ""], rows)
