"""Two ways to make a wide problem narrow: a rotation for ℓ2, and a working set of columns for ℓ∞."""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from ..._checks import Array
from .descent import fit_attacked
from .design import Design, Mask, dense
from .equations import EPSILON
from .problem import Limits, Problem, Solution

_FIRST_COLUMNS = 100
_DENSE_CELLS = 2**22  # A sparse table this small is rotated too, although that makes it dense.


class Rotation:
    """A block of more columns than rows, replaced by its coordinates in the span of its rows.

    A coefficient outside that span changes no score and only adds to the ℓ2 norm, which the rotation preserves.
    """

    def __init__(self, problem: Problem, block: Mask) -> None:
        design = problem.design
        # Householder's QR respects small columns beside large ones only if the large come first.
        self._order = np.flatnonzero(block)[np.argsort(-problem.column_sizes[block], kind="stable")]
        self._others = np.flatnonzero(~block)
        columns = dense(design.table[:, self._order]).T
        sizes = np.linalg.norm(columns, axis=1)
        basis, triangle, rows = qr(columns, mode="economic", pivoting=True, overwrite_a=True, check_finite=False)
        # Rows that depend on each other leave directions made of rounding errors, which a fit must not exploit.
        noise = EPSILON * (16 + np.sqrt(len(sizes))) * np.sqrt(np.einsum("jk,jk,j->k", basis, basis, sizes**2))
        genuine = np.linalg.norm(triangle, axis=1) > noise
        self._basis = basis[:, genuine]
        table = np.hstack([triangle[genuine].T[np.argsort(rows)], dense(design.select(~block).table)])
        attacked = np.append(np.full(genuine.sum(), problem.attacked[block].any()), problem.attacked[~block])
        self.problem = replace(problem, design=Design(table, design.intercept), attacked=attacked)

    @staticmethod
    def suits(design: Design, block: Mask) -> bool:
        return block.sum() > design.height and (not design.is_sparse or design.height * design.width <= _DENSE_CELLS)

    def forward(self, coefficients: Array) -> Array:
        return np.append(coefficients[self._order] @ self._basis, coefficients[self._others])

    def back(self, rotated: Array) -> Array:
        coefficients = np.empty(len(self._order) + len(self._others))
        coefficients[self._order] = self._basis @ rotated[: self._basis.shape[1]]
        coefficients[self._others] = rotated[self._basis.shape[1] :]
        return coefficients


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
