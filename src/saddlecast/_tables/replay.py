"""Keeps what one pass over a text file gave, since parsing costs far more than reading the numbers back."""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from saddlecast._tables.reader import Batch

_MEMORY_BYTES = 2**26


class Replay:
    """Batches that are parsed once, and then come from memory or from a nameless temporary file.

    It gives up, and leaves each pass to parse again, if the batches would take over a third of the free disk space.
    """

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = batches
        self._room = max(_MEMORY_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 3)
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._started = False
        self._offsets: list[int] | None = None

    def __iter__(self) -> Iterator[Batch]:
        if self._offsets is not None:
            for offset in self._offsets:
                self._file.seek(offset)
                yield pickle.load(self._file)
        elif self._started:
            yield from self._batches
        else:
            self._started = True
            yield from self._record()

    def _record(self) -> Iterator[Batch]:
        offsets = []
        for batch in self._batches:
            if not self._file.closed:
                offsets.append(self._file.tell())
                pickle.dump(batch, self._file, protocol=5)
                if self._file.tell() > self._room:
                    self._file.close()
            yield batch
        self._offsets = None if self._file.closed else offsets
