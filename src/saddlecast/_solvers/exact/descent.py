"""The two outer loops: Newton's method when nothing is attacked, and otherwise the interior-point method."""

from dataclasses import replace

import numpy as np

from saddlecast._core.checks import Array

from .equations import NormalEquations
from .interior import POINTS, InteriorPoint
from .newton import NewtonSystem
from .norm_problem import NormProblem
from .norm_system import NormSystem
from .problem import ConvexProblem, PrimalDualPair, StoppingRule

_SEPARATED_LOSS = 1e-4  # By this loss the direction of a separating classifier has all but settled. Tuned.
_PATIENCE = 20  # Iterations without progress before giving up. Tuned.


def fit_unattacked(problem: NormProblem, stopping: StoppingRule) -> PrimalDualPair:
    """Ordinary least squares or logistic regression."""
    if problem.design.width == 0:
        coefficients = np.zeros(0)
        iterations = 0
    elif problem.loss.quadratic:
        coefficients = _least_squares(problem)
        iterations = 1
    else:
        coefficients, iterations = _newton(problem, stopping)
    if problem.margin(coefficients) > 0:
        return _scale_separator(problem, coefficients, iterations, stopping)
    dual = problem.certificate(problem.slopes(problem.design.scores(coefficients)), coefficients)
    return PrimalDualPair(coefficients, problem.objective(coefficients), dual.slopes, dual.bound, iterations)


def _least_squares(problem: NormProblem) -> Array:
    equations = NormalEquations(problem.design, problem.weights, problem.ridges)
    coefficients = np.zeros(problem.design.width)
    for _ in range(3):  # Iterative refinement regains the digits that forming the normal equations lost.
        slopes = problem.slopes(problem.design.scores(coefficients))
        coefficients -= equations.solve(problem.gradient(slopes, coefficients))
    return coefficients


def _newton(problem: NormProblem, stopping: StoppingRule) -> tuple[Array, int]:
    """The coefficients and the iterations of Newton's method, which stops on the squared Newton decrement."""
    design = problem.design
    coefficients = np.zeros(design.width)
    scores = np.zeros(design.height)
    value = problem.risk(scores)
    iterations = 0
    while iterations < stopping.max_iter:
        iterations += 1
        slopes = problem.slopes(scores)
        gradient = problem.gradient(slopes, coefficients)
        curvature = problem.weights * problem.damped_curvature(slopes)
        step = -NormalEquations(design, curvature, problem.ridges).solve(gradient)
        score_step = design.scores(step)
        decrement = -float(gradient @ step)
        for length in 0.5 ** np.arange(60):  # Armijo's backtracking.
            trial = problem.risk(scores + length * score_step) + problem.penalty(coefficients + length * step)
            if trial <= value * (1 + 1e-14) - length * decrement / 10:
                break
        else:  # No step descends.
            break
        coefficients = coefficients + length * step
        scores = scores + length * score_step
        value = trial
        if decrement <= stopping.target_gap * value or _has_separated(problem, coefficients, value):
            break
    return coefficients, iterations


def fit_attacked(
    problem: ConvexProblem,
    start: Array,
    distance: float,
    stopping: StoppingRule,
    attack: type[NewtonSystem] = NormSystem,
) -> PrimalDualPair:
    """Follow the central path from `start`, whose objective is about `distance` above the optimum."""
    # Starting too near the boundary costs more than starting too far.
    point = POINTS[type(problem.loss)](problem, attack, start, 2 * distance)
    system = point.system
    best = _Incumbent(problem, start)
    watch = _StallWatch()
    iterations = 0
    while iterations < stopping.max_iter and not watch.has_stalled:
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                point.step()
        except (FloatingPointError, np.linalg.LinAlgError):  # Rounding has put the point on the boundary of a cone.
            break
        iterations += 1
        value = system.objective()
        if _has_separated(problem, system.coefficients, value):
            break
        goal = stopping.target_gap * value  # A certificate costs as much as a step, so it waits until it may succeed.
        if point.gap_estimate <= 3 * max(goal, problem.rounding_error(value, system.coefficients)):
            best.update(point)
            on_target = best.gap <= 3 * stopping.target_gap
            cannot_improve = point.gap_estimate < goal / 100
            if on_target or (best.gap <= stopping.tol and cannot_improve):
                break
        watch.record(value, point.gap_estimate)
    if problem.margin(system.coefficients) > 0:
        return _scale_separator(problem, system.coefficients, iterations, stopping)
    if best.gap > stopping.tol and iterations > 0:
        best.update(point)
    solution = best.sparse if best.gap <= stopping.tol else best.lowest
    return replace(solution, iterations=iterations)


class _StallWatch:
    """Counts the iterations in which neither the objective nor the complementarity has fallen."""

    def __init__(self) -> None:
        self._idle = 0
        self._lowest_value = np.inf
        self._lowest_gap = np.inf

    @property
    def has_stalled(self) -> bool:
        return self._idle >= _PATIENCE

    def record(self, value: float, gap_estimate: float) -> None:
        rounding = 1e-15 * value
        if value < self._lowest_value * (1 - 1e-13) or rounding < gap_estimate < self._lowest_gap / 1.1:
            self._idle = 0
        elif gap_estimate < rounding:  # The path has ended, so there is little to wait for.
            self._idle += 4
        else:
            self._idle += 1
        self._lowest_value = min(self._lowest_value, value)
        self._lowest_gap = min(self._lowest_gap, gap_estimate)


class _Incumbent:
    """The best dual point so far, paired with the lowest primal point and with the lowest that has its zeros exact."""

    def __init__(self, problem: ConvexProblem, start: Array) -> None:
        self._problem = problem
        self.lowest = problem.uncertified(start, iterations=0)
        self.sparse = self.lowest
        self.gap = 1.0  # That of `sparse`.

    def update(self, point: InteriorPoint) -> None:
        problem = self._problem
        guess = point.system.sparse_guess()
        self.sparse = problem.better_primal(self.sparse, guess)
        self.lowest = problem.better_primal(self.lowest, point.system.coefficients)
        self.lowest = problem.better_primal(self.lowest, guess)
        for dual in point.system.certificates(point.slopes, point.reach_slopes, self.lowest.coefficients):
            self.lowest = problem.better_dual(self.lowest, dual)
            if self.lowest.objective - self.lowest.bound <= 2 * point.gap_estimate:
                break
        self.sparse = replace(self.sparse, slopes=self.lowest.slopes, bound=self.lowest.bound)
        self.gap = problem.gap(self.sparse)


def _has_separated(problem: ConvexProblem, coefficients: Array, value: float) -> bool:
    return value < _SEPARATED_LOSS and problem.margin(coefficients) > 0


def _scale_separator(
    problem: ConvexProblem, coefficients: Array, iterations: int, stopping: StoppingRule
) -> PrimalDualPair:
    """Scale up a classifier that withstands every attack until its loss is negligible, as the infimum is 0."""
    wanted = min(stopping.tol / 10, _SEPARATED_LOSS)
    value = problem.objective(coefficients)
    while value > wanted:
        growth = max(np.log(value / wanted), 0.1) / max(-np.log(value), 1.0)  # The loss falls about exponentially.
        coefficients = coefficients * (1 + growth)
        value = problem.objective(coefficients)
    if stopping.separator_margin is not None:
        coefficients = coefficients * min(stopping.separator_margin / problem.margin(coefficients), 1)
    return replace(problem.uncertified(coefficients, iterations=iterations), separable=True)
