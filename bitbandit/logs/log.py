"""A log file as arrays: one context, action, reward and perhaps propensity for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from bitbandit.files import cells
from bitbandit.files.tables import Table, read_table
from bitbandit.logs.returns import Returns
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.features import Features
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.limits import MAX_NAME_CHARACTERS, MAX_REWARD_MAGNITUDE

# In our own export, rows with these in `reward_status` have no reward, and are passed over.
_NO_REWARD_YET = ["waiting", "ignored", "left-out"]
_PLAIN_NUMBER = r"^\s*[+-]?(0|[1-9]\d*)?([.,]\d+)?([eE][+-]?\d+)?\s*$"


@dataclass(frozen=True)
class Columns:
    contexts: Sequence[str]
    action: str
    reward: str
    propensity: str | None = None
    # Under the linear learner, context columns that hold only numbers are quantities, but these.
    categorical: Sequence[str] = ()
    id: str | None = None


@dataclass(frozen=True)
class Log:
    table: Table
    columns: Columns
    contexts: Contexts
    action_names: list[str]
    actions: Integers
    rewards: Floats
    propensities: Floats | None
    returns: Returns | None = None

    @property
    def unbounded(self) -> bool:
        return bool(self.rewards.min() < 0 or self.rewards.max() > 1)

    def evidence(self, unbounded: bool) -> Evidence:
        """Its actions are positions in `action_names`."""
        return Evidence.of(0, self.contexts, self.actions, self.rewards, unbounded)

    def check_fits(self, actions: Sequence[str], unbounded: bool) -> None:
        """Refuse, by row, what a bandit with these actions and this reward model cannot take."""
        table, known = self.table, set(actions)
        strangers = np.array([name not in known for name in self.action_names])
        if strangers.any():
            cause = "which is not one of the bandit's actions"
            table.refuse_rows(
                pl.Series(strangers[self.actions]), table.title(self.columns.action), cause
            )
        if self.unbounded and not unbounded:
            cause = 'outside 0 to 1; other rewards need reward_model "gaussian"'
            outside = pl.Series((self.rewards < 0) | (self.rewards > 1))
            table.refuse_rows(outside, table.title(self.columns.reward), cause)


def read_log(path: Path, columns: Columns, numeric_features: bool = False) -> Log:
    measured = [columns.reward, *([columns.propensity] if columns.propensity else [])]
    table = read_table(path, [*columns.contexts, columns.action, *measured])
    # Rows that have no reward yet still show where their agents were.
    returns = _returns(table, columns, columns.id) if columns.id else None
    if "reward_status" in table.titles:
        rewarded = ~table.column("reward_status").cast(pl.String).is_in(_NO_REWARD_YET).fill_null(
            False
        )
        table = replace(table, frame=table.frame.filter(rewarded))
        if table.frame.is_empty():
            raise table.fault("no row has a reward yet")
    titles = list(map(table.title, measured))
    rewards, *propensities = cells.numbers(table, titles)
    table.refuse_rows(rewards.abs() > MAX_REWARD_MAGNITUDE, titles[0], "which is too large")
    for column in propensities:
        cause = "but a propensity is above 0 and at most 1"
        table.refuse_rows((column <= 0) | (column > 1), titles[1], cause)
    action_names, actions = _names(table, columns.action)
    contexts = _contexts(table, columns, numeric_features)
    chances = propensities[0].to_numpy() if propensities else None
    return Log(
        table, columns, contexts, action_names, actions, rewards.to_numpy(), chances, returns
    )


def _returns(table: Table, columns: Columns, id_column: str) -> Returns:
    """Rows with no id, as from rounds that had none, are passed over."""
    title = table.title(id_column)
    named = table.column(title).is_not_null()
    if table.column(title).dtype == pl.String:
        named &= table.column(title).str.strip_chars() != ""
    if not named.any():
        raise table.fault(f"column {title!r} has no ids; leave out --id, or give --stay")
    table = replace(table, frame=table.frame.filter(named))
    _, ids = cells.names(table, title)
    return Returns.measured(ids.to_numpy(), _contexts(table, columns, False).of_agent)


def _names(
    table: Table, wanted: str, most_characters: int = MAX_NAME_CHARACTERS
) -> tuple[list[str], Integers]:
    names, of_row = cells.names(table, title := table.title(wanted))
    if max(map(len, names)) > most_characters:
        too_long = pl.Series([len(name) > most_characters for name in names]).gather(of_row)
        table.refuse_rows(too_long, title, f"which is over {most_characters} characters")
    return names, of_row.to_numpy()


def _is_quantity(table: Table, wanted: str) -> bool:
    """Most of a column that is meant as numbers looks like them, and the rest is then refused."""
    column = table.column(table.title(wanted))
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    filled = column.filter(column.str.strip_chars() != "")
    return (
        2 * (filled.str.contains(_PLAIN_NUMBER).sum() or 0) > len(filled)
        and not filled.str.contains(r"^\s*0\d").any()
    )


def _contexts(table: Table, columns: Columns, numeric_features: bool) -> Contexts:
    """One column gives names. Several, or quantities, give objects of features."""
    candidates = [name for name in columns.contexts if name not in columns.categorical]
    quantities = [name for name in candidates if numeric_features and _is_quantity(table, name)]
    if len(columns.contexts) == 1 and not quantities:
        # An exported context may be a whole object, which is longer than a name.
        names, of_row = _names(table, columns.contexts[0], 2**16)
        return Contexts(ContextTable(names), of_row)
    coded = {name: _names(table, name) for name in columns.contexts if name not in quantities}
    frame = pl.DataFrame({name: of_row for name, (_, of_row) in coded.items()})
    if quantities:
        values = cells.numbers(table, list(map(table.title, quantities)))
        frame = frame.hstack(
            [each.alias(name) for name, each in zip(quantities, values, strict=True)]
        )
    distinct = frame.unique(maintain_order=True)
    places = frame.join(distinct.with_row_index("\0place"), frame.columns, maintain_order="left")[
        "\0place"
    ]
    named = [pl.Series(name, names).gather(distinct[name]) for name, (names, _) in coded.items()]
    objects = Contexts.of_features(Features.of_objects(distinct.with_columns(named).to_dicts()))
    return Contexts(objects.table, objects.of_agent.take(places.to_numpy()))
