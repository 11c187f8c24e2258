"""Keeps what one pass over a text file gave, since parsing costs far more than reading the numbers back."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from saddlecast._tables.reader import Batch

_MEMORY_BYTES = 2**25


class Replay:
    """Batches that are parsed once, and then come from memory or from a nameless temporary file."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = []
        for batch in batches:
            self._offsets.append(self._file.tell())
            pickle.dump(batch, self._file, protocol=5)

    def __iter__(self) -> Iterator[Batch]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)
