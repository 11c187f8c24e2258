"""From a file and the user's options to a `Table`: gives each column its role, and checks every cell against it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from saddlecast._core.checks import choice
from saddlecast._io.storage import PathLike

from .cache import BatchCache
from .encoding import Numbers, Role, Task, target_values
from .notes import left_out_notes, quality_notes
from .reader import Batch, read_batches
from .roles import ColumnOptions, feature_role, feature_roles, is_complete, is_constant, target_role
from .sources import open_source
from .sources.base import FileOptions
from .sparse import is_sparse, sparse_features, summarise_sparse
from .statistics import summarise
from .table import EncodedRows, Table
from .validation import MISSING_POLICIES, Validator


def open_table(
    data: PathLike | pd.DataFrame,
    *,
    target: str | None,
    task: Task | None = None,
    ignore: Sequence[str] = (),
    category: Sequence[str] = (),
    keep: Sequence[str] = (),
    missing: str = "error",
    scale: bool = True,
    whole_units: bool = False,
    name: str | None = None,
    **file_options: Any,
) -> Table:
    """Check a whole table and decide how to encode it, in bounded memory, and in one pass if no value is missing.

    `data` is a file, `-` for standard input, or a DataFrame, and messages call it `name`. `whole_units` is as in
    `ColumnOptions`. The other arguments are the flags of the same names, which docs/tables.md describes.
    """
    if target is None:
        raise ValueError("Name the column to predict with --target.")
    fills = choice("missing", missing, (*MISSING_POLICIES, "indicator")) in ("mean", "indicator")
    if task is not None:
        choice("task", task, ("regression", "classification"))
    source = open_source(data, FileOptions(expected=[target], **file_options), name)
    (target,) = source.find([target], "which --target names")
    ignored = source.find(ignore, "which --ignore names", unique=False)
    if target in ignored:
        raise ValueError(f"{target!r} is the target, so --ignore cannot leave it out.")
    category, keep = source.find(category, "which --category names"), source.find(keep, "which --keep names")
    category += source.categories
    options = ColumnOptions(task=task, category=category, keep=keep, scale=scale, whole_units=whole_units)
    names = {column: column for column in source.find([c for c in source.names if c not in ignored], "")}
    cache = BatchCache(read_batches(source, names)) if source.editable else None

    def batches(required: Sequence[Role] = ()) -> Iterator[Batch]:
        for batch in cache or read_batches(source, names):
            gaps = [role.missing(batch.columns[role.name]) for role in required]
            yield batch.where(~np.any(gaps, axis=0)) if gaps else batch

    stats = summarise_sparse(source, names) if is_sparse(source) else summarise(batches(), names)
    outcome, task_sentence = target_role(source.name, stats[target], options)
    columns, left_out = feature_roles([stats[column] for column in names if column != target], options)
    incomplete = [role for role in (outcome, *columns) if not is_complete(stats[role.name], role)]
    required = [role for role in incomplete if not fills or role is outcome]
    refusal = "Fill it in, pass --missing drop, mean or indicator, or --ignore the column."
    validator = Validator(source.name, incomplete, required, refusal if missing == "error" else None, training=True)
    if incomplete and not sum(validator.check(batch).sum() for batch in batches()):
        raise ValueError(f"Every row of {source.name} lacks a value. Pass --missing mean, or --ignore a column.")
    if validator.counts["dropped"]:
        stats |= summarise(batches(required), [role.name for role in (outcome, *columns)])
        outcome, task_sentence = target_role(source.name, stats[target], options)
        columns = [feature_role(stats[role.name], options, numeric=isinstance(role, Numbers)) for role in columns]
    if is_constant(stats[target], outcome):
        value = f"value, {stats[target].low:g}" if isinstance(outcome, Numbers) else f"class, {outcome.levels[0]!r}"
        raise ValueError(f"The target {target!r} has only one {value}, in {source.name}, so there is nothing to learn.")
    if missing == "indicator":
        columns = [replace(role, indicator=not is_complete(stats[role.name], role)) for role in columns]
    left_out |= {one.name: "constant" for one in columns if is_constant(stats[one.name], one) and not one.indicator}
    columns = [role for role in columns if role.name not in left_out]
    marked = ", and marked by an indicator" if missing == "indicator" else ""
    gaps = validator.notes(dropped="Dropped for a missing value", filled=f"Filled in with the column's mean{marked}")
    notes = [*source.notes, *left_out_notes(left_out, stats), *gaps]
    if not columns:
        raise ValueError(" ".join([f"{source.name} has no column from which to predict {target!r}.", *notes]))
    rows, sparse_rows = stats[target].rows, None
    if is_sparse(source, columns):
        targets = [target_values(outcome, batch) for batch in read_batches(source, {target: target})]
        sparse_rows = EncodedRows(sparse_features(source, columns), np.concatenate(targets), source.rows)
    return Table(
        source=source,
        row_count=rows,
        columns=tuple(columns),
        target=outcome,
        target_deviation=stats[target].std if isinstance(outcome, Numbers) else None,
        variances=np.array([stats[c.name].scatter / rows / c.scale**2 for c in columns if isinstance(c, Numbers)]),
        task_sentence=task_sentence,
        scaled=scale,
        fills_missing=fills,
        filled=tuple(role.name for role in columns if not is_complete(stats[role.name], role)),
        left_out=left_out,
        notes=(*notes, *quality_notes(stats, columns, outcome, keep)),
        batches=lambda: batches(required),
        sparse_rows=sparse_rows,
    )
