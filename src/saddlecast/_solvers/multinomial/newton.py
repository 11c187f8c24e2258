"""The solver for problems whose Hessian is cheap: primal-dual Newton steps along a barrier's path.

The logarithmic barrier of the cone ‖v‖ ≤ t, with t minimised out, replaces each length ‖v‖ by

    t − 2μ − μ log(t/2μ),        t = μ + √(μ² + ‖v‖²)

whose gradient is ζ = v/t. Newton's method linearises tζ = v with an estimate of ζ that is carried from step to step,
which keeps the steps long when μ falls. The smoothing costs a relative gap of at most μ times the number of groups.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from saddlecast._core.checks import Array

from .hessian import newton_step
from .line_search import line_search
from .problem import Iterate, StandardForm

# All are tuned.
_REDUCTION = 0.1  # Of μ, whenever the Newton decrement is below the gap that the smoothing costs.
_ATTEMPTS = 10  # At a certificate, before rounding is taken to have stopped the progress.


def newton_iterates(problem: StandardForm, tol: float) -> Iterator[tuple[Iterate, bool]]:
    """Each iterate from W = 0 on, and whether it is worth certifying."""
    groups = max(problem.pool(problem.radii).size, 1)
    same_group = np.eye(problem.attacked) if problem.norm.sparsifying else 1.0
    gap = 1.0
    least_gap = 0.3 * tol
    attempts = 0
    point = _evaluate(problem, gap / groups, np.zeros(problem.shape))
    attack = point.attack
    yield point, point.gradient.size == 0
    while attempts < _ATTEMPTS and point.gradient.size:
        smoothing = gap / groups
        differences = problem.differences(point.coefficients)
        roots = np.hypot(problem.lengths(differences), smoothing)
        directions = differences / roots
        heights = smoothing + roots
        crossed = attack[:, :, None] * directions[:, None] * same_group
        curvatures = np.eye(problem.attacked) - (crossed + crossed.transpose(0, 2, 1)) / 2
        stiffness = (point.capacities / heights)[:, :, None] * curvatures
        step = newton_step(problem, point.probabilities, point.attack, stiffness, point.gradient)
        decrement = -np.vdot(point.gradient, step) / point.value

        found = line_search(partial(_evaluate, problem, smoothing), point, step, noise=1e-13)
        changes = problem.differences(step)
        attack = point.attack + (changes - attack * problem.pool(directions * changes)) / heights
        attack = problem.norm.project(attack, 1.0)
        point = found or point
        centred = found is None or decrement <= gap
        if centred and gap > least_gap:
            gap = max(_REDUCTION * gap, least_gap)
            point = _evaluate(problem, gap / groups, point.coefficients)
            yield point, False
        else:
            ready = found is None or (centred and decrement <= 0.1 * gap)
            if ready:
                attempts += 1
            yield point, ready


def _evaluate(problem: StandardForm, smoothing: float, coefficients: Array) -> Iterate:
    differences = problem.differences(coefficients)
    heights = smoothing + np.hypot(problem.lengths(differences), smoothing)
    reaches = heights - smoothing * (2 + np.log(heights / (2 * smoothing)))
    return problem.evaluate(coefficients, reaches, differences / heights)
