"""Columns that others reproduce, exactly or nearly. Left alone, they cost a dual bound its truth."""

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack

from saddlecast._core.checks import Array

from .matrix import DesignMatrix, Mask, equilibrate, factorable, inverse_root

COLLINEAR = 1e-13
"""A free column that others reproduce to this relative error is their combination, and the rest is rounding.

Tuned: a few hundred rounding errors, as standardising a column can leave.
"""

_NEARLY = 1e-5, 1e-2  # The relative residual of a nearly dependent column: the larger for noisy columns. Tuned.


class IndependentColumns:
    """Makes the `free` columns, which are neither attacked nor penalised, well-conditioned.

    One that is a combination of the others, up to rounding, is dropped. One that is nearly so is replaced by its
    residual, which spans the same scores. `sizes` are the columns' root mean squares, and `offsets` have been taken
    from the columns, whose rounding errors stay.

    Attributes:
        design: With the residuals in place. If there are any, the intercept is stored as a column.
        keep: Its columns that are neither dropped nor empty.
        residuals: For each round of replacements, the combination that each replaced column stands for.
    """

    def __init__(
        self, design: DesignMatrix, weights: Array, sizes: Array, free: Mask, offsets: Array | float = 0.0
    ) -> None:
        self.design = design
        self.keep = sizes > 0
        self.residuals: list[dict[int, Array]] = []
        self._columns = design.columns
        self._sizes = sizes
        self._nulls: list[Array] = []
        magnitudes = np.hypot(sizes, offsets)
        while residuals := self._drop_dependent(self.keep & free, weights, sizes, magnitudes):
            self.residuals.append(residuals)  # They may in turn depend on each other.
            magnitudes[list(residuals)] = [np.linalg.norm(vector * magnitudes) for vector in residuals.values()]
            self.design = _substitute(self.design, residuals)
            sizes = np.sqrt(self.design.squares(weights))

    def postsolve(self, selected: Array) -> Array:
        """Where the free coefficients are not unique, those of least norm, unless that would cost accuracy."""
        coefficients = np.zeros(len(self.keep))
        coefficients[self.keep] = selected
        coefficients = self._unsubstitute(coefficients)
        if not self._nulls:
            return coefficients
        nulls = np.transpose(self._nulls)
        counted = slice(self._columns)
        shortest = coefficients - nulls @ np.linalg.lstsq(nulls[counted], coefficients[counted])[0]
        return shortest if self._sizes @ np.abs(shortest) <= 1e3 * self._sizes @ np.abs(coefficients) else coefficients

    def _drop_dependent(self, free: Mask, weights: Array, sizes: Array, magnitudes: Array) -> dict[int, Array]:
        """Drop the dependent columns, and return the combinations of those that are only nearly so."""
        design = self.design.select(free)
        residuals = {}
        noise = COLLINEAR * (magnitudes[free] / sizes[free]).max(initial=0)
        for column, combination in _near_dependencies(design, weights, np.clip(noise, *_NEARLY)).items():
            position = int(np.flatnonzero(free)[column])
            vector = np.zeros(len(free))
            vector[free] = combination
            size = np.sqrt(weights @ design.scores(combination) ** 2)
            if size > COLLINEAR * np.linalg.norm(vector * magnitudes):
                residuals[position] = vector
                continue
            self.keep[position] = False
            self._nulls.append(self._unsubstitute(vector / sizes[position]))
        return residuals

    def _unsubstitute(self, coefficients: Array) -> Array:
        for residuals in reversed(self.residuals):
            shares = coefficients[list(residuals)]
            coefficients = coefficients.copy()
            coefficients[list(residuals)] = 0.0
            coefficients += shares @ np.array(list(residuals.values()))
        return coefficients


def _near_dependencies(design: DesignMatrix, weights: Array, error: float) -> dict[int, Array]:
    """For each column that others reproduce to this relative error, the combination that leaves its residual."""
    combinations = {}
    if design.width > 0 and factorable(design):
        gram = design.gram(weights)
        scale = inverse_root(gram.diagonal())
        factor, order, rank, _ = lapack.dpstrf(equilibrate(gram, scale), tol=error**2)
        kept = order[:rank] - 1
        factor = np.asfortranarray(factor[:rank, :rank])
        for column in (order[rank:] - 1).tolist():
            combinations[column] = combination = np.zeros(design.width)
            combination[column] = 1.0
            for _ in range(3):  # The Gram matrix has lost half of the digits, so the residual is refined on the rows.
                products = (design.correlate(weights * design.scores(combination)) * scale)[kept]
                combination[kept] -= scale[kept] * cho_solve((factor, False), products)
    return combinations


def _substitute(design: DesignMatrix, residuals: dict[int, Array]) -> DesignMatrix:
    """The design with some columns replaced by combinations, which cancel and so are summed in extended precision."""
    vectors = np.transpose(list(residuals.values())).astype(np.longdouble)
    columns = []
    for block in design.blocks(np.ones(design.height)):
        columns.append((block @ vectors).astype(np.float64))
    parts = [design.matrix, np.ones((design.height, int(design.intercept))), np.vstack(columns)]
    table = sparse.hstack(list(map(sparse.csr_array, parts)), format="csr") if design.is_sparse else np.hstack(parts)
    order = np.arange(design.width)
    order[list(residuals)] = design.width + np.arange(len(residuals))
    return DesignMatrix(table[:, order], intercept=False)
