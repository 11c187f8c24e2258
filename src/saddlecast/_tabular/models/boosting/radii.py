"""A radius below which no attack changes a prediction of boosted trees, from the bound that training uses.

As the radius grows, more leaves come within a row's reach. They are met in that order, best first, until the trees'
worst leaves together would change the class. One attack may not reach them all, so the true radius can be larger.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import borrowed, inlined, kernel
from saddlecast._tabular.models.ensemble import LEAF, TreeEnsemble, goes_left

from .inputs import BoxAttack


class _Freedom(NamedTuple):
    """What an attack of radius 1 can do. The first axis of each array is for falling and rising, or left and right."""

    amounts: Array
    """Of shape (2, rows, columns)."""
    limits: Array
    """Of shape (2, columns)."""
    switches: np.ndarray
    """Of shape (2, nodes): whether a label that may be taken goes that way."""


def certified_radii(trees: TreeEnsemble, matrix: Array, scores: Array, attack: BoxAttack) -> Array:
    """One radius for each row of the matrix. `scores` has a column for each class, and the highest is predicted."""
    amounts = np.zeros((2, *matrix.shape))
    limits = np.zeros((2, matrix.shape[1]))
    for column, move in attack.moves.items():
        amounts[0, :, column] = move.down.at(matrix[:, column])
        amounts[1, :, column] = move.up.at(matrix[:, column])
        limits[:, column] = move.low, move.high
    switches = np.zeros((2, len(trees.feature)), bool)
    for column, allowed in attack.switches.items():
        for node in np.flatnonzero(trees.feature == column):
            left = np.isin(allowed, trees.codes[trees.code_starts[node] : trees.code_starts[node + 1]])
            switches[:, node] = left.any(), not left.all()
    return _radii(trees, np.ascontiguousarray(matrix), scores, _Freedom(amounts, limits, switches))


@inlined
def _radius_to_cross(trees: TreeEnsemble, node: int, value: float, rising: int, row: int, freedom: _Freedom) -> float:
    threshold, column = trees.threshold[node], trees.feature[node]
    if np.isnan(threshold):
        return 0.0 if freedom.switches[rising, node] else np.inf
    amount, limit = freedom.amounts[rising, row, column], freedom.limits[rising, column]
    is_allowed = limit > threshold if rising else limit <= threshold
    return abs(value - threshold) / amount if is_allowed and amount > 0 and not np.isnan(value) else np.inf


@kernel
def _radii(trees: TreeEnsemble, matrix: Array, scores: Array, freedom: _Freedom) -> Array:
    trees, freedom = borrowed((trees, freedom))
    classes = trees.outputs + (len(trees.offset) == 1)  # Two classes have one score, which is the second's.
    radii = np.full(len(matrix), np.inf)
    worst = np.empty(len(trees.roots))
    for row in range(len(matrix)):
        bounds = scores[row].copy()
        predicted = bounds.argmax()
        # A radius of −1 stands for the row's own path, so every tree finds its own leaf before any other.
        branches: list[tuple[float, int, Any]] = [(-1.0, tree, np.int64(root)) for tree, root in enumerate(trees.roots)]
        while branches:
            radius, tree, node = heapq.heappop(branches)
            while trees.feature[node] != LEAF:
                value = matrix[row, trees.feature[node]]
                is_left = goes_left(trees, node, value)
                needed = _radius_to_cross(trees, node, value, int(is_left), row, freedom)
                own, other = np.int64(trees.left[node]), np.int64(trees.right[node])
                if not is_left:
                    own, other = other, own
                if needed < np.inf:
                    heapq.heappush(branches, (max(radius, needed), tree, other))
                node = own
            change = trees.value[node, 0] - worst[tree]
            if radius < 0:
                worst[tree] = trees.value[node, 0]
            elif change < 0 if classes[tree] == predicted else change > 0:
                worst[tree] = trees.value[node, 0]
                bounds[classes[tree]] += change
                if bounds.argmax() != predicted:
                    radii[row] = radius
                    break
    return radii
