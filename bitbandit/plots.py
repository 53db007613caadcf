"""What all plots share. matplotlib is an extra, so it is imported only here and only on use."""

from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitbandit_protocol.errors import Invalid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = {
    "trellis": "#0072B2",
    "cluster": "#009E73",
    "paper-cluster": "#D55E00",
    "comm": "#CC79A7",
    "marginal": "#E69F00",
    "perfect": "#333333",
    "changes-only": "#543005",
    "raw-for-some": "#8C510A",
    "alone": "#777777",
}
_SPARE_COLOURS = ("#56B4E9", "#882255", "#999933", "#332288", "#44AA99")
_FORMATS = (".png", ".svg", ".pdf")


def colours(schemes: Iterable[str]) -> dict[str, str]:
    """Each distinct scheme's colour. Users' own schemes get colours that no built-in one has."""
    spare = cycle(_SPARE_COLOURS)
    return {scheme: COLOURS.get(scheme) or next(spare) for scheme in dict.fromkeys(schemes)}


def check_can_plot(path: Path | None = None) -> None:
    """Call before long work, so that it is not lost to a plot that cannot be saved."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise Invalid('plots need matplotlib: pip install ".[plot]" in the checkout') from None
    if path and path.suffix.lower() not in _FORMATS:
        raise Invalid(f"a plot's name must end in one of {', '.join(_FORMATS)}")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 4.2), **options: Any
) -> tuple["Figure", list[Any]]:
    """A figure and its axes, row by row."""
    from matplotlib.figure import Figure

    drawn = Figure(figsize=size, dpi=110, layout="constrained")
    panels = list(drawn.subplots(rows, columns, squeeze=False, **options).flat)
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return drawn, panels
