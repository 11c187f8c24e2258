"""A uniform shuffle of a table that is larger than memory, by way of temporary files.

SGD needs its rows in random order, and a file is often sorted, by its target at worst. Each row is written to one of a
few shards at random. A shard fits in memory and is a random sample of the whole, so reading the shards in turn, each
in a random order, is a random permutation of the table.
"""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from saddlecast._io.tables.table import Examples, Table

_SHARD_BYTES = 2**25  # Heuristic: a few copies of a shard fit in any machine's memory.


class Shards:
    """A table's rows, assigned at random to files in a folder. The share `holdout` is `held_out`, up to one shard."""

    def __init__(self, table: Table, folder: Path, holdout: float, rng: np.random.Generator) -> None:
        needed = table.nbytes + 8 * table.row_count
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise ValueError(
                f"Shuffling {table.name} needs {needed / 1e9:,.1f} GB in {folder.parent}, "
                f"and {free / 1e9:,.1f} GB is free. Set TMPDIR to a folder with more room."
            )
        self._width = len(table.feature_names)
        self._folder = folder
        self._rng = rng
        self._count = count = math.ceil(table.nbytes / _SHARD_BYTES)
        for features, targets, _ in table.chunks():
            shards = rng.integers(count, size=len(targets))
            shards[rng.random(len(targets)) < min(holdout, 1 / count)] = count
            ends = np.cumsum(np.bincount(shards, minlength=count + 1))
            for shard, rows in enumerate(np.split(np.argsort(shards), ends[:-1])):
                with (folder / str(shard)).open("ab") as file:
                    file.write(np.column_stack([features[rows], targets[rows]]).data)
        self.held_out = self._load(count)

    def __iter__(self) -> Iterator[Examples]:
        """One pass over the other rows, in a new order each time."""
        shards = map(self._load, self._rng.permutation(self._count))
        return (shard for shard in shards if len(shard.targets))

    def _load(self, shard: int) -> Examples:
        rows = np.fromfile(self._folder / str(shard)).reshape(-1, self._width + 1)
        return Examples(rows[:, :-1], rows[:, -1]).take(self._rng.permutation(len(rows)))
