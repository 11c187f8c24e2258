"""Which cells to change, when a row may change only a few: branch and bound over the cells, around `branching.solve`.

Each cell is *paid* for, and then free to move, or *kept* as it is, or undecided. A tree's *base* is its best leaf that
needs only paid cells. A better leaf that needs q undecided cells credits each with 1/q of its lead, and a cell's gain
is the sum over the trees of its greatest credit. With r changes left, the bases and r greatest gains bound the goal.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._tabular.models.ensemble import TreeEnsemble

from .branching import Scratch, solve
from .compiling import piece, routine
from .pruning import FULL, NONE, Cuts, Integers, Leaves, Row, is_met, prune

_UNDECIDED = 0
_PAID = 1
_KEPT = 2


class Choices(NamedTuple):
    """The arrays that the choice of cells works in. All but `leaves` have an entry for each cell."""

    leaves: Leaves
    state: Integers
    paid: NDArray[np.bool_]
    decided: Integers
    """The cells on the way to the current choice."""
    bounds: Array
    """The bound before each was decided."""
    gain: Array
    credit: Array
    needed: Integers

    @classmethod
    def empty(cls, trees: TreeEnsemble, cuts: Cuts, size: int) -> Self:
        """Room for `size` rules."""
        cells = len(cuts.allowed)
        return cls(
            leaves=Leaves.empty(trees, cuts, size),
            state=np.zeros(cells, np.int32),
            paid=np.zeros(cells, np.bool_),
            decided=np.zeros(cells, np.int32),
            bounds=np.zeros(cells),
            gain=np.zeros(cells),
            credit=np.zeros(cells),
            needed=np.zeros(cells, np.int32),
        )


@piece
def choose(
    trees: TreeEnsemble,
    cuts: Cuts,
    row: Row,
    movable: NDArray[np.bool_],
    floor: float,
    steps: int,
    scratch: Scratch,
    cells: Array,
    changes: int,
    choices: Choices,
) -> tuple[float, float, int]:
    """As `solve`, with few `changes`. It goes depth first, paying for the cell of the most gain before keeping it."""
    constant, count = prune(trees, cuts, row, movable, choices.leaves)
    if count == FULL:
        return -np.inf, np.inf, FULL
    state, paid = choices.state, choices.paid
    decided, bounds = choices.decided, choices.bounds
    for cell in range(len(state)):
        state[cell], paid[cell] = _UNDECIDED, False
    best = unexplored = -np.inf
    depth = taken = 0
    while True:
        taken += 1
        bound, cell = _bound(cuts, row, choices, count, changes)
        bound += constant
        to_beat = max(best, floor)
        if bound <= to_beat + cuts.tolerance or steps <= 0:
            unexplored = max(unexplored, bound)
        elif cell != NONE:
            decided[depth], bounds[depth] = cell, bound
            state[cell], paid[cell] = _PAID, True
            changes -= 1
            depth += 1
            continue
        else:
            value, most, used = solve(trees, cuts, row, paid, to_beat, max(steps - taken, 1), scratch, cells)
            if used == FULL:
                return -np.inf, np.inf, FULL
            best = max(best, value)
            unexplored = max(unexplored, min(most, bound))
            taken += used

        while depth and (state[decided[depth - 1]] == _KEPT or taken >= steps):
            depth -= 1
            if state[decided[depth]] == _PAID:
                unexplored = max(unexplored, bounds[depth])
            state[decided[depth]] = _UNDECIDED
        if depth == 0:
            return best, max(best, unexplored), taken
        cell = decided[depth - 1]
        state[cell], paid[cell] = _KEPT, False
        changes += 1


@routine
def _bound(cuts: Cuts, row: Row, choices: Choices, count: int, changes: int) -> tuple[float, int]:
    """The bound, and the undecided cell to branch on: NONE if no leaf in reach needs one."""
    leaves, state = choices.leaves, choices.state
    gain, credit = choices.gain, choices.credit
    needed = choices.needed
    for cell in range(len(gain)):
        gain[cell] = -np.inf
    bound = 0.0
    for tree in range(count):
        base = leaves.first[tree]
        while _needs(cuts, row, leaves, base, state, needed) != 0:
            base += 1
        bound += leaves.value[base]
        # A leaf below the base earns no credit, but its cells stay open: other trees may rule the base out.
        for leaf in range(leaves.first[tree], leaves.first[tree + 1] if changes else 0):
            size = _needs(cuts, row, leaves, leaf, state, needed)
            for cell in needed[: size if size <= changes else 0]:
                share = max((leaves.value[leaf] - leaves.value[base]) / size, credit[cell])
                gain[cell] = max(gain[cell], 0.0) + share - credit[cell]
                credit[cell] = share
        for cell in range(len(credit)):
            credit[cell] = 0.0

    first = NONE
    for _ in range(changes):
        cell = 0
        for other in range(len(gain)):
            if gain[other] > gain[cell]:
                cell = other
        if gain[cell] < 0:
            break
        if first == NONE:
            first = cell
        bound += gain[cell]
        gain[cell] = -np.inf
    return bound, first


@piece
def _needs(cuts: Cuts, row: Row, leaves: Leaves, leaf: int, state: Integers, needed: Integers) -> int:
    """List the undecided cells that must change to reach a leaf, and count them. Over all cells, if a kept one must."""
    size = 0
    rule = leaves.rule[leaf]
    while rule != NONE:
        cell = leaves.cell[rule]
        if state[cell] != _PAID and not is_met(cuts, leaves.cut[rule], rule % 2, row.start[cell]):
            if state[cell] == _KEPT:
                return len(state) + 1
            place = 0
            while place < size and needed[place] != cell:
                place += 1
            needed[place] = cell
            size = max(size, place + 1)
        rule = leaves.before[rule]
    return size
