"""What a regression misses: the effects of single terms and of pairs, on top of its fit.

A group is one feature, or two. Each of its values, or pairs of values, has a slot that sums each
action's residuals. A group counts only once its slots plainly agree with later residuals, and
then as much as they do. So rare categories, curves and interactions are learned where they exist,
and add no noise where they do not. All is in standard units.
"""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_protocol.arrays import Floats, Integers

_MOST_CELLS = 2**21
_MOST_SLOTS = 2**17
_GROUPS = 4096
# Pairs are formed among this many of a context's features.
_PAIRED_FEATURES = 16
# A group's agreement must pass this many standard errors.
_CONVINCING_ERRORS = 3.0
# In a group's test, no slot counts for more than about this many rewards.
_SLOT_REWARDS = 8.0
# The last axis of `keys`: hashes of a term's feature, of its value, and of its value more coarsely.
FEATURE, FINE, COARSE = range(3)
_AGREEMENT, _PAIRS, _NOISE = range(3)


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
        self, keys: Integers, contexts: Integers, actions: Integers, counts: Floats, sums: Floats
    ) -> Floats:
        """`sums` are of the regression's residuals. Returns what is left of them."""
        table = self._owners, self._cells, self._variances
        left = _learn(*table, self._tests, keys, contexts, actions, counts, sums)
        self._fit()
        return left

    def _fit(self) -> None:
        agreement, pairs, noise = self._tests
        proven = agreement - _CONVINCING_ERRORS * np.sqrt(noise)
        self._variances = (proven / (pairs + 1e-9)).clip(0, 0.5).astype(np.float32)

    def add_effects(self, keys: Integers, live: Integers, means: Floats, variances: Floats) -> None:
        # The kernel is called even with nothing to add, so that the warm-up compiles it.
        keys = keys if self._variances.any() else keys[:0]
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
def _groups_of(keys: Integers, groups: Integers, slot_keys: Integers) -> int:
    """Fill in one context's groups, and its key in each. Returns how many there are."""
    count = 0
    for first in range(len(keys)):
        if keys[first, FEATURE] == 0:
            break
        groups[count], slot_keys[count] = (
            keys[first, FEATURE] >> 32 & _GROUPS - 1,
            keys[first, FINE],
        )
        count += 1
        for second in range(first if first < _PAIRED_FEATURES else 0):
            groups[count] = keys[first, FEATURE] * keys[second, FEATURE] >> 32 & _GROUPS - 1
            slot_keys[count] = keys[first, COARSE] * keys[second, COARSE]
            count += 1
    return count


@kernel
def _add_effects(
    owners: Integers,
    cells: Floats,
    priors: Floats,
    keys: Integers,
    live: Integers,
    means: Floats,
    variances: Floats,
) -> None:
    groups, slot_keys = np.empty((2, keys.shape[1] + _PAIRED_FEATURES**2), np.int64)
    effects, doubts = np.empty((2, cells.shape[2]), np.float32)
    for context in range(len(keys)):
        effects[:] = doubts[:] = 0
        for place in range(_groups_of(keys[context], groups, slot_keys)):
            prior, slot = priors[groups[place]], slot_keys[place] >> 32 & len(owners) - 1
            if prior > 0 and owners[slot, 0] == slot_keys[place]:
                counts, sums = cells[slot, 0], cells[slot, 1]
                for action in range(len(effects)):
                    doubt = prior / (np.float32(1) + counts[action] * prior)
                    effects[action] += sums[action] * doubt
                    doubts[action] += doubt
        for column in range(len(live)):
            means[context, column] += effects[live[column]]
            variances[context, column] += doubts[live[column]]


@kernel
def _learn(
    owners: Integers,
    cells: Floats,
    priors: Floats,
    tests: Floats,
    keys: Integers,
    contexts: Integers,
    actions: Integers,
    counts: Floats,
    sums: Floats,
) -> Floats:
    """Assumed-density filtering: each slot takes the error in proportion to its own doubt."""
    groups, slots = np.empty((2, keys.shape[1] + _PAIRED_FEATURES**2), np.int64)
    doubts, left = np.empty(len(groups)), sums.copy()
    for entry in range(len(contexts)):
        action, count, all_doubt = actions[entry], counts[entry], 0.0
        size = _groups_of(keys[contexts[entry]], groups, slots)
        for place in range(size):
            key, prior = slots[place], priors[groups[place]]
            slot = slots[place] = key >> 32 & len(owners) - 1
            if owners[slot, 0] != key:
                if owners[slot, 1] > 1:
                    owners[slot, 1], slots[place] = owners[slot, 1] - 1, -1
                    continue
                owners[slot, 0], owners[slot, 1], cells[slot] = key, 0, 0
            owners[slot, 1] += 1
            doubts[place] = prior / (1 + cells[slot, 0, action] * prior)
            left[entry] -= count * cells[slot, 1, action] * doubts[place]
            all_doubt += doubts[place]
        for place in range(size):
            slot, group = slots[place], groups[place]
            if slot >= 0:
                known, total = cells[slot, 0, action], cells[slot, 1, action]
                residual = left[entry] + count * total * doubts[place]
                weight = 1 / ((known + _SLOT_REWARDS) * (count + _SLOT_REWARDS))
                tests[_AGREEMENT, group] += weight * residual * total
                tests[_PAIRS, group] += weight * count * known
                tests[_NOISE, group] += (weight * residual * total) ** 2
                share = 1 / (1 + count * (all_doubt - doubts[place]))
                cells[slot, 0, action] += share * count
                cells[slot, 1, action] += share * residual
    return left
