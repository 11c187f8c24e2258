"""The loop around the solvers: it chooses one, certifies its iterates, and keeps the best model and the best bound."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.sparse.csgraph import connected_components

from .certificate import bound_by_flow, bound_by_newton
from .hessian import affordable, work
from .multipliers import multiplier_iterates
from .newton import newton_iterates
from .problem import SEPARATED_LOSS, Point, Problem

# All are tuned.
_CHEAP_WORK = 3e8  # Newton's method goes first if a step takes no more operations than this.
_NEWTON_PASSES, _PATIENCE = 400, 300  # The passes kept back for Newton's method, and the least before it takes over.


class Search:
    """Small problems go to Newton's method. Others go to the method of multipliers, and to Newton's if that is slow."""

    def __init__(self, problem: Problem, tol: float, max_passes: int) -> None:
        self.problem, self.tol, self.max_passes = problem, tol, max_passes
        self.coefficients, self.objective, self.bound = np.zeros(problem.shape), np.inf, 0.0
        self.groups = np.zeros(problem.classes, dtype=np.intp)
        """A group for each class. The model tells groups apart on every attacked row, at a negligible loss."""
        self.separable = False
        """Whether the model is right on every attacked row, so that without a ridge the infimum is 0."""

    @property
    def certified(self) -> bool:
        return self.bound >= (1 - min(self.tol, 0.5)) * self.objective

    def run(self) -> None:
        problem = self.problem
        size = len(problem.labels), problem.classes * problem.shape[1]
        if work(*size) > _CHEAP_WORK:
            budget = self.max_passes
            if affordable(*size) and budget >= 2 * _NEWTON_PASSES:  # Stop at about the cost of Newton's method.
                budget = min(budget - _NEWTON_PASSES, max(_PATIENCE, int(work(*size) / problem.table.size / 5)))
            iterates = multiplier_iterates(problem, self.tol, budget)
            self._follow(iterates, partial(bound_by_flow, problem, tol=self.tol), budget)
            if self.certified or self.separable or problem.passes >= self.max_passes or not affordable(*size):
                return
        self._follow(newton_iterates(problem, self.tol), partial(bound_by_newton, problem), self.max_passes)

    def _follow(self, iterates: Iterator[tuple[Point, bool]], bound: Callable[[Point], float], budget: int) -> None:
        for point, ready in iterates:
            spent = self.problem.passes >= budget
            if ready or spent:
                self.bound = max(self.bound, bound(point))
                self._offer(point)
                self._offer_rounded(point)
            elif point.value < SEPARATED_LOSS and not self.problem.ridge.any():
                self._offer(point)
            if spent or self.certified or self.separable:
                return

    def _offer(self, point: Point) -> None:
        problem = self.problem
        objective, worst = problem.objective(point.coefficients)
        if objective <= self.objective:
            self.coefficients, self.objective = point.coefficients, objective
            if not problem.ridge.any():
                mistaken = (worst >= 0) & ~np.eye(problem.classes, dtype=bool)
                linked = mistaken | (problem.confusion(point.probabilities) > min(self.tol, 1e-4) * objective)
                self.groups, self.separable = connected_components(linked, directed=False)[1], not mistaken.any()

    def _offer_rounded(self, point: Point) -> None:
        """The optimum is exactly zero in a group of columns where no pair's attack is at its limit."""
        problem, kept = self.problem, np.ones(self.problem.shape[1], dtype=bool)
        kept[: problem.attacked] = problem.lengths(point.attack).max(axis=0) > 0.98
        if not kept.all():
            self._offer(point._replace(coefficients=np.where(kept, point.coefficients, 0.0)))
