"""LIBSVM's and SVMlight's rows of `label index:value ...`, read by scikit-learn. Rows count from the first record."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from saddlecast._core.checks import require_memory

from .base import Cells, FileOptions, Source, batch_slices
from .streams import open_lines

_ROW = re.compile(r"[-+]?\.?\d[-+\d.,eE]*(\s+(qid|\d+):[^\s:;]+)*\s*(#.*)?")
_FEATURE = re.compile(r"feature_(\d{1,10})")


def is_libsvm(head: Sequence[str]) -> bool:
    """Whether these first lines, which are neither blank nor comments, open a LIBSVM file."""
    return bool(head and _ROW.fullmatch(head[0])) and any(":" in line and _ROW.fullmatch(line) for line in head)


class LibsvmSource(Source):
    """The whole file, held in memory as a sparse `matrix`: the column `label`, and `feature_j` for the index j.

    An index that never occurs is a column only if it is expected, as a model's is in a file of new rows.
    """

    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        from sklearn.datasets import load_svmlight_file

        with open_lines(path, name, options.encoding) as lines:
            content = io.BytesIO("\n".join(map(str.rstrip, lines)).encode())
        try:
            features, labels = load_svmlight_file(content, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{name} is not valid LIBSVM with one label a row: {str(error)[:200]}") from None
        expected = [int(found[1]) for column in options.expected if (found := _FEATURE.fullmatch(column))]
        indices = np.union1d(features.indices, np.array(expected, dtype=int))
        super().__init__(name, ["label", *(f"feature_{j}" for j in indices)], options)
        places = np.searchsorted(indices, features.indices).astype(features.indices.dtype)
        features = sparse.csr_array((features.data, places, features.indptr), (len(labels), len(indices)))
        self.rows = np.setdiff1d(np.arange(len(labels)) + 1, list(options.skip_rows)).astype(np.int64)
        self.matrix = sparse.hstack([sparse.csr_array(labels[:, None]), features], format="csr")[self.rows - 1]

    @property
    def is_sparse(self) -> bool:
        """Whether few cells are filled (a heuristic), and none is missing or infinite, which needs the usual checks."""
        return bool(4 * self.matrix.nnz < np.prod(self.matrix.shape) and np.isfinite(self.matrix.data).all())

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        hint = "Only `train` and `predict` keep a table sparse, and only without --category or missing values."
        require_memory(f"Filling in the zeros of {self.name}", 8 * len(self.rows) * len(positions), hint)
        chosen = self.matrix[:, positions]
        for part in batch_slices(len(self.rows), len(positions)):
            yield Cells(self.rows[part], [pa.array(column) for column in chosen[part].toarray(order="F").T])
