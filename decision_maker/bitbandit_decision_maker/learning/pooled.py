"""The default learner: a table of contexts, and for objects a model of their features too.

An object starts from what the model says of its features. If it comes again it gets a row of the
table, and its own rewards take over from the model, cell by cell.
"""

from collections.abc import Hashable
from dataclasses import replace
from itertools import repeat

import numpy as np

from bitbandit_decision_maker.learning import regression
from bitbandit_decision_maker.learning.draws import NARROWING, OPTIMISM, Belief
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.feature_model import FeatureModel
from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_decision_maker.learning.pooled_table import PANEL_CONTEXTS, PooledTable
from bitbandit_decision_maker.learning.regression import most_columns
from bitbandit_decision_maker.learning.tabular import PULLS, SUMS, most_contexts
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CELLS, MAX_CONTEXT_CHARACTERS, MAX_TERMS

# This many objects get a row the first time that they come. Later ones must come twice.
_FREE_ROWS = 1000
_SIGHTINGS = 2**18
# However well the model fits, it is worth at most this many of the rarer outcome in a cell ...
_MOST_MODEL_OUTCOMES = 100.0
# ... and half of that once the context has this many outcomes of its own for each action.
_MODEL_HALVES_AT = 30.0
# The model takes a large round in slices, so that its working arrays stay this small.
_VALUES_AT_ONCE = 2**23
_CROSSES_BYTES = 20 * 2**20
_MODEL_PREFIX = "model."


def _slices(contexts: int, values_each: int) -> list[slice]:
    step = _VALUES_AT_ONCE // values_each
    return [slice(start, start + step) for start in range(0, contexts, step)]


class PooledLearner(PooledTable):
    name = "pooled"
    takes_numbers = True

    def __init__(self, unbounded: bool) -> None:
        super().__init__(unbounded)
        self._start_model(None)

    def _start_model(self, model: FeatureModel | None) -> None:
        self._model = model
        # Objects are looked up by fingerprint, since their names are slow to write.
        self._object_rows: dict[int, int] = {}
        # A hash table of the latest objects that came once. A later one may write over any.
        self._sightings = np.zeros(_SIGHTINGS if model else 0, np.int32)
        # How far cells' old and new rewards agree in straying from the model, and over what weight.
        self._straying = [0.0, 0.0]

    def widen(self, action_count: int) -> None:
        super().widen(action_count)
        if self._model:
            self._model.widen(action_count)

    def keep_actions(self, ids: Integers) -> None:
        super().keep_actions(ids)
        if self._model:
            self._model.keep_actions(ids)

    def check_room(self, contexts: ContextTable, action_count: int) -> None:
        """Objects need no room: the model can serve them without a row."""
        if len(self.row_of) + (count := len(contexts.given)) > most_contexts(action_count):
            super().check_room(contexts.take((~contexts.is_object).nonzero()[0]), action_count)
        width = self._model.regression.design.width if self._model else 0
        if width and width > most_columns(action_count):
            raise Invalid(
                f"the learner holds {width - 1} numeric features and categories, and with "
                f"{action_count} actions it can hold {most_columns(action_count) - 1}"
            )
        if count * action_count > MAX_CELLS:
            raise Invalid(f"distinct contexts times actions is over {MAX_CELLS}")

    def memory_bytes(self) -> int:
        modelled = self._model.regression.memory_bytes() + _CROSSES_BYTES if self._model else 0
        return super().memory_bytes() + modelled

    def newcomers(self, contexts: ContextTable) -> set[Hashable]:
        if not isinstance(contexts.given, list):
            return set()
        if contexts.has_objects:
            contexts = contexts.take((~contexts.is_object).nonzero()[0])
        return super().newcomers(contexts)

    def rows(self, contexts: ContextTable) -> Integers:
        if isinstance(contexts.given, list):
            return super().rows(contexts)
        rows = map(self._object_rows.get, contexts.features.fingerprints.tolist(), repeat(0))
        return np.fromiter(rows, np.int32, len(contexts))

    def learn(self, evidence: Evidence) -> None:
        if not evidence.table.has_objects:
            super().learn(evidence)
            return
        self._count(evidence)
        is_object = evidence.table.is_object
        for stretch in _slices(len(is_object), MAX_TERMS):
            (chosen := np.zeros_like(is_object))[stretch] = is_object[stretch]
            if chosen.any():
                self._learn_objects(evidence.of_rows(chosen))
        if not is_object.all():
            named = evidence.of_rows(~is_object)
            self._learn_rows(self._rows_made(named.table), named)

    def _forget_all(self) -> None:
        super()._forget_all()
        if self._model:
            self._model.forget()

    def _learn_objects(self, evidence: Evidence) -> None:
        if not self._model:
            self._start_model(FeatureModel(self.fading, self.table.shape[2]))
        assert self._model
        means, forgot = self._model.learn(evidence)
        if forgot:
            self._note_change(evidence.round, len(evidence.table))
        rows = self._admitted(evidence)
        if np.count_nonzero(has_row := rows > 0):
            self._measure_straying(rows.take(evidence.contexts), evidence, means)
            self._learn_rows(rows[has_row], evidence.of_rows(has_row))

    def _admitted(self, evidence: Evidence) -> Integers:
        """Each object's row, made now if it has earned one, or 0."""
        fingerprints, visits = evidence.table.features.fingerprints, evidence.visits
        # Half of the table is left for plain names, which cannot do without it.
        most = most_contexts(self.table.shape[2]) // 2
        if len(self._object_rows) >= most:
            self._drop_rarest_objects()
        rows, slots = self.rows(evidence.table), fingerprints >> 32 & _SIGHTINGS - 1
        new, marks = (rows == 0) & (visits > 0), fingerprints.astype(np.int32)
        again = (visits > 1) | (self._sightings[slots] == marks)
        self._sightings[slots[new]] = marks[new]
        free = new.cumsum() <= _FREE_ROWS - len(self._object_rows)
        room = min(most - len(self._object_rows), 2 * most - len(self.row_of))
        room *= self.name_characters < MAX_CONTEXT_CHARACTERS // 2
        if len(admitted := (new & (again | free)).nonzero()[0][: max(0, room)]):
            rows[admitted] = self._rows_made(ContextTable(evidence.table.take(admitted).names))
            self._object_rows.update(
                zip(fingerprints[admitted].tolist(), rows[admitted].tolist(), strict=True)
            )
        return rows

    def _drop_rarest_objects(self) -> None:
        """Half of them. The model keeps what they taught it."""
        fingerprints, rows = np.array(list(self._object_rows.items())).T
        pulls = self.table[rows, PULLS].sum(axis=1)
        kept = np.ones(len(self.row_of), np.bool_)
        kept[rows[pulls.argsort(kind="stable")[: len(rows) // 2]] - 1] = False
        self._keep_rows(kept)
        stays, new_rows = kept[rows - 1], kept.cumsum()[rows - 1]
        self._object_rows = dict(
            zip(fingerprints[stays].tolist(), new_rows[stays].tolist(), strict=True)
        )

    def _model_units(self) -> tuple[float, float]:
        """What the model's 0 and 1 stand for, about the table's origin."""
        assert self._model
        scale = self._model.regression.scale
        return scale.origin - self.scale.origin + scale.mean, scale.deviation

    def _measure_straying(self, rows: Integers, evidence: Evidence, means: Floats) -> None:
        zero, unit = self._model_units()
        pulls, sums = (self.table[rows, each, evidence.actions] for each in (PULLS, SUMS))
        counts, means = evidence.counts, zero + unit * means
        old, new = sums - pulls * means, evidence.about(self.scale.origin)[0] - counts * means
        weights = counts / ((pulls + 8) * (counts + 8) * np.maximum(counts, 1))
        self._straying[0] += float(weights @ (old / unit * (new / unit)))
        self._straying[1] += float(weights @ (pulls * counts))

    def _blended(self, contexts: ContextTable, live: Integers, round_number: int) -> list[Floats]:
        """Means, deviations, and the spread of draws."""
        if len(slices := _slices(len(contexts), max(len(live), MAX_TERMS))) <= 1:
            return self._blended_slice(contexts, live, round_number)
        blended, rows = np.empty((3, len(contexts), len(live))), np.arange(len(contexts))
        for each in slices:
            blended[:, each] = self._blended_slice(contexts.take(rows[each]), live, round_number)
        return list(blended)

    def _blended_slice(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> list[Floats]:
        assert self._model
        rows, places = self.rows(contexts), contexts.is_object.nonzero()[0]
        (zero, unit), (table_zero, table_unit) = self._model_units(), self._units()
        kin = self._likeness.among(live) if self._likeness else None
        means, variances = self._model.posteriors(
            contexts.take(places).features, kin.ids if kin else live
        )
        if kin:
            means, variances = (
                x[:, : len(live)] for x in kin.smoothed(means, variances, PANEL_CONTEXTS)
            )
        unit = float(unit / table_unit)
        means, deviations = (
            float((zero - table_zero) / table_unit) + unit * means,
            unit * np.sqrt(variances),
        )
        modelled = [means, deviations, regression.NARROWING * deviations]
        if len(places) == len(rows) and not rows.any():
            return modelled
        rarity = 0.5 if self.unbounded else max(1e-6, min(zero, 1 - zero))
        straying = max(self._straying[0] / (self._straying[1] + 1), rarity / _MOST_MODEL_OUTCOMES)
        pulls = self._statistic(PULLS, rows[places], live, round_number)
        outcomes = rarity * pulls.mean(axis=1, keepdims=True)
        trust = 1 / ((1 + pulls * straying) * (1 + outcomes / _MODEL_HALVES_AT))
        # A context that has come again may do so often, so how it strays is worth exploring.
        modelled[2] = np.hypot(modelled[2], (outcomes > 0) * NARROWING * unit * straying**0.5)
        posteriors = self._posteriors(rows, live, round_number)
        blended = [*posteriors, self._draw_terms(rows, live, round_number, posteriors)[1]]
        # For a context with a row, the table's doubt is a fitted one, and the model's only a guess.
        known = outcomes[:, 0] > 0
        for own, model in zip(blended[1:], modelled[1:], strict=True):
            model[known] = np.minimum(model[known], own[places[known]])
        for own, model in zip(blended, modelled, strict=True):
            own[places] += trust * (model - own[places])
        return blended

    def _is_modelled(self, contexts: ContextTable) -> bool:
        return bool(self._model and contexts.has_objects)

    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        if not self._is_modelled(contexts):
            return super().estimates(contexts, live, round_number)
        means, deviations = self._in_reward_units(*self._blended(contexts, live, round_number)[:2])
        return means if self.unbounded else means.clip(0, 1), deviations

    def belief(self, contexts: ContextTable, live: Integers, round_number: int) -> Belief:
        if not self._is_modelled(contexts):
            return super().belief(contexts, live, round_number)
        means, deviations, spread = self._blended(contexts, live, round_number)
        centre, unit = means + OPTIMISM * deviations, self._units()[1]
        return Belief(centre, spread, means - deviations, unit, regression.NARROWING)

    def snapshot(self) -> Snapshot:
        saved = super().snapshot() | {"straying": self._straying}
        if self._model:
            saved |= {_MODEL_PREFIX + key: value for key, value in self._model.snapshot().items()}
            slots = self._sightings.nonzero()[0].astype(np.int32)
            saved["sightings"] = np.array([slots, self._sightings[slots]])
            saved["object_rows"] = np.array(list(self._object_rows.items()), np.int64)
        return saved

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._start_model(None)
        if "straying" not in snapshot:
            self._model_stored_objects()
        elif "sightings" in snapshot:
            self._start_model(model := FeatureModel(self.fading, self.table.shape[2]))
            model.restore(
                {
                    k.removeprefix(_MODEL_PREFIX): v
                    for k, v in snapshot.items()
                    if k.startswith(_MODEL_PREFIX)
                }
            )
            self._sightings[snapshot["sightings"][0]] = snapshot["sightings"][1]
            self._object_rows, self._straying = (
                dict(snapshot["object_rows"].tolist()),
                snapshot["straying"],
            )

    def _model_stored_objects(self) -> None:
        """Release 0.1.0 kept objects in the table alone. The model learns from their rows."""
        stored = self.as_evidence(np.arange(self.table.shape[2]), 0)
        is_object: Flags = stored.table.is_object
        if is_object.any():
            objects = stored.of_rows(is_object)
            self._start_model(model := FeatureModel(self.fading, self.table.shape[2]))
            model.learn(replace(objects, round=int(self.faded_to.max())))
            rows = (is_object.nonzero()[0] + 1).tolist()
            self._object_rows = dict(
                zip(objects.table.features.fingerprints.tolist(), rows, strict=True)
            )
