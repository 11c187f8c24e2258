"""The file formats, one module each. A new format is a subclass of `Source`, listed in `_FORMATS`."""

import itertools
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import click
import pandas as pd

from saddlecast._io.storage import PathLike

from .arff import ArffSource, is_arff
from .arrays import ArraysSource
from .base import FileOptions, Source
from .frame import FrameSource
from .header import HEAD_ROWS
from .libsvm import LibsvmSource, is_libsvm
from .parquet import ParquetSource
from .streams import open_lines
from .text import TextSource
from .workbook import WorkbookSource

_FORMATS: dict[str, Callable[[Path, str, FileOptions], Source]] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), ParquetSource),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), WorkbookSource),
    ".npz": ArraysSource,
}


def open_source(data: PathLike | pd.DataFrame, options: FileOptions, name: str | None = None) -> Source:
    """A DataFrame, a file, or `-` for standard input. Pipes, and files with no known suffix, are read as text."""
    if isinstance(data, pd.DataFrame):
        return FrameSource(data, name or "the table", options)
    path, stdin = Path(data), str(data) == "-"
    name = name or ("standard input" if stdin else click.format_filename(path, shorten=True))
    if not stdin:
        if path.is_file():
            return _FORMATS.get(path.suffix.lower(), _open_text)(path, name, options)
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name one table file.")
        if not path.exists():
            raise ValueError(f"There is no file {path}.")
    # A pipe can be read only once, so it is copied to a temporary file that lasts as long as the source.
    with ExitStack() as stack:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="saddlecast-")), "table")
        with click.open_file(data, "rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        source = _open_text(copy, name, options)
        weakref.finalize(source, stack.pop_all().close)
    return source


def _open_text(path: Path, name: str, options: FileOptions) -> Source:
    """ARFF and LIBSVM are known by their first lines, since the second has no suffix. Anything else is delimited."""
    with open_lines(path, name, options.encoding) as lines:
        head = list(itertools.islice((line for line in map(str.strip, lines) if line[:1] not in "%#"), HEAD_ROWS))
    reader = ArffSource if is_arff(head) else LibsvmSource if is_libsvm(head) else TextSource
    return reader(path, name, options)
