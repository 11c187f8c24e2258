"""Which leaves of a tree a row can reach, and the leaves' values when every row takes its worst one.

Throughout, `cells[ends[feature, 0]]` holds every row's lowest bin, and `cells[ends[feature, 1]]` its highest.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import borrowed, inlined, kernel

from .inputs import Mask
from .kernels import CURVATURE, GRADIENT, NO_FEATURE, Bytes, Integers, Nodes

_BLOCK = 1024  # Rows whose reach into every node stays in the cache.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴/φ, for Fibonacci hashing.
_ONE = np.uint64(1)
_SWEEPS = 20  # Heuristic: which leaves are tied is settled long before their shares are.
_SETTLED = 1e-3


class Groups(NamedTuple):
    """Rows that can reach the same leaves and want the same side, taken together."""

    reach: NDArray[np.uint64]
    """Bit k stands for the k-th leaf."""
    side: Array
    """1 if they want a high score, and −1 if a low one."""
    gradient: Array
    curvature: Array


@inlined
def _insert(order: Integers, size: int, item: int, keys: Array) -> None:
    """Add an item to the first `size` entries of `order`, which rise by their keys."""
    place = size
    while place > 0 and keys[order[place - 1]] > keys[item]:
        order[place] = order[place - 1]
        place -= 1
    order[place] = item


@kernel
def _leaves_by_value(nodes: Nodes) -> Integers:
    leaves = np.empty(len(nodes.feature), np.int64)
    count = 0
    for node in range(1, len(nodes.feature)):
        if nodes.feature[node] == NO_FEATURE and nodes.weight[node] > 0:
            _insert(leaves, count, node, nodes.value)
            count += 1
    return leaves[:count]


@kernel
def _fill_reach(nodes: Nodes, cells: Bytes, ends: Integers, start: int, reach: Mask) -> None:
    """For a block of rows from `start` on, whether each can reach each node."""
    nodes, cells, ends, reach = borrowed((nodes, cells, ends, reach))
    for node in range(1, len(nodes.feature) // 2):
        feature = nodes.feature[node]
        if feature == NO_FEATURE:
            continue
        low = cells[ends[feature, 0]][start : start + _BLOCK]
        high = cells[ends[feature, 1]][start : start + _BLOCK]
        first, last = np.uint8(nodes.first[node]), np.uint8(nodes.last[node])
        here = reach[node]
        left, right = reach[2 * node], reach[2 * node + 1]
        for i in range(len(low)):
            left[i] = here[i] & (low[i] <= last) & (high[i] >= first)
            right[i] = here[i] & ((low[i] < first) | (high[i] > last))


@kernel
def worst_leaves(nodes: Nodes, cells: Bytes, ends: Integers, wants_high: Mask) -> Bytes:
    """Each row's highest leaf within reach if it `wants_high`, and otherwise its lowest."""
    leaves = _leaves_by_value(nodes)
    worst = np.zeros(len(wants_high), np.uint8)
    reach = np.ones((len(nodes.feature), _BLOCK), np.bool_)
    for start in range(0, len(worst), _BLOCK):
        _fill_reach(nodes, cells, ends, start, reach)
        chosen, high_wanted = worst[start : start + _BLOCK], wants_high[start : start + _BLOCK]
        for leaf in leaves:
            here, number = reach[leaf], np.uint8(leaf)
            for i in range(len(chosen)):
                chosen[i] = number if here[i] & (high_wanted[i] | (chosen[i] == 0)) else chosen[i]
    return worst


@kernel
def _group(nodes: Nodes, leaves: Integers, cells: Bytes, ends: Integers, wants_high: Mask, terms: Array) -> Groups:
    most = min(len(wants_high), 2 ** min(len(leaves), 40))  # Sets of leaves. Each has a group for either side.
    bits = 2 + int(np.log2(most))
    table = np.zeros(2**bits, np.int32)  # A hash table with linear probing. It holds 1 plus a set's number.
    sets = np.empty(most, np.uint64)
    sums = np.empty((most, 2, 2))
    count = 0
    reach = np.ones((len(nodes.feature), _BLOCK), np.bool_)
    for start in range(0, len(wants_high), _BLOCK):
        _fill_reach(nodes, cells, ends, start, reach)
        masks = np.zeros(min(_BLOCK, len(wants_high) - start), np.uint64)
        for k, leaf in enumerate(leaves):
            here = reach[leaf]
            for i in range(len(masks)):
                masks[i] |= np.uint64(here[i]) << np.uint64(k)
        for i, mask in enumerate(masks):
            place = np.int64((mask * _GOLDEN) >> np.uint64(64 - bits))
            while table[place] and sets[table[place] - 1] != mask:
                place = (place + 1) % len(table)
            if not table[place]:
                sets[count] = mask
                sums[count] = 0.0
                count += 1
                table[place] = count
            found, side = table[place] - 1, int(wants_high[start + i])
            sums[found, side, GRADIENT] += terms[GRADIENT, start + i]
            sums[found, side, CURVATURE] += terms[CURVATURE, start + i]
    groups = Groups(np.empty(2 * count, np.uint64), np.empty(2 * count), np.empty(2 * count), np.empty(2 * count))
    for group in range(2 * count):
        found, side = divmod(group, 2)
        groups.reach[group] = sets[found]
        groups.side[group] = 2 * side - 1
        groups.gradient[group] = sums[found, side, GRADIENT]
        groups.curvature[group] = sums[found, side, CURVATURE]
    return groups


@kernel
def _share_out(groups: Groups, count: int, ridge: float) -> Array:
    """The share of each group that stands in each leaf, once no group has a worse leaf to go to.

    Groups take turns. One that joins its worst leaf pulls that leaf's value back, and once it is level with the next
    worst, the rest of the group is spread so that they stay level: the pooling of isotonic regression.
    """
    shares = np.zeros((len(groups.reach), count))
    gradient, curvature = np.zeros(count), np.full(count, ridge)
    order, comfort = np.empty(count, np.int64), np.empty(count)
    for sweep in range(_SWEEPS):
        moved = 0.0
        for group in range(len(groups.reach)):
            reach, side = groups.reach[group], groups.side[group]
            share = shares[group]
            own_gradient, own_curvature = groups.gradient[group], groups.curvature[group]
            has_one_leaf = reach & (reach - _ONE) == 0
            if own_curvature == 0 or (sweep > 0 and has_one_leaf):
                continue
            size = 0
            for leaf in range(count):  # Take the group out, and sort its leaves, worst first.
                if reach >> np.uint64(leaf) & _ONE:
                    gradient[leaf] -= share[leaf] * own_gradient
                    curvature[leaf] -= share[leaf] * own_curvature
                    comfort[leaf] = side * gradient[leaf] / curvature[leaf]
                    _insert(order, size, leaf, comfort)
                    size += 1
            pooled_gradient, pooled_curvature = own_gradient, own_curvature
            pooled, level = 0, 0.0
            for leaf in order[:size]:
                if pooled > 0 and comfort[leaf] >= -side * level:
                    break
                pooled_gradient += gradient[leaf]
                pooled_curvature += curvature[leaf]
                level = -pooled_gradient / pooled_curvature
                pooled += 1
            for place in range(size):
                leaf = order[place]
                new = 1.0 if place == 0 else 0.0
                if place < pooled and pooled > 1:
                    new = -(gradient[leaf] + level * curvature[leaf]) / (own_gradient + level * own_curvature)
                moved = max(moved, abs(new - share[leaf]))
                share[leaf] = new
                gradient[leaf] += new * own_gradient
                curvature[leaf] += new * own_curvature
        if moved < _SETTLED:
            break
    return shares


@inlined
def _merge(pool: Integers, old: int, new: int) -> None:
    for leaf in range(len(pool)):
        if pool[leaf] == old:
            pool[leaf] = new


@kernel
def settle_leaves(nodes: Nodes, cells: Bytes, ends: Integers, wants_high: Mask, terms: Array, ridge: float) -> None:
    """Give the leaves the values v that minimise Σᵢ (gᵢ zᵢ + ½ hᵢ zᵢ²) + ½·ridge·‖v‖², with zᵢ row i's worst leaf.

    The values from the cuts assumed that rows stay in their branch, and plain Newton steps for the rows that now
    stand in each leaf would send them elsewhere again. At the minimum, leaves between which some rows are undecided
    have one value. A cut between two such leaves is removed.
    """
    leaves = _leaves_by_value(nodes)
    groups = _group(nodes, leaves, cells, ends, wants_high, terms)
    shares = _share_out(groups, len(leaves), ridge)
    pool = np.arange(len(leaves))
    gradient, curvature = np.zeros(len(leaves)), np.full(len(leaves), ridge)
    for group in range(len(shares)):
        previous = -1
        for leaf in range(len(leaves)):
            if shares[group, leaf] > 0:
                gradient[leaf] += shares[group, leaf] * groups.gradient[group]
                curvature[leaf] += shares[group, leaf] * groups.curvature[group]
                if previous >= 0 and pool[leaf] != pool[previous]:
                    _merge(pool, pool[leaf], pool[previous])
                previous = leaf
    pooled = np.zeros((2, len(leaves)))
    for leaf in range(len(leaves)):
        pooled[GRADIENT, pool[leaf]] += gradient[leaf]
        pooled[CURVATURE, pool[leaf]] += curvature[leaf]
    for leaf, node in enumerate(leaves):
        nodes.value[node] = -pooled[GRADIENT, pool[leaf]] / pooled[CURVATURE, pool[leaf]]
    for node in range(len(nodes.feature) // 2 - 1, 0, -1):
        left, right = 2 * node, 2 * node + 1
        if nodes.feature[node] == NO_FEATURE or max(nodes.feature[left], nodes.feature[right]) != NO_FEATURE:
            continue
        if nodes.value[left] == nodes.value[right]:
            nodes.feature[node] = NO_FEATURE
            nodes.value[node] = nodes.value[left]
            nodes.weight[left] = nodes.weight[right] = 0.0
