"""The two outer loops: Newton's method when nothing is attacked, and otherwise the interior-point method."""

from dataclasses import replace

import numpy as np

from saddlecast._core.checks import Array

from .equations import NormalEquations
from .interior import POINTS, InteriorPoint
from .norm_problem import NormProblem
from .problem import PrimalDualPair, Problem, StoppingRule

_SEPARATED_LOSS = 1e-4  # By this loss the direction of a separating classifier has all but settled. Tuned.
_PATIENCE = 20  # Iterations without progress before giving up. Tuned.


def fit_unattacked(problem: NormProblem, stopping: StoppingRule) -> PrimalDualPair:
    """Ordinary least squares or logistic regression."""
    design, weights = problem.design, problem.weights
    coefficients, iterations = np.zeros(design.width), 0
    if design.width > 0 and problem.loss.quadratic:
        equations, iterations = NormalEquations(design, weights, problem.ridges), 1
        for _ in range(3):  # Iterative refinement regains the digits that forming the normal equations lost.
            coefficients -= equations.solve(problem.gradient(problem.slopes(design.scores(coefficients)), coefficients))
    elif design.width > 0:
        coefficients, iterations = _newton(problem, stopping)
    if problem.margin(coefficients) > 0:
        return _scale_separator(problem, coefficients, iterations, stopping)
    slopes, bound = problem.certificate(problem.slopes(design.scores(coefficients)), coefficients)
    return PrimalDualPair(coefficients, problem.objective(coefficients), slopes, bound, iterations)


def _newton(problem: NormProblem, stopping: StoppingRule) -> tuple[Array, int]:
    """Newton's method with Armijo backtracking. It stops on the squared Newton decrement."""
    design, weights = problem.design, problem.weights
    coefficients, scores = np.zeros(design.width), np.zeros(design.height)
    value, iterations = problem.risk(scores), 0
    while iterations < stopping.max_iter:
        iterations += 1
        slopes = problem.slopes(scores)
        gradient = problem.gradient(slopes, coefficients)
        step = -NormalEquations(design, weights * problem.damped_curvature(slopes), problem.ridges).solve(gradient)
        moves, decrement = design.scores(step), -float(gradient @ step)
        for length in 0.5 ** np.arange(60):
            trial = problem.risk(scores + length * moves) + problem.penalty(coefficients + length * step)
            if trial <= value * (1 + 1e-14) - length * decrement / 10:
                break
        else:
            break
        coefficients, scores, value = coefficients + length * step, scores + length * moves, trial
        if decrement <= stopping.target_gap * value:
            break
        if value < _SEPARATED_LOSS and problem.margin(coefficients) > 0:
            break
    return coefficients, iterations


def fit_attacked(problem: Problem, start: Array, distance: float, stopping: StoppingRule) -> PrimalDualPair:
    """Follow the central path from `start`, whose objective is about `distance` above the optimum."""
    # Starting too near the boundary costs more than starting too far.
    point = POINTS[type(problem.loss)](problem, start, 2 * distance)
    system, best = point.system, _Incumbent(problem, start)
    iterations, stalled, lowest, nearest = 0, 0, np.inf, np.inf
    while iterations < stopping.max_iter and stalled < _PATIENCE:
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                point.step()
        except (FloatingPointError, np.linalg.LinAlgError):  # Rounding has put the point on the boundary of a cone.
            break
        iterations += 1
        value = system.objective()
        if value < _SEPARATED_LOSS and problem.margin(system.coefficients) > 0:
            break
        goal = stopping.target_gap * value  # A certificate costs as much as a step, so it waits until it may succeed.
        if point.gap_estimate <= 3 * max(goal, problem.rounding_error(value, system.coefficients)):
            best.update(point)
            if best.gap <= 3 * stopping.target_gap or (best.gap <= stopping.tol and point.gap_estimate < goal / 100):
                break
        progress = value < lowest * (1 - 1e-13) or 1e-15 * value < point.gap_estimate < nearest / 1.1
        stalled = 0 if progress else stalled + (4 if point.gap_estimate < 1e-15 * value else 1)
        lowest, nearest = min(lowest, value), min(nearest, point.gap_estimate)
    if problem.margin(system.coefficients) > 0:
        return _scale_separator(problem, system.coefficients, iterations, stopping)
    if best.gap > stopping.tol and iterations > 0:
        best.update(point)
    return replace(best.sparse if best.gap <= stopping.tol else best.lowest, iterations=iterations)


class _Incumbent:
    """The best dual point so far, paired with the lowest primal point and with the lowest that has its zeros exact."""

    def __init__(self, problem: Problem, start: Array) -> None:
        self._problem = problem
        self.lowest = PrimalDualPair(start, problem.objective(start), np.zeros(problem.design.height), 0.0, 0)
        self.sparse, self.gap = self.lowest, 1.0

    def update(self, point: InteriorPoint) -> None:
        problem, system, guess = self._problem, point.system, point.system.sparse_guess()
        self.sparse = problem.improve(self.sparse, coefficients=guess)
        self.lowest = problem.improve(self.lowest, coefficients=system.coefficients)
        self.lowest = problem.improve(self.lowest, coefficients=guess)
        for certificate in system.certificates(point.slopes, point.reach_slopes, self.lowest.coefficients):
            self.lowest = problem.improve(self.lowest, certificate=certificate)
            if self.lowest.objective - self.lowest.bound <= 2 * point.gap_estimate:
                break
        self.sparse = replace(self.sparse, slopes=self.lowest.slopes, bound=self.lowest.bound)
        self.gap = problem.gap(self.sparse)


def _scale_separator(problem: Problem, coefficients: Array, iterations: int, stopping: StoppingRule) -> PrimalDualPair:
    """Scale up a classifier that withstands every attack until its loss is negligible, as the infimum is 0."""
    wanted = min(stopping.tol / 10, _SEPARATED_LOSS)
    while (value := problem.objective(coefficients)) > wanted:
        coefficients = coefficients * (1 + max(np.log(value / wanted), 0.1) / max(-np.log(value), 1.0))
    if stopping.separator_margin is not None:
        coefficients = coefficients * min(stopping.separator_margin / problem.margin(coefficients), 1)
        value = problem.objective(coefficients)
    return PrimalDualPair(coefficients, value, np.zeros(problem.design.height), 0.0, iterations, separable=True)
