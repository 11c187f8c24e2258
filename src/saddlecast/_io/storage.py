"""Files that are written whole or not at all, and JSON documents that carry a format version."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path to write to. It becomes `path` only if the block ends without an error."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            scratch.replace(target)
        except PermissionError:  # Windows refuses while the file is open, as in a spreadsheet.
            raise PermissionError(f"{target} cannot be replaced. If another program has it open, close it.") from None
    finally:
        scratch.unlink(missing_ok=True)


def make_writable_folder(path: PathLike) -> None:
    """Create a folder if need be, and raise now, rather than after the work, if nothing can be written in it."""
    Path(path).mkdir(parents=True, exist_ok=True)
    probe = Path(path, f".{uuid.uuid4().hex[:12]}")  # On Windows, `tempfile` meets a refusal by trying 2³¹ more names.
    try:
        probe.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    probe.unlink()


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_document(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Write strict JSON, marked as the given version of the format `saddlecast-<kind>`."""
    document = {"format": f"saddlecast-{kind}", "version": version, **content}
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_document(path: PathLike, kind: str, newest: int) -> dict[str, Any]:
    """Read what `write_document` wrote, refusing other kinds of file and versions above `newest`."""
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a saddlecast {kind} file: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != f"saddlecast-{kind}":
        raise ValueError(f"{path} is not a saddlecast {kind} file.")
    check_version(path, kind, document.get("version"), newest)
    return document


def check_version(path: PathLike, kind: str, version: object, newest: int) -> None:
    """Refuse a format version that this release does not know."""
    if isinstance(version, bool) or not isinstance(version, int) or version < 1:
        raise ValueError(f"{path} is damaged: its format version is {version!r}.")
    if version > newest:
        raise ValueError(
            f"{path} has version {version} of the {kind} format, and this saddlecast reads up to version {newest}. "
            "Upgrade saddlecast to open it."
        )
