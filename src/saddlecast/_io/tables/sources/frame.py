"""A DataFrame as a source. Rows count from 1, whatever the index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from .base import Cells, FileOptions, Source, batch_slices, column_of, without_views


class FrameSource(Source):
    """A DataFrame. Its index is not a column."""

    shows_progress = False

    def __init__(self, frame: pd.DataFrame, name: str, options: FileOptions) -> None:
        super().__init__(name, frame.columns, options)
        self._frame = frame

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        rows, columns = np.arange(len(self._frame)) + 1, [_from_series(self._frame.iloc[:, j]) for j in positions]
        for part in batch_slices(len(rows), len(columns)):
            yield Cells(rows[part], [column[part] for column in columns])


def _from_series(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype != object:
        with suppress(pa.ArrowException):  # Arrow has no type for complex numbers, or for labels of mixed types.
            column = pa.array(series, from_pandas=True)
            return without_views(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    return column_of(series.astype(object).where(series.notna(), None).tolist())
