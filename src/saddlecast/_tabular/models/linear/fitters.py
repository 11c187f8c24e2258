"""Exact fits of each score on its own: a regressor's one, or each class against the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._solvers.design.matrix import DesignMatrix, Matrix
from saddlecast._solvers.exact.norm_problem import NormProblem
from saddlecast._solvers.exact.problem import PrimalDualPair, StoppingRule
from saddlecast._solvers.exact.solver import ExactSolver

from .mixed_attack.solver import solve_mixed
from .training import LinearFit, TrainingSet
from .under_threat.solver import solve_under_threat


class ExactFitter:
    """Fits every score of a table exactly. Each call starts from the solutions of the call before."""

    def __init__(self, training: TrainingSet, stopping: StoppingRule) -> None:
        if len(training.targets) > 1:  # Or a separable class's score would dominate the others.
            stopping = replace(stopping, separator_margin=2.0)
        self._training = training
        self._stopping_rule = stopping
        columns = training.table.shape[1]
        table, offsets = training.centred if training.intercept else (training.table, np.zeros(columns))
        self._offsets: Array = offsets
        centre = training.target_offset
        self._unit = 1.0
        if training.labels is None:  # Scaling by a power of two is exact.
            self._unit = float(np.ldexp(1.0, np.frexp(np.abs(training.targets[0] - centre).max())[1]))
        shifts = np.append(offsets, np.zeros(int(training.intercept)))
        self._solvers = [ExactSolver(self._problem(table, y - centre), stopping, shifts) for y in training.targets]
        self._given = [self._problem(training.table, y) for y in training.targets]

    def _problem(self, table: Matrix, targets: Array) -> NormProblem:
        training = self._training
        design = DesignMatrix(table, training.intercept)
        attacked = np.append(training.attacked, False)[: design.width]
        targets = targets / self._unit
        return NormProblem(design, training.loss, targets, training.shares, training.ridge, attacked, training.norm)

    @property
    def largest_radius(self) -> float:
        """The least radius at which every attacked coefficient is zero. A threat may have none, and gets 2."""
        if self._training.threat is not None:
            return 2.0
        return max(solver.threshold for solver in self._solvers)

    def fit(self, radius: float) -> LinearFit:
        solutions, gaps = zip(*(self._solve(score, radius) for score in range(len(self._solvers))), strict=True)
        objectives = np.array([solution.objective for solution in solutions])
        gap = float(objectives @ gaps / objectives.sum()) if objectives.any() else 0.0

        found = self._unit * np.array([solution.coefficients for solution in solutions])
        coefficients = found[:, : len(self._offsets)].copy()
        intercepts = found[:, -1].copy() if self._training.intercept else np.zeros(len(found))
        objective = float(objectives.sum()) * self._unit * self._unit
        iterations = max(solution.iterations for solution in solutions)
        status, message = self._status(solutions, gaps, gap, radius)
        return LinearFit(self._training, coefficients, intercepts, radius, objective, gap, iterations, status, message)

    def _solve(self, score: int, radius: float) -> tuple[PrimalDualPair, float]:
        """One score's solution for the table as it was given, and its gap."""
        training = self._training
        solver = self._solvers[score]
        if training.threat is not None and training.threat.max_changes is not None and radius > 0:
            mixed = solve_mixed(solver, training, radius, self._stopping_rule, multinomial=False)
            coefficients = self._unshift(mixed.coefficients[0])
            found = PrimalDualPair(
                coefficients, mixed.objective, np.empty(0), mixed.bound, mixed.rounds, mixed.separable
            )
            return found, mixed.gap
        if training.threat is not None:
            found, gap = solve_under_threat(
                solver, training.table, training.threat, training.attacking, radius, self._stopping_rule
            )
            return replace(found, coefficients=self._unshift(found.coefficients)), gap
        found = solver.solve(radius)
        given = replace(self._given[score], radius=radius)
        coefficients = self._unshift(found.coefficients)
        found = replace(found, coefficients=coefficients, objective=given.objective(coefficients))
        return found, given.gap(found)

    def _unshift(self, shifted: Array) -> Array:
        coefficients = shifted.copy()
        if self._training.intercept:
            coefficients[-1] += self._training.target_offset / self._unit - coefficients[:-1] @ self._offsets
        return coefficients

    def _status(
        self, solutions: Sequence[PrimalDualPair], gaps: Sequence[float], gap: float, radius: float
    ) -> tuple[Status, str]:
        bounded = [(g, s.iterations) for g, s in zip(gaps, solutions, strict=True) if not s.separable]
        worst, iterations = max(bounded, default=(0.0, 0))
        status, message = self._certified(gap, worst, iterations, radius)
        if not status.success:
            return status, message
        labels = self._training.labels or ()
        separable = [repr(label) for label, solution in zip(labels, solutions, strict=False) if solution.separable]
        if separable:
            which = f"Class {separable[0]} is" if len(separable) == 1 else f"Classes {', '.join(separable)} are each"
            subject = f"{which} separable from the rest" if len(solutions) > 1 else "The classes are separable"
            return Status.UNBOUNDED, (
                f"{subject} even under an attack of radius {radius:.4g}, so the loss has no minimiser. The model "
                "returned separates them, but its probabilities are arbitrary. A ridge or a larger radius gives a "
                "finite optimum."
            )
        return status, message

    def _certified(self, gap: float, worst: float, iterations: int, radius: float) -> tuple[Status, str]:
        """The outcome of a fit with this gap, whose worst score took these iterations to reach its own."""
        tol = self._stopping_rule.tol
        max_iter = self._stopping_rule.max_iter
        if worst <= tol:
            return Status.CONVERGED, f"The objective is within a relative {gap:.1e} of the optimum, by its duality gap."
        reached = f"The fit at radius {radius:.4g} is certified only to a relative duality gap of {worst:.1e}"
        if iterations >= max_iter:
            return Status.EXHAUSTED, f"{reached} after max_iter={max_iter} iterations. Raise max_iter, or tol."
        return Status.STALLED, (
            f"{reached}, above tol={tol:g}: rounding errors stopped its progress. "
            "Standardise the columns, drop any that nearly repeat others, or raise the radius, ridge or tol."
        )
