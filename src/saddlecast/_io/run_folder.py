"""A run's files replace those of the run before together, and never replace one of its inputs."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .storage import PathLike, make_writable_folder

_REPORT = "report.html"
_JOBS = {"model.json": "train", "attacked.csv": "audit", "curves.csv": "forecast", "evaluation.json": "network"}
"""Every job's report has the same name. The file that was written with it tells whose it is."""


def prepare_folder(folder: PathLike, outputs: Iterable[str], *, inputs: Iterable[PathLike | None]) -> None:
    """Raise now, rather than after the work, if `outputs` cannot be written or one of them is an input."""
    sources = [Path(path) for path in inputs if path is not None and Path(path).exists()]
    for output in (Path(folder, name) for name in outputs):
        if output.exists() and any(map(output.samefile, sources)):
            raise ValueError(f"{output} is an input, and the results would replace it. Give another folder as --out.")
    make_writable_folder(folder)


@contextmanager
def writing_together(folder: PathLike, *, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder. If the block ends without an error, its files replace their namesakes in `folder`.

    All the old files leave before any new one arrives, so not even a kill leaves a mixture of two runs. Whatever a kill
    interrupts is still whole in the scratch folder, whose name starts with a dot.

    Args:
        folder: Where the files belong. Other files in it are left alone, and another job's report is renamed.
        outdated: Files that an earlier run may have written and this one may not. They go too.
    """
    folder = Path(folder)
    make_writable_folder(folder)
    scratch = folder / f".{uuid.uuid4().hex[:12]}"
    new, old = scratch / "new", scratch / "old"
    new.mkdir(parents=True)
    old.mkdir()
    try:
        yield new
        names = sorted(path.name for path in new.iterdir())
        for name in names:
            if (folder / name).is_dir():
                raise IsADirectoryError(f"{folder / name} is a folder, so no file can take its name.")
            with (new / name).open("rb+") as file:
                os.fsync(file.fileno())
        leaving = {folder / name: old / name for name in sorted({*names, *outdated}) if (folder / name).is_file()}
        if folder / _REPORT in leaving and (job := _other_job(folder, names)):
            leaving[folder / _REPORT] = folder / f"{job}-{_REPORT}"
        arriving = [(new / name, folder / name) for name in names]
        _move_all([*leaving.items(), *arriving])
    except BaseException:
        if not any(old.iterdir()):  # Otherwise even moving them back failed, and these are the only copies.
            shutil.rmtree(scratch, ignore_errors=True)
        raise
    shutil.rmtree(scratch, ignore_errors=True)


def _other_job(folder: Path, names: list[str]) -> str | None:
    """The job that last wrote to the folder, unless it is the one that writes these names."""
    present = [name for name in _JOBS if (folder / name).is_file()]
    newest = max(present, key=lambda name: (folder / name).stat().st_mtime_ns, default=None)
    return None if newest is None or newest in names else _JOBS[newest]


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move in order, or none."""
    done: list[tuple[Path, Path]] = []
    try:
        for source, target in moves:
            try:
                source.replace(target)
            except PermissionError:  # Windows refuses while the file is open, as in a spreadsheet.
                raise PermissionError(
                    f"{source} cannot be replaced. If another program has it open, close it."
                ) from None
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise
