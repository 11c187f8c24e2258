"""The line search that both solvers use."""

from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array

from .problem import Iterate

_TRIALS = 30


def line_search(evaluate: Callable[[Array], Iterate], start: Iterate, step: Array, noise: float) -> Iterate | None:
    """Backtrack from a full step to Armijo's condition, or return None.

    Near the optimum the fall in value is less than its relative `noise`, and there the slope decides: on a quadratic,
    Armijo's condition says that the slope has not grown to the size that it began with.
    """
    slope = float(np.vdot(start.gradient, step))
    length = 1.0
    if not slope < 0:
        return None
    for _ in range(_TRIALS):
        point = evaluate(start.coefficients + length * step)
        end = float(np.vdot(point.gradient, step))
        rise = point.value - start.value
        if rise <= 1e-4 * length * slope or (rise <= noise * start.value and end <= -0.8 * slope):
            return point
        length *= min(max(slope / (slope - end), 0.1), 0.7) if end > 0 else 0.5
    return None
