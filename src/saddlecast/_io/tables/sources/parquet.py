"""Parquet files, read a few pages at a time however large their row groups are. Rows count from the first record."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from saddlecast._io.tables.cache import BatchCache

from .base import Cells, FileOptions, Source, batch_rows, without_views

# While a column is being decoded it holds two or three copies of a page or dictionary, which writers limit to 1 MB.
_COLUMN_BYTES = 2_400_000
# Heuristic: these bound the peak memory, which benchmarks/large_tables.py measures.
_DECODING_BYTES = 245_000_000
_DECODED_ROWS = 4_000
_STRIPE_COLUMNS = 32


class ParquetSource(Source):
    """One Parquet file. Columns that are not asked for are never read."""

    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        self.name, self._path = name, path
        self._stripes: dict[tuple[str, ...], list[BatchCache[pa.RecordBatch]]] = {}
        with self._opened() as file:
            self._stored_names = file.schema_arrow.names
            groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
            self._largest_group = max((group.total_byte_size for group in groups), default=0)
        super().__init__(name, self._stored_names, options)

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        wanted, start = [self._stored_names[j] for j in positions], 1
        for parts in zip(*self._column_stripes(tuple(dict.fromkeys(wanted))), strict=True):
            columns = {name: part[j] for part in parts for j, name in enumerate(part.schema.names)}
            yield Cells(start + np.arange(len(parts[0])), [without_views(columns[name]) for name in wanted])
            start += len(parts[0])
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's allocator keeps.

    def _column_stripes(self, names: tuple[str, ...]) -> Sequence[Iterable[pa.RecordBatch]]:
        """All the columns as one stripe if the decoder has room. Otherwise narrow ones, decoded in turn to disk."""
        rows = batch_rows(len(names))
        if min(len(names) * _COLUMN_BYTES, 5 * self._largest_group) <= _DECODING_BYTES:
            return [self._read(names, min(rows, max(rows // 6, _DECODED_ROWS)))]  # Short batches leave it that room.
        if names not in self._stripes:
            stripes = (names[start : start + _STRIPE_COLUMNS] for start in range(0, len(names), _STRIPE_COLUMNS))
            self._stripes[names] = [BatchCache(self._read(stripe, 2 * rows), on_disk=True) for stripe in stripes]
        return self._stripes[names]

    def _read(self, names: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Batches of exactly this many rows, but for the last of each row group, whatever the columns' types."""
        with self._opened() as file:
            for group in range(file.num_row_groups):
                yield from file.iter_batches(rows, [group], list(names), use_threads=False)

    @contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pa.OSFile(os.fsencode(self._path)) as stream:
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**12, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.name} cannot be read as Parquet: {str(error).strip()}") from None
