"""Wide ℓ∞ problems, solved on the few columns that their sparse solutions use."""

from dataclasses import replace

import numpy as np

from .descent import fit_attacked
from .problem import Limits, Problem, Solution

_FIRST_COLUMNS = 100


def fit_working_set(problem: Problem, start: Solution, distance: float, limits: Limits) -> Solution:
    """Solve an ℓ∞ problem on the columns most likely to be used, and admit more until the whole problem is certified.

    The columns in use always stay, so the objective never rises; and the set always grows, so the search ends.
    """
    best, size, iterations = start, 0, 0
    for _ in range(limits.max_iter):
        needed = ~problem.attacked | (best.coefficients != 0)
        size = max(_FIRST_COLUMNS + int((~problem.attacked).sum()), 2 * int(needed.sum()), size + size // 5)
        merits = np.where(needed, np.inf, np.abs(problem.design.correlate(problem.loss.weights * best.slopes)))
        keep = np.zeros_like(needed)
        keep[np.argsort(-merits, kind="stable")[:size]] = True

        narrow = fit_attacked(problem.select(keep), best.coefficients[keep], distance, limits)
        coefficients = np.zeros(len(keep))
        coefficients[keep] = narrow.coefficients
        iterations += narrow.iterations
        bound = problem.bound(narrow.slopes, coefficients)
        best = replace(narrow, coefficients=coefficients, bound=bound, iterations=iterations)
        # If the columns left out cost the bound nothing, more of them cannot help.
        if best.separable or keep.all() or narrow.iterations == limits.max_iter:
            break
        if narrow.bound - bound <= limits.aim * best.objective:
            break
        distance = min(best.objective - bound, best.objective / 2)
    return best
