"""From the caller's arrays to a `StandardForm` in standard form, and from its coefficients back."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from saddlecast._core.checks import Array
from saddlecast._norms import Norm
from saddlecast._solvers.design.dependence import IndependentColumns
from saddlecast._solvers.design.matrix import DesignMatrix, Mask, Matrix, dense, extremes

from .problem import StandardForm

# All are tuned.
_DENSE_CELLS = 2**18  # A sparse table this small is quicker to use as a dense one,
_DENSE_SHARE = 0.25  # and so is one this full.
_COLLINEAR = 1e-10  # A singular value of standardised columns that is put down to rounding.
_CHUNK_CELLS = 2**16  # Rows that stay in the cache while they are standardised.


class Presolve:
    """Drops weightless rows and constant columns, sorts the rows by class, and standardises the columns.

    In a dense table, the columns that are neither attacked nor penalised give way to an orthonormal basis of their
    span. So collinear ones cost no accuracy, and share their coefficient. Before that, and in a sparse table too, one
    that others nearly reproduce gives way to its residual, and the intercept is then a column like the others.
    """

    def __init__(
        self,
        table: Matrix,
        labels: NDArray[np.intp],
        weights: Array,
        norm: Norm,
        radii: Matrix,
        *,
        intercept: bool,
        ridge: float,
    ) -> None:
        rows = np.flatnonzero(weights)
        if len(rows) < len(weights):
            table = table[rows]
            labels = labels[rows]
            weights = weights[rows]
            radii = radii[rows] if radii.ndim == 2 else radii
        cells = table.shape[0] * table.shape[1]
        if sparse.issparse(table) and (cells <= _DENSE_CELLS or table.nnz > _DENSE_SHARE * cells):
            table = table.toarray()
        order = np.argsort(labels, kind="stable")
        shares = weights / weights.sum()

        largest = dense(radii.max(axis=0)).ravel() if radii.ndim == 2 else radii
        self._given_width = table.shape[1]
        self._independent = None if ridge else _near_duplicates(DesignMatrix(table, intercept), shares, largest == 0)
        if self._independent:
            table = self._independent.design.matrix
            intercept = False
            largest = np.append(largest, 0.0)[: table.shape[1]]

        low, high = extremes(table)
        live = low < high if intercept else (low < 0) | (high > 0)
        if self._independent:
            live &= self._independent.keep
        attacked = np.flatnonzero(live & (largest > 0))
        exempt = np.flatnonzero(live & (largest == 0))
        self._columns = np.append(attacked, exempt)
        self._width = table.shape[1]
        self._intercept = intercept
        self._offsets = (table.T @ shares)[self._columns] if intercept else np.zeros(len(self._columns))
        self._scales = np.maximum(high[self._columns] - self._offsets, self._offsets - low[self._columns])

        shares = shares[order]
        standardise = self._standardise_sparse if sparse.issparse(table) else self._standardise_dense
        design = standardise(table, order, shares)
        self._free = slice(len(attacked), len(self._columns))
        self._basis: Array | None = None
        penalties = np.append(ridge / self._scales / self._scales, np.zeros(int(intercept)))
        if len(exempt) and not ridge and not sparse.issparse(design):
            design = self._orthonormalise(design, shares)
            penalties = np.zeros(design.shape[1])

        widths = None
        if radii.ndim == 2 and len(attacked):
            widths = radii[:, attacked][order] / largest[attacked]
            both_sparse = sparse.issparse(widths) and sparse.issparse(design)
            widths = sparse.csr_array(widths) if both_sparse else dense(widths)
        scaled_radii = largest[attacked] / self._scales[: len(attacked)]
        self.problem = StandardForm(design, labels[order], shares, norm, scaled_radii, widths, penalties)

    def postsolve(self, found: Array) -> tuple[Array, Array]:
        """The coefficients of the caller's columns, and the intercepts."""
        slopes, intercepts = (found[:, :-1], found[:, -1]) if self._intercept else (found, np.zeros(len(found)))
        if self._basis is not None:
            slopes = np.hstack([slopes[:, : self._free.start], slopes[:, self._free.start :] @ self._basis.T])
        coefficients = np.zeros((len(found), self._width))
        coefficients[:, self._columns] = slopes / self._scales
        if self._independent:
            given = np.array([self._independent.postsolve(row[self._independent.keep]) for row in coefficients])
            return given[:, : self._given_width], given[:, self._given_width :].sum(axis=1)
        return coefficients, intercepts - coefficients[:, self._columns] @ self._offsets

    def _standardise_dense(self, table: Array, order: NDArray[np.intp], shares: Array) -> Array:
        """Columns are first scaled by their range, so that their squares cannot overflow."""
        design = np.empty((len(order), len(self._columns) + self._intercept))
        body = design[:, : len(self._columns)]
        squares = np.zeros(len(self._columns))
        height = max(_CHUNK_CELLS // self._width, 1)
        for start in range(0, len(order), height):
            rows = slice(start, start + height)
            body[rows] = (table[order[rows]].take(self._columns, axis=1) - self._offsets) / self._scales
            squares += shares[rows] @ body[rows] ** 2
        body *= squares**-0.5
        design[:, len(self._columns) :] = 1
        self._scales *= np.sqrt(squares)
        return design

    def _standardise_sparse(self, table: Matrix, order: NDArray[np.intp], shares: Array) -> Matrix:
        """Only a column whose mean exceeds its deviation is centred. Most of its cells are filled already."""
        body = table[order][:, self._columns] @ sparse.diags_array(1 / self._scales)
        means = self._offsets / self._scales
        centred = 2 * means**2 > body.power(2).T @ shares
        ones = sparse.csr_array(np.ones((len(order), 1)))
        body = body - ones @ sparse.csr_array((means * centred)[None])
        deviations = np.sqrt(body.power(2).T @ shares)
        self._offsets = self._offsets * centred
        self._scales = self._scales * deviations
        parts = [body @ sparse.diags_array(1 / deviations)]
        if self._intercept:
            parts.append(ones)
        return sparse.hstack(parts, format="csr")

    def _orthonormalise(self, design: Array, shares: Array) -> Array:
        block = design[:, self._free]
        _, values, vectors = linalg.svd(np.linalg.qr(np.sqrt(shares)[:, None] * block, "r"), full_matrices=False)
        kept = values > _COLLINEAR
        self._basis = basis = vectors[kept].T / values[kept]
        return np.hstack([design[:, : self._free.start], block @ basis, design[:, self._free.stop :]])


def _near_duplicates(design: DesignMatrix, shares: Array, exempt: Mask) -> IndependentColumns | None:
    """The replacements, if any exempt column needs one. Standardising would round its residual away."""
    if not exempt.any():
        return None
    sizes = np.sqrt(design.squares(shares))
    found = IndependentColumns(design, shares, sizes, np.append(exempt, True)[: design.width])
    return found if found.residuals else None
