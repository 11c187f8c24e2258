"""The compiled steps in growing one tree. Node 1 is the root, and node k has the children 2k and 2k + 1.

A *cut* sends left the bins from `first` to `last` of one feature. A *slot* is one way to try a feature's cuts, and has
a histogram in each node. A feature that can move has two: in a step up, whose right leaf is the higher, a row that
wants a high score stands at its highest bin and any other at its lowest; in a step down it is the other way round.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import borrowed, inlined, intrinsic, kernel

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

NO_FEATURE = -1
MISSING_BIN = 0
SUMS = 4
"""A bin holds its rows' total gradient, curvature and weight, and a spare number that fills the vector register."""
GRADIENT, CURVATURE, WEIGHT = range(3)
_TIE = 1 + 1e-9  # A gain must beat another by more than rounding, so that the order of the rows does not matter.


class Slots(NamedTuple):
    """The slots of one tree."""

    feature: Integers
    step: Integers
    """1 for a step up, −1 for a step down, and 0 if the feature cannot move."""
    ordered: NDArray[np.bool_]
    """Whether a cut takes the bins up to some bin. Otherwise it takes one bin."""
    cell: Integers
    """Of shape (2, slots): where a row's bin is, if it wants a low score and if it wants a high one."""
    start: Integers
    """Where each slot's bins start in a node's histogram, and where the last one's end."""


class Nodes(NamedTuple):
    """A tree of cuts, with an entry for each possible node."""

    feature: Integers
    first: Integers
    last: Integers
    value: Array
    """What a leaf adds to the score. While the tree grows, the Newton step of the node's rows."""
    weight: Array
    """Their total weight. It is 0 for a node that does not exist."""
    gain: Array


class Candidates(NamedTuple):
    """The best cut of each slot in each node. The first two axes are the node and the slot."""

    gain: Array
    bins: Integers
    values: Array
    weights: Array


@intrinsic
def _add_to_bin(typing_context: Any, sums: Any, position: Any, gradient: Any, curvature: Any, weight: Any) -> Any:
    """Add to one bin of a contiguous histogram in a single vector instruction, which Numba does not find by itself."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), SUMS)
        terms = ir.Constant(vector, [0.0] * SUMS)
        for lane, term in enumerate(values[2:]):
            terms = builder.insert_element(terms, term, ir.IntType(32)(lane))
        bins = builder.bitcast(context.make_array(sums)(context, builder, values[0]).data, vector.as_pointer())
        target = builder.gep(bins, [values[1]])
        builder.store(builder.fadd(builder.load(target, align=8), terms), target, align=8)

    return types.void(sums, types.int64, types.float64, types.float64, types.float64), generate


@kernel
def bins_of(values: Array, edges: Array) -> Bytes:
    """1 plus the number of edges below each value, or `MISSING_BIN`."""
    bins = np.empty(len(values), np.uint8)
    for i in range(len(values)):
        below = 0
        for k in range(len(edges)):
            below += edges[k] < values[i]
        bins[i] = MISSING_BIN if np.isnan(values[i]) else 1 + below
    return bins


@kernel
def update_histograms(
    histograms: Array,
    nodes: Nodes,
    level: int,
    slots: Slots,
    begin: int,
    end: int,
    cells: Bytes,
    wants_high: NDArray[np.bool_],
    terms: Array,
    before: Bytes,
    now: Bytes,
) -> None:
    """Fill the slots from `begin` to `end` of the nodes at this level, where rows stood at `before` and stand `now`.

    Only the lighter of two siblings is summed, and the other is their parent less that one. For this to hold, a row
    that has moved to another branch is first carried over from its old parent to its new one.
    """
    histograms, slots, cells, terms = borrowed((histograms, slots, cells, terms))
    first_node, width = 2**level, histograms.shape[1]
    low, high = slots.start[begin], slots.start[end]
    summed = np.zeros(2 * first_node, np.bool_)
    for node in range(first_node, 2 * first_node):
        lighter = (nodes.weight[node], node) < (nodes.weight[node ^ 1], node ^ 1)
        summed[node] = node == 1 or (lighter and nodes.weight[node] > 0)
        if summed[node]:
            histograms[node, low:high] = 0.0

    def add(row: int, node: np.int64, sign: float) -> None:
        gradient, curvature = sign * terms[GRADIENT, row], sign * terms[CURVATURE, row]
        weight = sign * terms[WEIGHT, row]
        bins = cells[row]
        cell = slots.cell[int(wants_high[row])]
        offset = node * width
        for slot in range(np.uint64(begin), np.uint64(end)):
            position = offset + slots.start[slot] + bins[np.uint64(cell[slot])]
            _add_to_bin(histograms, position, gradient, curvature, weight)

    for row in range(len(now)):
        here = np.int64(now[row])
        parent = here // 2 if here >= first_node else here
        if level > 0 and parent != before[row]:
            add(row, np.int64(before[row]), -1.0)
            add(row, parent, 1.0)
        if summed[here]:
            add(row, here, 1.0)
    for node in range(max(first_node, 2), 2 * first_node):
        if summed[node]:
            for position in range(low, high):
                for k in range(SUMS):
                    histograms[node ^ 1, position, k] = (
                        histograms[node // 2, position, k] - histograms[node, position, k]
                    )


@inlined
def _open_bins(nodes: Nodes, node: int, feature: int, count: int) -> tuple[int, int]:
    """The lowest and the highest bin of an ordered feature that the cuts above a node let through."""
    lowest, highest = 0, count - 1
    while node > 1:
        parent = node // 2
        if nodes.feature[parent] == feature and node % 2:
            lowest = max(lowest, nodes.last[parent] + 1)
        elif nodes.feature[parent] == feature:
            highest = min(highest, nodes.last[parent])
        node = parent
    return lowest, highest


@inlined
def _set_pair(pair: np.ndarray, left: float, right: float) -> None:
    """Assigning a tuple would take Numba seconds to compile, for the sake of its message about shapes."""
    pair[0] = left
    pair[1] = right


@kernel
def find_cuts(
    histograms: Array,
    nodes: Nodes,
    level: int,
    slots: Slots,
    begin: int,
    end: int,
    ridge: float,
    least_weight: float,
    found: Candidates,
) -> None:
    """Find the cut of greatest gain, G_left²/(H_left + ridge) + G_right²/(H_right + ridge) − G²/(H + ridge).

    A cut counts only if its two Newton steps, −G/(H + ridge), differ in the way that its slot assumed.
    """
    histograms, nodes, slots, found = borrowed((histograms, nodes, slots, found))
    least_weight /= _TIE
    for node in range(2**level, 2 ** (level + 1)):
        for slot in range(begin, end):
            found.gain[node, slot] = 0.0
            if nodes.weight[node] == 0:
                continue
            sums = histograms[node, slots.start[slot] : slots.start[slot + 1]]
            gradient = curvature = weight = 0.0
            for k in range(len(sums)):
                gradient += sums[k, GRADIENT]
                curvature += sums[k, CURVATURE]
                weight += sums[k, WEIGHT]
            whole = gradient**2 / (curvature + ridge)
            best = whole + (_TIE - 1) * curvature
            ordered = slots.ordered[slot]
            lowest, highest = _open_bins(nodes, node, slots.feature[slot], len(sums)) if ordered else (0, len(sums))
            has_gaps = ordered and sums[MISSING_BIN, WEIGHT] > _TIE - 1
            for first in range(2 if has_gaps else 1):  # Missing cells go left, and then right.
                left_gradient = left_curvature = left_weight = 0.0
                for last in range(first, highest):
                    if not ordered:
                        left_gradient = left_curvature = left_weight = 0.0
                    left_gradient += sums[last, GRADIENT]
                    left_curvature += sums[last, CURVATURE]
                    left_weight += sums[last, WEIGHT]
                    if min(left_weight, weight - left_weight) < least_weight or MISSING_BIN < last < lowest:
                        continue
                    left = -left_gradient / (left_curvature + ridge)
                    right = (left_gradient - gradient) / (curvature - left_curvature + ridge)
                    score = -left_gradient * left - (gradient - left_gradient) * right
                    if score > best * _TIE and slots.step[slot] * (right - left) >= 0:
                        best = score
                        found.gain[node, slot] = score - whole
                        _set_pair(found.bins[node, slot], first if ordered else last, last)
                        _set_pair(found.values[node, slot], left, right)
                        _set_pair(found.weights[node, slot], left_weight, weight - left_weight)


@kernel
def make_cuts(nodes: Nodes, level: int, slots: Slots, found: Candidates) -> bool:
    """Give each node at this level its best candidate. Returns whether any had one."""
    nodes, found = borrowed((nodes, found))
    grown = False
    for node in range(2**level, 2 ** (level + 1)):
        best = 0.0
        for slot in range(len(slots.feature)):
            if found.gain[node, slot] > best * _TIE:
                best = found.gain[node, slot]
                grown = True
                nodes.feature[node] = slots.feature[slot]
                nodes.first[node] = found.bins[node, slot, 0]
                nodes.last[node] = found.bins[node, slot, 1]
                nodes.gain[node] = best
                for side in range(2):
                    nodes.value[2 * node + side] = found.values[node, slot, side]
                    nodes.weight[2 * node + side] = found.weights[node, slot, side]
    return grown
