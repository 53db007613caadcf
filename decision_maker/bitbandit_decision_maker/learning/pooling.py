"""The `pooled` learner's model: a prior for each cell, estimated from all the others.

A cell's mean is taken to scatter about `action level + context shift`, with a variance that is a
share `rho` of the rewards' own. That makes a prior worth `1 / rho - 1` pulls. The action levels,
the shifts and `rho` are all estimated by moments, and each leaves out the cell that it serves.

Rewards are in standard units here: as they are if bounded, else less their mean and over their
deviation.
"""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.tabular import PULLS, SQUARES, SUMS
from bitbandit_protocol.arrays import Floats, Integers

# An action's level is a mean over contexts, each weighted by pulls / (pulls + prior weight).
# Sums are kept for each of these weights, so that a round need not visit every context.
PRIOR_WEIGHTS = np.array([2.0, 8.0, 32.0, 128.0, 512.0, 2048.0])
_FITTING_STEPS = 3
# However alike contexts look, the fitted prior is worth at most this many of the rarer outcome.
_MOST_PRIOR_OUTCOMES = 6.0
# Only this share of the fitted weight is used, since the fit cannot see the rare odd context ...
_PRIOR_TRUST = 0.65
# ... and it halves once a context has this many outcomes of its own for each action.
_PRIOR_HALVES_AT = 100.0
# A cell's variance allows for this many unseen outcomes of each kind, so a zero is never certain.
_DOUBT = 0.6
# Past this many outcomes an action, a context looks again at the actions that it has pulled least:
# their variance grows with the logarithm of its evidence. This is what prevents locking in.
_SECOND_LOOK_AT = 20.0
_SECOND_LOOK = 2.5
# Where successes are rare, a cell with none has a long upper tail that its variance misses. As in
# Bernstein's bound, its deviation gets a term in 1 / pulls, which grows with that logarithm too.
_RARE_REACH = 0.35
# For unbounded rewards: the squared deviations past which the prior gives way, and the least share
# of all rewards' variance that a cell is taken to have.
_SURPRISE = 4.0
LEAST_NOISE = 0.1
# What a standard 0 and 1 stand for.
Units = tuple[float, float]
# The rows of a context's working array, after PULLS, SUMS and SQUARES.
_LEVEL, _OTHERS = 3, 4


@kernel
def add_pooled(
    table: Floats, pool: Floats, rows: Integers, actions: Integers, columns: Floats
) -> None:
    """Add to cells, and keep `pool` (prior weight by statistic by action) in step."""
    for entry in range(len(rows)):
        cell, action = table[rows[entry]], actions[entry]
        pulls, total = cell[PULLS, action], cell[SUMS, action]
        for statistic in range(len(cell)):
            cell[statistic, action] += columns[statistic, entry]
        for level, weight in enumerate(PRIOR_WEIGHTS):
            before, after = 1 / (pulls + weight), 1 / (cell[PULLS, action] + weight)
            pool[level, PULLS, action] += cell[PULLS, action] * after - pulls * before
            pool[level, SUMS, action] += cell[SUMS, action] * after - total * before


@kernel
def pooled_sums(table: Floats, rows: Integers) -> Floats:
    """What these rows of the table add to the pool."""
    sums = np.zeros((len(PRIOR_WEIGHTS), 2, table.shape[2]))
    for row in rows:
        for level, weight in enumerate(PRIOR_WEIGHTS):
            for action in range(table.shape[2]):
                share = 1 / (table[row, PULLS, action] + weight)
                sums[level, PULLS, action] += table[row, PULLS, action] * share
                sums[level, SUMS, action] += table[row, SUMS, action] * share
    return sums


@kernel
def _action_sums(
    pool: Floats, live: Integers, units: Units, rho: float, bounded: bool
) -> tuple[Floats, float, float]:
    """Each live action's weight and sum, with a weak prior at the mean of all; and that mean."""
    level = min(len(PRIOR_WEIGHTS) - 1, max(0, int(np.log2(1 / rho) / 2)))
    weight, sums = PRIOR_WEIGHTS[level], np.empty((2, len(live)), np.float32)
    all_weight, all_sum = 1 / (1 + weight), 0.5 * bounded / (1 + weight)
    for column, action in enumerate(live):
        sums[PULLS, column] = max(0.0, pool[level, PULLS, action])
        sums[SUMS, column] = (pool[level, SUMS, action] - units[0] * sums[PULLS, column]) / units[1]
        all_weight += sums[PULLS, column]
        all_sum += sums[SUMS, column]
    mean = all_sum / all_weight
    rarity = min(mean, 1 - mean) if bounded else 0.5
    weak = min(1.0, 1 / (max(rarity, 1e-9) * weight))
    for column in range(len(live)):
        sums[PULLS, column] += weak
        sums[SUMS, column] += weak * mean
    return sums, weight, rarity


@kernel
def _load_row(
    cells: Floats,
    fade: float,
    live: Integers,
    units: Units,
    sums: Floats,
    level_weight: float,
    bounded: bool,
    row: Floats,
) -> None:
    """Fill `row` with pulls, sums, squares, the action's level elsewhere, and its weight."""
    origin, scale = units[0], 1 / units[1]
    for column, action in enumerate(live):
        pulls, total = cells[PULLS, action], cells[SUMS, action]
        row[PULLS, column], row[SUMS, column] = pulls, (total - origin * pulls) * scale
    if not bounded:
        for column, action in enumerate(live):
            cross = origin * (2 * cells[SUMS, action] - origin * cells[PULLS, action])
            row[SQUARES, column] = (cells[SQUARES, action] - cross) * scale * scale * fade
    one, weight, faded = np.float32(1), np.float32(level_weight), np.float32(fade)
    least, most = (
        (np.float32(1e-7), one - np.float32(1e-6))
        if bounded
        else (np.float32(-1e9), np.float32(1e9))
    )
    for column in range(len(live)):
        pulls, total = row[PULLS, column], row[SUMS, column]
        share = one / (pulls + weight)
        others = max(sums[PULLS, column] - pulls * share, np.float32(1e-4))
        row[_LEVEL, column] = min(most, max(least, (sums[SUMS, column] - total * share) / others))
        row[_OTHERS, column] = others
        row[PULLS, column], row[SUMS, column] = pulls * faded, total * faded


@kernel
def _shift_terms(row: Floats, rho: float, noise: float, bounded: bool) -> tuple[float, float]:
    """A context's shift is about the first of these over the second, which is its precision."""
    one, spread, fixed = np.float32(1), np.float32(rho), np.float32(noise)
    excess = precision = np.float32(0)
    for column in range(row.shape[1]):
        pulls, level = row[PULLS, column], row[_LEVEL, column]
        share = one / (one + pulls * spread)
        excess += (row[SUMS, column] - pulls * level) * share
        precision += pulls * (level * (one - level) if bounded else fixed) * share
    return float(excess), float(precision)


@kernel
def _shift_levels(
    row: Floats, rho: float, noise: float, shift_variance: float, bounded: bool
) -> None:
    """Move each level by the shift in the context's other actions: in log odds if bounded."""
    excess, precision = _shift_terms(row, rho, noise, bounded)
    one, spread, fixed = np.float32(1), np.float32(rho), np.float32(noise)
    all_excess, all_precision = np.float32(excess), np.float32(precision + 1 / shift_variance)
    for column in range(row.shape[1]):
        pulls, level = row[PULLS, column], row[_LEVEL, column]
        share, variance = one / (one + pulls * spread), level * (one - level) if bounded else fixed
        others = max(all_precision - pulls * variance * share, np.float32(1e-3))
        shift = (all_excess - (row[SUMS, column] - pulls * level) * share) / others
        # A stand-in for exp(shift) that is cheaper, and tamer far from zero.
        odds = one + shift if shift > 0 else one / (one - shift)
        odds_level = level * odds / (one - level + level * odds)
        row[_LEVEL, column] = odds_level if bounded else level + shift * fixed


@kernel
def fit(
    table: Floats,
    pool: Floats,
    fades: Floats,
    live: Integers,
    units: Units,
    bounded: bool,
) -> tuple[float, float, float]:
    """Rho, the unbounded rewards' variance, and that of the shifts.

    They are fitted to a panel: the first contexts, one for each of `fades`.
    """
    row = np.zeros((5, len(live)), np.float32)
    _, _, rarity = _action_sums(pool, live, units, 0.1, bounded)
    rho = usual_rho = max(rarity, 1e-6) / 2
    noise, shift_variance = 1.0, 1e-3
    for _ in range(_FITTING_STEPS):
        sums, level_weight, _ = _action_sums(pool, live, units, rho, bounded)
        pairs = 2 / usual_rho**2
        agreement, scatter, count, shifts, shift_weight = pairs * usual_rho, noise, 1.0, 0.0, 2.0
        for place, fade in enumerate(fades):
            _load_row(table[place + 1], fade, live, units, sums, level_weight, bounded, row)
            excess, precision = _shift_terms(row, rho, noise, bounded)
            trust = 1 / (1 + precision * shift_variance) ** 2
            shifts += trust * (excess**2 - precision)
            shift_weight += trust * precision**2
            _shift_levels(row, rho, noise, shift_variance, bounded)
            for column in range(len(live)):
                pulls, total, level = row[PULLS, column], row[SUMS, column], row[_LEVEL, column]
                squares = total if bounded else row[SQUARES, column]
                residuals = squares - level * (2 * total - pulls * level)
                # A level near 0 or 1 is itself uncertain, and must not blow a residual up.
                variance = max(level * (1 - level), rarity / 8) if bounded else noise
                share = 1 / (1 + pulls * rho)
                # Only pairs of rewards in one cell can tell its own scatter from their noise.
                agreement += share**2 * ((total - pulls * level) ** 2 - residuals) / variance
                pairs += share**2 * pulls * max(0.0, pulls - 1)
                scatter += share * residuals
                count += share * pulls
        rho = min(0.5, max(agreement / pairs, max(rarity, 1e-6) / _MOST_PRIOR_OUTCOMES))
        shift_variance = min(4.0 / noise, max(shifts / shift_weight, 1e-3))
        noise = 1.0 if bounded else max(scatter / count, 1e-8)
    return rho, noise, shift_variance


@kernel
def prior_means(
    table: Floats,
    pool: Floats,
    rows: Integers,
    fades: Floats,
    live: Integers,
    units: Units,
    bounded: bool,
    fitted: tuple[float, float, float],
) -> Floats:
    """Context by action: what the other cells say of each."""
    rho, noise, shift_variance = fitted
    sums, level_weight, _ = _action_sums(pool, live, units, rho, bounded)
    means, row = np.empty((len(rows), len(live))), np.zeros((5, len(live)), np.float32)
    for place in range(len(rows)):
        _load_row(table[rows[place]], fades[place], live, units, sums, level_weight, bounded, row)
        _shift_levels(row, rho, noise, shift_variance, bounded)
        for column in range(len(live)):
            means[place, column] = row[_LEVEL, column]
    return means


@kernel
def posteriors(
    table: Floats,
    pool: Floats,
    rows: Integers,
    fades: Floats,
    live: Integers,
    units: Units,
    bounded: bool,
    fitted: tuple[float, float, float],
    from_kin: Floats,
    kin_share: float,
) -> Floats:
    """Posterior means, then deviations, each context by action.

    `from_kin` has another prior's means and weights, of which `kin_share` is mixed in.
    """
    rho, noise, shift_variance = fitted
    sums, level_weight, _ = _action_sums(pool, live, units, rho, bounded)
    found = np.empty((2, len(rows), len(live)), np.float32)
    row, one = np.zeros((5, len(live)), np.float32), np.float32(1)
    doubt, fixed = np.float32(_DOUBT), np.float32(noise * (1 - rho))
    for place in range(len(rows)):
        _load_row(table[rows[place]], fades[place], live, units, sums, level_weight, bounded, row)
        _shift_levels(row, rho, noise, shift_variance, bounded)
        all_pulls = all_sums = np.float32(0)
        for column in range(len(live)):
            all_pulls += row[PULLS, column]
            all_sums += row[SUMS, column]
        outcomes = (
            min(float(all_sums), float(all_pulls - all_sums)) if bounded else float(all_pulls) / 4
        )
        evidence = max(0.0, outcomes) / len(live)
        prior = np.float32(_PRIOR_TRUST * (1 / rho - 1) / (1 + evidence / _PRIOR_HALVES_AT))
        rate = all_sums / max(all_pulls, one)
        pulls_an_outcome = 0.25 / max(1e-6, float(rate * (1 - rate))) if bounded else 1.0
        second_look = np.log1p((evidence / _SECOND_LOOK_AT) ** 2)
        look, reach = (
            np.float32(_SECOND_LOOK * second_look * pulls_an_outcome),
            np.float32(_RARE_REACH * second_look * bounded * max(0.0, 1 - 2 * rate)),
        )
        mean, deviation = found[0, place], found[1, place]
        for column in range(len(live)):
            pulls, total, others = row[PULLS, column], row[SUMS, column], row[_OTHERS, column]
            weight = prior * others / (others + one)
            if kin_share:
                row[_LEVEL, column] += kin_share * (
                    from_kin[0, place, column] - row[_LEVEL, column]
                )
                lent = _PRIOR_TRUST * from_kin[1, place, column] / (1 + evidence / _PRIOR_HALVES_AT)
                weight += np.float32(kin_share * (lent - weight))
            if not bounded and pulls > 0:
                # A heavy-tailed prior: it gives way to rewards that it cannot explain.
                surprise = (total / pulls - row[_LEVEL, column]) ** 2 / (
                    fixed * (1 / pulls + 1 / weight)
                )
                weight /= max(one, np.float32(surprise / _SURPRISE))
            share = one / (pulls + weight)
            centre = (total + weight * row[_LEVEL, column]) * share
            if bounded:
                variance = (centre + doubt * share) * (one - centre + doubt * share)
                variance /= (one + doubt * share) ** 2 * (pulls + weight + one)
            else:
                own = (row[SQUARES, column] - total * total / max(pulls, one)) / (pulls + one)
                variance = max(fixed, own, np.float32(LEAST_NOISE)) * share
            variance *= one + look * share
            mean[column], deviation[column] = (
                centre,
                np.sqrt(max(variance, np.float32(0))) + reach * share,
            )
    return found
