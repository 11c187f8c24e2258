"""Every row's worst score: a short branching for all, a longer one for the rest, then integer programs."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from saddlecast._core.checks import Array, Indices
from saddlecast._core.progress import progress_bar
from saddlecast._tabular.audit.case import Case
from saddlecast._tabular.models.ensemble import TreeEnsemble
from saddlecast._tabular.threats.region import Mask, batches, take_rows

from .branching import Scratch
from .cuts import Matrix, find_cuts
from .program import solve_program
from .pruning import NONE
from .subsets import Choices
from .tasks import Solutions, Tasks, prune_task, reach_leaves, solve_all, solve_limited

STEPS = (100, 5000)
"""The steps of branching that a row gets in each pass."""
_CALL_SECONDS = 0.1  # Compiled code cannot be interrupted, so each call is sized to take about this long.

Solve = Callable[[Tasks], Solutions]


class Solver:
    """Raises each row's *harm*: a rival's margin over its class, or a regressor's absolute error.

    A *goal* is to raise one score over another. With a single score, goal 1 is to raise it and goal 0 to lower it. With
    several, goal j is to raise class j over the row's own.

    Attributes:
        cells: The worst point so far.
        goal: The goal that it serves.
        value: That goal's value there, or less.
        bounds: For each row and goal a value that no attack exceeds, or −∞ where that is no goal of the row.
    """

    def __init__(
        self, case: Case, trees: TreeEnsemble, matrix: Matrix, link: Callable[[Array], Array], clean: Array
    ) -> None:
        self._case = case
        self._trees = trees
        self._matrix = matrix
        self._link = link
        self._cuts = find_cuts(case, trees, matrix)
        self._changes = case.region.max_changes or len(case.region.columns)
        self._allocate(2 * len(trees.feature) + 2)
        self._chunk = 1
        subject = case.subject
        self._truth = np.full(len(clean), NONE) if subject.classes is None else subject.truth
        self._everyone = np.arange(len(clean))

        self._clean = self.values(clean)
        self.cells = case.region.start.copy()
        self.goal = self.harms(self._clean).argmax(axis=1)
        self.value = self._clean[self._everyone, self.goal]
        can_move = case.region.movable.any(axis=1, keepdims=True)
        self.bounds = np.where(can_move & np.isfinite(self._clean), np.inf, self._clean)
        self._solved = ~np.isposinf(self.bounds)

    def values(self, scores: Array) -> Array:
        """Each goal's value in each row, from the ensemble's scores."""
        by_goal = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        goals = np.arange(by_goal.shape[1])
        if scores.shape[1] > 1:
            by_goal = scores - scores[self._everyone, np.minimum(self._truth, goals[-1]), None]
        is_goal = (goals != self._truth[:, None]) & (self._truth[:, None] <= goals[-1])
        return np.where(is_goal, by_goal, -np.inf)

    def harms(self, values: Array, rows: Indices | slice = slice(None)) -> Array:
        """The same on a scale that all goals share: for a regressor, how far the prediction passes the target."""
        subject = self._case.subject
        if subject.classes is not None:
            return values
        signs = np.array([-1.0, 1.0])
        with np.errstate(over="ignore"):
            predictions = self._link((signs * values).reshape(-1, 1)).reshape(values.shape)
        return signs * (predictions - subject.true[rows, None])

    def open_goals(self) -> Mask:
        """For each row, the goals that may still do more harm than has been found."""
        found = self.harms(np.repeat(self.value[:, None], self.bounds.shape[1], axis=1))[self._everyone, self.goal]
        return ~self._solved & (self.harms(self.bounds) > found[:, None])

    def run(self) -> None:
        """Work until every row is proved, or time runs out. The first pass gives every row an attack and a bound."""
        for steps in STEPS:
            self._sweep(partial(self._branch, steps=steps), finish=steps == STEPS[0])
        self._sweep(self._program, finish=False)

    def _sweep(self, solve: Solve, *, finish: bool) -> None:
        region, is_open = self._case.region, self.open_goals()
        rows = np.flatnonzero(is_open.any(axis=1))
        self._chunk = 8 if finish else 1
        with progress_bar(is_open.sum(), "Attacking" if finish else "Proving", show=self._case.progress) as bar:
            for part in batches(len(rows), region.width):
                features = self._matrix(take_rows(self._case.subject.table, rows[part]))
                # Each row's likeliest goal comes first, so that the others have more to beat.
                goals = np.argsort(-self._clean[rows[part]], axis=1, kind="stable")
                ranks, places = np.nonzero(np.take_along_axis(is_open[rows[part]], goals, axis=1).T)
                done = 0
                while done < len(places) and (finish or self._case.seconds_left > 0):
                    same_rank = np.searchsorted(ranks, ranks[done], side="right")
                    some = places[done : min(done + self._chunk, same_rank)]
                    self._timed(solve, rows[part][some], goals[some, ranks[done]], features[some])
                    done += len(some)
                    bar.update(len(some))
                if done < len(places):
                    return

    def _timed(self, solve: Solve, rows: Indices, goals: Indices, features: Array) -> None:
        started = time.perf_counter()
        self._record(rows, goals, solve(self._tasks(rows, goals, features)))
        pace = (time.perf_counter() - started) / len(rows)
        self._chunk = int(np.clip(_CALL_SECONDS / max(pace, 1e-9), 1, 4 * self._chunk))

    def _tasks(self, rows: Indices, goals: Indices, features: Array) -> Tasks:
        region = self._case.region
        if len(self._trees.offset) == 1:
            up, down = np.where(goals == 1, 0, NONE), np.where(goals == 1, NONE, 0)
        else:
            up, down = goals, self._truth[rows]
        return Tasks(
            features=features,
            start=region.start[rows],
            lower=region.lower[rows],
            upper=region.upper[rows],
            up=up,
            down=down,
            movable=region.movable[rows],
            floor=self._floors(rows, goals),
        )

    def _floors(self, rows: Indices, goals: Indices) -> Array:
        """The value to beat. A rival need only draw with a later one, since the first class wins a tie."""
        margin = 2 * self._cuts.tolerance
        if self._case.subject.classes is None:
            return np.where(goals == self.goal[rows], self.value[rows], self._clean[rows, goals]) + margin
        return self.value[rows] + np.where(goals < self.goal[rows], -margin, margin)

    def _record(self, rows: Indices, goals: Indices, found: Solutions) -> None:
        floors, each = self._floors(rows, goals), np.arange(len(rows))
        self.bounds[rows, goals] = np.minimum(self.bounds[rows, goals], found.bound)
        self._solved[rows, goals] = found.bound <= np.maximum(found.value, floors) + 2 * self._cuts.tolerance
        better = found.value > floors
        if self._case.subject.classes is None:
            new, held = (np.repeat(value[:, None], 2, axis=1) for value in (found.value, self.value[rows]))
            better &= self.harms(new, rows)[each, goals] > self.harms(held, rows)[each, self.goal[rows]]
        self.cells[rows[better]] = found.cells[better]
        self.goal[rows[better]] = goals[better]
        self.value[rows[better]] = found.value[better]

    def _allocate(self, size: int) -> None:
        self._size = size
        self._scratch = Scratch.empty(self._trees, self._cuts, size)
        self._choices = Choices.empty(self._trees, self._cuts, size)

    def _branch(self, tasks: Tasks, steps: int) -> Solutions:
        found = _unsolved(tasks)
        steps = steps if self._case.seconds_left > 0 else min(steps, 1)
        while True:
            if self._case.region.max_changes is None:
                fits = solve_all(self._trees, self._cuts, tasks, steps, self._scratch, found)
            else:
                fits = solve_limited(
                    self._trees, self._cuts, tasks, steps, self._scratch, found, self._changes, self._choices
                )
            if fits:
                return found
            self._allocate(2 * self._size)

    def _program(self, tasks: Tasks) -> Solutions:
        found, leaves = _unsolved(tasks), self._scratch.leaves
        for i, start in enumerate(tasks.start):
            constant, count = prune_task(self._trees, self._cuts, tasks, i, leaves)
            seconds = max(self._case.seconds_left, 0.0)
            if solution := solve_program(self._cuts, start, leaves, count, changes=self._changes, seconds=seconds):
                chosen, bound = solution
                reach_leaves(self._cuts, tasks, i, leaves, chosen, found.cells[i])
                found.value[i] = constant + leaves.value[chosen].sum()
                found.bound[i] = constant + bound
        return found


def _unsolved(tasks: Tasks) -> Solutions:
    return Solutions(np.full(len(tasks.floor), -np.inf), np.full(len(tasks.floor), np.inf), tasks.start.copy())
