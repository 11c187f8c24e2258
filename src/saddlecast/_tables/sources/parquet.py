"""Parquet files, read a few pages at a time however large their row groups are. Rows count from the first record."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from saddlecast._tables.sources.base import Cells, Layout, batch_rows, tidy_name

# While a column is being decoded it holds two or three copies of a page or dictionary, which writers limit to 1 MB.
_COLUMN_BYTES = 2_400_000
_DECODING_BYTES = 245_000_000
_DECODED_ROWS = 4_000
_STRIPE_COLUMNS = 32


class ParquetSource:
    """One Parquet file. Columns that are not asked for are never read."""

    typed_by_hand = False
    separator: str | None = None

    def __init__(self, path: Path, name: str, layout: Layout) -> None:
        self.name, self._path, self._skipped = name, path, list(layout.skip_rows)
        self.notes: list[str] = []
        self._stripes: dict[tuple[str, ...], list[Path]] = {}
        with self._opened() as file:
            self._stored_names = file.schema_arrow.names
            groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
            self._largest_group = max((group.total_byte_size for group in groups), default=0)
        self.names = [tidy_name(name) for name in self._stored_names]

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        """The columns at these positions."""
        wanted, start = [self._stored_names[j] for j in positions], 1
        for columns in self._decoded(tuple(dict.fromkeys(wanted))):
            rows = np.arange(start, start + len(columns[wanted[0]]))
            start += len(rows)
            yield Cells(rows, [columns[name] for name in wanted]).where(~np.isin(rows, self._skipped))
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's allocator keeps.

    def _decoded(self, names: tuple[str, ...]) -> Iterator[dict[str, pa.Array]]:
        if min(len(names) * _COLUMN_BYTES, 5 * self._largest_group) <= _DECODING_BYTES:
            rows = batch_rows(len(names))  # The decoder leaves less room for these, so they are cut where it is cheap.
            yield from map(_by_name, self._read(names, min(rows, max(rows // 6, _DECODED_ROWS))))
            return
        if names not in self._stripes:
            self._stripes[names] = self._unpack(names)
        with ExitStack() as stack:
            streams = [pa.ipc.open_stream(stack.enter_context(pa.OSFile(str(path)))) for path in self._stripes[names]]
            for parts in zip(*streams, strict=True):
                yield _by_name(*parts)

    def _unpack(self, names: tuple[str, ...]) -> list[Path]:
        """Decode a file that is too wide to decode at once into temporary files, a stripe of columns at a time."""
        folder = tempfile.TemporaryDirectory(prefix="saddlecast-")
        weakref.finalize(self, folder.cleanup)
        paths = []
        for start in range(0, len(names), _STRIPE_COLUMNS):
            paths.append(Path(folder.name) / str(start))
            with ExitStack() as stack:
                writer = None
                for batch in self._read(names[start : start + _STRIPE_COLUMNS], 2 * batch_rows(len(names))):
                    writer = writer or stack.enter_context(pa.ipc.new_stream(str(paths[-1]), batch.schema))
                    writer.write_batch(batch)
        return paths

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


def _by_name(*batches: pa.RecordBatch) -> dict[str, pa.Array]:
    return {name: column for batch in batches for name, column in zip(batch.schema.names, batch.columns, strict=True)}
