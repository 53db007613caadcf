"""Results that read well in a terminal and in a notebook."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import starmap

Rows = Sequence[Sequence[str]]


class Report(ABC):
    @abstractmethod
    def table(self) -> Rows:
        """Its titles and then its rows, or nothing."""

    @abstractmethod
    def notes(self) -> list[str]: ...

    def __repr__(self) -> str:
        rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "   ".join(
                [
                    row[0].ljust(widths[0]),
                    *starmap(str.rjust, zip(row[1:], widths[1:], strict=True)),
                ]
            ).rstrip()
            for row in rows
        ]
        notes = [textwrap.fill(note, 100, break_on_hyphens=False) for note in self.notes()]
        return "\n".join([*lines, *[""] * bool(lines), *notes])

    def _repr_html_(self) -> str:
        rows = (
            "".join(_tag("td" if place else "th", cell) for cell in row)
            for place, row in enumerate(self.table())
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{table}</table>" + "".join(_tag("p", note) for note in self.notes())


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"
