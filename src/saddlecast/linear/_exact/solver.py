"""The exact solver's front: it tidies a problem once, and then solves it at any radius."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .._norms import attack_norm
from .descent import fit_attacked, fit_unattacked
from .design import Design, Mask
from .equations import FACTOR_WIDTH
from .losses import Loss, Squared
from .problem import Limits, Problem, Solution
from .reductions import Rotation, Selection, rotate
from .working_set import fit_working_set

_WORKING_SET_FROM = 300  # Attacked columns. With fewer, one solve with all of them is quicker.


class Solver:
    """Solves one table's problem at one radius after another, each time starting from the solution before."""

    def __init__(self, design: Design, loss: Loss, attacked: Mask, norm: str, limits: Limits) -> None:
        self.problem = Problem(design, loss, attacked, norm, radius=0.0)
        self._limits = limits
        self._previous: Solution | None = None

    def solve(self, radius: float) -> Solution:
        if radius == 0:
            free = np.zeros_like(self.problem.attacked)
            return Solver(self.problem.design, self.problem.loss, free, "l2", self._limits).solve(1.0)
        narrow, found = replace(self._narrow, radius=radius), self._baseline
        if not found.separable and narrow.attacked.any():
            found = replace(found, bound=narrow.bound(found.slopes, found.coefficients))
            settled = narrow.gap(found) <= self._limits.tol
            if not (settled and radius >= self.threshold):
                self._previous = self._search(narrow)
                found = narrow.improve(self._previous, coefficients=found.coefficients)  # If rounding defeated it.
        coefficients = found.coefficients
        if self._rotation is not None:  # The certificate is checked afresh against the columns themselves.
            coefficients = self._rotation.back(coefficients)
            unrotated = replace(self._tidy[-1].problem, radius=radius)
            found = replace(found, bound=unrotated.bound(found.slopes, coefficients))
        for reduction in reversed(self._tidy):
            coefficients = reduction.back(coefficients)
        return replace(found, coefficients=coefficients)

    @cached_property
    def threshold(self) -> float:
        """The least radius at which every attacked coefficient is zero: ‖Xᵀu‖/‖u‖₁ for the slopes u at that fit."""
        problem, baseline = self._narrow, self._baseline
        if not problem.attacked.any() or baseline.separable or problem.gap(replace(baseline, bound=0.0)) == 0:
            return 0.0
        pull = attack_norm(problem.products(baseline.slopes)[0][problem.attacked], problem.norm)
        return pull / float(problem.loss.weights @ np.abs(baseline.slopes)) if pull else 0.0

    @cached_property
    def _tidy(self) -> list[Rotation | Selection]:
        """The reductions that leave the free columns independent of each other."""
        problem = self.problem
        free = ~problem.attacked & (np.arange(problem.design.width) < problem.design.columns)
        # A selection keeps equal rows equal to the last digit, so it is preferred where it is affordable.
        rotation = rotate(problem, free) if free.sum() > FACTOR_WIDTH or not problem.attacked.any() else None
        return [Selection(problem)] if rotation is None else [rotation, Selection(rotation.problem)]

    @cached_property
    def _rotation(self) -> Rotation | None:
        problem = self._tidy[-1].problem
        return rotate(problem, problem.attacked) if problem.norm == "l2" else None

    @property
    def _narrow(self) -> Problem:
        return (self._rotation or self._tidy[-1]).problem

    @cached_property
    def _baseline(self) -> Solution:
        """The best fit by the free columns alone."""
        problem = self._narrow
        found = fit_unattacked(problem.select(~problem.attacked), self._limits)
        coefficients = np.zeros(problem.design.width)
        coefficients[~problem.attacked] = found.coefficients
        return replace(found, coefficients=coefficients, iterations=max(found.iterations, 1))

    def _search(self, problem: Problem) -> Solution:
        previous = self._previous
        if previous is not None and not previous.separable:
            value = problem.objective(previous.coefficients)
            distance = max(abs(value - previous.objective), self._limits.tol * value)
            found = self._descend(problem, previous, distance)
            if found.separable or problem.gap(found) <= self._limits.tol:
                return found
        found = self._descend(problem, self._baseline, self._baseline.objective)
        modest = 1e-5 * self.threshold
        if problem.gap(found) > self._limits.tol and problem.radius < modest and isinstance(problem.loss, Squared):
            # A fit that interpolates is the same at all small radii, and a larger one keeps more digits of its dual.
            other = self._descend(replace(problem, radius=modest), self._baseline, self._baseline.objective)
            found = problem.improve(found, coefficients=other.coefficients, slopes=other.slopes)
        return found

    def _descend(self, problem: Problem, start: Solution, distance: float) -> Solution:
        if problem.norm == "linf" and problem.attacked.sum() > _WORKING_SET_FROM:
            return fit_working_set(problem, start, distance, self._limits)
        return fit_attacked(problem, start.coefficients, distance, self._limits)
