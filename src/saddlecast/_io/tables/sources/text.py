"""Delimited text. The first rows settle the separator and the header; Arrow then parses the file, as text only."""

import csv
import itertools
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from saddlecast._core.phrases import plural

from .base import Cells, FileOptions, Rows, Source, batch_rows, matches
from .header import HEAD_ROWS, Header, find_header
from .separator import choose_separator, split_rows
from .streams import open_bytes, open_lines

_BLOCK_BYTES = 2**20  # Arrow's default. A row must fit in one block.
_BATCH_BYTES = 2**25  # Heuristic: limits a batch whose cells are long.


class TextSource(Source):
    """A CSV or TSV file, plain or compressed. A row's number is the one that a spreadsheet would show."""

    editable = True
    separator: str

    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        self.name = name
        self._path = path
        self._encoding = options.encoding
        with open_lines(path, name, options.encoding) as text:
            lines = list(itertools.islice(text, HEAD_ROWS + (options.header_row or 0)))
        self.separator = options.separator or choose_separator(name, lines, options)
        head = list(split_rows(lines, self.separator))
        if head != list(csv.reader(lines, delimiter=self.separator)):
            self._close_up_quotes()
        self._header = header = find_header(name, head, options)
        # A separator may end every row of data and not the header, or the header alone.
        data = [row for row in head[header.row :] if any(row)] or [header.names]
        width = Counter(map(len, data)).most_common(1)[0][0]
        if any(header.names[width:]) or any(any(row[len(header.names) :]) for row in data):
            width = len(header.names)
        super().__init__(name, (header.names + [""] * width)[:width], options, header.notes)

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        keys = [str(j) for j in range(len(self.names))]
        counter = _RowCounter(self._header, self.separator)
        block = max(_BLOCK_BYTES, 2**9 * len(keys))
        reading = pyarrow.csv.ReadOptions(
            column_names=keys, encoding=self._encoding, use_threads=False, block_size=block
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=counter
        )
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
        )
        with self._opened(counter) as stream:
            for columns in _rebatch(pyarrow.csv.open_csv(stream, reading, parsing, as_text), batch_rows(len(keys))):
                cells = self._header.data_rows(Cells(counter.take(len(columns[0])), columns))
                self._refuse_unclosed_quotes(cells)
                yield Cells(cells.rows, [cells.columns[j] for j in positions])

    def _refuse_unclosed_quotes(self, cells: Cells) -> None:
        """A stray quotation mark makes one cell of the rows that follow, and the parser sees nothing wrong."""
        others, separator = len(self.names) - 1, self.separator
        for name, column in zip(self.names, cells.columns, strict=True):
            content = column.buffers()[2]
            if content is None or np.frombuffer(content, np.uint8).min(initial=255) > ord("\r"):
                continue
            for i in np.flatnonzero(matches(column, r"[\r\n]")):
                # Prose has line breaks and commas too, but its commas have spaces after them and do not make up rows.
                lines = [line for line in column[i].as_py().splitlines() if line.strip()] or [""]
                counts = [line.count(separator) - line.count(f"{separator} ") for line in lines]
                if len(lines) > 1 and counts[0] + counts[-1] == others and min(counts[1:-1], default=others) >= others:
                    raise ValueError(
                        f"{self.name}, row {cells.rows[i]}, column {name!r}: a quotation mark opens here and takes in "
                        "the rows below. Close it or remove it."
                    )

    @contextmanager
    def _opened(self, counter: "_RowCounter") -> Iterator[pa.NativeFile]:
        """The file's bytes. An error names the row, if one had the wrong number of cells."""
        try:
            with open_bytes(self._path, self.name, self._encoding) as stream:
                yield stream
        except ValueError:
            if (row := counter.invalid_row) is None:
                raise
            if self.separator == " " and "  " in row.text:
                message = f"{self.name} lines up its columns with runs of spaces. Save it with commas or tabs."
            else:
                message = (
                    f"{self.name}, row {row.number} has {plural(row.actual_columns, 'cell')} where the table has "
                    f"{row.expected_columns}: {row.text[:60]!r}. Mend its separators and quotation marks, or leave it "
                    f"out with --skip-row {row.number}."
                )
            raise ValueError(message) from None

    def _close_up_quotes(self) -> None:
        """Arrow sees no quotation in `a, "b, c"`. A file that has one is read from a copy without those spaces."""
        with open_lines(self._path, self.name, self._encoding) as lines:
            if not any(f'{self.separator} "' in line for line in lines):
                return
        folder = tempfile.TemporaryDirectory(prefix="saddlecast-", ignore_cleanup_errors=True)
        weakref.finalize(self, folder.cleanup)
        copy = Path(folder.name, "table")
        with open_lines(self._path, self.name, self._encoding) as lines, copy.open("w", -1, "utf-8", newline="") as out:
            csv.writer(out, delimiter=self.separator).writerows(split_rows(lines, self.separator))
        self._path, self._encoding = copy, "utf-8"


class _RowCounter:
    """Numbers the rows that Arrow delivers, given those that it reports as having the wrong number of cells."""

    def __init__(self, header: Header, separator: str) -> None:
        self._header, self._separator = header, separator
        self._skipped: list[int] = []
        self._next = 1
        self.invalid_row: pyarrow.csv.InvalidRow | None = None

    def __call__(self, row: pyarrow.csv.InvalidRow) -> str:
        blank = not row.text.replace(self._separator, "").replace('"', "").strip()
        if blank or row.number <= self._header.row or row.number in self._header.skipped:
            self._skipped.append(row.number)
            return "skip"
        self.invalid_row = self.invalid_row or row
        return "error"

    def take(self, count: int) -> Rows:
        """The numbers of the next `count` rows."""
        ahead = [number for number in self._skipped if number >= self._next]
        rows = np.arange(self._next, self._next + count + len(ahead))
        rows = rows[~np.isin(rows, ahead)][:count]
        self._next = int(rows[-1]) + 1 if count else self._next
        return rows


def _rebatch(blocks: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[pa.Array]]:
    """Arrow reads many blocks ahead, so they are kept small, and joined here into batches of about `rows` rows."""
    stream = iter(blocks)
    for first in stream:
        held, size = [first], first.get_total_buffer_size()
        while size < _BATCH_BYTES and sum(map(len, held)) < rows and (block := next(stream, None)) is not None:
            held.append(block)
            size += block.get_total_buffer_size()
        yield [column.combine_chunks() for column in pa.Table.from_batches(held).columns]
