"""The loop around the solvers: it chooses one, certifies its iterates, and keeps the best model and the best bound."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.sparse.csgraph import connected_components

from .certificate import bound_by_flow, bound_by_newton
from .hessian import affordable, work
from .multipliers import multiplier_iterates
from .newton import newton_iterates
from .problem import SEPARATED_LOSS, Iterate, StandardForm

# All are tuned.
_CHEAP_WORK = 3e8  # Newton's method goes first if a step takes no more operations than this.
_NEWTON_PASSES = 400  # The passes that are kept back for Newton's method.
_PATIENCE = 300  # The fewest passes before it takes over.


class Search:
    """Small problems go to Newton's method. Others go to the method of multipliers, and to Newton's if that is slow."""

    def __init__(self, problem: StandardForm, tol: float, max_passes: int) -> None:
        self.problem = problem
        self.tol = tol
        self.max_passes = max_passes
        self.coefficients = np.zeros(problem.shape)
        self.objective = np.inf
        self.bound = 0.0
        self.groups = np.zeros(problem.classes, dtype=np.intp)
        """A group for each class. The model tells groups apart on every attacked row, at a negligible loss."""
        self.separable = False
        """Whether the model is right on every attacked row, so that without a ridge the infimum is 0."""

    @property
    def certified(self) -> bool:
        return self.bound >= (1 - min(self.tol, 0.5)) * self.objective

    def run(self) -> None:
        problem = self.problem
        rows = len(problem.labels)
        variables = problem.classes * problem.shape[1]
        if work(rows, variables) > _CHEAP_WORK:
            budget = self.max_passes
            if (
                affordable(rows, variables) and budget >= 2 * _NEWTON_PASSES
            ):  # Stop at about the cost of Newton's method.
                break_even = int(work(rows, variables) / problem.table.size / 5)
                budget = min(budget - _NEWTON_PASSES, max(_PATIENCE, break_even))
            iterates = multiplier_iterates(problem, self.tol, budget)
            self._follow(iterates, partial(bound_by_flow, problem, tol=self.tol), budget)
            settled = self.certified or self.separable
            if settled or problem.passes >= self.max_passes or not affordable(rows, variables):
                return
        self._follow(newton_iterates(problem, self.tol), partial(bound_by_newton, problem), self.max_passes)

    def _follow(self, iterates: Iterator[tuple[Iterate, bool]], bound: Callable[[Iterate], float], budget: int) -> None:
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

    def _offer(self, point: Iterate) -> None:
        problem = self.problem
        objective, worst = problem.objective(point.coefficients)
        if objective <= self.objective:
            self.coefficients = point.coefficients
            self.objective = objective
            if not problem.ridge.any():
                mistaken = (worst >= 0) & ~np.eye(problem.classes, dtype=bool)
                linked = mistaken | (problem.confusion(point.probabilities) > min(self.tol, 1e-4) * objective)
                self.groups = connected_components(linked, directed=False)[1]
                self.separable = not mistaken.any()

    def _offer_rounded(self, point: Iterate) -> None:
        """The optimum is exactly zero in a group of columns where no pair's attack is at its limit."""
        problem = self.problem
        kept = np.ones(self.problem.shape[1], dtype=bool)
        kept[: problem.attacked] = problem.lengths(point.attack).max(axis=0) > 0.98
        if not kept.all():
            self._offer(point._replace(coefficients=np.where(kept, point.coefficients, 0.0)))
