"""How many gradients each method needs on twelve classic problems, and a picture of their convergence.

OMP_NUM_THREADS=1 python benchmarks/minimax_methods.py [picture.png]
"""

import contextlib
import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from saddlecast.minimax import Steps, minimize_max, sets, solve

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from minimax.problems import TWELVE, Problem

BUDGET = 1_000
ROUGH, FINE = 1e-2, 1e-6
SIMPLEX = sets.Simplex()
GRID = list(itertools.product(10.0 ** np.arange(0, -4.1, -0.5), 10.0 ** np.arange(1, -5, -1)))  # 54 pairs of steps.


class FinishedError(Exception):
    pass


class Meter:
    """Records a method's least error after each gradient, and ends it at the fine accuracy or at the budget."""

    def __init__(self, problem, budget):
        self.problem = problem
        self.budget = budget
        self.errors = [np.inf]

    def fun(self, x):
        values = self.problem.fun(x)
        if not np.isfinite(values).all():
            raise FinishedError
        error = (values.max() - self.problem.optimum) / max(1, abs(self.problem.optimum))
        self.errors[-1] = min(self.errors[-1], error)
        if error <= FINE:
            raise FinishedError
        return values

    def jac(self, x):
        if len(self.errors) > self.budget:
            raise FinishedError
        self.errors.append(self.errors[-1])
        return self.problem.jac(x)

    def vjp(self, x, weights):
        return weights @ self.jac(x)

    def gradients_to(self, accuracy):
        return next((count for count, error in enumerate(self.errors) if error <= accuracy), np.inf)

    def start(self):
        cases = len(self.problem.fun(self.problem.start))
        return self.problem.start, np.full(cases, 1 / cases)


def adaptive(meter, steps=None):
    solve(meter.vjp, lambda x, y: meter.fun(x), *meter.start(), y_set=SIMPLEX, tol=0, steps=steps)


def smoothed_gda(meter, primal, dual):
    adaptive(meter, Steps(smoothing=1 / primal, primal=primal, dual=dual, averaging=0.5))


def plain_gda(meter, primal, dual):
    x, y = meter.start()
    while True:
        x = x - primal * meter.vjp(x, y)
        y = SIMPLEX.project(y + dual * meter.fun(x))


def extragradient(meter, primal, dual):
    """Korpelevich (1976): the step takes the gradients at a point one step ahead. It costs two gradients."""
    x, y = meter.start()
    while True:
        y_ahead = SIMPLEX.project(y + dual * meter.fun(x))
        x_ahead = x - primal * meter.vjp(x, y)
        y = SIMPLEX.project(y + dual * meter.fun(x_ahead))
        x = x - primal * meter.vjp(x_ahead, y_ahead)


def optimistic_gda(meter, primal, dual):
    """Popov (1980), in the form of Malitsky and Tam (2020): the step takes twice the gradient, less the one before."""
    x, y = meter.start()
    values = old_values = meter.fun(x)
    gradient = old_gradient = meter.vjp(x, y)
    while True:
        x = x - primal * (2 * gradient - old_gradient)
        y = SIMPLEX.project(y + dual * (2 * values - old_values))
        old_values, values = values, meter.fun(x)
        old_gradient, gradient = gradient, meter.vjp(x, y)


def multi_step_gda(meter, primal, dual):
    """Nouiehed and others (2019): y maximises yᵀF − ½λ‖y − ȳ‖². Here that inner loop is exact, and costs nothing."""
    x = meter.problem.start
    regulariser = dual / 10  # So the grid gives λ from 1e-5 to 1.
    while True:
        x = x - primal * meter.vjp(x, SIMPLEX.project(meter.fun(x) / regulariser))


METHODS = {
    "plain GDA": (plain_gda, GRID),
    "extragradient": (extragradient, GRID),
    "optimistic GDA": (optimistic_gda, GRID),
    "multi-step GDA": (multi_step_gda, GRID),
    "solve, fixed steps": (smoothed_gda, GRID),
    "solve": (adaptive, [()]),
    "minimize_max, vjp": (lambda meter: minimize_max(meter.fun, meter.problem.start, vjp=meter.vjp, tol=0), [()]),
    "minimize_max, jac": (lambda meter: minimize_max(meter.fun, meter.problem.start, jac=meter.jac, tol=0), [()]),
    "SLSQP": (lambda meter: Problem.slsqp(meter, start=meter.problem.start), [()]),
}


def tuned(problem, method, grid):
    """The run that is first to the fine accuracy, or else nearest, and the fewest gradients to the rough one."""
    meters = []
    budget = BUDGET
    for setting in grid:
        meters.append(meter := Meter(problem, budget))
        with contextlib.suppress(FinishedError):
            method(meter, *setting)
        budget = min(budget, meter.gradients_to(FINE))
    best = min(meters, key=lambda meter: (meter.gradients_to(FINE), meter.errors[-1]))
    return best, min(meter.gradients_to(ROUGH) for meter in meters)


def draw(runs, path):
    figure = Figure(figsize=(12, 8), layout="constrained")
    for ax, name in zip(figure.subplots(3, 4, sharex=True, sharey=True).flat, TWELVE, strict=True):
        for method, by_problem in runs.items():
            errors = np.maximum(by_problem[name][0].errors[1:], FINE)
            style = "--" if METHODS[method][1] is GRID else "-"
            ax.loglog(np.arange(1, len(errors) + 1), errors, style, label=method, linewidth=1.3)
        ax.set(title=name, ylim=(FINE, 30))
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("gradients (whole Jacobians for jac and SLSQP); dashed: the best of 54 pairs of steps")
    figure.supylabel("least error of the maximum so far")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| method | solved to 1e-2 | median gradients | solved to 1e-6 | median gradients | in all |")
    runs = {}
    for method, (function, grid) in METHODS.items():
        runs[method] = {name: tuned(problem, function, grid) for name, problem in TWELVE.items()}
        rough = np.array([count for _, count in runs[method].values()])
        fine = np.array([meter.gradients_to(FINE) for meter, _ in runs[method].values()])
        cells = [f"{np.isfinite(counts).sum()} | {np.median(counts):.0f}" for counts in (rough, fine)]
        print(f"| {method} | {' | '.join(cells)} | {fine.sum():.0f} |", flush=True)
    for path in sys.argv[1:]:
        draw(runs, path)
