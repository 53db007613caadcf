"""A world with known means, which keeps the regret out of the learner's sight."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bitbandit.files import cells
from bitbandit.files.tables import read_table
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid

_log = logging.getLogger("bitbandit.files")
_TOTALS = ("total", "totals", "grand total", "sum")
BUILT_IN = {
    path.stem: path for path in sorted((Path(__file__).parent / "environments").glob("*.csv"))
}


@dataclass(frozen=True)
class Environment:
    """`means` is context by action: the chance of a reward of 1."""

    name: str
    contexts: list[str]
    actions: list[str]
    frequencies: Floats
    means: Floats

    @classmethod
    def of_means(cls, name: str, means: Floats, weights: Floats | None = None) -> "Environment":
        weights = np.ones(len(means)) if weights is None else weights
        contexts = [f"s{row}" for row in range(len(means))]
        actions = [f"a{column}" for column in range(means.shape[1])]
        return cls(name, contexts, actions, weights / weights.sum(), means)

    @cached_property
    def gaps(self) -> Floats:
        gaps: Floats = self.means.max(axis=1, keepdims=True) - self.means
        return gaps

    def draw_contexts(self, random: np.random.Generator, agents: int) -> Integers:
        return random.choice(len(self.contexts), agents, p=self.frequencies)

    def draw_rewards(
        self, random: np.random.Generator, contexts: Integers, actions: Integers
    ) -> Floats:
        return (random.random(len(contexts)) < self.means[contexts, actions]).astype(np.float64)


def load_environment(source: str) -> Environment:
    """A built-in name, or a table with `context`, `weight`, and each action's mean reward."""
    path = BUILT_IN.get(source, Path(source))
    if not path.exists():
        raise Invalid(f"{source} is neither a file nor one of {', '.join(BUILT_IN)}")
    table = read_table(path, ["context", "weight"])
    context, weight = table.title("context"), table.title("weight")
    table.check_titles()
    others = [title for title in table.titles if title not in (context, weight)]
    remarks = [title for title in others if cells.holds_remarks(table, title)]
    if not (actions := [title for title in others if title not in remarks]):
        raise table.fault("it needs a column of numbers for each action, beside context and weight")
    if remarks:
        _log.warning("%s: columns with no numbers are not actions: %s", path, remarks)
    names, of_row = cells.names(table, context)
    table.refuse_rows(~of_row.is_first_distinct(), context, "which an earlier row has too")
    weights, *columns = cells.numbers(table, [weight, *actions])
    table.refuse_rows(weights < 0, weight, "but a weight cannot be negative")
    # A row of totals over small rates would pass every other check, as the commonest context.
    *above, final = weights.to_list()
    if names[-1].casefold() in _TOTALS and np.isclose(final, sum(above), rtol=0.01):
        last = of_row == len(names) - 1
        table.refuse_rows(last, context, "which adds up the rows above; delete that row")
    for title, column in zip(actions, columns, strict=True):
        table.refuse_rows(~column.is_between(0, 1), title, "but a mean reward is from 0 to 1")
    if not (weights > 0).any():
        raise table.fault("every weight is zero")
    shares = weights.to_numpy() / weights.to_numpy().max()
    means = np.column_stack([column.to_numpy() for column in columns])
    return Environment(path.name.split(".")[0], names, actions, shares / shares.sum(), means)
