"""Constrained problems with optima from `linprog`, from CVXPY, or from Hock and Schittkowski's collection."""

from dataclasses import dataclass, replace
from functools import cache

import cvxpy as cp
import numpy as np
from minimax.problems import Problem
from numpy import array, inf
from scipy.optimize import NonlinearConstraint, linprog, minimize

from saddlecast.minimax import minimize_max


@dataclass(frozen=True)
class Constrained:
    """A `Problem` with limits (g, lower, upper), and perhaps a box of shape (2, variables)."""

    problem: Problem
    limits: list
    box: np.ndarray | None = None

    def scaled(self, functions=1.0, constraints=1.0, units=1.0):
        limits = [
            (lambda x, g=g: constraints * g(x / units), constraints * np.array(low), constraints * np.array(high))
            for g, low, high in self.limits
        ]
        box = None if self.box is None else self.box * units
        return Constrained(self.problem.times(functions).in_units(units), limits, box)

    def shifted(self, origin):
        """The same problem in the variables x + origin."""
        limits = [(lambda x, g=g: g(x - origin), low, high) for g, low, high in self.limits]
        box = None if self.box is None else self.box + origin
        return Constrained(self.problem.shifted(origin), limits, box)

    def run(self, path, **options):
        problem, exact = self.problem, path != "differences"
        constraints = [
            NonlinearConstraint(g, low, high, jac=replace(problem, fun=g).jac if exact else "2-point")
            for g, low, high in self.limits
        ]
        options |= {path: getattr(problem, path)} if exact else {}
        bounds = None if self.box is None else self.box.T
        return minimize_max(problem.fun, problem.start, bounds=bounds, constraints=constraints, **options)

    def violation(self, x):
        return max(np.maximum(low - g(x), g(x) - high).max(initial=0) for g, low, high in self.limits)


CONSTRAINED = {}


def register(build):
    CONSTRAINED[build.__name__] = cache(build)
    return build


def chebyshev(basis, target, *limits):
    """min max |basis·x − target| with linear limits (A, lower, upper), from zero."""
    rows, offsets = np.vstack([basis, -basis]), np.append(target, -target)
    upper, sides = [np.c_[rows, -np.ones(len(rows))]], [offsets]
    for matrix, low, high in limits:
        for sign, side in ((1, high), (-1, low)):
            if np.isfinite(side).all():
                upper.append(np.c_[sign * matrix, np.zeros(len(matrix))])
                sides.append(sign * np.broadcast_to(side, len(matrix)))
    size, tight = basis.shape[1], {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    program = linprog(np.eye(size + 1)[-1], np.vstack(upper), np.concatenate(sides), bounds=(None, None), options=tight)
    problem = Problem(lambda x: rows @ x - offsets, np.zeros(size), program.fun)
    return Constrained(problem, [(matrix.__matmul__, low, high) for matrix, low, high in limits])


def convex_optimum(functions, constraints):
    program = cp.Problem(cp.Minimize(cp.max(functions)), constraints)
    return program.solve(solver="CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)


def cosines(low, high, points, taps=10):
    return np.cos(np.pi * np.linspace(low, high, points)[:, None] * np.arange(taps))


@register
def low_pass_filter():
    return chebyshev(cosines(0, 0.3, 30), np.ones(30), (cosines(0.45, 1, 50), -0.01, 0.01))


@register
def band_pass_filter_with_a_null():
    stop = np.vstack([cosines(0, 0.2, 20, 12), cosines(0.75, 1, 25, 12)])
    return chebyshev(cosines(0.35, 0.6, 25, 12), np.ones(25), (stop, -0.02, 0.02), (cosines(0.1, 0.1, 1, 12), 0, 0))


GRID = np.linspace(-1, 1, 41)
POLYNOMIALS = np.polynomial.chebyshev.chebvander(GRID, 5)


@register
def fit_through_the_ends():
    ends = np.abs(GRID[[0, -1]] - 0.2)
    return chebyshev(POLYNOMIALS, np.abs(GRID - 0.2), (POLYNOMIALS[[0, -1]], ends, ends))


@register
def monotone_fit():
    return chebyshev(POLYNOMIALS, np.tanh(5 * GRID - 1), (np.diff(POLYNOMIALS, axis=0), 0, inf))


@register
def fit_with_small_coefficients():
    x, target = cp.Variable(6), np.exp(2 * GRID)
    optimum = convex_optimum(cp.abs(POLYNOMIALS @ x - target), [cp.norm(x) <= 3])
    problem = Problem(lambda x: np.outer([1, -1], POLYNOMIALS @ x - target).ravel(), np.zeros(6), optimum)
    return Constrained(problem, [(lambda x: array([x @ x]), -inf, 9)])


@register
def worst_case_portfolio():
    rng, x = np.random.default_rng(0), cp.Variable(8)
    means = np.linspace(0.02, 0.12, 8)
    returns = means + rng.normal(size=(40, 8)) * np.linspace(0.05, 0.3, 8)
    risk = (returns - returns.mean(axis=0)) / np.sqrt(40)
    optimum = convex_optimum(-returns @ x, [cp.sum(x) == 1, x >= 0, means @ x >= 0.07, cp.norm(risk @ x) <= 0.075])
    limits = [(lambda x: array([x.sum(), means @ x, ((risk @ x) ** 2).sum()]), [1, 0.07, -inf], [1, inf, 0.075**2])]
    return Constrained(Problem(lambda x: -returns @ x, np.zeros(8), optimum), limits, np.outer([0, inf], np.ones(8)))


@register
def enclosing_ball_on_a_plane():
    points, x = np.random.default_rng(1).normal(size=(15, 4)), cp.Variable(4)
    distances = cp.hstack([cp.norm(x - point) for point in points])
    optimum = convex_optimum(distances, [cp.sum(x) == 2, cp.norm(x - 1) <= 1.1]) ** 2
    limits = [(lambda x: x.sum(keepdims=True), 2, 2), (lambda x: array([(x - 1) @ (x - 1)]), -inf, 1.21)]
    return Constrained(Problem(lambda x: ((points - x) ** 2).sum(axis=1), np.full(4, -5.0), optimum), limits)


def published(start, optimum, *, equalities=0, box=None):
    """Register a function that gives the objective, then so many values that must be 0, then those that must be ≥ 0."""

    def add(function):
        size = len(function(*start)) - 1
        problem = Problem(lambda x: array(function(*x)[:1]), array(start, dtype=float), optimum)
        limits = [(lambda x: array(function(*x)[1:]), 0, np.where(np.arange(size) < equalities, 0, inf))]
        bounds = None if box is None else array([np.broadcast_to(side, len(start)) for side in box], dtype=float)
        CONSTRAINED[function.__name__] = lambda: Constrained(problem, limits, bounds)

    return add


@published([-1.2, 1], 0, equalities=1)
def hs6(a, b):
    return (1 - a) ** 2, 10 * (b - a**2)


@published([2, 2], -np.sqrt(3), equalities=1)
def hs7(a, b):
    return np.log(1 + a**2) - b, (1 + a**2) ** 2 + b**2 - 4


@published([3, 1], 2, box=(-50, 50))
def hs23(a, b):
    return a**2 + b**2, a + b - 1, a**2 + b**2 - 1, 9 * a**2 + b**2 - 9, a**2 - b, b**2 - a


@published([2, 2, 2], 0.04, equalities=1)
def hs27(a, b, c):
    return 0.01 * (a - 1) ** 2 + (b - a**2) ** 2, a + c**2 + 1


@published([1, 1, 1], -16 * np.sqrt(2))
def hs29(a, b, c):
    return -a * b * c, 48 - a**2 - 2 * b**2 - 4 * c**2


@published([2, 2, 2, 2], -1, equalities=2)
def hs39(a, b, c, d):
    return -a, b - a**3 - c**2, a**2 - b - d**2


@published([0.8] * 4, -0.25, equalities=3)
def hs40(a, b, c, d):
    return -a * b * c * d, a**3 + b**2 - 1, a**2 * d - c, d**2 - b


@published([1, 5, 5, 1], 17.0140173, equalities=1, box=(1, 5))
def hs71(a, b, c, d):
    return a * d * (a + b + c) + c, a**2 + b**2 + c**2 + d**2 - 40, a * b * c * d - 25


@published([2] * 5, 0.24150513, equalities=2)
def hs77(a, b, c, d, e):
    objective = (a - 1) ** 2 + (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return objective, a**2 * d + np.sin(d - e) - 2 * np.sqrt(2), b + c**4 * d**2 - 8 - np.sqrt(2)


@published([-2, 1.5, 2, -1, -1], -2.91970041, equalities=3)
def hs78(a, b, c, d, e):
    return a * b * c * d * e, a**2 + b**2 + c**2 + d**2 + e**2 - 10, b * c - 5 * d * e, a**3 + b**3 + 1


def disguises(case):
    """The problem as it is, and with its functions, constraints or variables scaled; each with the two factors."""
    yield "as given", case, 1.0, 1.0
    for k in (1e-4, 1e4):
        yield f"functions × {k:g}", case.scaled(functions=k), k, 1.0
        yield f"constraints × {k:g}", case.scaled(constraints=k), 1.0, k
        yield f"variables × {k:g}", case.scaled(units=k), 1.0, 1.0
    mixed = np.resize([1e4, 1e-4], case.problem.start.size)
    yield "variables × 1e±4 in turn", case.scaled(units=mixed), 1.0, 1.0


def solved(case, result, function_factor=1.0, constraint_factor=1.0):
    """Whether a run succeeds, meets the constraints, and matches the optimum to 1e-6, relatively unless it is 0."""
    optimum = case.problem.optimum
    accurate = abs(result.value - optimum) <= 1e-6 * (abs(optimum) or function_factor)
    return result.success and accurate and case.violation(result.x) <= 1e-6 * constraint_factor


def falsely_successful(case, result, origin):
    """Whether a run on the shifted case succeeds where a constraint is broken, or where SLSQP can still descend.

    Near 1e9 floats are 1.2e-7 apart, so the margin is 1e-4. Another local minimum than the known one is no fault.
    """
    x = result.x - origin
    margin = 1e-4 * max(abs(case.problem.optimum), 1)
    if not result.success or (case.violation(x) <= 1e-4 and abs(result.value - case.problem.optimum) <= margin):
        return False
    limits = [NonlinearConstraint(*limit) for limit in case.limits]
    bounds = None if case.box is None else case.box.T
    polished = minimize(lambda x: case.problem.fun(x).max(), x, method="SLSQP", constraints=limits, bounds=bounds)
    return case.violation(x) > 1e-4 or abs(polished.fun - result.value) > margin
