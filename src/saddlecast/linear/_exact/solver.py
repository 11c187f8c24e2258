"""The exact solver's front: it tidies a problem once, and then solves it at any radius."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._checks import Array, require_memory
from .._norms import attack_norm
from .descent import fit_attacked, fit_unattacked
from .design import Design, Mask
from .equations import dependencies
from .losses import Loss, Squared
from .problem import Limits, Problem, Solution
from .reductions import Rotation, fit_working_set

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
        whole, narrow = replace(self.problem, radius=radius), replace(self._narrow.problem, radius=radius)
        found = self._baseline
        if not found.separable and narrow.attacked.any():
            found = replace(found, bound=narrow.bound(found.slopes, found.coefficients))
            settled = narrow.gap(found) <= self._limits.tol
            if not (settled and radius >= self.threshold):
                found = self._previous = self._search(narrow)
        if narrow.design is whole.design:
            return found
        coefficients = self._narrow.restore(found.coefficients)
        bound = whole.bound(found.slopes, coefficients)
        return replace(found, coefficients=coefficients, objective=whole.objective(coefficients), bound=bound)

    @cached_property
    def threshold(self) -> float:
        """The least radius at which every attacked coefficient is zero: ‖Xᵀu‖/‖u‖₁ for the slopes u at that fit."""
        problem, baseline = self._narrow.problem, self._baseline
        if not problem.attacked.any() or baseline.separable or problem.gap(replace(baseline, bound=0.0)) == 0:
            return 0.0
        slopes = problem.loss.weights * baseline.slopes
        return attack_norm(problem.design.correlate(slopes)[problem.attacked], problem.norm) / np.abs(slopes).sum()

    @cached_property
    def _narrow(self) -> "_Narrowed":
        return _Narrowed(self.problem)

    @cached_property
    def _baseline(self) -> Solution:
        """The best fit by the free columns alone."""
        problem = self._narrow.problem
        found = fit_unattacked(problem.select(~problem.attacked), self._limits)
        coefficients = np.zeros(problem.design.width)
        coefficients[~problem.attacked] = found.coefficients
        return replace(found, coefficients=coefficients, iterations=max(found.iterations, 1))

    def _search(self, problem: Problem) -> Solution:
        method = self._descend
        previous = self._previous
        if previous is not None and not previous.separable:
            value = problem.objective(previous.coefficients)
            distance = max(abs(value - previous.objective), self._limits.tol * value)
            found = method(problem, previous, distance)
            if found.separable or problem.gap(found) <= self._limits.tol:
                return found
        found = method(problem, self._baseline, self._baseline.objective)
        modest = 1e-5 * self.threshold
        if problem.gap(found) > self._limits.tol and problem.radius < modest and isinstance(problem.loss, Squared):
            # A fit that interpolates is the same at every smaller radius, and a larger one keeps more digits of its dual.
            other = method(replace(problem, radius=modest), self._baseline, self._baseline.objective)
            found = problem.improve(found, coefficients=other.coefficients, slopes=other.slopes)
        return found

    def _descend(self, problem: Problem, start: Solution, distance: float) -> Solution:
        if problem.norm == "linf" and problem.attacked.sum() > _WORKING_SET_FROM:
            return fit_working_set(problem, start, distance, self._limits)
        return fit_attacked(problem, start.coefficients, distance, self._limits)




class _Narrowed:
    """An equivalent problem without the directions that change no score and that the attack does not tell apart."""

    def __init__(self, problem: Problem) -> None:
        design = problem.design
        block = problem.attacked.copy() if problem.attacked.any() else np.arange(design.width) < design.table.shape[1]
        self._rotation = None
        if problem.norm == "l2" and Rotation.suits(design, block):
            require_memory("Rotating this table", 24.0 * design.height * design.width, "Use fewer rows or columns.")
            self._rotation = Rotation(problem, block)
            problem = self._rotation.problem
        self._free = ~problem.attacked
        redundant, self._nulls = dependencies(problem.design.select(self._free), problem.loss.weights)
        self._keep = problem.attacked.copy()
        self._keep[self._free] = ~redundant
        self.problem = problem.select(self._keep)
        self._intercept = design.intercept

    def restore(self, narrow: Array) -> Array:
        """Coefficients for the original problem. Where the free ones are not unique, those of least norm."""
        coefficients = np.zeros(len(self._keep))
        coefficients[self._keep] = narrow
        if self._nulls.size:
            counted = slice(-1 if self._intercept else None)
            excess = np.linalg.lstsq(self._nulls[counted], coefficients[self._free][counted])[0]
            coefficients[self._free] -= self._nulls @ excess
        return coefficients if self._rotation is None else self._rotation.back(coefficients)
