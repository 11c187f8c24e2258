"""Presolve: equivalent problems with fewer columns. Each has a `problem`, and `postsolve` to map its solution back."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from saddlecast._core.checks import Array, require_memory
from saddlecast._solvers.design.dependence import COLLINEAR, IndependentColumns
from saddlecast._solvers.design.matrix import FACTOR_WIDTH, DesignMatrix, Mask, Matrix, dense, weighted_squares

from .equations import EPSILON
from .norm_problem import NormProblem

_DENSE_CELLS = 2**22  # A sparse table this small may be made dense (32 MB).


class ColumnSelection(IndependentColumns):
    """The problem without its empty columns, and with well-conditioned free ones unless a ridge holds them."""

    def __init__(self, problem: NormProblem, offsets: Array | float = 0.0, *, keep_attacked: bool = False) -> None:
        free = np.zeros_like(problem.attacked) if problem.ridge else ~problem.attacked
        super().__init__(problem.design, problem.weights, problem.column_sizes, free, offsets)
        if keep_attacked:
            self.keep |= problem.attacked
        if self.residuals:
            problem = replace(problem, design=self.design)
        self.problem = problem.select(self.keep)


@dataclass(frozen=True)
class _RowSpace:
    """The rows in an orthonormal basis of their span, and the map of coefficients in that basis back to the columns."""

    coordinates: Array
    to_columns: Callable[[Array], Array]


class RowSpaceRotation:
    """A block of more columns than rows, replaced by its coordinates in the span of its rows.

    A coefficient outside that span changes no score and only adds to the ℓ2 norm, which the rotation preserves.
    """

    def __init__(self, problem: NormProblem, block: Mask, space: _RowSpace) -> None:
        self._block = block
        self._to_columns = space.to_columns
        self._rank = space.coordinates.shape[1]
        table = np.hstack([space.coordinates, dense(problem.design.select(~block).matrix)])
        attacked = np.append(np.full(self._rank, problem.attacked[block].any()), problem.attacked[~block])
        self.problem = replace(problem, design=DesignMatrix(table, problem.design.intercept), attacked=attacked)

    def postsolve(self, rotated: Array) -> Array:
        coefficients = np.empty(len(self._block))
        coefficients[self._block] = self._to_columns(rotated[: self._rank])
        coefficients[~self._block] = rotated[self._rank :]
        return coefficients


def rotate(problem: NormProblem, block: Mask, offsets: Array | float = 0.0) -> RowSpaceRotation | None:
    """Rotate a block of columns that are all attacked or all free, if it is wide and that is affordable."""
    design = problem.design
    if block.sum() <= design.height:
        return None
    if not design.is_sparse or design.height * design.width <= _DENSE_CELLS:
        require_memory("Rotating this table", 24.0 * design.height * design.width, "Use fewer rows or columns.")
        precision = EPSILON if problem.attacked[block].any() else COLLINEAR / 16
        noise = precision * (16 + np.sqrt(block.sum()))
        table = dense(design.select(block).matrix)
        block_offsets = np.broadcast_to(offsets, len(block))[block]
        return RowSpaceRotation(problem, block, _by_qr(table, block_offsets, noise))
    if max(design.height, (~block).sum()) > FACTOR_WIDTH:
        return None
    space = _by_cholesky(design.select(block).matrix)
    return None if space is None else RowSpaceRotation(problem, block, space)


def _by_qr(table: Array, offsets: Array, noise: float) -> _RowSpace:
    """Householder's QR, which is accurate for small columns beside large ones if the large come first."""
    sizes = np.linalg.norm(table, axis=0)
    order = np.argsort(-sizes, kind="stable")
    basis, triangle, rows = qr(table.T[order], mode="economic", pivoting=True, overwrite_a=True, check_finite=False)
    # Rows that depend on each other leave directions made of rounding errors, which a fit must not exploit.
    squares = sizes**2 + len(table) * offsets**2
    floors = noise * np.sqrt(np.einsum("jk,jk,j->k", basis, basis, squares[order]))
    significant = np.linalg.norm(triangle, axis=1) > floors
    basis = basis[:, significant]
    coordinates = triangle[significant].T[np.argsort(rows)]
    return _RowSpace(coordinates, lambda rotated: (basis @ rotated)[np.argsort(order)])


def _by_cholesky(table: Matrix) -> _RowSpace | None:
    """Cholesky's factor of the rows' inner products, which keeps a table sparse. None if ill-conditioned (tuned)."""
    products = dense(table @ table.T)
    squares = weighted_squares(table, np.ones(len(products)))
    largest = products.diagonal().max()
    factor, order, rank, _ = lapack.dpstrf(products, tol=1e-13 * largest, lower=True)
    factor = np.tril(factor)[:, :rank]
    if factor[rank - 1, rank - 1] ** 2 < 1e-7 * largest or np.median(squares[squares > 0]) < 1e-10 * largest:
        return None
    leading_rows = table[order[:rank] - 1]  # LAPACK counts from 1.
    square = factor[:rank]
    coordinates = factor[np.argsort(order)]
    return _RowSpace(coordinates, lambda rotated: leading_rows.T @ solve_triangular(square, rotated, "T", lower=True))
