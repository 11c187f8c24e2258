"""Branch and bound over one row's leaves.

The sum of each tree's best allowed leaf bounds the goal (Chen et al., "Robustness Verification of Tree-based Models",
2019). If those leaves agree on every cell, one row reaches them all. Otherwise some rules are *disputed*, and a tree's
*regret* for one is what it loses if that rule fails. The search branches on the cut whose two sides have the largest
product of regrets. Sharing each tree's regrets among its disputed rules also tightens the bound: every disputed cell
must take some value, and so costs at least the shared regrets of the rules that its cheapest value breaks.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array, Indices
from saddlecast._tabular.models.ensemble import TreeEnsemble

from .compiling import piece, routine
from .pruning import FULL, LEFT, NONE, RIGHT, Bits, Cuts, Integers, Leaves, Places, Row, holds, overlap, prune, reach

_WHOLE, _SHARED = 0, 1  # The two sums of regrets.


class Box(NamedTuple):
    """What the cells may still be. A number can go left at the cuts from `low` on, and right at those below `high`."""

    low: Integers
    high: Integers
    labels: Bits

    @classmethod
    def empty(cls, cuts: Cuts, size: int) -> Self:
        """With `size` entries."""
        labels = np.zeros((size, cuts.allowed.shape[1]), np.uint64)
        return cls(np.zeros(size, np.int32), np.zeros(size, np.int32), labels)


class Path(NamedTuple):
    """For each branching on the way to the current box, what is needed to come back and take its other side."""

    cut: Places
    other_way: Integers
    """NONE once it has been taken."""
    bound: Array
    saved: Box
    """The entry of the cut's cell."""
    moves: Integers
    """How many entries `moved` had."""
    moved: Integers
    """A tree and its former top, each time that one was ruled out."""


class Scratch(NamedTuple):
    """The arrays that `solve` works in."""

    leaves: Leaves
    box: Box
    wanted: Box
    """The box that the top leaves ask for. Where it is empty, they disagree."""
    path: Path
    top: Places
    """Each tree's best allowed leaf."""
    chosen: Integers
    """Each tree's leaf at the worst point so far."""
    members: Places
    group: Places
    regret: Array
    """By cut, by way, and whole or shared."""
    disputed: Indices
    label_regret: Array

    @classmethod
    def empty(cls, trees: TreeEnsemble, cuts: Cuts, size: int) -> Self:
        """Room for `size` rules."""
        cells, words = cuts.allowed.shape
        depth = min(size, len(cuts.cell)) + 2
        path = Path(
            cut=np.zeros(depth, np.uint32),
            other_way=np.zeros(depth, np.int32),
            bound=np.zeros(depth),
            saved=Box.empty(cuts, depth),
            moves=np.zeros(depth, np.int32),
            moved=np.zeros((size, 2), np.int32),
        )
        return cls(
            leaves=Leaves.empty(trees, cuts, size),
            box=Box.empty(cuts, cells),
            wanted=Box.empty(cuts, cells),
            path=path,
            top=np.zeros(len(trees.roots), np.uint32),
            chosen=np.zeros(len(trees.roots), np.int32),
            members=np.zeros(len(trees.roots), np.uint32),
            group=np.zeros(cells, np.uint32),
            regret=np.zeros((len(cuts.cell), 2, 2)),
            disputed=np.zeros(depth, np.intp),
            label_regret=np.zeros((64 * words, 2)),
        )


class Branch(NamedTuple):
    """Where to branch, or NONE if the top leaves agree; and what their disagreement is sure to cost."""

    cut: int
    first_way: int
    merit: float
    cost: float


@routine
def solve(
    trees: TreeEnsemble,
    cuts: Cuts,
    row: Row,
    free: NDArray[np.bool_],
    floor: float,
    steps: int,
    scratch: Scratch,
    cells: Array,
) -> tuple[float, float, int]:
    """Maximise the row's goal over its `free` cells.

    Returns a value that is reached, a bound, and the steps taken, or FULL. `cells` is written only if the value is
    above `floor`. Past `steps` the search stops, but not before it has some row; with none, it gives only a bound.
    """
    leaves = scratch.leaves
    constant, count = prune(trees, cuts, row, free, leaves)
    if count == FULL:
        return -np.inf, np.inf, FULL
    bound = constant
    for tree in range(count):
        scratch.top[tree] = leaves.first[tree]
        bound += leaves.value[leaves.first[tree]]
    if bound <= floor or steps <= 0:
        return -np.inf, bound, 1

    for cell in range(len(free)):
        scratch.box.low[cell] = 0
        scratch.box.high[cell] = len(cuts.cell)
        for word in range(cuts.allowed.shape[1]):
            scratch.box.labels[cell, word] = leaves.labels[cell, word]
    _group_cells(leaves, count, scratch.group)
    value = bound = constant
    taken = 1
    for name in range(len(free)):
        if not free[name] or scratch.group[name] != name:
            continue
        size = 0
        for tree in range(count):
            if scratch.group[leaves.cell[leaves.rule[leaves.first[tree]]]] == name:
                scratch.members[size] = tree
                size += 1
        if size:
            best, most, used = _search(cuts, scratch, scratch.members[:size], steps - taken)
            value += best
            bound += most
            taken += used
    if value > floor:
        reach(cuts, row, leaves, scratch.chosen[:count], cells)
    return value, bound, taken


@piece
def _group_cells(leaves: Leaves, count: int, group: Places) -> None:
    """Give one name to the cells that meet in a tree. Different groups can be solved apart."""
    for cell in range(len(group)):
        group[cell] = cell
    for tree in range(count):
        name = group[leaves.cell[leaves.rule[leaves.first[tree]]]]
        for leaf in range(leaves.first[tree], leaves.first[tree + 1]):
            rule = leaves.rule[leaf]
            while rule >= 0:
                other = group[leaves.cell[rule]]
                if other != name:
                    for cell in range(len(group)):
                        if group[cell] == other:
                            group[cell] = name
                rule = leaves.before[rule]


@routine
def _search(cuts: Cuts, scratch: Scratch, members: Places, steps: int) -> tuple[float, float, int]:
    """Depth first through one group. Returns the best sum, whose leaves it puts in `chosen`, a bound, and its steps."""
    leaves, path = scratch.leaves, scratch.path
    best = -np.inf
    depth = moves = taken = 0
    while True:
        taken += 1
        total = 0.0
        for tree in members:
            leaf = _next_allowed(cuts, leaves, scratch.box, scratch.top[tree])
            if leaf != scratch.top[tree]:
                path.moved[moves, 0] = tree
                path.moved[moves, 1] = scratch.top[tree]
                moves += 1
                scratch.top[tree] = leaf
            total += leaves.value[leaf]

        if total > best + cuts.tolerance:
            branch = _choose_branch(cuts, scratch, members)
            if branch.cut == NONE:
                best = total
                for tree in members:
                    scratch.chosen[tree] = scratch.top[tree]
            elif total - branch.cost > best + cuts.tolerance:
                path.cut[depth] = branch.cut
                path.other_way[depth] = 1 - branch.first_way
                path.bound[depth] = min(total - branch.cost, path.bound[depth - 1] if depth else np.inf)
                path.moves[depth] = moves
                _copy_entry(scratch.box, cuts.cell[branch.cut], path.saved, depth)
                _impose(cuts, scratch.box, branch.cut, branch.first_way)
                depth += 1
                if taken < steps or best == -np.inf:
                    continue
                return best, max(best, path.bound[depth - 1], _pending_bound(path, depth)), taken

        while depth and (path.other_way[depth - 1] == NONE or path.bound[depth - 1] <= best + cuts.tolerance):
            depth -= 1
            _copy_entry(path.saved, depth, scratch.box, cuts.cell[path.cut[depth]])
        if depth == 0 or taken >= steps:
            return best, max(best, _pending_bound(path, depth)), taken
        last = depth - 1
        while moves > path.moves[last]:
            moves -= 1
            scratch.top[path.moved[moves, 0]] = path.moved[moves, 1]
        _copy_entry(path.saved, last, scratch.box, cuts.cell[path.cut[last]])
        _impose(cuts, scratch.box, path.cut[last], path.other_way[last])
        path.other_way[last] = NONE


@piece
def _pending_bound(path: Path, depth: int) -> float:
    """A bound on the sides that have not been taken. Bounds fall along the path, so the first is the greatest."""
    for level in range(depth):
        if path.other_way[level] != NONE:
            return path.bound[level]
    return -np.inf


@piece
def _allows(cuts: Cuts, box: Box, cell: int, cut: int, way: int) -> bool:
    if cut < len(cuts.sides):
        return overlap(box.labels[cell], cuts.sides[cut, way])
    return cut >= box.low[cell] if way == LEFT else cut < box.high[cell]


@piece
def _impose(cuts: Cuts, box: Box, cut: int, way: int) -> None:
    cell = cuts.cell[cut]
    if cut < len(cuts.sides):
        for word in range(box.labels.shape[1]):
            box.labels[cell, word] &= cuts.sides[cut, way, word]
    elif way == LEFT:
        box.high[cell] = min(box.high[cell], cut)
    else:
        box.low[cell] = max(box.low[cell], cut + 1)


@piece
def _copy_entry(source: Box, entry: int, target: Box, place: int) -> None:
    target.low[place] = source.low[entry]
    target.high[place] = source.high[entry]
    for word in range(source.labels.shape[1]):
        target.labels[place, word] = source.labels[entry, word]


@piece
def _next_allowed(cuts: Cuts, leaves: Leaves, box: Box, leaf: int) -> int:
    """The first leaf, from this one on, each of whose rules the box allows."""
    rule = leaves.rule[leaf]
    while rule >= 0:
        if _allows(cuts, box, leaves.cell[rule], leaves.cut[rule], rule & 1):
            rule = leaves.before[rule]
        else:
            leaf += 1
            rule = leaves.rule[leaf]
    return leaf


@piece
def _is_disputed(cuts: Cuts, scratch: Scratch, rule: int) -> bool:
    """Whether a rule of a top leaf is still open, and at odds with the others."""
    cell, cut = scratch.leaves.cell[rule], scratch.leaves.cut[rule]
    wanted = scratch.wanted
    if cut < len(cuts.sides):
        agreed = overlap(wanted.labels[cell], wanted.labels[cell])
        return not agreed and _allows(cuts, scratch.box, cell, cut, 1 - (rule & 1))
    return wanted.high[cell] <= cut < wanted.low[cell]


@routine
def _choose_branch(cuts: Cuts, scratch: Scratch, members: Places) -> Branch:
    count = _sum_regrets(cuts, scratch, members)
    disputed = scratch.disputed
    best = Branch(NONE, LEFT, -1.0, 0.0)
    cost = 0.0
    first = 0
    while first < count:
        cell = cuts.cell[disputed[first]]
        end = first + 1
        while end < count and cuts.cell[disputed[end]] == cell:
            end += 1
        if cuts.is_label[cell]:
            branch = _branch_on_label(cuts, scratch, disputed[first:end])
        else:
            branch = _branch_on_number(scratch.regret, disputed[first:end])
        cost += branch.cost
        if branch.merit > best.merit:
            best = branch
        first = end
    for cut in disputed[:count]:
        for way in range(2):
            scratch.regret[cut, way, _WHOLE] = 0.0
            scratch.regret[cut, way, _SHARED] = 0.0
    return Branch(best.cut, best.first_way, best.merit, cost)


@piece
def _sum_regrets(cuts: Cuts, scratch: Scratch, members: Places) -> int:
    """Fill in `regret`, and list the disputed cuts in order. Returns their number."""
    leaves, box = scratch.leaves, scratch.box
    for cell in range(len(box.low)):
        _copy_entry(box, cell, scratch.wanted, cell)
    for tree in members:
        rule = leaves.rule[scratch.top[tree]]
        while rule >= 0:
            _impose(cuts, scratch.wanted, leaves.cut[rule], rule & 1)
            rule = leaves.before[rule]

    spare = len(scratch.path.cut) - 1
    count = 0
    for tree in members:
        top = scratch.top[tree]
        shares = 0
        rule = leaves.rule[top]
        while rule >= 0:
            shares += _is_disputed(cuts, scratch, rule)
            rule = leaves.before[rule]
        rule = leaves.rule[top] if shares else NONE
        while rule >= 0:
            if _is_disputed(cuts, scratch, rule):
                cut, way = leaves.cut[rule], rule & 1
                _copy_entry(box, leaves.cell[rule], scratch.path.saved, spare)
                _impose(cuts, box, cut, 1 - way)
                regret = leaves.value[top] - leaves.value[_next_allowed(cuts, leaves, box, top + 1)]
                _copy_entry(scratch.path.saved, spare, box, leaves.cell[rule])
                if scratch.regret[cut, LEFT, _WHOLE] == scratch.regret[cut, RIGHT, _WHOLE] == 0:
                    _insert(scratch.disputed, count, cut)
                    count += 1
                scratch.regret[cut, way, _WHOLE] += max(regret, cuts.tolerance)
                scratch.regret[cut, way, _SHARED] += regret / shares
            rule = leaves.before[rule]
    return count


@piece
def _insert(ordered: Indices, count: int, item: int) -> None:
    while count and ordered[count - 1] > item:
        ordered[count] = ordered[count - 1]
        count -= 1
    ordered[count] = item


@piece
def _branch_on_number(regret: Array, disputed: Indices) -> Branch:
    """Going left at a cut breaks the rules that go right there or higher, and going right those that go left lower."""
    left_loses = right_loses = shared = 0.0
    for cut in disputed:
        left_loses += regret[cut, RIGHT, _WHOLE]
        shared += regret[cut, RIGHT, _SHARED]
    best = Branch(NONE, LEFT, -1.0, 0.0)
    cost = shared
    for cut in disputed:
        right_loses += regret[cut, LEFT, _WHOLE]
        best = _better(best, cut, left_loses, right_loses)
        left_loses -= regret[cut, RIGHT, _WHOLE]
        shared += regret[cut, LEFT, _SHARED] - regret[cut, RIGHT, _SHARED]
        cost = min(cost, shared)
    return Branch(best.cut, best.first_way, best.merit, cost)


@piece
def _branch_on_label(cuts: Cuts, scratch: Scratch, disputed: Indices) -> Branch:
    """Each side of a cut loses what its cheapest label does."""
    labels, loses = scratch.box.labels[cuts.cell[disputed[0]]], scratch.label_regret
    cost = np.inf
    for label in range(len(loses)):
        if holds(labels, label):
            loses[label, _WHOLE] = loses[label, _SHARED] = 0.0
            for cut in disputed:
                broken = RIGHT if holds(cuts.sides[cut, LEFT], label) else LEFT
                loses[label, _WHOLE] += scratch.regret[cut, broken, _WHOLE]
                loses[label, _SHARED] += scratch.regret[cut, broken, _SHARED]
            cost = min(cost, loses[label, _SHARED])
    best = Branch(NONE, LEFT, -1.0, 0.0)
    for cut in disputed:
        left_loses = right_loses = np.inf
        for label in range(len(loses)):
            if holds(labels, label) and holds(cuts.sides[cut, LEFT], label):
                left_loses = min(left_loses, loses[label, _WHOLE])
            elif holds(labels, label):
                right_loses = min(right_loses, loses[label, _WHOLE])
        best = _better(best, cut, left_loses, right_loses)
    return Branch(best.cut, best.first_way, best.merit, cost)


@piece
def _better(best: Branch, cut: int, left_loses: float, right_loses: float) -> Branch:
    merit = max(left_loses * right_loses, 0.0)
    if merit <= best.merit:
        return best
    return Branch(cut, LEFT if left_loses <= right_loses else RIGHT, merit, 0.0)
