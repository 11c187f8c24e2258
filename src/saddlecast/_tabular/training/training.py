"""Trains a robust model on a table, and measures it on rows that it has not seen."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from saddlecast._core.checks import Indices, require_memory
from saddlecast._core.outcome import SaddlecastWarning
from saddlecast._core.phrases import listing, plural
from saddlecast._io.more_rows import Gains, MoreRows
from saddlecast._io.tables.copies import originals_of
from saddlecast._io.tables.encoding import Numbers, class_values, target_values
from saddlecast._io.tables.sources.base import Mask
from saddlecast._io.tables.table import Examples
from saddlecast._norms import as_norm
from saddlecast._tabular.audit.metrics import ClassificationMetrics
from saddlecast._tabular.models.model_file import as_pipeline, kind_of
from saddlecast._tabular.models.training_record import HeldOutFigures, TrainingRecord
from saddlecast._tabular.threats import Threat
from saddlecast._tabular.threats.tables import TrainingTable

from . import linear_model
from .baselines import stratified_ranks
from .choosing import FEWEST_ROWS_TO_CHOOSE, Choice, choose
from .comparison import FEWEST_ROWS, Comparison, compare
from .contenders import CONTENDERS, Contender, Linear
from .held_out import HeldOut, ThreatenedRows
from .more_rows import BESIDE_TREES, OF_TREES, more_rows
from .rivals import compare_under_threat
from .settings import Settings
from .sparse_rows import SparseHeldOut

_MOST_CLASSES_TO_CHOOSE = 30  # Heuristic: a round has a tree for each class, so beyond this boosting must be asked for.


@dataclass(frozen=True, kw_only=True)
class TableFit:
    """A model to store, and what is known about it."""

    table: TrainingTable
    model: BaseEstimator
    comparison: Comparison | None
    """Of the model itself if it was streamed, and otherwise of a refit without the held-out rows."""
    on_training_rows: ClassificationMetrics | None
    """A classifier's clean figures: on the last shard, if it was streamed."""
    doubts: list[str]
    """Warnings about the model, as sentences."""
    notes: list[str]
    """Routine remarks on it."""
    more_rows: MoreRows | None
    """What a larger table would gain, unless no rows were held out."""
    choice: Choice | None = None
    automatic_radius: bool = False
    streamed: bool = False

    @property
    def kind(self) -> str:
        return kind_of(self.model)


def train(table: TrainingTable, **options: Any) -> TableFit:
    """Fit the table, and compare with ordinary models on held-out rows. The options are those of `Settings`.

    A linear fit that diverges, or falls short of its certificate, is a `ComputationError`.
    """
    settings = Settings(**options)
    table = linear_model.uncentred_if_sparse(table)
    if table.threat is None and settings.model == "boosting":
        table, settings = _radius_as_threat(table, settings)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The doubts report the status.
        fit = _within_norm(table, settings) if table.threat is None else _under_threat(table, settings)
    if settings.holdout and fit.comparison is None:
        fit.doubts.append("There are too few rows to hold some out, so the model's error has not been measured.")
    if fit.comparison and not all(outcome.proved for outcome in fit.comparison.outcomes):
        fit.doubts.append(
            "Not every row's worst case was proved for every model in the comparison, so an attacked figure may be "
            "too good. `saddlecast audit` on new rows takes longer over it, and says what it has proved."
        )
    fit.model.training_record_ = TrainingRecord(table.row_count, held_out=_held_out_figures(fit.comparison))
    return fit


def _within_norm(table: TrainingTable, settings: Settings) -> TableFit:
    """The linear model, against an attack on every numeric column."""
    rng = np.random.default_rng(settings.seed)
    model = linear_model.estimator(table, settings)
    streamed = linear_model.is_streamed(table, settings)
    notes, comparison = [], None
    if streamed:
        seen, comparison = linear_model.fit_stream(table, model, settings.holdout, rng)
    else:
        features, targets, _ = linear_model.read_whole(table, model)
        seen = linear_model.labelled(table, Examples(features, targets))
        notes = linear_model.fit_whole(table, model, seen, automatic_ridge=settings.ridge == "auto")
        originals = originals_of(*seen)
        notes += _note_on_copies(originals)
        if (held := _held_out_rows(table, seen.targets, originals, settings.holdout, rng)) is not None:
            training = seen.take(~held)
            refit = clone(model).set_params(radius=model.radius_).fit(*training)
            held_out = (SparseHeldOut if table.sparse_rows else HeldOut)(seen.take(held), refit)
            comparison = compare(refit, training, held_out, rng)
    own = ClassificationMetrics.of(seen.targets, model.predict(seen.features)) if table.classes else None
    return TableFit(
        table=table,
        model=model,
        comparison=comparison,
        on_training_rows=own,
        doubts=linear_model.doubts_about(table, model, seen, comparison),
        notes=notes,
        more_rows=more_rows(model, seen, rows=table.row_count, seed=settings.seed) if comparison else None,
        automatic_radius=settings.radius == "auto",
        streamed=streamed,
    )


def _under_threat(table: TrainingTable, settings: Settings) -> TableFit:
    """The kind of model that was asked for, or the one that does best on held-out folds."""
    rng = np.random.default_rng(settings.seed)
    rows = _raw_rows(table)
    only_linear = _why_only_linear(table, settings) if settings.model == "auto" else ""
    if only_linear:
        settings = replace(settings, model="linear")
    kinds = list(CONTENDERS) if settings.model == "auto" else [settings.model]
    contenders = {kind: CONTENDERS[kind](rows, settings) for kind in kinds}
    choice = choose(contenders, rows, settings.seed) if len(kinds) > 1 else None
    chosen = choice.kind if choice else kinds[0]
    winner = contenders[chosen]
    originals = originals_of(rows.frame, rows.targets)
    held = _held_out_rows(table, rows.targets, originals, settings.holdout, rng)
    own = None
    if table.classes:
        with warnings.catch_warnings(action="ignore", category=SaddlecastWarning):  # The table's notes count its gaps.
            own = ClassificationMetrics.of(rows.targets, as_pipeline(table, winner.model).predict(rows.frame))
    notes = [f"Boosting was not tried, since {only_linear}."] if only_linear else []
    return TableFit(
        table=table,
        model=winner.model,
        comparison=None if held is None else compare_under_threat(contenders, chosen, rows, held, rng),
        on_training_rows=own,
        doubts=winner.doubts(),
        notes=[*notes, *_note_on_copies(originals), *winner.notes, *_note_on_gaps(table)],
        more_rows=None if held is None else _more_rows_for(contenders, chosen, settings.seed),
        choice=choice,
    )


def _more_rows_for(contenders: Mapping[str, Contender], chosen: str, seed: int) -> MoreRows:
    linear = contenders.get("linear")
    if not isinstance(linear, Linear):
        return OF_TREES
    found = more_rows(linear.model, linear.examples, rows=len(linear.examples.targets), seed=seed)
    if chosen == "linear":
        return found
    return replace(found, preface=BESIDE_TREES) if isinstance(found, Gains) else OF_TREES


def _why_only_linear(table: TrainingTable, settings: Settings) -> str:
    if settings.linear_flag:
        return f"{settings.linear_flag} is for the linear model"
    if table.row_count < FEWEST_ROWS_TO_CHOOSE:
        return f"the table has fewer than {FEWEST_ROWS_TO_CHOOSE} rows"
    if len(table.classes) > _MOST_CLASSES_TO_CHOOSE:
        return f"there are over {_MOST_CLASSES_TO_CHOOSE} classes. --model boosting asks for it"
    return "the table is sparse. --model boosting asks for it" if table.sparse_rows else ""


def _radius_as_threat(table: TrainingTable, settings: Settings) -> tuple[TrainingTable, Settings]:
    """An attack in the ℓ∞ norm on scaled columns is a threat that moves each by its own scale."""
    if settings.norm not in (None, "linf"):
        raise ValueError("Trees are trained against a range for each column. Give a --threat, or --norm linf.")
    numeric = [column for column in table.columns if isinstance(column, Numbers)]
    if not numeric:
        raise ValueError(f"{table.name} has no numeric column for a radius to move. Give a --threat.")
    threat = Threat({column.name: {"up": column.scale, "down": column.scale, "whole": False} for column in numeric})
    if settings.radius == "auto":
        settings = replace(settings, radius=as_norm("linf").default_radius(table.variances, table.row_count))
    return replace(table, threat=threat), settings


def _raw_rows(table: TrainingTable) -> ThreatenedRows:
    require_memory(
        f"Training on {table.name} under a threat", 32.0 * table.row_count * len(table.columns), "Use fewer rows."
    )
    parts = [(batch.rows, target_values(table.target, batch)) for batch in table.batches()]
    numbers, targets = map(np.concatenate, zip(*parts, strict=True))
    labels = class_values(table.classes)[targets.astype(int)] if table.classes else targets
    return ThreatenedRows(table, table.frame(numbers), labels)


def _held_out_rows(
    table: TrainingTable, targets: np.ndarray, originals: Indices, share: float, rng: np.random.Generator
) -> Mask | None:
    distinct, place = np.unique(originals, return_inverse=True)
    held = stratified_ranks(targets[distinct], bool(table.classes), rng) >= 1 - share
    return held[place] if min(held.sum(), (~held).sum()) >= FEWEST_ROWS else None


def _note_on_copies(originals: Indices) -> list[str]:
    copies = len(originals) - len(np.unique(originals))
    return (
        [f"The table has {plural(copies, 'copied row')}. A row and its copies are held out together."] if copies else []
    )


def _note_on_gaps(table: TrainingTable) -> list[str]:
    assert table.threat is not None
    gaps = [column.name for column in table.columns if column.indicator and column.name in table.threat.columns]
    note = f"The model uses the gaps in {listing(gaps)}, and assumes that no attacker can make or fill one."
    return [note] if gaps else []


def _held_out_figures(comparison: Comparison | None) -> HeldOutFigures | None:
    if comparison is None:
        return None
    clean, robust = (
        metrics.accuracy if isinstance(metrics, ClassificationMetrics) else metrics.error
        for metrics in comparison.robust.metrics
    )
    return HeldOutFigures(rows=len(comparison.yardstick.targets), clean=clean, robust=robust)
