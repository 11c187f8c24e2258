"""A cache for the batches of one pass over a file, since parsing costs far more than reading the numbers back."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

_MEMORY_BYTES = 2**25  # Heuristic: small beside the memory that the imports take.


class BatchCache(Generic[Item]):
    """Batches that are computed once, and then come from memory or, if large or `on_disk`, from a temporary file."""

    def __init__(self, batches: Iterable[Item], *, on_disk: bool = False) -> None:
        self._file = tempfile.SpooledTemporaryFile(1 if on_disk else _MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = []
        for batch in batches:
            self._offsets.append(self._file.tell())
            pickle.dump(batch, self._file, protocol=5)

    def __iter__(self) -> Iterator[Item]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)
