"""`bitbandit paper`."""

from pathlib import Path

from bitbandit import plots
from bitbandit.cli.terminal import progress_bar
from bitbandit.paper import experiments, report
from bitbandit.paper.claims import claims
from bitbandit.paper.figures import figures
from bitbandit.paper.verdicts import judge


def paper(out: Path, seeds: int) -> None:
    plots.check_can_plot()
    out.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        bar = progress.add_task("runs", total=len(experiments.settings()) * seeds)
        results = experiments.run(seeds, lambda: progress.advance(bar))
        drawn = list(figures(results))
        for figure in progress.track(drawn, description="figures"):
            report.write_figure(figure, out)
    checked = [judge(claim, results) for claim in claims()]
    for each in checked:
        print(f"{each.result:8} {each.claim} {each.test}")
        print(f"{'':8} Measured: {each.measured} ({each.interval})")
    print(f"\nOpen {report.write_page(drawn, checked, seeds, out)}")
