"""The two loops that run to a certificate: Newton's method when nothing is attacked, and else the interior point."""

import numpy as np

from ..._checks import Array
from .equations import NormalEquations
from .interior import LogisticIterate, SquaredIterate
from .losses import Logistic, Squared
from .problem import Limits, Problem, Solution
from .rows import LogisticRows

_SEPARATED_LOSS = 1e-4  # By this loss the direction of a separating classifier has all but settled.
_PATIENCE = 8  # Iterations without progress before giving up.


def fit_unattacked(problem: Problem, limits: Limits) -> Solution:
    """Ordinary least squares or logistic regression."""
    design, loss = problem.design, problem.loss
    coefficients, iterations = np.zeros(design.width), 0
    if design.width > 0 and isinstance(loss, Squared):
        equations, iterations = NormalEquations(design, loss.weights), 1
        for _ in range(3):  # Each pass regains digits that forming the normal equations lost.
            coefficients -= equations.solve(design.correlate(loss.weights * loss.slopes(design.scores(coefficients))))
    elif design.width > 0 and isinstance(loss, Logistic):
        coefficients, iterations = _newton(problem, loss, limits)
    if problem.margin(coefficients) > 0:
        return _separating(problem, coefficients, iterations, limits)
    slopes = loss.slopes(design.scores(coefficients))
    bound = problem.bound(slopes, coefficients)
    return Solution(coefficients, problem.objective(coefficients), slopes, bound, iterations)


def _newton(problem: Problem, loss: Logistic, limits: Limits) -> tuple[Array, int]:
    design = problem.design
    coefficients, scores = np.zeros(design.width), np.zeros(design.height)
    value = loss.value(scores, 0.0)
    iterations = 0
    while iterations < limits.max_iter:
        iterations += 1
        rows = LogisticRows(loss, scores, 0.0)
        gradient = design.correlate(loss.weights * rows.slopes)
        step = -NormalEquations(design, loss.weights * rows.curvature).solve(gradient)
        moves, decrement, length = design.scores(step), -float(gradient @ step), 1.0
        ceiling = value * (1 + 1e-14)
        while (value := loss.value(scores + length * moves, 0.0)) > ceiling - length * decrement / 10 and length > 1e-9:
            length /= 2
        coefficients, scores = coefficients + length * step, scores + length * moves
        if decrement <= limits.aim * value or length <= 1e-9:
            break
        if value < _SEPARATED_LOSS and problem.margin(coefficients) > 0:
            break
    return coefficients, iterations


def fit_attacked(problem: Problem, start: Array, distance: float, limits: Limits) -> Solution:
    """Follow the central path from `start`, whose objective is about `distance` above the optimum."""
    kind = SquaredIterate if isinstance(problem.loss, Squared) else LogisticIterate
    point = kind(problem, start, distance)
    best = _Best(problem, start)
    iterations, idle, lowest, nearest = 0, 0, np.inf, np.inf
    while iterations < limits.max_iter and idle < _PATIENCE:
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                point.step()
        except (FloatingPointError, np.linalg.LinAlgError):  # Rounding has put the point on the edge of a cone.
            break
        iterations += 1
        value = problem.loss.value(point.scores, problem.reach(point.coefficients))
        if value < _SEPARATED_LOSS and problem.margin(point.coefficients) > 0:
            break
        progress = value < lowest * (1 - limits.aim) or 1e-15 * value < point.remaining < nearest / 1.1
        idle, lowest, nearest = 0 if progress else idle + 1, min(lowest, value), min(nearest, point.remaining)
        if point.remaining <= max(limits.aim * value, problem.loss.resolution(value)) * 3:
            best.offer(point)
            if best.gap() <= 3 * limits.aim or (best.gap() <= limits.tol and idle > 0):
                break
    if problem.margin(point.coefficients) > 0:
        return _separating(problem, point.coefficients, iterations, limits)
    if best.gap() > limits.tol and iterations > 0:
        best.offer(point)
    return best.solution(iterations, limits)


class _Best:
    """The best primal and dual points so far. A guess with exact zeros is preferred while it can be certified."""

    def __init__(self, problem: Problem, start: Array) -> None:
        self._problem = problem
        self._any = self._sparse = start, np.inf
        self._slopes, self._bound = np.zeros(problem.design.height), 0.0

    def offer(self, point: SquaredIterate | LogisticIterate) -> None:
        problem = self._problem
        guess = point.sparse_guess()
        candidate = guess, problem.objective(guess)
        self._sparse = min(self._sparse, candidate, key=_objective)
        self._any = min(
            self._any, candidate, (point.coefficients, problem.objective(point.coefficients)), key=_objective
        )
        bound = problem.bound(point.rows.slopes, point.coefficients)
        if bound >= self._bound:
            self._slopes, self._bound = point.rows.slopes, bound

    def gap(self) -> float:
        return self._problem.gap(self._sparse[1], self._bound) if self._sparse[1] < np.inf else 1.0

    def solution(self, iterations: int, limits: Limits) -> Solution:
        coefficients = (self._sparse if self.gap() <= limits.tol else self._any)[0]
        return Solution(coefficients, self._problem.objective(coefficients), self._slopes, self._bound, iterations)


def _objective(candidate: tuple[Array, float]) -> float:
    return candidate[1]


def _separating(problem: Problem, coefficients: Array, iterations: int, limits: Limits) -> Solution:
    """Stretch a classifier that withstands every attack until its loss is negligible, as the infimum is 0."""
    wanted = limits.aim / 10
    while (value := problem.objective(coefficients)) > wanted:
        coefficients = coefficients * (1 + max(np.log(value / wanted), 0.1) / max(-np.log(value), 1.0))
    return Solution(coefficients, value, np.zeros(problem.design.height), 0.0, iterations, separable=True)
