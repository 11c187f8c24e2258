"""Trains a robust model on a table, and measures it on rows that it has not seen."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from saddlecast._core.checks import real
from saddlecast._core.phrases import listing
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.audit.metrics import ClassificationMetrics
from saddlecast._tabular.threats.tables import TrainingTable

from . import linear_model
from .baselines import stratified_ranks
from .comparison import FEWEST_ROWS, Comparison, compare
from .held_out import HeldOut, ThreatenedRows
from .settings import Settings
from .sparse_rows import SparseHeldOut


@dataclass(frozen=True, kw_only=True)
class TableFit:
    """A model to store, and what is known about it."""

    table: TrainingTable
    model: Any
    automatic_radius: bool
    streamed: bool
    comparison: Comparison | None
    """Of the model itself if it was streamed, and otherwise of a refit without the held-out rows."""
    on_training_rows: ClassificationMetrics | None
    """A classifier's clean figures: on the last shard, if it was streamed."""
    doubts: list[str]
    """Warnings about the model, as sentences."""
    notes: list[str]
    """Routine remarks on it."""


def train(table: TrainingTable, **options: Any) -> TableFit:
    """Fit the table, and compare with an ordinary model on held-out rows. The options are those of `Settings`.

    A fit that diverges, or falls short of its certificate, is a `ComputationError`.
    """
    settings = Settings(**options)
    holdout = real("holdout", settings.holdout, low=0, high=1)
    rng = np.random.default_rng(settings.seed)
    table = linear_model.uncentred_if_sparse(table)
    model = linear_model.estimator(table, settings)
    streamed = linear_model.is_streamed(table, settings)
    notes = []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The doubts report the status.
        if streamed:
            seen, comparison = linear_model.fit_stream(table, model, holdout, rng)
        else:
            features, targets, row_numbers = linear_model.read_whole(table, model)
            seen = linear_model.labelled(table, Examples(features, targets))
            notes = linear_model.fit_whole(table, model, seen, automatic_ridge=settings.ridge == "auto")
            comparison = _refit_and_compare(table, model, seen, row_numbers, holdout, rng)
    if table.threat and (
        gaps := [one.name for one in table.columns if one.indicator and one.name in table.threat.columns]
    ):
        notes.append(f"The model uses the gaps in {listing(gaps)}, and assumes that no attacker can make or fill one.")
    doubts = linear_model.doubts_about(table, model, seen, comparison)
    if holdout and comparison is None:
        doubts.append("There are too few rows to hold some out, so the model's error has not been measured.")
    own = ClassificationMetrics.of(seen.targets, model.predict(seen.features)) if table.classes else None
    return TableFit(
        table=table,
        model=model,
        automatic_radius=settings.radius == "auto" and table.threat is None,
        streamed=streamed,
        comparison=comparison,
        on_training_rows=own,
        doubts=doubts,
        notes=notes,
    )


def _refit_and_compare(
    table: TrainingTable,
    model: Any,
    examples: Examples,
    row_numbers: np.ndarray,
    holdout: float,
    rng: np.random.Generator,
) -> Comparison | None:
    held = stratified_ranks(examples.targets, bool(table.classes), rng) >= 1 - holdout
    if min(held.sum(), (~held).sum()) < FEWEST_ROWS:
        return None
    training = examples.take(~held)
    refit = clone(model).set_params(radius=model.radius_).fit(*training)
    if table.sparse_rows:
        return compare(refit, training, SparseHeldOut(examples.take(held), refit), rng)
    if table.threat is None:
        return compare(refit, training, HeldOut(examples.take(held), refit), rng)
    return compare(
        refit, training, ThreatenedRows(examples.take(held), refit, table, table.frame(row_numbers[held])), rng
    )
