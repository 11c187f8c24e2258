"""How reliable `minimize_max` is, from other starts, in other units and on random problems.

OMP_NUM_THREADS=1 python benchmarks/minimax_reliability.py [variants] [random]
"""

import itertools
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from saddlecast.minimax import minimize_max

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from minimax.problems import TWELVE, Problem

BUDGET = 3_000


def reached(value, optimum, *, scale=1.0, accuracy=1e-6):
    return value - optimum <= accuracy * max(scale, abs(optimum))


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
    parts = {"variants": variants, "random": random}
    for part in sys.argv[1:] or parts:
        parts[part]()
