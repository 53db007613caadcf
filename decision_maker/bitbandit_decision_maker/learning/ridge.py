"""Solving a ridge regression for each action, from its sums in the features' own units."""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Floats, Integers

# The prior's precision on each weight, with features and rewards in standard units.
_RIDGE = 2.0


@kernel
def standard_units(products: Floats, quantities: Integers) -> Floats:
    """Each column's factor and then its offset, which give a quantity mean 0 and deviation 1."""
    units, count = np.zeros((2, products.shape[1])), max(products[:, 0, 0].sum(), 1e-300)
    units[0] = 1
    for column in quantities:
        mean = products[:, 0, column].sum() / count
        variance = products[:, column, column].sum() / count - mean**2
        # A feature that has not varied yet has nothing to say.
        factor = max(variance, 1e-300) ** -0.5 if variance > 1e-9 * mean**2 else 0.0
        units[0, column], units[1, column] = factor, -mean * factor
    return units


@kernel
def posterior(
    products: Floats, moments: Floats, units: Floats, reward_mean: float, reward_deviation: float
) -> tuple[Floats, Floats]:
    """By action, in standard units: the weights' means, and their covariances' lower triangle.

    `products` are X'X and `moments` X'y. Column 0 of X is all ones.
    """
    weights, covariances = np.zeros_like(moments), np.empty_like(products)
    factors, offsets, width = units[0], units[1], moments.shape[1]
    sums, targets = np.empty(width), np.empty(width)
    for action in range(len(products)):
        own, matrix, count = products[action], covariances[action], products[action, 0, 0]
        excess = moments[action, 0] - reward_mean * count
        for row in range(width):
            sums[row] = factors[row] * own[0, row]
            centred = moments[action, row] - reward_mean * own[0, row]
            targets[row] = (factors[row] * centred + offsets[row] * excess) / reward_deviation
            total = sums[row] + offsets[row] * count
            for column in range(row + 1):
                matrix[row, column] = (
                    factors[row] * own[row, column] * factors[column]
                    + offsets[row] * sums[column]
                    + total * offsets[column]
                )
            matrix[row, row] += _RIDGE
        _invert(matrix, sums)
        for row in range(width):
            for column in range(row):
                weights[action, row] += matrix[row, column] * targets[column]
                weights[action, column] += matrix[row, column] * targets[row]
            weights[action, row] += matrix[row, row] * targets[row]
    return weights, covariances


@kernel
def _invert(matrix: Floats, line: Floats) -> None:
    """A precision's lower triangle, in place, by the sweep operator. `line` is room to work in.

    It uses the symmetry, and so is several times quicker than `np.linalg.inv`.
    """
    width = len(matrix)
    for pivot in range(width):
        for place in range(width):
            line[place] = matrix[max(place, pivot), min(place, pivot)]
        # Only rounding could take a pivot below the prior's precision.
        inverse = 1 / max(line[pivot], _RIDGE)
        for row in range(width):
            factor = line[row] * inverse
            for column in range(np.uint64(row + 1)):
                matrix[row, column] -= factor * line[column]
        for place in range(width):
            matrix[max(place, pivot), min(place, pivot)] = line[place] * inverse
        matrix[pivot, pivot] = -inverse
    for row in range(width):
        for column in range(row + 1):
            matrix[row, column] = -matrix[row, column]
