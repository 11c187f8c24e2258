"""How many gradients each method needs on the classic problems, and how reliable `minimize_max` is.

OMP_NUM_THREADS=1 python benchmarks/minimax_counts.py [methods] [variants] [random]
"""

import contextlib
import itertools
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from saddlecast.minimax import Steps, minimize_max, sets, solve

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from minimax.problems import TWELVE, Problem

BUDGET, METHODS_BUDGET = 3_000, 1_000
SIMPLEX = sets.Simplex()
RATES = 10.0 ** np.arange(-4, 0.1, 0.5)


def reached(value, optimum, *, scale=1.0, accuracy=1e-6):
    return value - optimum <= accuracy * max(scale, abs(optimum))


class FinishedError(Exception):
    pass


class Meter:
    """Counts a method's evaluations and gradients, and ends it at the first point whose maximum is accurate."""

    def __init__(self, problem, accuracy, budget):
        self.problem, self.accuracy, self.budget = problem, accuracy, budget
        self.evaluations = self.gradients = 0
        self.solved = False

    def fun(self, x):
        self.evaluations += 1
        values = self.problem.fun(x)
        self.solved = reached(values.max(), self.problem.optimum, accuracy=self.accuracy)
        if self.solved or max(self.evaluations, self.gradients) > self.budget:
            raise FinishedError
        return values

    def jac(self, x):
        self.gradients += 1
        return self.problem.jac(x)

    def vjp(self, x, weights):
        return weights @ self.jac(x)

    def game(self, **options):
        start, cases = self.problem.start, len(self.problem.fun(self.problem.start))
        solve(self.vjp, lambda x, y: self.fun(x), start, np.ones(cases), y_set=SIMPLEX, tol=0, **options)


def plain_gda(meter, primal, dual):
    meter.game(steps=Steps(smoothing=0, primal=primal, dual=dual, averaging=1))


def smoothed_gda(meter, primal, dual):
    meter.game(steps=Steps(smoothing=1 / primal, primal=primal, dual=dual, averaging=0.5))


def multi_step_gda(meter, primal, regulariser):
    """Nouiehed and others (2019): y maximises yᵀF − ½λ‖y − ȳ‖². Here that inner loop is exact, and costs nothing."""
    x = meter.problem.start
    while np.isfinite(x).all():
        x = x - primal * meter.vjp(x, SIMPLEX.project(meter.fun(x) / regulariser))


def slsqp(meter):
    Problem.slsqp(meter, start=meter.problem.start)


METHODS = {
    "plain GDA": (plain_gda, [RATES, 10.0 ** np.arange(-4, 2)]),
    "multi-step GDA": (multi_step_gda, [RATES, 10.0 ** np.arange(-6, 2)]),
    "Smoothed-GDA, fixed": (smoothed_gda, [RATES, 10.0 ** np.arange(-4, 2)]),
    "`solve`": (Meter.game, []),
    "`minimize_max`, `vjp`": (lambda meter: minimize_max(meter.fun, meter.problem.start, vjp=meter.vjp, tol=0), []),
    "`minimize_max`, `jac`": (lambda meter: minimize_max(meter.fun, meter.problem.start, jac=meter.jac, tol=0), []),
    "SLSQP": (slsqp, []),
}


def fewest_gradients(problem, accuracy, method, grids):
    """The count for the best setting in the grids, or None if no setting is accurate within the budget."""
    best = None
    for setting in itertools.product(*(grid[::-1] for grid in grids)):
        meter = Meter(problem, accuracy, best or METHODS_BUDGET)
        with contextlib.suppress(FinishedError):
            method(meter, *setting)
        if meter.solved:
            best = min(meter.gradients, best or METHODS_BUDGET)
    return best


def methods():
    print("| problem |", " | ".join(METHODS), "|")
    solved = np.zeros((len(METHODS), 2), dtype=int)
    for name, problem in TWELVE.items():
        counts = [[fewest_gradients(problem, goal, *method) for goal in (1e-2, 1e-6)] for method in METHODS.values()]
        print(f"| {name} |", " | ".join(f"{rough or '–'} / {fine or '–'}" for rough, fine in counts), "|")
        solved += np.not_equal(counts, None)
    print("| solved |", " | ".join(f"{rough} / {fine}" for rough, fine in solved), "|")


def attempt(problem, path, budget=BUDGET, **options):
    derivative = {} if path == "differences" else {path: getattr(problem, path)}
    return minimize_max(problem.fun, problem.start, max_evaluations=budget, **derivative, **options)


def variants():
    rng = np.random.default_rng(2026)

    def moved(p):
        return replace(p, start=p.start * rng.normal(1, 0.1, len(p.start)) + rng.normal(0, 0.1, len(p.start)))

    cases = {
        "as published": [(p, 1) for p in TWELVE.values()],
        "functions × 10^±3": [(p.times(k), k) for p in TWELVE.values() for k in (1e-3, 1e3)],
        "perturbed starts": [(moved(p), 1) for p in TWELVE.values() for _ in range(5)],
        "units up to 10^±6": [
            (p.in_units(10 ** rng.uniform(-6, 6, len(p.start))), 1) for p in TWELVE.values() for _ in range(5)
        ],
    }
    for (name, problems), path in itertools.product(cases.items(), ["jac", "vjp", "differences"]):
        results = [(attempt(p, path), p, scale) for p, scale in problems]
        good = [r.evaluations for r, p, scale in results if r.success and reached(r.value, p.optimum, scale=scale)]
        print(f"{name}, {path}: {len(good)} of {len(results)}; median {np.median(good):.0f}, most {max(good)}")
    for name, problems in cases.items():
        good = [reached(p.fun(p.slsqp().x[:-1]).max(), p.optimum, scale=scale) for p, scale in problems]
        print(f"{name}, SLSQP: {sum(good)} of {len(good)}")


def random_problem(rng):
    """One of five families that took no part in choosing the solver's constants."""
    size, cases = rng.integers(2, 21), rng.integers(3, 61)
    a, b, c = rng.normal(size=(cases, size)), rng.normal(size=cases), rng.normal(size=(cases, 3, size))
    t, half = np.linspace(0, 1, cases + size), size // 2
    signal = np.sin(rng.uniform(2, 6) * t)

    def network(x):
        hidden = np.tanh(t[:, None] * x[:half] + np.linspace(-1, 1, half))
        return np.outer([1, -1], hidden @ x[half : 2 * half] - signal).ravel() + 1e-3 * x @ x

    families = [
        lambda x: np.einsum("ij,ij->i", c @ x, (c @ x) * [1, 1, -1]) + a @ x + b + 0.1 * (x @ x) ** 2,
        lambda x: np.sin(a @ x + b) + 0.05 * x @ x,
        lambda x: np.sqrt(0.01 + ((x - a) ** 2).sum(axis=1)) * np.exp(b),
        lambda x: np.exp(c @ x / size + b[:, None]).sum(axis=1) + np.cosh(x / 3).sum(),
        network,
    ]
    return Problem(families[rng.integers(5)], rng.normal(size=size), np.nan)


def random():
    """Each problem is solved in random units, and half of them in a box. A linear program checks every success."""
    for path in ["jac", "vjp", "differences"]:
        rng, counts, slopes = np.random.default_rng(7), [], []
        for number in range(200):
            problem = random_problem(rng)
            size = len(problem.start)
            units, box = 10 ** rng.uniform(-3, 3, size), problem.start[:, None] + rng.uniform(0, 2, (size, 2)) * [-1, 1]
            disguised = problem.times(10 ** rng.uniform(-3, 3)).in_units(units)
            bounds = box * units[:, None] if number % 2 else None
            result = attempt(disguised, path, BUDGET * (size if path == "differences" else 1), bounds=bounds)
            if result.success:
                counts.append(result.evaluations)
                slopes.append(problem.descent(result.x / units, box.tolist() if number % 2 else None))
        print(f"{path}: {len(counts)} of 200; median {np.median(counts):.0f}; steepest descent left {max(slopes):.1e}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"methods": methods, "variants": variants, "random": random}
    for part in sys.argv[1:] or parts:
        parts[part]()
