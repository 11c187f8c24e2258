"""One row's problem: the leaves that it can reach in each tree, and the rules on the way to each.

A *cut* is a question about one raw cell: is the number at most some value, or is the label in some set? A *rule* is a
cut with an answer. The attacker picks one leaf of each tree, such that all of their rules hold at once.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._tabular.models.ensemble import TreeEnsemble, goes_left

from .compiling import piece, routine, unsigned

Integers = NDArray[np.int32]
Places = NDArray[np.uint32]
"""Indices that are never NONE. Numba tests a signed index for being negative at every use, unless a loop just has."""
Bits = NDArray[np.uint64]
"""Sets of labels, 64 to a word along the last axis."""

LEFT, RIGHT = 0, 1
"""The answer of rule r is r % 2."""
NONE = -1
FULL = -1
"""In place of a count, when the arrays are too small."""
_FEW_LEAVES = 24  # Up to this many are sorted by insertion.


class Cuts(NamedTuple):
    """The distinct cuts of an ensemble. Those on labels come first, and then those on numbers, by cell and by value."""

    of_node: Integers
    """NONE where no attack changes the node's feature."""
    cell: Places
    below: Array
    """The greatest value that goes left."""
    above: Array
    """The least that goes right."""
    sides: Bits
    """For each cut on labels, those that go left and those that go right."""
    allowed: Bits
    """For each cell, the labels that any row may take. A number has none."""
    is_label: NDArray[np.bool_]
    tolerance: float
    """Sums of leaves that differ by less count as equal."""


class Row(NamedTuple):
    """A row, and its goal: to raise the score `up` over the score `down`. Either may be NONE."""

    features: Array
    start: Array
    lower: Array
    upper: Array
    up: int
    down: int


class Leaves(NamedTuple):
    """What `prune` fills in. Tree t has the leaves `first[t] : first[t + 1]`, best first, and its last has no rule."""

    first: Places
    value: Array
    rule: Integers
    """The last rule on the way to each leaf."""
    cut: Places
    cell: Places
    before: Integers
    """For each rule, the one before it, or NONE."""
    labels: Bits
    """For each cell, the labels that this row may take."""
    pending: Integers
    """The nodes that `prune` has yet to visit, each with its last rule."""
    moves: NDArray[np.bool_]
    ends: Array
    kept: Bits
    """For `reach`: whether each cell must change, and the values or the labels that it may then take."""

    @classmethod
    def empty(cls, trees: TreeEnsemble, cuts: Cuts, size: int) -> Self:
        """Room for `size` rules."""
        return cls(
            first=np.zeros(len(trees.roots) + 1, np.uint32),
            value=np.zeros(size),
            rule=np.zeros(size, np.int32),
            cut=np.zeros(size, np.uint32),
            cell=np.zeros(size, np.uint32),
            before=np.zeros(size, np.int32),
            labels=np.zeros_like(cuts.allowed),
            pending=np.zeros((size, 2), np.int32),
            moves=np.zeros(len(cuts.allowed), np.bool_),
            ends=np.zeros((2, len(cuts.allowed))),
            kept=np.zeros_like(cuts.allowed),
        )


@piece
def overlap(one: Bits, other: Bits) -> bool:
    """Whether two sets share a label."""
    shared = np.uint64(0)
    for word in range(len(one)):
        shared |= one[word] & other[word]
    return bool(shared)


@piece
def holds(labels: Bits, label: int) -> bool:
    """Whether a set has this label."""
    return bool(labels[label >> 6] >> np.uint64(label & 63) & np.uint64(1))


@piece
def is_met(cuts: Cuts, cut: int, way: int, value: float) -> bool:
    """Whether a cell's value answers a cut in this way."""
    if cut < len(cuts.sides):
        return holds(cuts.sides[cut, way], int(value))
    return (value <= cuts.below[cut]) == (way == LEFT)


@routine
def prune(trees: TreeEnsemble, cuts: Cuts, row: Row, free: NDArray[np.bool_], leaves: Leaves) -> tuple[float, int]:
    """List the leaves in reach when only the `free` cells change.

    Returns the part of the goal that no attack changes, and how many trees are left to decide, or FULL.
    """
    for cell in range(len(free)):
        if free[cell] and cuts.is_label[cell]:
            own = int(row.start[cell])
            for word in range(cuts.allowed.shape[1]):
                leaves.labels[cell, word] = cuts.allowed[cell, word]
            leaves.labels[cell, own >> 6] |= np.uint64(1) << np.uint64(own & 63)

    constant = _difference(trees.offset, row.up, row.down)
    width = trees.value.shape[1]
    undecided = rules = 0
    for tree in range(len(trees.roots)):
        up = row.up - trees.outputs[tree]
        down = row.down - trees.outputs[tree]
        if not (0 <= up < width or 0 <= down < width):
            continue
        first = end = leaves.first[undecided]
        first_rule = rules
        node, last = unsigned(trees.roots[tree]), NONE
        pending = 0
        while True:
            while trees.feature[node] >= 0:
                cut = cuts.of_node[node]
                if cut < 0 or not free[cuts.cell[cut]]:
                    left = goes_left(trees, node, row.features[trees.feature[node]])
                    right = not left
                else:
                    left, right = _open_sides(cuts, row, leaves, cut, last)
                if left and right:
                    if rules + 2 > len(leaves.cut):
                        return constant, FULL
                    for rule in range(rules, rules + 2):
                        leaves.cut[rule] = cut
                        leaves.cell[rule] = cuts.cell[cut]
                        leaves.before[rule] = last
                    leaves.pending[pending, 0] = trees.right[node]
                    leaves.pending[pending, 1] = rules + RIGHT
                    pending += 1
                    last = rules + LEFT
                    rules += 2
                node = unsigned(trees.left[node] if left else trees.right[node])
            if last == NONE:
                constant += _difference(trees.value[node], up, down)
                break
            leaves.value[end] = _difference(trees.value[node], up, down)
            leaves.rule[end] = last
            end += 1
            if pending == 0:
                break
            pending -= 1
            node, last = unsigned(leaves.pending[pending, 0]), leaves.pending[pending, 1]
        if end == first:
            continue

        # Every row gets at least the tree's lowest value, so one leaf without rules stands for all that have it.
        _sort(leaves, first, end)
        while end - first > 1 and leaves.value[end - 2] == leaves.value[end - 1]:
            end -= 1
        leaves.rule[end - 1] = NONE
        if end - first == 1:
            constant += leaves.value[first]
            rules = first_rule
        else:
            undecided += 1
            leaves.first[undecided] = end
    return constant, undecided


@piece
def _difference(values: Array, up: int, down: int) -> float:
    gained = values[up] if 0 <= up < len(values) else 0.0
    lost = values[down] if 0 <= down < len(values) else 0.0
    return gained - lost


@piece
def _open_sides(cuts: Cuts, row: Row, leaves: Leaves, cut: int, last: int) -> tuple[bool, bool]:
    """Whether the row can go left, and right, at a cut that it reaches by the rule `last`."""
    cell = cuts.cell[cut]
    if cut < len(cuts.sides):
        return overlap(leaves.labels[cell], cuts.sides[cut, LEFT]), overlap(leaves.labels[cell], cuts.sides[cut, RIGHT])
    left = row.lower[cell] <= cuts.below[cut]
    right = row.upper[cell] > cuts.below[cut]
    while left and right and last >= 0:
        if leaves.cell[last] == cell:
            if last & 1 == LEFT:
                right = leaves.cut[last] > cut
            else:
                left = leaves.cut[last] < cut
        last = leaves.before[last]
    return left, right


@piece
def _sort(leaves: Leaves, first: int, end: int) -> None:
    """Put the highest value first, by Shell's method, which for a few leaves is plain insertion."""
    gap = 1
    while gap * _FEW_LEAVES < end - first:
        gap = 3 * gap + 1
    while gap:
        for leaf in range(first + gap, end):
            value, rule = leaves.value[leaf], leaves.rule[leaf]
            place = leaf
            while place - gap >= first and leaves.value[place - gap] < value:
                leaves.value[place] = leaves.value[place - gap]
                leaves.rule[place] = leaves.rule[place - gap]
                place -= gap
            leaves.value[place], leaves.rule[place] = value, rule
        gap //= 3


@routine
def reach(cuts: Cuts, row: Row, leaves: Leaves, chosen: Integers, cells: Array) -> None:
    """Write the cells of a row that reaches the chosen leaves. A cell changes only if it must, and not by much more."""
    low, high = leaves.ends[0], leaves.ends[1]
    labels, moves = leaves.kept, leaves.moves
    for cell in range(len(cells)):
        low[cell], high[cell] = row.lower[cell], row.upper[cell]
        moves[cell] = False
        for word in range(labels.shape[1]):
            labels[cell, word] = leaves.labels[cell, word]
    for leaf in chosen:
        rule = leaves.rule[leaf]
        while rule >= 0:
            cut, cell = leaves.cut[rule], leaves.cell[rule]
            moves[cell] |= not is_met(cuts, cut, rule & 1, row.start[cell])
            if cuts.is_label[cell]:
                for word in range(labels.shape[1]):
                    labels[cell, word] &= cuts.sides[cut, rule & 1, word]
            elif rule & 1 == LEFT:
                high[cell] = min(high[cell], cuts.below[cut])
            else:
                low[cell] = max(low[cell], cuts.above[cut])
            rule = leaves.before[rule]
    for cell in range(len(cells)):
        if not moves[cell]:
            cells[cell] = row.start[cell]
        elif cuts.is_label[cell]:
            label = 0
            while not holds(labels[cell], label):
                label += 1
            cells[cell] = label
        elif row.start[cell] < low[cell]:
            cells[cell] = _round_number(low[cell], high[cell])
        else:
            cells[cell] = 0.0 - _round_number(-high[cell], -low[cell])


@routine
def _round_number(low: float, high: float) -> float:
    """A number of few digits just above `low`. It reads well, and stays on its side of the cut when it is retyped."""
    if not 1e-15 < high - low < 1e15:
        return 0.0 if low <= 0 <= high else low
    digits = 1 - math.floor(math.log10(high - low))
    power = 10.0 ** abs(digits)
    number = np.ceil(low * power + 0.01) / power if digits > 0 else np.ceil(low / power + 0.01) * power
    return number if low <= number <= high else low
