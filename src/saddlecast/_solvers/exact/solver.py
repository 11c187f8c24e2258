"""The exact solver's entry point: it presolves a problem once, and then solves it at any radius."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import FACTOR_WIDTH

from .descent import fit_attacked, fit_unattacked
from .multipliers import fit_by_multipliers, suits_multipliers
from .norm_problem import NormProblem
from .problem import PrimalDualPair, StoppingRule
from .reductions import ColumnSelection, RowSpaceRotation, rotate
from .working_set import fit_working_set

_WORKING_SET_FROM = 300  # Attacked columns. With fewer, one solve with all of them is quicker. Tuned.


class ExactSolver:
    """Solves one table's problem at one radius after another, each warm-started from the one before.

    `offsets` holds what has been taken from each column of the design.
    """

    def __init__(self, problem: NormProblem, stopping: StoppingRule, offsets: Array) -> None:
        self.problem = problem
        self.offsets = offsets
        self._stopping = stopping
        self._previous: PrimalDualPair | None = None

    def solve(self, radius: float) -> PrimalDualPair:
        if radius == 0:  # Every column is then free, which needs a presolve of its own.
            unattacked = replace(self.problem, attacked=np.zeros_like(self.problem.attacked))
            return ExactSolver(unattacked, self._stopping, self.offsets).solve(1.0)
        found = self._solve_reduced(replace(self._reduced, radius=radius))
        coefficients = found.coefficients
        if self._rotation is not None:  # The certificate is checked afresh against the columns themselves.
            coefficients = self._rotation.postsolve(coefficients)
            unrotated = replace(self._presolve[-1].problem, radius=radius)
            found = replace(found, bound=unrotated.bound(found.slopes, coefficients))
        for reduction in reversed(self._presolve):
            coefficients = reduction.postsolve(coefficients)
        return replace(found, coefficients=coefficients)

    @cached_property
    def threshold(self) -> float:
        """The least radius at which every attacked coefficient is zero: ‖Xᵀu‖/‖u‖₁ for the slopes u at that fit."""
        problem = self._reduced
        null_model = self._null_model
        if not problem.attacked.any() or null_model.separable:
            return 0.0
        if problem.gap(replace(null_model, bound=0.0)) == 0:  # The free columns alone fit perfectly.
            return 0.0
        products, _ = problem.products(null_model.slopes)
        dual_norm = float(problem.norm(products[problem.attacked]))
        return dual_norm / float(problem.weights @ np.abs(null_model.slopes)) if dual_norm else 0.0

    @cached_property
    def _presolve(self) -> list[RowSpaceRotation | ColumnSelection]:
        """The reductions that leave the free columns independent of each other."""
        problem = self.problem
        free = ~problem.attacked & (np.arange(problem.design.width) < problem.design.columns)
        # A selection keeps equal rows equal to the last digit, so it is preferred where it is affordable.
        if free.sum() > FACTOR_WIDTH or not problem.attacked.any():
            rotation = rotate(problem, free, self.offsets)
            if rotation is not None:
                return [rotation, ColumnSelection(rotation.problem)]
        return [ColumnSelection(problem, self.offsets)]

    @cached_property
    def _rotation(self) -> RowSpaceRotation | None:
        """Of the attacked columns."""
        problem = self._presolve[-1].problem
        return rotate(problem, problem.attacked) if problem.norm.rotation_invariant else None

    @property
    def _reduced(self) -> NormProblem:
        return (self._rotation or self._presolve[-1]).problem

    @cached_property
    def _null_model(self) -> PrimalDualPair:
        """The best fit by the free columns alone."""
        problem = self._reduced
        found = fit_unattacked(problem.select(~problem.attacked), self._stopping)
        coefficients = np.zeros(problem.design.width)
        coefficients[~problem.attacked] = found.coefficients
        return replace(found, coefficients=coefficients, iterations=max(found.iterations, 1))

    def _solve_reduced(self, problem: NormProblem) -> PrimalDualPair:
        null_model = self._null_model
        if null_model.separable or not problem.attacked.any():
            return null_model
        null_model = replace(null_model, bound=problem.bound(null_model.slopes, null_model.coefficients))
        if problem.gap(null_model) <= self._stopping.tol and problem.radius >= self.threshold:
            return null_model
        self._previous = self._solve_with_restarts(problem)
        return problem.better_primal(self._previous, null_model.coefficients)  # In case rounding spoilt the solution.

    def _solve_with_restarts(self, problem: NormProblem) -> PrimalDualPair:
        """Try the quickest way first, and the next whenever one falls short."""
        tol = self._stopping.tol
        if suits_multipliers(problem):
            found = fit_by_multipliers(problem, self._stopping)
            if found is not None:
                return found
        previous = self._previous
        if previous is not None and not previous.separable:
            value = problem.objective(previous.coefficients)
            distance = max(abs(value - previous.objective), tol * value)
            found = self._solve_from(problem, previous, distance)
            if found.separable or problem.gap(found) <= tol:
                return found
        null_model = self._null_model
        found = self._solve_from(problem, null_model, null_model.objective)
        larger_radius = 1e-5 * self.threshold  # Tuned.
        if problem.gap(found) > tol and problem.radius < larger_radius and problem.loss.quadratic:
            # A fit that interpolates is the same at all small radii, and a larger one keeps more digits of its dual.
            other = self._solve_from(replace(problem, radius=larger_radius), null_model, null_model.objective)
            found = problem.better_primal(found, other.coefficients)
            found = problem.better_dual(found, problem.certificate(other.slopes, found.coefficients))
        return found

    def _solve_from(self, problem: NormProblem, start: PrimalDualPair, distance: float) -> PrimalDualPair:
        if problem.norm.sparsifying and problem.attacked.sum() > _WORKING_SET_FROM:
            return fit_working_set(problem, start, distance, self._stopping)
        return fit_attacked(problem, start.coefficients, distance, self._stopping)
