"""A run's folder, which one run at a time may write to."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from saddlecast._io.storage import PathLike, make_writable_folder
from saddlecast.torch import _distributed
from saddlecast.torch._files import CHECKPOINT, NETWORK, Tree, read_tree


class RunFolder:
    """The path of a run's files, and the lock on them. Of several processes, only the first touches the disk.

    `outdated` names files that describe whatever network was there before. They go when the run first writes its own.
    """

    def __init__(self, path: PathLike, *, outdated: Sequence[str] = ()) -> None:
        self.path = Path(path)
        self._outdated = outdated
        self._lock = FileLock(self.path / ".lock", timeout=0)  # The system frees it if the process is killed.

    def __fspath__(self) -> str:
        return str(self.path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out for the block, or refuse if one is in. This object may claim it again within."""
        with ExitStack() as release:
            _distributed.from_rank_zero(lambda: self._acquire(release))
            yield

    def checkpoint(self, *, resume: bool) -> Tree | None:
        """The checkpoint to go on from, if any, refusing a folder in which an earlier run would be overwritten."""
        return _distributed.from_rank_zero(lambda: self._read_checkpoint(resume))

    def remove_outdated(self) -> None:
        for name in self._outdated:
            (self.path / name).unlink(missing_ok=True)

    def _acquire(self, release: ExitStack) -> None:
        make_writable_folder(self.path)
        try:
            release.enter_context(self._lock)
        except Timeout:
            raise FileExistsError(f"Another run is training in {self.path} now. Choose another folder.") from None
        if self._lock.lock_counter == 1:
            release.callback(self._remove_lock_file)

    def _remove_lock_file(self) -> None:
        with suppress(OSError):  # Windows refuses while it is held. There the library removes it afterwards.
            Path(self._lock.lock_file).unlink()

    def _read_checkpoint(self, resume: bool) -> Tree | None:
        if (self.path / CHECKPOINT).exists():
            if resume:
                return read_tree(self.path / CHECKPOINT, "checkpoint")
            raise FileExistsError(f"{self.path} already holds a run. Resume it, or choose another folder.")
        if (self.path / NETWORK).exists():
            raise FileExistsError(
                f"{self.path} holds a network but no checkpoint to resume from. Choose another folder."
            )
        return None
