"""A sum of decision trees as flat arrays: the one form in which trees are trained, imported, audited and stored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import borrowed, inlined, kernel

LEAF = -1
_BLOCK = 128  # Rows that pass through one tree before the next, so that both stay in the cache.

Nodes = NDArray[np.int32]


@dataclass(frozen=True, kw_only=True)
class Tree:
    """One tree, with an entry for each node in each array. Node 0 is the root.

    A row goes left if its feature is at most the threshold, in double precision. At a node in `categories` it goes left
    if its feature is one of the codes listed there. At either kind, NaN goes as `missing_left` says.
    """

    feature: ArrayLike
    """Negative at a leaf, whose threshold and children are not read."""
    threshold: ArrayLike
    left: ArrayLike
    right: ArrayLike
    missing_left: ArrayLike
    value: ArrayLike
    """What a leaf adds to the score `output`. With a second axis, what it adds to that score and the next ones."""
    output: int = 0
    categories: Mapping[int, Collection[int]] = field(default_factory=dict)


class TreeEnsemble(NamedTuple):
    """Scores that are `offset` plus one leaf of each tree. The trees' nodes stand end to end; see `Tree` and `join`."""

    feature: Nodes
    threshold: Array
    left: Nodes
    right: Nodes
    missing_left: NDArray[np.bool_]
    value: Array
    """Of shape (nodes, scores that one tree adds to)."""
    code_starts: NDArray[np.int64]
    """Node k sends left `codes[code_starts[k] : code_starts[k + 1]]`, which are sorted, if its threshold is NaN."""
    codes: Array
    roots: Nodes
    outputs: Nodes
    """The first score that each tree adds to."""
    offset: Array

    def predict(self, features: ArrayLike) -> Array:
        """The scores, of shape (rows, scores), before any link such as the logistic function."""
        rows = np.ascontiguousarray(features, dtype=np.float64)
        needed = self.feature.max(initial=LEAF) + 1
        if rows.ndim != 2 or rows.shape[1] < needed:
            raise ValueError(f"The trees need rows of {needed} features, but the shape is {rows.shape}.")
        return _predict(self, rows)


def join(trees: Sequence[Tree], offset: ArrayLike) -> TreeEnsemble:
    """The ensemble of these trees. `offset` has an entry for each score."""
    sizes = np.array([np.size(tree.feature) for tree in trees], dtype=np.int64)
    roots = np.cumsum(sizes) - sizes
    shift = np.repeat(roots, sizes)

    def stacked(name: str, dtype: type) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *(np.asarray(getattr(tree, name), dtype).ravel() for tree in trees)])

    feature = np.maximum(stacked("feature", np.int32), LEAF)
    threshold = stacked("threshold", np.float64)
    counts = np.zeros(len(feature) + 1, np.int64)
    codes: list[int] = []
    for root, tree in zip(roots, trees, strict=True):
        for node in sorted(tree.categories):
            threshold[root + node] = np.nan
            counts[root + node + 1] = len(tree.categories[node])
            codes += sorted(tree.categories[node])
    return TreeEnsemble(
        feature=feature,
        threshold=threshold,
        left=(stacked("left", np.int64) + shift).astype(np.int32),
        right=(stacked("right", np.int64) + shift).astype(np.int32),
        missing_left=stacked("missing_left", np.bool_),
        value=stacked("value", np.float64).reshape(len(feature), -1 if trees else 1),
        code_starts=np.cumsum(counts),
        codes=np.array(codes, dtype=np.float64),
        roots=roots.astype(np.int32),
        outputs=np.array([tree.output for tree in trees], dtype=np.int32),
        offset=np.array(offset, dtype=np.float64, ndmin=1),
    )


@inlined
def goes_left(trees: TreeEnsemble, node: int, value: float) -> bool:
    """Which way a node sends this value of its feature."""
    threshold = trees.threshold[node]
    if np.isnan(value):
        return trees.missing_left[node]
    if not np.isnan(threshold):
        return value <= threshold
    low, high = trees.code_starts[node], trees.code_starts[node + 1]
    while low < high:
        middle = (low + high) // 2
        if trees.codes[middle] == value:
            return True
        if trees.codes[middle] < value:
            low = middle + 1
        else:
            high = middle
    return False


@kernel
def _predict(ensemble: TreeEnsemble, rows: Array) -> Array:
    trees = borrowed(ensemble)
    scores = np.empty((len(rows), len(trees.offset)))
    for k, offset in enumerate(trees.offset):
        scores[:, k] = offset
    for first in range(0, len(rows), _BLOCK):
        for tree in range(len(trees.roots)):
            for i in range(first, min(first + _BLOCK, len(rows))):
                node = trees.roots[tree]
                while trees.feature[node] != LEAF:
                    is_left = goes_left(trees, node, rows[i, trees.feature[node]])
                    node = trees.left[node] if is_left else trees.right[node]
                for k in range(trees.value.shape[1]):
                    scores[i, trees.outputs[tree] + k] += trees.value[node, k]
    return scores
