"""Parses chosen columns of a source as numbers and words, batch by batch, and leaves out a last row of totals."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from saddlecast._core.checks import Array
from saddlecast._core.progress import progress_bar

from .cells import Column, read_column
from .decimal_mark import check_thousands, choose_decimal
from .sources.base import Mask, Rows, Source

_TEXT_TYPES = (pa.string(), pa.large_string())
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|average|mean):?", re.IGNORECASE)
_TOTAL_TOLERANCE = 1e-3  # Heuristic: room for totals that were saved rounded.


@dataclass(frozen=True)
class Batch:
    """Some rows: their numbers in the file, their parsed columns, and the columns that are copied unparsed."""

    rows: Rows
    columns: dict[str, Column]
    copied: dict[str, pa.Array]

    def where(self, keep: Mask | slice) -> "Batch":
        if not isinstance(keep, slice) and keep.all():
            return self
        columns = {name: column.where(keep) for name, column in self.columns.items()}
        copied = {name: column.take(np.arange(len(column))[keep]) for name, column in self.copied.items()}
        return Batch(self.rows[keep], columns, copied)


def read_batches(source: Source, names: dict[str, str], copy: Sequence[str] = ()) -> Iterator[Batch]:
    """One pass, which adds to the source's notes. `names` maps each column's name in the batches to the header's."""
    batches, batch = _parse(source, names, copy), None
    with progress_bar(None, f"Reading {source.name}", unit=" rows", show=source.shows_progress) as bar:
        for batch in _without_totals(source, batches) if source.editable else batches:
            bar.update(len(batch.rows))
            yield batch
    if batch is None:
        raise ValueError(f"{source.name} has a header, but no rows of data.")


def _parse(source: Source, names: dict[str, str], copy: Sequence[str]) -> Iterator[Batch]:
    options, position = source.options, {name: j for j, name in enumerate(source.names)}
    raw = source.batches([position[name] for name in (*names.values(), *copy)])
    wanted = (cells.where(~np.isin(cells.rows, list(options.skip_rows))) for cells in raw)
    decimal = options.decimal
    for number, cells in enumerate(cells for cells in wanted if len(cells.rows)):
        unparsed, columns = dict(zip(names, cells.columns, strict=False)), {}
        texts = {name: one.cast(pa.string()) for name, one in unparsed.items() if one.type in _TEXT_TYPES}
        if options.decimal is None and texts:
            decimal = decimal if number else choose_decimal(texts, cells.rows)
            check_thousands(source, texts, cells.rows, decimal)
        for name, column in unparsed.items():
            try:
                columns[name] = read_column(column, decimal or ".")
            except pa.ArrowException:
                raise ValueError(
                    f"{source.name}, column {name!r} holds {column.type}, which is neither numbers nor text. "
                    "Leave it out with --ignore."
                ) from None
        yield Batch(cells.rows, columns, dict(zip(copy, cells.columns[len(names) :], strict=True)))


def _without_totals(source: Source, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Looks one batch ahead, so that the table's last row can be compared with all the others."""
    sums = np.zeros((3, 1))
    for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
        assert batch is not None
        sums = sums + _power_sums(batch, None if following else -1)
        if following is None and _ends_in_totals(batch, sums):
            source.note(f"Row {batch.rows[-1]} sums up the rows above it, and is left out.")
            batch = batch.where(slice(-1))
        if len(batch.rows):
            yield batch


@np.errstate(over="ignore", invalid="ignore")
def _power_sums(batch: Batch, stop: int | None) -> Array:
    """Each column's count of numbers, their sum and their sum of squares, over the rows before `stop`."""
    columns = (column.numbers[:stop] for column in batch.columns.values())
    return np.array([(len(x), x.sum(), x @ x) for x in (x[~np.isnan(x)] for x in columns)]).T


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _ends_in_totals(batch: Batch, above: Array) -> bool:
    count, total, squares = above
    last = np.array([column.numbers[-1] for column in batch.columns.values()])
    filled = ~np.isnan(last) & (count >= 3)
    is_sum, is_mean = filled & np.isclose(last, [total, total / count], rtol=_TOTAL_TOLERANCE, atol=0)
    mostly_sums = 2 * is_sum.sum() > filled.sum()
    for column in batch.columns.values():  # A word such as Total is a label only if no other cell has it.
        if column.codes is not None and _TOTAL.fullmatch(column.word(-1)) and column.codes[-1] not in column.codes[:-1]:
            return bool(mostly_sums or 2 <= is_mean.sum() == filled.sum())
    # With no label, two sums must also exceed twice their column's 2-norm, or sparse or doubling columns could pass.
    return bool(mostly_sums and (is_sum & (last**2 > 4 * squares)).sum() >= 2)
