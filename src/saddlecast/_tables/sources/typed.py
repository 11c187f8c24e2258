"""Tables whose columns already have names and types: Parquet files and DataFrames. Rows count from the first record."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from saddlecast._tables.sources.base import BATCH_CELLS, Cells, Layout, column_of, tidy_name


class ParquetSource:
    """A Parquet file, read a few pages at a time however large its row groups are."""

    typed_by_hand = False
    separator: str | None = None

    def __init__(self, path: Path, name: str, layout: Layout) -> None:
        self.name, self._path, self._skipped = name, path, list(layout.skip_rows)
        self.notes: list[str] = []
        with self._opened() as file:
            self._stored_names = file.schema_arrow.names
        self.names = [tidy_name(name) for name in self._stored_names]

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        """The columns at these positions. The others are never read."""
        wanted, start = [self._stored_names[j] for j in positions], 1
        with self._opened() as file:
            for batch in file.iter_batches(_batch_rows(len(wanted)), columns=wanted, use_threads=False):
                rows = np.arange(start, start + batch.num_rows)
                start += batch.num_rows
                yield Cells(rows, [batch.column(name) for name in wanted]).where(~np.isin(rows, self._skipped))

    @contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(self._path, buffer_size=2**16, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.name} is a damaged Parquet file: {str(error).strip()}") from None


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
        step = _batch_rows(len(columns))
        for start in range(0, len(self._frame), step):
            rows = np.arange(start, min(start + step, len(self._frame))) + 1
            yield Cells(rows, [column[start : start + step] for column in columns]).where(~np.isin(rows, self._skipped))


def _batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 1), 1024)


def _from_series(series: pd.Series) -> pa.Array:
    if series.dtype == object:
        return column_of(series.where(series.notna(), None).tolist())
    column = pa.array(series, from_pandas=True)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
