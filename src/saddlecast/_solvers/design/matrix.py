"""The table as a solver sees it: dense or sparse, with a last column of ones that is never stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas

from saddlecast._core.checks import Array, Indices, require_memory

Mask = NDArray[np.bool_]
Matrix = Any
"""A float64 array or CSR array, with one row an example."""

FACTOR_WIDTH = 2500
"""Sparse designs wider than this are solved by conjugate gradients. Tuned."""

# All three are tuned.
BLOCK_CELLS = 2**17  # A block of rows this large is still in the cache when it is read a second time.
_LEAST_USED = 0.3  # A smaller share of the columns is copied, as reading past the others would be slow.
_DENSE_SHARE = 0.06  # With more non-zeros than this, BLAS forms a Gram matrix sooner than sparse products do.


@dataclass(frozen=True)
class DesignMatrix:
    """The matrix Z = [X 1], or X alone without an intercept. Coefficient vectors have one entry a column of Z."""

    table: Matrix
    intercept: bool
    used: Mask | None = None
    """The columns of `table` that make up X, if not all. Leaving out a few this way saves a copy of the rest."""

    @property
    def height(self) -> int:
        return self.table.shape[0]

    @cached_property
    def columns(self) -> int:
        return self.table.shape[1] if self.used is None else int(self.used.sum())

    @property
    def width(self) -> int:
        return self.columns + self.intercept

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.table)

    @property
    def mostly_zero(self) -> bool:
        return self.is_sparse and self.table.nnz < _DENSE_SHARE * self.height * self.columns

    @property
    def matrix(self) -> Matrix:
        """X."""
        return self._pick(self.table)

    def scores(self, coefficients: Array) -> Array:
        """Z x."""
        scores = self.table @ self._embed(coefficients[: self.columns])
        if self.intercept:
            scores += coefficients[-1]
        return scores

    def correlate(self, slopes: Array) -> Array:
        """Zᵀ u."""
        products = self._pick(self._transpose @ slopes)
        return np.append(products, slopes.sum()) if self.intercept else products

    def squares(self, weights: Array) -> Array:
        """The diagonal of Zᵀ diag(weights) Z."""
        sums = self._pick(weighted_squares(self.table, weights))
        return np.append(sums, weights.sum()) if self.intercept else sums

    def gram(self, weights: Array) -> Array:
        """Zᵀ diag(weights) Z, in Fortran order. Only the upper triangle is meant to be read."""
        columns = self.columns
        require_memory(f"Solving for {columns:,} columns at once", 24.0 * self.width**2, "Use solver='sgd'.")
        gram = np.zeros((self.width, self.width), order="F")
        if self.mostly_zero:
            gram[:columns, :columns] = (self._transpose @ (sparse.diags_array(weights) @ self.table)).toarray()
            if self.intercept:
                gram[:, -1] = self.correlate(weights)
            return gram
        for block in self.blocks(np.sqrt(weights)):
            gram = blas.dsyrk(1.0, block.T, beta=1.0, c=gram, overwrite_c=True)
        return gram

    def blocks(self, factors: Array) -> Iterator[Array]:
        """diag(factors) Z as dense blocks of rows. Each block overwrites the one before."""
        buffer = np.empty((min(max(BLOCK_CELLS // self.width, self.width), self.height), self.width))
        for start in range(0, self.height, len(buffer)):
            rows = slice(start, start + len(buffer))
            block = buffer[: len(factors[rows])]
            np.einsum("ij,i->ij", self._pick(dense(self.table[rows])), factors[rows], out=block[:, : self.columns])
            block[:, self.columns :] = factors[rows, None]
            yield block

    def rows(self, rows: Indices) -> "DesignMatrix":
        return DesignMatrix(self.table[rows], self.intercept, self.used)

    def select(self, keep: Mask) -> "DesignMatrix":
        """The design with only the columns of Z that `keep` marks."""
        used = self._embed(keep[: self.columns])
        intercept = self.intercept and bool(keep[-1])
        if used.all():
            return DesignMatrix(self.table, intercept)
        if self.is_sparse:
            return DesignMatrix(self.table[:, used], intercept)
        if used.mean() > _LEAST_USED:
            return DesignMatrix(self.table, intercept, used)
        return DesignMatrix(np.compress(used, self.table, axis=1), intercept)

    @cached_property
    def _transpose(self) -> Matrix:
        return self.table.T

    def _pick(self, values: Matrix) -> Matrix:
        return values if self.used is None else np.compress(self.used, values, axis=-1)

    def _embed(self, values: np.ndarray) -> np.ndarray:
        if self.used is None:
            return values
        embedded = np.zeros(len(self.used), dtype=values.dtype)
        embedded[self.used] = values
        return embedded


def factorable(design: DesignMatrix) -> bool:
    """Whether a square matrix as wide as the design is affordable."""
    return not design.is_sparse or design.width <= FACTOR_WIDTH


def joint_gram(
    first: DesignMatrix, second: DesignMatrix, upper: Array, cross: Array, lower: Array, dtype: type
) -> Array:
    """[[Aᵀ diag(upper) A, Aᵀ diag(cross) B], [·, Bᵀ diag(lower) B]] for designs without an intercept.

    `cross` must be zero wherever `upper` is. Dense blocks of rows are multiplied in `dtype`, and summed in float64.
    """
    if first.mostly_zero:
        a = first.table
        b = second.table
        weighted = sparse.diags_array
        corner = dense(a.T @ (weighted(cross) @ b))
        return np.block([[dense(a.T @ (weighted(upper) @ a)), corner], [corner.T, dense(b.T @ (weighted(lower) @ b))]])
    width = first.width + second.width
    roots = np.sqrt(upper)
    lower_roots = np.sqrt(lower)
    factors = np.divide(cross, roots, out=np.zeros_like(roots), where=roots > 0)
    gram = np.zeros((width, width))
    height = max(BLOCK_CELLS // width, width)
    head = slice(first.width)
    tail = slice(first.width, None)
    for start in range(0, first.height, height):
        rows = slice(start, start + height)
        a = dense(first.table[rows]).astype(dtype)
        b = dense(second.table[rows]).astype(dtype)
        a *= roots[rows, None].astype(dtype)
        gram[head, head] += a.T @ a
        gram[head, tail] += a.T @ (b * factors[rows, None].astype(dtype))
        b *= lower_roots[rows, None].astype(dtype)
        gram[tail, tail] += b.T @ b
    gram[tail, head] = gram[head, tail].T
    return gram


def dense(table: Matrix) -> Array:
    return table.toarray() if sparse.issparse(table) else table


def extremes(table: Matrix) -> tuple[Array, Array]:
    """The least and the greatest value of each column."""
    return dense(table.min(axis=0)).ravel(), dense(table.max(axis=0)).ravel()


def weighted_squares(table: Matrix, weights: Array) -> Array:
    """Σᵢ weightᵢ xᵢⱼ² for each column j."""
    if sparse.issparse(table):
        return table.power(2).T @ weights
    return np.einsum("ij,ij,i->j", table, table, weights)


def recentre(table: Matrix, weights: Array) -> tuple[Matrix, Array]:
    """The table less an offset for each column, and the offsets. The weights sum to 1.

    Only a column that lies far from zero for its spread is moved, since only there does the offset cost digits. So most
    tables are not copied, and sparse ones stay sparse. A constant column becomes exactly zero.
    """
    means = table.T @ weights
    far = np.flatnonzero(means**2 > 0.99 * weighted_squares(table, weights))
    offsets = np.zeros(table.shape[1])
    if far.size == 0:
        return table, offsets
    offsets[far] = np.clip(means, *extremes(table))[far]
    if sparse.issparse(table):
        return table - sparse.csr_array(np.ones((table.shape[0], 1))) @ sparse.csr_array(offsets[None]), offsets
    return table - offsets, offsets


def inverse_root(diagonal: Array) -> Array:
    return 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))


def equilibrate(gram: Array, scale: Array) -> Array:
    """Scale a Gram matrix to unit diagonal, in place."""
    gram *= scale
    gram *= scale[:, None]
    np.fill_diagonal(gram, 1.0)
    return gram
