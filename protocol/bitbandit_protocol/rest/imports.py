"""The body of an import: a log's rewards, summed by context and action."""

from base64 import b64decode, b64encode
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from bitbandit_protocol import limits
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.rest.messages import Context, Message

CELL = np.dtype(
    [
        ("contexts", "<i4"),
        ("actions", "<i4"),
        ("counts", "<f8"),
        ("sums", "<f8"),
        ("squares", "<f8"),
    ]
)
_MOST_ROWS = 1e15
# The name of an object of features is its JSON, which may be longer than any other name.
MAX_OBJECT_NAME_CHARACTERS = 2**16
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class ImportRequest(Message):
    digest: Digest
    """SHA-256 of the log. A bandit learns from each digest once."""
    rows_digest: Digest | None = None
    """One of its rows' meaning, by which `evaluate` knows the log in any format."""
    contexts: Annotated[
        list[Annotated[str, Field(max_length=MAX_OBJECT_NAME_CHARACTERS)]], Field(fail_fast=True)
    ]
    actions: Annotated[list[str], Field(max_length=limits.MAX_ACTIONS_EVER)]
    origin: Annotated[
        float, Field(ge=-limits.MAX_REWARD_MAGNITUDE, le=limits.MAX_REWARD_MAGNITUDE)
    ] = 0.0
    cells: str
    """Base64 of little-endian records: int32 places in `contexts` and in `actions`, then the
    float64 count of rewards, and the sum and the sum of squares of reward - `origin`."""

    @property
    def digests(self) -> list[str]:
        return [self.digest, *filter(None, [self.rows_digest])]

    def checked_cells(self, unbounded: bool) -> dict[str, Any]:
        try:
            cells = np.frombuffer(b64decode(self.cells, validate=True), CELL)
        except ValueError:
            raise Invalid(f"cells must be base64 of {CELL.itemsize}-byte records") from None
        counts, sums, squares = cells["counts"], cells["sums"], cells["squares"]
        sound = (counts >= 1) & (counts <= _MOST_ROWS) & (squares >= 0)
        sound &= (np.abs(sums) <= _MOST_ROWS * 2e100) & (squares <= _MOST_ROWS * 4e200)
        for field, names in (("contexts", self.contexts), ("actions", self.actions)):
            sound &= (cells[field] >= 0) & (cells[field] < len(names))
        if not unbounded:
            sound &= (sums >= 0) & (sums <= counts) & (self.origin == 0)
        if not sound.all():
            raise Invalid(
                f"cell {sound.argmin()} is out of range for the names or the reward_model"
            )
        if not len(cells) or len(set(self.contexts)) < len(self.contexts):
            raise Invalid("an import needs at least one cell, and each context listed once")
        return {field: cells[field].copy() for field in CELL.fields or ()}


def packed_cells(columns: dict[str, Any]) -> str:
    cells = np.empty(len(columns["counts"]), CELL)
    for field in CELL.fields or ():
        cells[field] = columns[field]
    return b64encode(cells.tobytes()).decode()


class ImportReply(Message):
    rows: int
    counted: bool
    """False if the bandit had already learned from this log."""


class ProbabilitiesRequest(Message):
    contexts: Annotated[list[Context], Field(min_length=1, max_length=4096)]
    """As in a round. An object may also be named by its JSON, with keys in order and no spaces."""


class ProbabilitiesReply(Message):
    actions: list[str]
    probabilities: list[list[float]]
