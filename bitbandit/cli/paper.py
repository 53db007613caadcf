"""`bitbandit paper`."""

from pathlib import Path

from bitbandit import plots
from bitbandit.cli.terminal import progress_bar
from bitbandit.paper import experiments, report
from bitbandit.paper.claims import claims
from bitbandit.paper.figures import figures


def paper(out: Path, seeds: int) -> None:
    plots.check_can_plot()
    out.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        bar = progress.add_task("runs", total=len(experiments.settings()) * seeds)
        results = experiments.run(seeds, lambda: progress.advance(bar))
        drawn = list(figures(results))
        for figure in progress.track(drawn, description="figures"):
            report.write_figure(figure, out)
    checked = claims(results)
    for claim in checked:
        print(
            f"{'holds  ' if claim.holds else 'differs'}  {claim.claim}  Measured: {claim.measured}."
        )
    print(f"\nOpen {report.write_page(drawn, checked, seeds, out)}")
