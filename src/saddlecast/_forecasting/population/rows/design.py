"""A table's design matrix in a population's coordinates, and the sums over it that make up a pass over the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel

Floats = NDArray[np.floating]  # In single or double precision.
LARGE = 2**16  # Tuned: a table with fewer cells stays in the cache, and repays neither compiling nor float32.
FLOAT32_ERROR = 1e-6  # Of a score, relative to the scores' size.
_BLOCK = 512  # Rows that are summed in their own precision.


class ScaledMatrix(NamedTuple):
    """The matrix a = entries·diag(scales). Every factor is scaled to a size near 1, so that float32 cannot overflow.

    Memory bandwidth bounds a pass, so each sum reads the entries once, and squares them as it goes.
    """

    entries: Floats
    scales: Array

    def scores(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """Σⱼ aₖⱼmⱼ and √Σⱼ aₖⱼ²vⱼ for each row k, and each row of `means` and of `variances`."""
        linear, mean_sizes = self._normalised(means * self.scales)
        quadratic, sizes = self._normalised(variances * self.scales**2)
        first, second = (np.empty((len(one), len(self.entries)), self.entries.dtype) for one in (means, variances))
        if len(means) == len(variances) == 1 and self.entries.size >= LARGE:
            _along_rows(self.entries, linear[0], quadratic[0], first[0], second[0])
        else:
            for rows in self._blocks():
                first[:, rows] = linear @ self.entries[rows].T
                second[:, rows] = quadratic @ self.entries[rows].T ** 2 if len(variances) else 0
        return first * mean_sizes, np.sqrt(second.clip(0)) * np.sqrt(sizes)

    def means(self, weights: Array, linear: int = 1) -> Array:
        """meanₖ(wₖaₖⱼ) for each column j and each of the first `linear` rows w, and meanₖ(wₖaₖⱼ²) for the others."""
        factors, sizes = self._normalised(weights)
        totals = np.zeros((len(weights), self.scales.size))
        if (len(weights), linear) == (3, 1) and self.entries.size >= LARGE:
            _along_columns(self.entries, factors, np.empty_like(totals, self.entries.dtype), totals)
        else:
            for rows in self._blocks():
                totals[:linear] += factors[:linear, rows] @ self.entries[rows]
                totals[linear:] += factors[linear:, rows] @ self.entries[rows] ** 2
        totals[linear:] *= self.scales
        return totals * (sizes / len(self.entries)) * self.scales

    def _blocks(self) -> list[slice]:
        size = max(LARGE * 4 // self.scales.size, _BLOCK // 4)
        return [slice(k, k + size) for k in range(0, len(self.entries), size)]

    def _normalised(self, vectors: Array) -> tuple[Floats, Array]:
        sizes = np.abs(vectors).max(axis=1, keepdims=True).astype(float) + 1e-300
        scaled = vectors / sizes
        least = np.finfo(self.entries.dtype).tiny ** 0.5
        scaled[np.abs(scaled) < least] = 0  # Subnormal products are many times slower.
        return scaled.astype(self.entries.dtype), sizes


@dataclass(frozen=True, eq=False)
class Design:
    """The rows `source @ basis`, followed by a 1 for any intercept. Each precision is made when it is first needed."""

    source: Array
    basis: Array | None
    intercept: bool
    targets: Array

    def part(self, index: int, parts: int) -> "Design":
        return Design(self.source[index::parts], self.basis, self.intercept, self.targets[index::parts].copy())

    def suits_single(self, tolerance: float) -> bool:
        return self.source.size >= LARGE and tolerance > 10 * FLOAT32_ERROR

    @cached_property
    def labels(self) -> NDArray[np.intp]:
        """Under softmax, each row's class, from 0."""
        return self.targets.astype(np.intp) - 1

    @cached_property
    def rounded(self) -> Floats:
        """The rows for a real run's matrix products. A large table is in float32, as it would be in PyTorch."""
        if self.suits_single(1.0) and 1e-15 < np.abs(self.source[:_BLOCK]).max() < 1e15 and self.basis is None:
            return self._placed(self.source, None, np.float32)
        return self.double.entries

    @cached_property
    def double(self) -> ScaledMatrix:
        entries = self._placed(self.source, self.basis)
        return ScaledMatrix(entries, np.ones(entries.shape[1]))

    @cached_property
    def single(self) -> ScaledMatrix:
        columns = np.sqrt(np.einsum("kj,kj->j", self.source, self.source) / len(self.source))
        source = np.multiply(self.source, 1 / (columns + 1e-300), out=np.empty(self.source.shape, np.float32))
        if self.basis is None:
            return ScaledMatrix(self._placed(source, None), np.append(columns, [1.0] * self.intercept))
        scaled = self.basis * columns[:, None]
        scales = np.linalg.norm(scaled, axis=0) + 1e-150
        scaled /= scales
        basis = np.where(np.abs(scaled) < 1e-20, 0, scaled).astype(np.float32)
        return ScaledMatrix(self._placed(source, basis), np.append(scales, [1.0] * self.intercept))

    def _placed(self, source: Floats, basis: Floats | None, dtype: DTypeLike | None = None) -> Floats:
        size = source.shape[1] if basis is None else basis.shape[1]
        entries = np.empty((len(source), size + self.intercept), dtype or source.dtype)
        entries[:, size:] = 1
        if basis is None:
            entries[:, :size] = source
        else:
            np.matmul(source, basis, out=entries[:, :size])
        return entries


@kernel
def _along_rows(entries: Floats, mean: Floats, variance: Floats, first: Floats, second: Floats) -> None:
    for k in range(first.size):
        row = entries[k]
        linear = quadratic = entries.dtype.type(0)
        for j in range(row.size):
            linear += row[j] * mean[j]
            quadratic += row[j] * row[j] * variance[j]
        first[k], second[k] = linear, quadratic


@kernel
def _along_columns(entries: Floats, weights: Floats, partial: Floats, totals: Array) -> None:
    """Two rows at a time halve the stores. Blocks are summed in double precision."""
    first = partial[0]
    second = partial[1]
    third = partial[2]
    last = len(entries) - 1
    for start in range(0, last + 1, _BLOCK):
        for j in range(first.size):
            first[j] = second[j] = third[j] = 0
        for k in range(start, min(start + _BLOCK, last + 1), 2):
            other = min(k + 1, last)
            counted = entries.dtype.type(k < last)  # An odd row out is paired with itself, at no weight.
            row, other_row = entries[k], entries[other]
            u, v, w = weights[:, k]
            x, y, z = weights[:, other]
            for j in range(first.size):
                p = row[j]
                q = counted * other_row[j]
                first[j] += u * p + x * q
                second[j] += v * (p * p) + y * (q * q)
                third[j] += w * (p * p) + z * (q * q)
        for i in range(3):
            for j in range(first.size):
                totals[i, j] += partial[i, j]
