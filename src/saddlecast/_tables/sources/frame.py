"""A DataFrame as a source. Rows count from 1, whatever the index."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from saddlecast._tables.sources.base import Cells, Layout, batch_rows, column_of, tidy_name


class FrameSource:
    """A DataFrame. Its index is not a column."""

    typed_by_hand = False
    separator: str | None = None

    def __init__(self, frame: pd.DataFrame, name: str, layout: Layout) -> None:
        self.name, self._frame, self._skipped = name, frame, list(layout.skip_rows)
        self.names = [tidy_name(name) for name in frame.columns]
        self.notes: list[str] = []

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        """The columns at these positions."""
        columns = [_from_series(self._frame.iloc[:, j]) for j in positions]
        step = batch_rows(len(columns))
        for start in range(0, len(self._frame), step):
            rows = np.arange(start, min(start + step, len(self._frame))) + 1
            yield Cells(rows, [column[start : start + step] for column in columns]).where(~np.isin(rows, self._skipped))


def _from_series(series: pd.Series) -> pa.Array:
    if series.dtype == object:
        return column_of(series.where(series.notna(), None).tolist())
    column = pa.array(series, from_pandas=True)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
