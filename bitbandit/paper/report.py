"""Writing the figures as PNG and CSV, and the page that shows them with the claims."""

import csv
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit import plots
from bitbandit.paper.figures import Figure, Panel
from bitbandit.paper.verdicts import Verdict

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse } img { max-width: 100% } figure { margin: 2.5rem 0 }
td, th { border-bottom: 1px solid #ddd; padding: .4rem .6rem; text-align: left }
.holds { color: #00694d } .differs { color: #b03a00; font-weight: 600 } div { overflow-x: auto }
"""


def _write_csv(path: Path, titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([titles, *rows])


def _draw(axes: Any, panel: Panel) -> None:
    for place, curve in enumerate(panel.curves):
        colour = plots.COLOURS.get(curve.label, "0.6" if curve.label[0] == "_" else None)
        if curve.style == "bar":
            width = 0.8 / len(panel.curves)
            shift = (place + 0.5) * width - 0.4
            axes.bar(curve.x + shift, curve.y, width, label=curve.label, color=colour)
            axes.set_xticks(curve.x[::3])
            continue
        (line,) = axes.plot(curve.x, curve.y, curve.style, label=curve.label, color=colour)
        if curve.spread is not None:
            band = np.maximum(0, curve.y - curve.spread), curve.y + curve.spread
            axes.fill_between(curve.x, *band, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)


def write_figure(figure: Figure, folder: Path) -> None:
    count = len(figure.panels)
    grid = count > 4
    columns = 4 if grid else 2 if count == 4 else count
    rows = count // columns
    drawn, panels = plots.figure(
        rows, columns, (11, 9.5 if grid else 3.7 * rows), sharex=grid, sharey=grid
    )
    for axes, panel in zip(panels, figure.panels, strict=True):
        _draw(axes, panel)
        if grid:
            axes.label_outer()
        else:
            # The space above the curves is the legend's, and has no ticks.
            top = axes.get_ylim()[1]
            axes.set_ylim(0, top * 1.2)
            axes.set_yticks([tick for tick in axes.get_yticks() if tick <= top * 1.06])
            axes.legend(frameon=False, fontsize="small", ncols=2, loc="upper center")
    if grid:
        drawn.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    drawn.savefig(folder / f"{figure.name}.png")
    _write_csv(
        folder / f"{figure.name}.csv",
        ["panel", "series", "x", "y", "standard_deviation"],
        (
            [
                panel.title,
                curve.label.lstrip("_"),
                x,
                y,
                "" if curve.spread is None else curve.spread[place],
            ]
            for panel in figure.panels
            for curve in panel.curves
            for place, (x, y) in enumerate(zip(curve.x.tolist(), curve.y.tolist(), strict=True))
        ),
    )


def write_page(figures: list[Figure], claims: list[Verdict], seeds: int, folder: Path) -> Path:
    _write_csv(folder / "claims.csv", Verdict._fields, claims)
    rows = "".join(
        "<tr>"
        + "".join(f"<td>{escape(cell)}</td>" for cell in claim[:-1])
        + f'<td class="{claim.result}">{claim.result}</td></tr>'
        for claim in claims
    )
    shown = "".join(
        f'<figure><figcaption>{escape(each.caption)} <a href="{each.name}.csv">CSV</a></figcaption>'
        f'<img src="{each.name}.png" alt="{escape(each.caption)}"></figure>'
        for each in figures
    )
    page = folder / "index.html"
    page.write_text(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>The paper, reproduced</title><style>{_STYLE}</style>"
        "<h1>Contextual Multi-Armed Bandits with Communication Constraints, reproduced</h1>"
        f"<p>Seeds: {seeds}. Lines are means, and bands one standard deviation. The paper's "
        "environments are random, so these are other draws of the same kind. Its claims are "
        "in words, so the tests are ours. A claim holds if the whole 95% interval passes the test, "
        "differs if none of it does, and is otherwise unclear. <code>comm</code> is a bound with "
        "no bitstream; the other agents send real frames. "
        '<a href="claims.csv">Claims as CSV</a>.</p>'
        "<div><table><tr><th>Section</th><th>The paper's claim</th><th>Our test</th>"
        f"<th>Measured</th><th>95% interval</th><th>Result</th></tr>{rows}</table></div>"
        f"{shown}</html>",
        encoding="utf-8",
    )
    return page
