"""Classic finite-maximum problems, most from the collection of Lukšan and Vlček (2000), with their known optima.

Every function accepts complex points, so the complex step gives Jacobians that are exact to rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import array, cos, exp, sin
from scipy.optimize import linprog, minimize


@dataclass(frozen=True)
class Problem:
    fun: Callable
    start: np.ndarray
    optimum: float

    def jac(self, x):
        steps = 1e-30 * np.where(x == 0, 1e-10, np.abs(x)).clip(1e-100)
        return np.column_stack([self.fun(x + 1j * step).imag for step in np.diag(steps)]) / steps

    def vjp(self, x, weights):
        return weights @ self.jac(x)

    def times(self, factor):
        return replace(self, fun=lambda x: factor * self.fun(x), optimum=factor * self.optimum)

    def in_units(self, units):
        return replace(self, fun=lambda x: self.fun(x / units), start=self.start * units)

    def shifted(self, origin):
        return replace(self, fun=lambda x: self.fun(x - origin), start=self.start + origin)

    def slsqp(self, bounds=None, start=None, **options):
        """SciPy's SLSQP on the epigraph: minimise t where t ≥ F(x)."""
        start = self.start if start is None else start
        last = np.eye(len(start) + 1)[-1]
        above = {
            "type": "ineq",
            "fun": lambda v: v[-1] - self.fun(v[:-1]),
            "jac": lambda v: np.pad(-self.jac(v[:-1]), [(0, 0), (0, 1)], constant_values=1),
        }
        return minimize(
            lambda v: v[-1],
            np.append(start, self.fun(start).max()),
            jac=lambda v: last,
            method="SLSQP",
            constraints=above,
            bounds=None if bounds is None else [*bounds, (None, None)],
            options={"ftol": 1e-13, "maxiter": 1000} | options,
        )

    def descent(self, x, bounds=None, radius=1e-2):
        """The steepest slope at which the linearised maximum falls within `radius` of x: zero where x is stationary."""
        values, jacobian = self.fun(x), self.jac(x)
        low, high = np.array(bounds or [(-np.inf, np.inf)] * len(x), dtype=float).T
        box = zip(np.maximum((low - x) / radius, -1), np.minimum((high - x) / radius, 1), strict=True)
        program = linprog(
            np.eye(len(x) + 1)[-1],
            A_ub=np.pad(jacobian, [(0, 0), (0, 1)], constant_values=-1),
            b_ub=(values.max() - values) / radius,
            bounds=[*box, (None, None)],
        )
        return -program.fun


TWELVE, OTHERS = {}, {}


def problem(family, start, optimum, *, absolute=False):
    """Register a function of x. With `absolute` it gives residuals r, and the functions are r and −r."""

    def register(function):
        fun = (lambda x: np.outer([1, -1], function(x)).ravel()) if absolute else (lambda x: array(function(x)))
        family[function.__name__] = Problem(fun, array(start, dtype=float), optimum)

    return register


def penalised(objective, *constraints):
    return objective + 10 * array([0, *constraints])


@problem(TWELVE, [2, 2], 1.95222449387)
def cb2(x):
    return x[0] ** 2 + x[1] ** 4, (2 - x) @ (2 - x), 2 * exp(x[1] - x[0])


@problem(TWELVE, [2, 2], 2)
def cb3(x):
    return x[0] ** 4 + x[1] ** 2, (2 - x) @ (2 - x), 2 * exp(x[1] - x[0])


@problem(TWELVE, [3, 1], 0.616432435561, absolute=True)
def madsen(x):
    return x @ x + x[0] * x[1], sin(x[0]), cos(x[1])


def suzuki(a, b, c, d):
    return penalised(
        a**2 + b**2 + 2 * c**2 + d**2 - 5 * a - 5 * b - 21 * c + 7 * d,
        a**2 + b**2 + c**2 + d**2 + a - b + c - d - 8,
        a**2 + 2 * b**2 + c**2 + 2 * d**2 - a - d - 10,
        a**2 + b**2 + c**2 + 2 * a - b - d - 5,
    )


@problem(TWELVE, [0, 0, 0, 0], -44)
def rosen_suzuki(x):
    return suzuki(*x)


@problem(TWELVE, [1, 2, 0, 4, 0, 1, 1], 680.630057374)
def wong1(x):
    a, b, c, d, e, f, g = x
    first = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2
    return penalised(
        first + 10 * e**6 + 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g,
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    )


@problem(TWELVE, [1, 1, 1], 0.0508163265306, absolute=True)
def bard(x):
    i = np.arange(1, 16)
    y = array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    return y - x[0] - i / ((16 - i) * x[1] + np.minimum(i, 16 - i) * x[2])


@problem(TWELVE, [0.25, 0.39, 0.415, 0.39], 0.00808436838604, absolute=True)
def kowalik_osborne(x):
    y = array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    u = array([4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625])
    return y - x[0] * (u**2 + x[1] * u) / (u**2 + x[2] * u + x[3])


def maxquad_terms():
    i, k = np.arange(1, 11), np.arange(1, 6)[:, None]
    upper = np.triu(exp(i[:, None] / i) * cos(i[:, None] * i), 1)
    matrices = (upper + upper.T) * sin(k)[..., None]
    matrices[:, i - 1, i - 1] = i / 10 * abs(sin(k)) + abs(matrices).sum(axis=2)
    return matrices, exp(i / k) * sin(i * k)


QUADRATIC, LINEAR = maxquad_terms()


@problem(TWELVE, [1] * 10, -0.841408334596)
def maxquad(x):
    return (QUADRATIC @ x - LINEAR) @ x


@problem(TWELVE, [1, 1], -3)
def dem(x):
    return 5 * x[0] + x[1], -5 * x[0] + x[1], x @ x + 4 * x[1]


@problem(TWELVE, [1.41831, -4.79462], 0)
def spiral(x):
    r = np.sqrt(x @ x)
    return (x - r * array([cos(r), sin(r)])) ** 2 + 0.005 * r**2


@problem(TWELVE, [0.5, 0, 0, 0, 0], 0.000122371251151, absolute=True)
def rational_exp(x):
    t = np.linspace(-1, 1, 21)
    return (x[0] + x[1] * t) / (1 + x[2] * t + x[3] * t**2 + x[4] * t**3) - exp(t)


@problem(TWELVE, [0.5], 0, absolute=True)
def bilinear(x):
    return x


@problem(OTHERS, [-1, 5], 7.2)
def ql(x):
    return penalised(x @ x, 4 - 4 * x[0] - x[1], 6 - x[0] - 2 * x[1])


@problem(OTHERS, [0.8, 0.6], -1)
def mifflin1(x):
    return -x[0], -x[0] + 20 * (x @ x - 1)


@problem(OTHERS, [-1.5, 2], 0)
def crescent(x):
    bowl = x[0] ** 2 + (x[1] - 1) ** 2
    return bowl + x[1] - 1, -bowl + x[1] + 1


@problem(OTHERS, [-1.2, 1], 0, absolute=True)
def rosenbrock(x):
    return 10 * (x[1] - x[0] ** 2), 1 - x[0]


@problem(OTHERS, [-1.2, 1], 0)
def smooth_rosenbrock(x):
    return [100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2]


@problem(OTHERS, [*range(1, 11), *range(-11, -21, -1)], 0)
def maxq(x):
    return x**2


@problem(OTHERS, np.arange(20) - 9.5, 0)
def goffin(x):
    return 20 * x - x.sum()


@problem(OTHERS, [50, 0.05], np.e)
def polak1(x):
    return exp(x[0] ** 2 / 1000 + (x[1] - array([1, -1])) ** 2)


@problem(OTHERS, [100] + [0.1] * 9, np.e**4)
def polak2(x):
    return exp(1e-8 * x[0] ** 2 + (x[1] + array([2, -2])) ** 2 + x[2:] @ x[2:] + 3 * x[3] ** 2)


@problem(OTHERS, [0, 0, 0, 0], -44)
def polak6(x):
    a = x[0] - (x[3] + 1) ** 4
    return suzuki(a, x[1] - a**4, x[2], x[3])


@problem(OTHERS, [25, 5, -5, -1], 115.70643952, absolute=True)
def davidon2(x):
    t = 0.2 * np.arange(1, 21)
    return (x[0] + x[1] * t - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


@problem(OTHERS, [1, 1, 1, 1], 0.0026359735, absolute=True)
def oet5(x):
    t = np.linspace(0.25, 1, 21)
    return x[3] - (x[0] * t**2 + x[1] * t + x[2]) ** 2 - np.sqrt(t)


@problem(OTHERS, [2, 2, 7, 0, -2, 1], 0.034904926536, absolute=True)
def el_attar(x):
    t = np.arange(51) / 10
    y = exp(-t) / 2 - exp(-2 * t) + exp(-3 * t) / 2 + 1.5 * exp(-1.5 * t) * sin(7 * t) + exp(-2.5 * t) * sin(5 * t)
    return x[0] * exp(-x[1] * t) * cos(x[2] * t + x[3]) + x[4] * exp(-x[5] * t) - y


@problem(OTHERS, [0] * 8, 2.0**-7, absolute=True)
def chebyshev(x):
    t = cos(np.pi * np.arange(65) / 64)
    return t**8 - np.polyval(x, t)


@problem(OTHERS, [3, -1, 0, 1], 0)
def powell_singular(x):
    return [(x[0] + 10 * x[1]) ** 2 + 5 * (x[2] - x[3]) ** 2, (x[1] - 2 * x[2]) ** 4 + 10 * (x[0] - x[3]) ** 4]


@problem(OTHERS, [1, 1], 0, absolute=True)
def brown_badly_scaled(x):
    return x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2
