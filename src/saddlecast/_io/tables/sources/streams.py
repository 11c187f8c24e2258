"""Opens a file of text, plain or compressed, and rewords the libraries' errors in the user's terms."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@contextmanager
def open_bytes(path: Path, name: str, encoding: str) -> Iterator[pa.NativeFile]:
    """The file's bytes, for a reader that decodes them."""
    try:
        with pa.OSFile(os.fsencode(path)) as file:
            yield pa.input_stream(file, _COMPRESSIONS.get(path.suffix.lower()))
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a text encoding that Python knows.") from None
    except (UnicodeError, pa.ArrowInvalid, OSError) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            message = (
                f"{name} is not {encoding} text. Name its encoding, such as --encoding cp1252 or --encoding utf-16. "
                "Other formats are known by the file's suffix: .gz, .parquet or .xlsx."
            )
        elif "straddl" in str(error):
            message = f"{name} has a row above the limit of 1 MB, or a quotation mark that is never closed."
        else:
            message = f"{name} is damaged, or has a quotation mark that is never closed: {error}."
        raise ValueError(message) from None


@contextmanager
def open_lines(path: Path, name: str, encoding: str) -> Iterator[Iterator[str]]:
    """The file's lines, with their own line ends and no byte-order mark."""
    with open_bytes(path, name, encoding) as stream, io.TextIOWrapper(stream, encoding=encoding, newline="") as text:
        yield (line.lstrip("\ufeff") for line in text)
