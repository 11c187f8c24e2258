"""Carries the trees' splits back from the last step's features to the raw cells.

Nothing is inverted by formula. A split on a category is tried on every label, and one on a scaled number is located by
bisection through the model's own steps, so their rounding is part of the answer.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array, Indices
from saddlecast._tabular.audit.case import Case, UnprovedError
from saddlecast._tabular.models.ensemble import LEAF, TreeEnsemble
from saddlecast._tabular.threats.region import Region, Rows, batches

from .pruning import NONE, Bits, Cuts

Matrix = Callable[[Rows], Array]

_PROBES = 4096  # A round of bisection tries about this many points, since a call of the steps has a fixed cost.
_TOLERANCE = 1e-12  # As a share of the largest sum of leaves.
_SIGN = np.uint64(1 << 63)


def find_cuts(case: Case, trees: TreeEnsemble, matrix: Matrix) -> Cuts:
    """The cuts of an ensemble whose features `matrix` makes from rows."""
    region = case.region
    splits = np.flatnonzero(trees.feature != LEAF)
    cell_of_split = _cells_of_features(case, trees)[trees.feature[splits]]
    nodes = {k: splits[cell_of_split == k] for k in region.moving}
    words = -(-max((len(labels.values) for labels in region.labels.values()), default=0) // 64)
    allowed = np.zeros((len(region.columns), words), np.uint64)
    of_node = np.full(len(trees.feature), NONE, np.int32)
    cell: list[int] = []

    sides = [np.empty((0, 2, words), np.uint64)]
    for k in sorted(set(nodes) & set(region.labels)):
        every = np.ones(len(region.labels[k].values), dtype=bool)
        allowed[k] = _bits(every[: region.labels[k].allowed], words)
        lefts, place = np.unique(
            _labels_going_left(region, trees, matrix, k, nodes[k], words), axis=0, return_inverse=True
        )
        of_node[nodes[k]] = len(cell) + place.ravel()
        cell += [k] * len(lefts)
        sides.append(np.stack([lefts, _bits(every, words) & ~lefts], axis=1))

    below, above = [np.zeros(len(cell))], [np.zeros(len(cell))]
    thresholds = _raw_thresholds(case, trees, matrix, {k: nodes[k] for k in region.numbers})
    for k in region.numbers:
        values, place = np.unique(region.grids[k].floor(thresholds[k]), return_inverse=True)
        of_node[nodes[k]] = len(cell) + place
        cell += [k] * len(values)
        below.append(values)
        above.append(region.grids[k].ceil(np.nextafter(values, np.inf)))

    return Cuts(
        of_node=of_node,
        cell=np.array(cell, dtype=np.uint32),
        below=np.concatenate(below),
        above=np.concatenate(above),
        sides=np.concatenate(sides),
        allowed=allowed,
        is_label=np.isin(np.arange(len(region.columns)), list(region.labels)),
        tolerance=_TOLERANCE * largest_sum(trees),
    )


def largest_sum(trees: TreeEnsemble) -> float:
    """The size of a score whose every leaf is as large as its tree has. It is never 0."""
    sizes = np.where(trees.feature == LEAF, np.abs(trees.value).max(axis=1), 0)
    leaves = np.maximum.reduceat(sizes, trees.roots).sum() if len(trees.roots) else 0.0
    return float(max(leaves + np.abs(trees.offset).max(), 1e-200))


def _cells_of_features(case: Case, trees: TreeEnsemble) -> Indices:
    """The moving cell on which each feature depends, or NONE. Raises unless that is all that it depends on."""
    region, features = case.region, case.subject.structure.features
    cell_of_column = {region.columns[k]: k for k in region.moving}
    split_by_set = set(trees.feature[np.isnan(trees.threshold)].tolist())
    cells = np.full(len(features), NONE)
    for f in np.unique(trees.feature[trees.feature != LEAF]).tolist():
        if moving := features[f].columns & cell_of_column.keys():
            cells[f] = k = cell_of_column[min(moving)]
            if len(features[f].columns) > 1:
                raise UnprovedError(f"a step mixes {case.name(k)} with others before the trees")
            if k in region.grids and (not features[f].monotone or f in split_by_set):
                raise UnprovedError(f"{case.name(k)} passes through a step that is not known to keep its order")
    return cells


def _labels_going_left(region: Region, trees: TreeEnsemble, matrix: Matrix, k: int, nodes: Indices, words: int) -> Bits:
    """For each of the nodes that split on category k, the labels that it sends left."""
    count = len(region.labels[k].values)
    probes = np.tile(region.start[0], (count, 1))
    probes[:, k] = np.arange(count)
    used, place = np.unique(trees.feature[nodes], return_inverse=True)
    values = region.evaluate(lambda rows: matrix(rows)[:, used], np.zeros(count, np.intp), probes)
    lefts = np.zeros((len(nodes), words), np.uint64)
    for part in batches(len(nodes), count):
        seen, some = values.T[place[part]], nodes[part]
        is_left = seen <= trees.threshold[some, None]
        for i in np.flatnonzero(np.isnan(trees.threshold[some])):
            codes = trees.codes[trees.code_starts[some[i]] : trees.code_starts[some[i] + 1]]
            is_left[i] = np.append(codes, np.nan)[np.searchsorted(codes, seen[i])] == seen[i]
        lefts[part] = _bits(np.where(np.isnan(seen), trees.missing_left[some, None], is_left), words)
    return lefts


def _raw_thresholds(case: Case, trees: TreeEnsemble, matrix: Matrix, nodes: dict[int, Indices]) -> dict[int, Array]:
    """For the nodes that split on each number, the greatest raw value in its span that goes left, or −∞."""
    is_raw = np.array([feature.raw for feature in case.subject.structure.features])
    thresholds = {k: trees.threshold[mine] for k, mine in nodes.items()}
    scaled = {k: ~is_raw[trees.feature[mine]] for k, mine in nodes.items()}
    splits, places = {}, {}
    for k, mine in nodes.items():
        if scaled[k].any():
            pairs = np.column_stack([trees.feature[mine], thresholds[k]])[scaled[k]]
            splits[k], places[k] = np.unique(pairs, axis=0, return_inverse=True)
    if splits:
        for k, found in _bisect(case, matrix, splits).items():
            thresholds[k][scaled[k]] = found[places[k].ravel()]
    return thresholds


def _bisect(case: Case, matrix: Matrix, splits: dict[int, Array]) -> dict[int, Array]:
    """Locate each cell's splits, given as rows of a feature and a threshold. One probe serves a split of every cell."""
    region, cells = case.region, list(splits)
    count = max(map(len, splits.values()))
    padded = np.stack([np.resize(splits[k], (count, 2)) for k in cells], axis=1)
    feature, threshold = padded[..., 0].astype(np.intp), padded[..., 1]

    def goes_left(keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """For keys of shape (tries, splits, cells)."""
        values = _from_keys(keys).reshape(-1, len(cells))
        split = np.arange(len(values)) % count
        answers = []
        for part in batches(len(values), region.width):
            probes = np.tile(region.start[0], (len(values[part]), 1))
            for place, k in enumerate(cells):
                probes[:, k] = region.grids[k].floor(values[part, place])
            seen = region.evaluate(matrix, np.zeros(len(probes), np.intp), probes)
            seen = np.take_along_axis(seen, feature[split[part]], axis=1)
            if np.isnan(seen).any():
                raise UnprovedError("a step turns some number in reach into a missing value")
            answers.append(seen <= threshold[split[part]])
        return np.concatenate(answers).reshape(keys.shape)

    spans = np.array([region.span(k) for k in cells]).T
    low, high = np.repeat(_to_keys(spans)[:, None, :], count, axis=1)
    some_left, all_left = goes_left(np.stack([low, high]))
    low = np.where(all_left, high, low)
    high = np.where(some_left, high, low)
    tries = np.arange(1, max(_PROBES // count, 1) + 1, dtype=np.uint64)[:, None, None]
    while (high - low > 1).any():
        stride = np.maximum((high - low) // np.uint64(len(tries) + 1), np.uint64(1))
        keys = np.minimum(low + stride * tries, high)
        is_left = goes_left(keys)
        low = np.where(is_left, keys, low).max(axis=0)
        high = np.maximum(np.where(is_left, high, keys).min(axis=0), low)
    found = np.where(some_left, _from_keys(low), -np.inf)
    return {k: found[: len(splits[k]), place] for place, k in enumerate(cells)}


def _to_keys(values: Array) -> NDArray[np.uint64]:
    """Whole numbers in the same order as the doubles, with none between two that are neighbours."""
    bits = np.ascontiguousarray(values).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _from_keys(keys: NDArray[np.uint64]) -> Array:
    return np.where(keys & _SIGN, keys & ~_SIGN, ~keys).view(np.float64)


def _bits(members: NDArray[np.bool_], words: int) -> Bits:
    padded = np.zeros((*members.shape[:-1], 64 * words), dtype=bool)
    padded[..., : members.shape[-1]] = members
    return np.packbits(padded, axis=-1, bitorder="little").view(np.uint64)
