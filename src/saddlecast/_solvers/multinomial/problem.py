"""The objective in standard form, and the passes over the rows that evaluate it.

    F(W) = Σᵢ sᵢ log Σⱼ exp zᵢⱼ + ½ Σ_f λ_f‖W_f‖²,        zᵢⱼ = (wⱼ − w_y)·xᵢ + ‖hᵢ∘r∘(wⱼ − w_y)‖*

W has a row for each class, and its rows sum to zero. The attack sees W only through v = r∘(wⱼ − w_c), one vector for
each pair of classes c < j. Its norm ‖v‖* is a sum of Euclidean lengths over groups of columns: one group under ℓ2,
and one a column under ℓ∞. An attack ζ has a vector for each pair too, of length at most 1 in each group.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import Matrix

SEPARATED_LOSS = 1e-3
"""A model that separates the classes is improved down to this loss, to widen its margins. Tuned."""

_BLOCK_CELLS = 2**20  # A block of rows this large is still in the last cache when it is read a second time. Tuned.
_LEAST_EXPONENT = -60.0  # Smaller probabilities change no sum, and would be subnormal, so slow, in single precision.


class Block(NamedTuple):
    """Consecutive rows of one class."""

    label: int
    rows: slice
    table: Matrix
    widths: Matrix | None


class Iterate(NamedTuple):
    """The objective at W with each ‖v‖* smoothed, and the dual variables that this implies."""

    coefficients: Array
    value: float
    gradient: Array
    probabilities: Array
    """pᵢ = softmax(zᵢ), with one row a class."""
    attack: Array
    """ζ, the gradient of the smoothed norm."""
    capacities: Array
    """a = Σᵢ sᵢ pᵢⱼ hᵢ for each pair, over the rows of either class, with j the other. One column if h is 1."""


@dataclass(eq=False)
class StandardForm:
    """Rows sorted by class. The attacked columns come first, and an intercept is a last column of ones."""

    table: Matrix
    labels: NDArray[np.intp]
    shares: Array
    """s, which is positive and sums to 1."""
    norm: Norm
    radii: Array
    """r, for each attacked column."""
    widths: Matrix | None
    """h, in [0, 1] for each cell of the attacked columns. None stands for 1."""
    ridge: Array
    """λ, for each column."""
    passes: int = 0

    def __post_init__(self) -> None:
        self.classes = int(self.labels[-1]) + 1
        self.attacked = len(self.radii)
        self.shape = (self.classes, self.table.shape[1])
        self.first, self.second = np.triu_indices(self.classes, 1)
        pairs = np.arange(len(self.first))
        self.pair_of = np.zeros((self.classes, self.classes), dtype=np.intp)  # The diagonal means nothing.
        self.pair_of[self.first, self.second] = self.pair_of[self.second, self.first] = pairs
        identity = sparse.eye_array(self.classes, format="csr")
        self.incidence = (identity[self.second] - identity[self.first]).T.tocsr()

    @cached_property
    def blocks(self) -> list[Block]:
        height = len(self.labels) if sparse.issparse(self.table) else _BLOCK_CELLS // sum(self.shape) + 1
        edges = np.searchsorted(self.labels, np.arange(self.classes + 1))
        spans = [
            (c, slice(start, min(start + height, edges[c + 1])))
            for c in range(self.classes)
            for start in range(edges[c], edges[c + 1], height)
        ]
        return [Block(c, s, self.table[s], None if self.widths is None else self.widths[s]) for c, s in spans]

    @cached_property
    def single_blocks(self) -> list[Block]:
        """The blocks in single precision, which halves the cost of a pass."""
        return [
            Block(c, rows, table.astype(np.float32), None if widths is None else widths.astype(np.float32))
            for c, rows, table, widths in self.blocks
        ]

    def select(self, keep: NDArray[np.bool_]) -> "StandardForm":
        """The problem with only the columns that `keep` marks."""
        attacked = keep[: self.attacked]
        widths = _columns(self.widths, attacked) if self.widths is not None and attacked.any() else None
        table = _columns(self.table, keep)
        radii = self.radii[attacked]
        return replace(self, table=table, radii=radii, widths=widths, ridge=self.ridge[keep])

    def differences(self, coefficients: Array) -> Array:
        """v for each pair."""
        scaled = coefficients[:, : self.attacked] * self.radii
        return scaled[self.second] - scaled[self.first]

    def pool(self, values: Array) -> Array:
        """The sum over each group of columns."""
        return values if self.norm.sparsifying else values.sum(axis=-1, keepdims=True)

    def lengths(self, vectors: Array) -> Array:
        """The Euclidean length in each group of columns."""
        return np.sqrt(self.pool(vectors**2))

    def laplacians(self, conductances: Array) -> Array:
        """The Laplacian of the graph of classes, for each column of weights on the pairs."""
        matrices = -conductances.T[:, self.pair_of]
        diagonal = np.arange(self.classes)
        matrices[:, diagonal, diagonal] = (abs(self.incidence) @ conductances).T
        return matrices

    def margins(self, coefficients: Array, reaches: Array, blocks: list[Block]) -> Iterator[Array]:
        """z for each block, with one row a class. `reaches` stands for the lengths of each pair's v."""
        precision = blocks[0].table.dtype
        weights = np.ascontiguousarray(coefficients.T, dtype=precision)
        reaches = reaches.sum(axis=1, keepdims=True) if self.widths is None else reaches.astype(precision)
        for label, _, table, widths in blocks:
            scores = (table @ weights).T.astype(float, order="C")
            reach = reaches[self.pair_of[label]]
            scores += (reach if widths is None else (widths @ reach.T).T) - scores[label]
            scores[label] = 0
            yield scores

    def evaluate(self, coefficients: Array, reaches: Array, attack: Array, *, single: bool = False) -> Iterate:
        """One pass, given the smoothed lengths of each v and their gradient."""
        blocks = self.single_blocks if single else self.blocks
        losses = np.empty(len(self.labels))
        probabilities = np.empty((self.classes, len(self.labels)))

        def softmaxes() -> Iterator[Array]:
            for block, margins in zip(blocks, self.margins(coefficients, reaches, blocks), strict=True):
                losses[block.rows], probabilities[:, block.rows] = _softmax(margins)
                yield probabilities[:, block.rows]

        gradient, capacities = self._correlate(softmaxes(), blocks)
        gradient += self.divergence(capacities * attack) + self.ridge * coefficients
        value = float(self.shares @ losses) + self._penalty(coefficients)
        return Iterate(coefficients, value, gradient - gradient.mean(axis=0), probabilities, attack, capacities)

    def objective(self, coefficients: Array) -> tuple[float, Array]:
        """F itself, and the greatest zᵢⱼ among the rows of each class c, as entry (c, j)."""
        self.passes += 1
        value = self._penalty(coefficients)
        worst = np.full((self.classes, self.classes), -np.inf)
        reaches = self.lengths(self.differences(coefficients))
        for block, margins in zip(self.blocks, self.margins(coefficients, reaches, self.blocks), strict=True):
            worst[block.label] = np.maximum(worst[block.label], margins.max(axis=1))
            value += float(self.shares[block.rows] @ _softmax(margins)[0])
        return value, worst

    def correlate(self, probabilities: Array) -> tuple[Array, Array]:
        """Σᵢ sᵢ(pᵢ − e_y)xᵢᵀ, and the capacities."""
        return self._correlate((probabilities[:, block.rows] for block in self.blocks), self.blocks)

    def divergence(self, flows: Array) -> Array:
        """Σ (eⱼ − e_c)(r∘u)ᵀ over the pairs: the transpose of `differences`."""
        total = np.zeros(self.shape)
        total[:, : self.attacked] = self.incidence @ flows * self.radii
        return total

    def confusion(self, probabilities: Array) -> Array:
        """The probability that the rows of each of two classes give to the other, as a symmetric matrix."""
        starts = np.searchsorted(self.labels, np.arange(self.classes))
        masses = np.add.reduceat(probabilities * self.shares, starts, axis=1)
        return masses + masses.T

    def _correlate(self, probabilities: Iterable[Array], blocks: list[Block]) -> tuple[Array, Array]:
        self.passes += 1
        products = np.zeros(self.shape)
        capacities = np.zeros((self.classes, self.classes, 1 if self.widths is None else self.attacked))
        for (label, rows, table, widths), block_probabilities in zip(blocks, probabilities, strict=True):
            slopes = block_probabilities * self.shares[rows]
            slopes[label] = 0
            slopes[label] = -slopes.sum(axis=0)  # Unlike p − 1, this keeps its digits when p is near 1.
            rounded = slopes.astype(table.dtype, copy=False)
            products += rounded @ table
            capacities[label] += slopes.sum(axis=1, keepdims=True) if widths is None else rounded @ widths
        return products, capacities[self.first, self.second] + capacities[self.second, self.first]

    def _penalty(self, coefficients: Array) -> float:
        return float((self.ridge * coefficients**2).sum()) / 2


def _columns(table: Matrix, keep: NDArray[np.bool_]) -> Matrix:
    return table[:, keep] if sparse.issparse(table) else table.compress(keep, axis=1)


def _softmax(margins: Array) -> tuple[Array, Array]:
    """log Σⱼ exp zⱼ and its gradient, for each column. It overwrites z."""
    top = margins.max(axis=0)
    margins -= top
    powers = np.exp(np.maximum(margins, _LEAST_EXPONENT, out=margins), out=margins)
    total = powers.sum(axis=0)
    powers *= 1 / total
    return top + np.log(total), powers
