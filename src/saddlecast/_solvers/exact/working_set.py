"""A working-set method, for wide problems whose solutions are sparse."""

from dataclasses import replace

import numpy as np

from .descent import fit_attacked
from .norm_problem import NormProblem
from .problem import PrimalDualPair, StoppingRule

_FIRST_COLUMNS = 100  # Tuned, like the set's rates of growth.


def fit_working_set(
    problem: NormProblem, start: PrimalDualPair, distance: float, stopping: StoppingRule
) -> PrimalDualPair:
    """Solve on the columns that correlate most with the dual point, and add more until the whole is certified.

    The columns in use always stay, so the objective never rises; and the set always grows, so the search ends.
    """
    first_size = _FIRST_COLUMNS + int((~problem.attacked).sum())
    best = start
    size = 0
    iterations = 0
    for _ in range(stopping.max_iter):
        needed = ~problem.attacked | (best.coefficients != 0)
        size = max(first_size, 2 * int(needed.sum()), size + size // 5)
        correlations = np.where(needed, np.inf, np.abs(problem.design.correlate(problem.weights * best.slopes)))
        keep = np.zeros_like(needed)
        keep[np.argsort(-correlations, kind="stable")[:size]] = True

        restricted = fit_attacked(problem.select(keep), best.coefficients[keep], distance, stopping)
        coefficients = np.zeros(len(keep))
        coefficients[keep] = restricted.coefficients
        iterations += restricted.iterations
        bound = problem.bound(restricted.slopes, coefficients)
        best = replace(restricted, coefficients=coefficients, bound=bound, iterations=iterations)
        if best.separable or keep.all() or restricted.iterations == stopping.max_iter:
            break
        # If the columns left out cost the bound nothing, more of them cannot help.
        if restricted.bound - bound <= stopping.target_gap * best.objective:
            break
        distance = min(best.objective - bound, best.objective / 2)
    return best
