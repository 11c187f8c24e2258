"""A checked table, ready to give its rows as features and targets: whole, or in chunks of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from saddlecast._core.checks import Array, require_memory

from .encoding import Categories, Role, Task, attackable, encode, feature_names, is_uncentred, target_values
from .reader import Batch
from .sources.base import Mask, Rows, Source


class EncodedRows(NamedTuple):
    """Encoded rows. Targets are the column's own numbers for regression, and positions in `classes` otherwise."""

    features: Array
    targets: Array
    rows: Rows


class Examples(NamedTuple):
    """Features and targets, apart from their place in the file."""

    features: Array
    targets: np.ndarray

    def take(self, rows: Mask | Rows | slice) -> "Examples":
        return Examples(self.features[rows], self.targets[rows])


@dataclass(frozen=True, kw_only=True)
class Table:
    """What `open_table` found. It holds the encoding, and reads the rows only when asked."""

    source: Source = field(repr=False)
    row_count: int
    columns: tuple[Role, ...]
    target: Role
    target_deviation: float | None
    variances: Array = field(repr=False)
    """Of the features that come from numeric columns, with missing values filled in."""
    task_sentence: str
    scaled: bool
    fills_missing: bool
    filled: tuple[str, ...]
    """The columns in which missing values have been filled in."""
    left_out: dict[str, str]
    """The reason for each column that is not used, other than those that the user asked to ignore."""
    notes: tuple[str, ...]
    """Sentences on whatever was left out, filled in or doubted. The user should see each one."""
    batches: Callable[[], Iterator[Batch]] = field(repr=False)
    sparse_rows: EncodedRows | None = field(repr=False)
    """Of a sparse table: all the rows, with sparse features that are scaled but not centred."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def task(self) -> Task:
        return "classification" if isinstance(self.target, Categories) else "regression"

    @property
    def classes(self) -> tuple[str, ...]:
        """The target's labels in order, or none for regression."""
        return self.target.levels if isinstance(self.target, Categories) else ()

    @property
    def rarest_class(self) -> int:
        """The position of the class with the fewest rows: of the last, in a tie."""
        assert isinstance(self.target, Categories)
        return len(self.classes) - 1 - int(np.argmin(self.target.shares[::-1]))

    @property
    def feature_names(self) -> list[str]:
        return feature_names(self.columns)

    @property
    def attackable(self) -> Mask:
        """Which features come from numeric columns."""
        return attackable(self.columns)

    @property
    def categories(self) -> list[str]:
        """The names of the category columns in use."""
        return [column.name for column in self.columns if isinstance(column, Categories)]

    @property
    def nbytes(self) -> int:
        """The size of the features, read whole."""
        return 8 * self.row_count * len(self.feature_names)

    @property
    def radius_sentence(self) -> str:
        if self.scaled:
            mean = "mean 0 and " * (self.sparse_rows is None or not is_uncentred(self.columns))
            return f"The radius is in standard deviations: each numeric column is scaled to {mean}deviation 1."
        return "The radius is in the numeric columns' own units: they are not scaled."

    def chunks(self) -> Iterator[EncodedRows]:
        """One pass over the rows, in the file's order, up to 16 MB of features at a time. Each chunk is a new array."""
        seen = 0
        for batch in self.batches():
            targets = target_values(self.target, batch)
            seen += len(targets)
            if seen > self.row_count:
                break
            for part, features in encode(self.columns, batch):
                yield EncodedRows(features, targets[part].copy(), batch.rows[part])
        if seen != self.row_count:
            raise ValueError(f"{self.name} changed while it was being read. Run the command again.")

    def frame(self, rows: Rows) -> pd.DataFrame:
        """The columns in use before their encoding, for the rows with these numbers. Missing values stay missing."""
        parts = []
        for batch in (whole.where(np.isin(whole.rows, rows)) for whole in self.batches()):
            parts.append(
                pd.DataFrame({one.name: one.values(batch.columns[one.name]) for one in self.columns}, batch.rows)
            )
        return pd.concat(parts)

    def read(self) -> EncodedRows:
        """All the rows at once: the same numbers that `chunks` gives."""
        require_memory(f"Reading {self.name} whole", self.nbytes, "Use fewer rows or columns.")
        n, start = self.row_count, 0
        whole = EncodedRows(np.empty((n, len(self.feature_names))), np.empty(n), np.empty(n, dtype=np.int64))
        for chunk in self.chunks():
            for into, part in zip(whole, chunk, strict=True):
                into[start : start + len(part)] = part
            start += len(chunk.rows)
        return whole
