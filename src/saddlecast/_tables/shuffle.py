"""A uniform shuffle of a table that is larger than memory, by way of temporary files.

SGD needs its rows in random order, and a file is often sorted, by its target at worst. Each row is dealt to one of a
few piles at random. A pile fits in memory and is a random sample of the whole, so reading the piles in turn, each in
a random order, is a random permutation of the table.
"""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from saddlecast._checks import Array
from saddlecast._tables.table import Table

PILE_BYTES = 2**26


class Piles:
    """A table's rows, dealt at random into files in a folder."""

    def __init__(self, table: Table, folder: Path, rng: np.random.Generator) -> None:
        self._width = len(table.feature_names)
        self._paths = [folder / str(i) for i in range(math.ceil(table.nbytes / PILE_BYTES))]
        for features, targets, _ in table.chunks():
            piles = rng.integers(len(self._paths), size=len(targets))
            order = np.argsort(piles, kind="stable")
            ends = np.cumsum(np.bincount(piles, minlength=len(self._paths)))
            for path, rows in zip(self._paths, np.split(order, ends[:-1]), strict=True):
                for suffix, values in ((".features", features), (".targets", targets)):
                    with path.with_suffix(suffix).open("ab") as file:
                        file.write(values[rows].data)

    def __len__(self) -> int:
        return len(self._paths)

    def load(self, index: int) -> tuple[Array, Array]:
        """One pile's features and targets, in the order that they had in the table."""
        path = self._paths[index]
        features, targets = (np.fromfile(path.with_suffix(suffix)) for suffix in (".features", ".targets"))
        return features.reshape(-1, self._width), targets


@contextmanager
def dealt(table: Table, rng: np.random.Generator) -> Iterator[Piles]:
    """The table in piles, which are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="saddlecast-") as folder:
        needed, free = table.nbytes + 8 * table.row_count, shutil.disk_usage(folder).free
        if needed > free:
            raise ValueError(
                f"Shuffling {table.name} needs {needed / 1e9:,.1f} GB in {Path(folder).parent}, "
                f"and {free / 1e9:,.1f} GB is free. Set TMPDIR to a folder with more room."
            )
        yield Piles(table, Path(folder), rng)
