"""A trace of contexts: a table with a column for each agent and a row for each round."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from bitbandit.files import cells
from bitbandit.files.table import column_key
from bitbandit.files.tables import read_table
from bitbandit_protocol.arrays import Integers

# A column with one of these titles labels the rounds, and is not an agent.
_ROUND_LABELS = ("round", "time", "timestamp", "date")


@dataclass(frozen=True)
class Trace:
    """`contexts` is round by agent, and holds places in the list of the contexts' names."""

    name: str
    contexts: Integers


def read_trace(path: Path, context_names: Sequence[str] | None = None) -> Trace:
    """Without `context_names`, any name is a context, and they are numbered as they are met."""
    table = read_table(path, [])
    table.check_titles("; the header names the agents")
    agents = [title for title in table.titles if column_key(title) not in _ROUND_LABELS]
    if not agents or len(table.frame) < 2:
        raise table.fault("a trace needs a column for each agent, and at least two rounds")
    places = {name: place for place, name in enumerate(context_names or ())}
    columns = []
    for title in agents:
        names, of_row = cells.names(table, title)
        if context_names and any(unknown := [name not in places for name in names]):
            cause = f"which is not a context of the environment, such as {context_names[0]!r}"
            table.refuse_rows(pl.Series(unknown).gather(of_row), title, cause)
        columns.append(np.take([places.setdefault(name, len(places)) for name in names], of_row))
    return Trace(path.name, np.column_stack(columns))
