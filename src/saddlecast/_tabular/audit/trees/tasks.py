"""The compiled solver's entry points from Python."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import inlined, kernel
from saddlecast._tabular.models.ensemble import TreeEnsemble

from .branching import Scratch, solve
from .pruning import FULL, Cuts, Integers, Leaves, Row, prune, reach
from .subsets import Choices, choose


class Tasks(NamedTuple):
    """Some rows, each with a goal and the value to beat. The first six fields are those of `Row`."""

    features: Array
    start: Array
    lower: Array
    upper: Array
    up: NDArray[np.intp]
    down: NDArray[np.intp]
    movable: NDArray[np.bool_]
    floor: Array


class Solutions(NamedTuple):
    """For each task a value that is reached, or −∞; a bound; and, if the value is above the floor, the cells."""

    value: Array
    bound: Array
    cells: Array


@kernel
def solve_all(trees: TreeEnsemble, cuts: Cuts, tasks: Tasks, steps: int, scratch: Scratch, found: Solutions) -> bool:
    """Solve each task with all of its movable cells free. Returns False if the arrays are too small."""
    for i in range(len(tasks.floor)):
        row = _row(tasks, i)
        value, bound, taken = solve(trees, cuts, row, tasks.movable[i], tasks.floor[i], steps, scratch, found.cells[i])
        if taken == FULL:
            return False
        found.value[i], found.bound[i] = value, bound
    return True


@kernel
def solve_limited(
    trees: TreeEnsemble,
    cuts: Cuts,
    tasks: Tasks,
    steps: int,
    scratch: Scratch,
    found: Solutions,
    changes: int,
    choices: Choices,
) -> bool:
    """The same, changing at most `changes` cells of a row. It stands apart so that it is compiled only if needed."""
    for i in range(len(tasks.floor)):
        row, cells = _row(tasks, i), found.cells[i]
        value, bound, taken = choose(
            trees, cuts, row, tasks.movable[i], tasks.floor[i], steps, scratch, cells, changes, choices
        )
        if taken == FULL:
            return False
        found.value[i], found.bound[i] = value, bound
    return True


@kernel
def prune_task(trees: TreeEnsemble, cuts: Cuts, tasks: Tasks, i: int, leaves: Leaves) -> tuple[float, int]:
    """`prune` for task i."""
    return prune(trees, cuts, _row(tasks, i), tasks.movable[i], leaves)


@kernel
def reach_leaves(cuts: Cuts, tasks: Tasks, i: int, leaves: Leaves, chosen: Integers, cells: Array) -> None:
    """`reach` for task i."""
    reach(cuts, _row(tasks, i), leaves, chosen, cells)


@inlined
def _row(tasks: Tasks, i: int) -> Row:
    return Row(tasks.features[i], tasks.start[i], tasks.lower[i], tasks.upper[i], tasks.up[i], tasks.down[i])
