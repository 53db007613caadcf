"""What a regression misses: the effects of single terms and of pairs, on top of its fit.

A group is one feature, or two. Each of its values, or pairs of values, has a slot that sums each
action's residuals. A group counts only once its slots plainly agree with later residuals, and
then as much as they do. So rare categories, curves and interactions are learned where they exist,
and add no noise where they do not. All is in standard units.
"""

import numpy as np
from numpy import float32, uint64

from bitbandit_decision_maker.kernels import inlined, kernel
from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_decision_maker.request.features import mixed
from bitbandit_protocol.arrays import Flags, Floats, Integers

_MOST_CELLS = 2**21
_MOST_SLOTS = 2**17
_GROUPS = 4096
# Pairs are formed among this many of a context's features.
_PAIRED_FEATURES = 16
# A group's agreement must pass this many standard errors.
_CONVINCING_ERRORS = 3.0
# In a group's test, no slot counts for more than about this many rewards.
_SLOT_REWARDS = 8.0
# Slots' effects are remembered within a round, up to this many values.
_REMEMBERED_VALUES = 2**18
# A loop whose length is a multiple of this is vectorised whole.
_LANES = 32
_AGREEMENT, _PAIRS, _NOISE = range(3)

# What contexts' slots are found from. By term: `Features.hashes`, whether it is a quantity, and its
# column of the regression. By context: its terms, and its row of the regression in standard units.
# Last, whether any term is a quantity.
Keys = tuple[Integers, Flags, Integers, Integers, Floats, bool]


class Crosses:
    def __init__(self, action_count: int) -> None:
        slots = min(_MOST_SLOTS, 1 << (_MOST_CELLS // action_count).bit_length() - 1)
        # Each slot's key, and its claim: a rival's visits wear that down before it takes the slot.
        self._owners = np.zeros((slots, 2), np.int64)
        # Slot by count or sum by action.
        self._cells = np.zeros((slots, 2, action_count), np.float32)
        self._tests = np.zeros((3, _GROUPS))
        self._variances = np.zeros(_GROUPS, np.float32)

    def rebuilt(self, action_count: int, kept: Integers | slice = slice(None)) -> "Crosses":
        """For this many actions, of which the first are those that are `kept`."""
        saved, new = self.snapshot(), Crosses(action_count)
        new.restore(saved | {"residuals": saved["residuals"][:, :, kept]})
        return new

    def rescale(self, factors: Floats) -> None:
        """Keep this share of each action's evidence."""
        self._cells[self._owners[:, 1] > 0] *= factors.astype(np.float32)

    def learn(
        self, keys: Keys, contexts: Integers, actions: Integers, counts: Floats, sums: Floats
    ) -> Floats:
        """`sums` are of the regression's residuals. Returns what is left of them."""
        table = self._owners, self._cells, self._variances
        left = _learn(*table, self._tests, keys, contexts, actions, counts, sums)
        self._fit()
        return left

    def _fit(self) -> None:
        self._variances = _proven_variances(self._tests)

    def add_effects(self, keys: Keys, live: Integers, means: Floats, variances: Floats) -> None:
        _add_effects(self._owners, self._cells, self._variances, keys, live, means, variances)

    def snapshot(self) -> Snapshot:
        used = self._owners[:, 1] > 0
        return {"owners": self._owners[used], "residuals": self._cells[used], "tests": self._tests}

    def restore(self, snapshot: Snapshot) -> None:
        owners, cells = snapshot["owners"], snapshot["residuals"]
        # With fewer slots than before, the strongest claim is written last, and stays.
        order = owners[:, 1].argsort(kind="stable")
        slots = owners[order, 0] >> 32 & len(self._owners) - 1
        self._owners[slots], self._cells[slots, :, : cells.shape[2]] = owners[order], cells[order]
        self._tests = snapshot["tests"].copy()
        self._fit()


@kernel
def _proven_variances(tests: Floats) -> Floats:
    """By group: how much its slots' effects vary, as far as its test proves."""
    variances = np.empty(_GROUPS, float32)
    for group in range(_GROUPS):
        proven = tests[_AGREEMENT, group] - _CONVINCING_ERRORS * np.sqrt(tests[_NOISE, group])
        variances[group] = min(0.5, max(0.0, proven / (tests[_PAIRS, group] + 1e-9)))
    return variances


@inlined
def _groups_of(keys: Keys, context: int, own: Integers, groups: Integers, slots: Integers) -> int:
    """Fill in one context's groups, and its key in each. Returns how many there are.

    Alone, a quantity is known by its half-deviation, and in a pair by its sign. `own` is scratch.
    """
    hashes, is_quantity, columns, places, rows, has_quantities = keys
    count = uint64(0)
    for first in range(places.shape[1]):
        term = places[context, first]
        feature, fine, coarse = hashes[1, term], hashes[0, term], hashes[0, term]
        if feature == 0:
            break
        if has_quantities:
            value = min(3.0, max(-3.0, rows[context, columns[term]])) * is_quantity[term]
            fine, coarse = mixed(fine + int(2 * value + 6) - 6), mixed(coarse - (value > 0))
        own[0, first], own[1, first] = feature, coarse
        groups[count], slots[count] = feature >> 32 & _GROUPS - 1, fine
        count += uint64(1)
        for second in range(first if first < _PAIRED_FEATURES else 0):
            groups[count] = feature * own[0, uint64(second)] >> 32 & _GROUPS - 1
            slots[count] = coarse * own[1, uint64(second)]
            count += uint64(1)
    return int(count)


@kernel
def _add_effects(
    owners: Integers,
    cells: Floats,
    priors: Floats,
    keys: Keys,
    live: Integers,
    means: Floats,
    variances: Floats,
) -> None:
    """Many contexts share a slot, so its effects and doubts are worked out once, into `known`."""
    if not priors.any():
        return
    most, count = keys[3].shape[1] + _PAIRED_FEATURES**2, len(live)
    groups, slot_keys, found = (
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(most + 3, np.int64),
    )
    width = -(-2 * count // _LANES) * _LANES
    # Its row 0 stays zero. `row_of` is a small hash table of slots' keys and their rows.
    known = np.empty((max(2 * most, _REMEMBERED_VALUES // width), width), float32)
    row_of, used, known[0] = np.zeros((_GROUPS, 2), np.int64), 1, 0
    total, own = np.empty(width, float32), np.empty((2, most), np.int64)
    for context in range(len(means)):
        if used + most > len(known):
            row_of[:], used = 0, 1
        size = 0
        for place in range(_groups_of(keys, context, own, groups, slot_keys)):
            prior, key = priors[uint64(groups[place])], slot_keys[place]
            if prior <= 0:
                continue
            at, slot = uint64(key >> 48 & _GROUPS - 1), key >> 32 & len(owners) - 1
            if row_of[at, 0] != key:
                row_of[at, 0], row_of[at, 1] = key, 0
                if owners[slot, 0] == key:
                    for column in range(count):
                        doubt = prior / (float32(1) + cells[slot, 0, live[column]] * prior)
                        known[used, column] = cells[slot, 1, live[column]] * doubt
                        known[used, count + column] = doubt
                    for column in range(2 * count, width):
                        known[used, column] = 0
                    row_of[at, 1], used = used, used + 1
            found[uint64(size)], size = row_of[at, 1], size + 1
        found[size : size + 3], total[:] = 0, 0
        for place in range(0, size, 4):
            a, b = uint64(found[place]), uint64(found[place + 1])
            c, d = uint64(found[place + 2]), uint64(found[place + 3])
            for lane in range(width):
                total[lane] += known[a, lane] + known[b, lane] + known[c, lane] + known[d, lane]
        for column in range(count):
            means[context, column] += total[column]
            variances[context, column] += total[count + column]


@kernel
def _learn(
    owners: Integers,
    cells: Floats,
    priors: Floats,
    tests: Floats,
    keys: Keys,
    contexts: Integers,
    actions: Integers,
    counts: Floats,
    sums: Floats,
) -> Floats:
    """Assumed-density filtering: each slot takes the error in proportion to its own doubt.

    An entry's slots are gathered first, so that the arithmetic on them is vectorised.
    """
    most, left = keys[3].shape[1] + _PAIRED_FEATURES**2, sums.copy()
    groups, slots, own = (
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty((2, most), np.int64),
    )
    doubts, knowns, totals = (
        np.empty(most, float32),
        np.empty(most, float32),
        np.empty(most, float32),
    )
    agreements, pairs = np.empty(most, float32), np.empty(most, float32)
    one, damping = float32(1), float32(_SLOT_REWARDS)
    for entry in range(len(contexts)):
        action, count, size = uint64(actions[entry]), float32(counts[entry]), uint64(0)
        for place in range(_groups_of(keys, contexts[entry], own, groups, slots)):
            key, group = slots[place], uint64(groups[place])
            slot = uint64(key >> 32 & len(owners) - 1)
            if owners[slot, 0] != key:
                if owners[slot, 1] > 1:
                    owners[slot, 1] -= 1
                    continue
                owners[slot, 0], owners[slot, 1] = key, 0
                for column in range(cells.shape[2]):
                    cells[slot, 0, column] = cells[slot, 1, column] = 0
            owners[slot, 1] += 1
            slots[size], groups[size], doubts[size] = slot, group, priors[group]
            knowns[size], totals[size] = cells[slot, 0, action], cells[slot, 1, action]
            size += uint64(1)
        explained = all_doubt = float32(0)
        for place in range(size):
            doubts[place] = doubt = doubts[place] / (one + knowns[place] * doubts[place])
            explained, all_doubt = explained + totals[place] * doubt, all_doubt + doubt
        left[entry] -= count * explained
        error = float32(left[entry])
        for place in range(size):
            known, total, doubt = knowns[place], totals[place], doubts[place]
            residual, share = (
                error + count * total * doubt,
                one / (one + count * (all_doubt - doubt)),
            )
            weight = one / ((known + damping) * (count + damping))
            agreements[place], pairs[place] = weight * residual * total, weight * count * known
            knowns[place], totals[place] = known + share * count, total + share * residual
        for place in range(size):
            slot, group, agreement = uint64(slots[place]), uint64(groups[place]), agreements[place]
            cells[slot, 0, action], cells[slot, 1, action] = knowns[place], totals[place]
            tests[_AGREEMENT, group] += agreement
            tests[_PAIRS, group] += pairs[place]
            tests[_NOISE, group] += agreement * agreement
    return left
