"""Statistics and features of a sparse table, at a cost in its filled cells alone.

Centring would fill every cell, so these features are only scaled. The intercept takes up the difference.
"""

from collections.abc import Iterable, Sequence
from typing import TypeGuard

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array

from .cells import Column
from .encoding import Numbers, Role
from .sources.base import Source
from .sources.libsvm import LibsvmSource
from .statistics import ColumnStats


class SparseFeatures(sparse.csr_array):
    """Sparse rows with NumPy's `var` and `std`, so that they can stand where an array of features does."""

    def var(self, axis: int) -> Array:
        return np.maximum(self.power(2).mean(axis) - self.mean(axis) ** 2, 0)

    def std(self, axis: int) -> Array:
        return np.sqrt(self.var(axis))


def is_sparse(source: Source, columns: Iterable[Role] = ()) -> TypeGuard[LibsvmSource]:
    """Whether the source is sparse, and its features would be too if these columns were not centred."""
    plain = all(isinstance(column, Numbers) and not column.indicator for column in columns)
    return isinstance(source, LibsvmSource) and source.is_sparse and plain


def summarise_sparse(source: LibsvmSource, names: Iterable[str]) -> dict[str, ColumnStats]:
    """What `summarise` would find."""
    columns = {name: ColumnStats(name) for name in names}
    matrix = _select(source, columns).tocsc()
    for stats, filled in zip(columns.values(), np.split(matrix.data, matrix.indptr[1:-1]), strict=True):
        stats.update(Column(filled))
        stats.add_zeros(len(source.rows) - len(filled))
    return columns


def sparse_features(source: LibsvmSource, columns: Sequence[Role]) -> SparseFeatures:
    """Every row's value/scale, for numeric columns."""
    scales = np.array([column.scale for column in columns if isinstance(column, Numbers)])
    return SparseFeatures(_select(source, (column.name for column in columns)) @ sparse.diags_array(1 / scales))


def _select(source: LibsvmSource, names: Iterable[str]) -> sparse.csr_array:
    positions = {name: j for j, name in enumerate(source.names)}
    return source.matrix[:, [positions[name] for name in names]]
