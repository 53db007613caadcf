"""A log as arrays: one context, action, reward and perhaps propensity for each row."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic_core import to_json

from bitbandit.files import cells
from bitbandit.files.table import Table
from bitbandit.files.tables import opened, read_table
from bitbandit.files.whole import File
from bitbandit.logs.log_contexts import contexts_in
from bitbandit.logs.returns import Returns
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.features import composed
from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_NAME_CHARACTERS, MAX_REWARD_MAGNITUDE
from bitbandit_protocol.names import as_name, as_names
from bitbandit_protocol.rest.imports import ImportRequest, packed_cells

# In our own export, rows with these in `reward_status` have no reward, and are passed over.
_NO_REWARD_YET = ["waiting", "ignored", "left-out"]
ColumnNames = str | Iterable[str] | None


@dataclass(frozen=True)
class Columns:
    """With no `contexts`, they are in the column "context" if there is one."""

    contexts: Sequence[str] | None
    action: str = "action"
    reward: str = "reward"
    propensity: str | None = None
    # Context columns whose numbers are categories.
    categorical: Sequence[str] = ()
    id: str | None = None

    @classmethod
    def named(
        cls,
        context: ColumnNames,
        action: str,
        reward: str,
        propensity: str | None = None,
        categorical: ColumnNames = None,
        id: str | None = None,
    ) -> Self:
        contexts = None if context is None else _listed(context)
        if contexts and len(set(contexts)) < len(contexts):
            raise Invalid("the context must name each of its columns once")
        categories = [] if categorical is None else _listed(categorical)
        return cls(contexts, as_name(action), as_name(reward), propensity, categories, id)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _listed(names: str | Iterable[str]) -> list[str]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return as_names(names, "the columns")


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
    file: File | None = None

    @property
    def unbounded(self) -> bool:
        return bool(self.rewards.min() < 0 or self.rewards.max() > 1)

    def only(self, kept: Flags) -> Self:
        """These rows, for `evidence` and `request`."""
        contexts, chances = self.contexts.taken(kept.nonzero()[0]), self.propensities
        return replace(
            self,
            contexts=contexts,
            actions=self.actions[kept],
            rewards=self.rewards[kept],
            propensities=None if chances is None else chances[kept],
            file=None,
        )

    def evidence(self, unbounded: bool) -> Evidence:
        """Its actions are positions in `action_names`."""
        evidence = Evidence.of(0, self.contexts, self.actions, self.rewards, unbounded)
        return evidence.of_rows(evidence.visits > 0)

    @cached_property
    def rows_digest(self) -> str:
        """The same for the same actions and rewards, in any order and however they were saved."""
        digest = hashlib.sha256(to_json(sorted(self.action_names)))
        ranks = np.array(self.action_names, object).argsort().argsort().astype("<u4")
        rewards = (self.rewards / (np.abs(self.rewards).max() or 1) + 0.0).astype("<f2")
        digest.update(np.sort(ranks[self.actions] << 16 | rewards.view("<u2")).data)
        return digest.hexdigest()

    @property
    def file_digest(self) -> str | None:
        return _sha256(self.file.data) if self.file else None

    def request(self, unbounded: bool) -> ImportRequest:
        """A file is known by its bytes, and a data frame by what it would teach."""
        evidence = self.evidence(unbounded)
        names, packed = evidence.table.names, packed_cells(vars(evidence))
        digest = self.file_digest or _sha256(to_json([names, packed, self.rows_digest]))
        if not self.columns.contexts:
            # Whoever forgot to name the context must be able to import the file again.
            digest = _sha256(f"{digest} with no context".encode())
        return ImportRequest.model_construct(
            digest=digest,
            rows_digest=self.rows_digest,
            contexts=names,
            actions=self.action_names,
            origin=evidence.origin,
            cells=packed,
        )

    def check_fits(self, actions: Sequence[str], unbounded: bool) -> None:
        """Refuse, by row, what a bandit with these actions and this reward model cannot take."""
        table, strangers = self.table, places_of(self.action_names, list(actions)) < 0
        if strangers.any():
            cause = "which is not one of the bandit's actions"
            table.refuse_rows(
                pl.Series(strangers[self.actions]), table.title(self.columns.action), cause
            )
        if self.unbounded and not unbounded:
            cause = 'outside 0 to 1; other rewards need reward_model "gaussian"'
            outside = pl.Series((self.rewards < 0) | (self.rewards > 1))
            table.refuse_rows(outside, table.title(self.columns.reward), cause)


def read_log(source: Any, columns: Columns, learner: str = "pooled") -> Log:
    """`source` is a path or a data frame. Which numbers are quantities depends on the learner."""
    measured = [columns.reward, *filter(None, [columns.propensity])]
    wanted = [*(columns.contexts or ()), columns.action, *measured]
    optional = ["context", "propensity", "reward_status", "round", *filter(None, [columns.id])]
    table = read_table(source := opened(source), wanted, optional)
    if columns.contexts is None:
        columns = replace(columns, contexts=["context"] * table.has("context"))
    # Rows that have no reward yet still show where their agents were.
    returns = _returns(table, columns, columns.id) if columns.id else None
    if table.has("reward_status"):
        statuses = table.column(table.title("reward_status")).cast(pl.String)
        table = replace(
            table, frame=table.frame.filter(~statuses.is_in(_NO_REWARD_YET).fill_null(False))
        )
        if table.frame.is_empty():
            raise table.fault("no row has a reward yet")
        if not columns.propensity and table.has("propensity"):
            is_known = not cells.is_missing(table.column(table.title("propensity"))).any()
            measured += ["propensity"] * is_known
    titles = list(map(table.title, measured))
    rewards, *propensities = cells.numbers(table, titles)
    table.refuse_rows(rewards.abs() > MAX_REWARD_MAGNITUDE, titles[0], "which is too large")
    for column in propensities:
        cause = "but a propensity is above 0 and at most 1"
        table.refuse_rows((column <= 0) | (column > 1), titles[1], cause)
    action_names, actions = _actions(table, table.title(columns.action))
    return Log(
        *(table, columns, contexts_in(table, columns.contexts or (), columns.categorical, learner)),
        *(action_names, actions, rewards.to_numpy()),
        propensities[0].to_numpy() if propensities else None,
        returns,
        source if isinstance(source, File) else None,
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
    contexts = contexts_in(table, columns.contexts or (), columns.categorical, "pooled")
    return Returns.measured(ids.to_numpy(), contexts.of_agent)


def _actions(table: Table, title: str) -> tuple[list[str], Integers]:
    """Of two encodings of one name's accents, the first stands for both."""
    names, of_row = cells.names(table, title)
    if max(map(len, names)) > MAX_NAME_CHARACTERS:
        too_long = pl.Series([len(name) > MAX_NAME_CHARACTERS for name in names]).gather(of_row)
        table.refuse_rows(too_long, title, f"which is over {MAX_NAME_CHARACTERS} characters")
    firsts: dict[str, str] = {}
    names, of_row = cells.merged([firsts.setdefault(composed(n), n) for n in names], of_row)
    return names, of_row.to_numpy()
