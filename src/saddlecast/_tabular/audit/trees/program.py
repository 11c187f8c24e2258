"""One row's problem as an integer program, for the rows that branching does not finish.

It is that of Kantchelian, Tygar and Joseph, "Evasion and Hardening of Tree Ensemble Classifiers", 2016, on the pruned
trees. Each leaf has a variable, and each cut a binary one that is 1 for left:

    maximise Σ value·leaf,  with one leaf in each tree,
    the leaves under a rule ≤ cut, or 1 − cut,  and  cut ≤ the next higher cut on its cell.

A category has a binary variable for each label, whose sums are its cuts.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from saddlecast._core.checks import Array

from .pruning import LEFT, NONE, Bits, Cuts, Integers, Leaves

_LARGEST_COST = 1e4  # HiGHS stops at an absolute gap of 1e-6, so the costs are scaled to make that negligible.


@dataclass
class _Program:
    """Constraints, gathered block by block."""

    variables: int = 0
    lines: int = 0
    terms: list[list[np.ndarray]] = field(default_factory=list)
    limits: list[Array] = field(default_factory=list)

    def new_variables(self, count: int) -> NDArray[np.intp]:
        self.variables += count
        return np.arange(self.variables - count, self.variables)

    def new_lines(self, count: int, *, least: ArrayLike = -np.inf, most: ArrayLike) -> NDArray[np.intp]:
        self.lines += count
        self.limits.append(np.array([np.broadcast_to(least, count), np.broadcast_to(most, count)], dtype=np.float64))
        return np.arange(self.lines - count, self.lines)

    def add(self, lines: ArrayLike, variables: ArrayLike, factors: ArrayLike) -> None:
        self.terms.append([np.ravel(part) for part in np.broadcast_arrays(lines, variables, factors)])

    def constraint(self) -> LinearConstraint:
        lines, variables, factors = map(np.concatenate, zip(*self.terms, strict=True))
        matrix = sparse.csr_array((factors.astype(np.float64), (lines, variables)), (self.lines, self.variables))
        return LinearConstraint(matrix, *np.hstack(self.limits))


def solve_program(
    cuts: Cuts, start: Array, leaves: Leaves, count: int, *, changes: int, seconds: float
) -> tuple[Integers, float] | None:
    """The best leaves found in `count` pruned trees, and a bound on their sum; or None if it finds none in time."""
    first = leaves.first[: count + 1]
    values = leaves.value[: first[-1]]
    program = _Program()
    leaf_variables = program.new_variables(len(values))
    program.add(np.repeat(program.new_lines(count, least=1, most=1), np.diff(first)), leaf_variables, 1)

    leaf, rule = _rules_of_leaves(leaves, len(values))
    rules, line_of = np.unique(rule, return_inverse=True)
    open_cuts, place = np.unique(leaves.cut[rules], return_inverse=True)
    cut_variables = program.new_variables(len(open_cuts))
    wants_left = rules % 2 == LEFT
    lines = program.new_lines(len(rules), most=~wants_left)
    program.add(lines[line_of], leaf, 1)
    program.add(lines, cut_variables[place], np.where(wants_left, -1, 1))

    budget = program.new_lines(1, most=changes)
    for cell in np.unique(cuts.cell[open_cuts]):
        mine = cuts.cell[open_cuts] == cell
        if cuts.is_label[cell]:
            stays = _add_label(program, cuts, start, leaves, open_cuts[mine], cut_variables[mine])
        else:
            stays = _add_number(program, cuts, start, open_cuts[mine], cut_variables[mine])
        changed = program.new_variables(1)
        program.add(program.new_lines(1, least=1, most=1), [*stays, *changed], 1)
        program.add(budget, changed, 1)

    bases = values[first[1:] - 1]
    leads = values - np.repeat(bases, np.diff(first))
    scale = _LARGEST_COST / leads.max()
    found = milp(
        np.pad(-scale * leads, (0, program.variables - len(values))),
        integrality=np.arange(program.variables) >= len(values),
        bounds=Bounds(0, 1),
        constraints=program.constraint(),
        options={"mip_rel_gap": 0, "time_limit": seconds},
    )
    if found.x is None:
        return None
    broken = (found.x[cut_variables[place]] > 0.5) != wants_left
    reached = np.flatnonzero(np.bincount(leaf, broken[line_of], len(values)) == 0)
    chosen = reached[np.searchsorted(reached, first[:-1])].astype(np.int32)
    value = values[chosen].sum()
    return chosen, value if found.success else max(value, bases.sum() - found.mip_dual_bound / scale)


def _rules_of_leaves(leaves: Leaves, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a leaf and a rule on the way to it."""
    leaf, rule = np.arange(count), leaves.rule[:count]
    pairs = []
    while (kept := rule != NONE).any():
        leaf, rule = leaf[kept], rule[kept]
        pairs.append([leaf, rule])
        rule = leaves.before[rule]
    leaf, rule = np.hstack(pairs)
    return leaf, rule


def _add_number(program: _Program, cuts: Cuts, start: Array, mine: np.ndarray, variables: np.ndarray) -> np.ndarray:
    """Order a number's cuts. Returns a variable that is 1 if it stays between the two that are next to its start."""
    order = program.new_lines(len(mine) - 1, most=0)
    program.add(order, variables[:-1], 1)
    program.add(order, variables[1:], -1)

    above = np.searchsorted(cuts.below[mine], start[cuts.cell[mine[0]]])
    stays = program.new_variables(1)
    total = float(above == len(mine))  # A row is always left of a cut at infinity.
    line = program.new_lines(1, least=total, most=total)
    program.add(line, stays, 1)
    program.add(line, variables[above : above + 1], -1)
    program.add(line, variables[:above][-1:], 1)
    return stays


def _add_label(
    program: _Program, cuts: Cuts, start: Array, leaves: Leaves, mine: np.ndarray, variables: np.ndarray
) -> np.ndarray:
    """Tie a category's cuts to one label. Returns the variable of the row's own."""
    cell = cuts.cell[mine[0]]
    labels = np.flatnonzero(_members(leaves.labels[cell]))
    takes = program.new_variables(len(labels))
    program.add(program.new_lines(1, least=1, most=1), takes, 1)
    sums = program.new_lines(len(mine), least=0, most=0)
    cut, label = np.nonzero(_members(cuts.sides[mine, LEFT])[:, labels])
    program.add(sums, variables, -1)
    program.add(sums[cut], takes[label], 1)
    return takes[labels == start[cell]]


def _members(sets: Bits) -> np.ndarray:
    return np.unpackbits(sets.view(np.uint8), axis=-1, bitorder="little")
