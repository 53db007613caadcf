"""Tables and progress bars. Users' names are printed as text, never read as markup."""

import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table


def progress_bar() -> Progress:
    """On standard error, so that what a command prints can be piped."""
    console = Console(stderr=True)
    return Progress(console=console, transient=console.is_terminal, redirect_stdout=False)


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, title in enumerate(titles):
        table.add_column(title, justify="right" if place else "left")
    for row in rows:
        table.add_row(*map(str, row))
    Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200
    ).print(table)


def print_paragraph(text: str) -> None:
    print(textwrap.fill(text, 100, break_on_hyphens=False))


def print_json(value: Any) -> None:
    print(to_json(value, indent=2, inf_nan_mode="null").decode())
