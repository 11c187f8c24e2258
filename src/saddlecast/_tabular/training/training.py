"""Trains a robust model on a table, whole or as a stream, and measures it on rows that it has not seen."""

import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from saddlecast._core.checks import choice, real, require_memory
from saddlecast._core.outcome import ComputationError, Status
from saddlecast._core.phrases import listing
from saddlecast._core.progress import progress_bar
from saddlecast._io.tables.encoding import Numbers, class_values
from saddlecast._io.tables.table import EncodedRows, Examples
from saddlecast._norms import as_norm
from saddlecast._tabular.audit.metrics import ClassificationMetrics
from saddlecast._tabular.models.decisions import ThresholdClassifier, class_weights, second_class_threshold
from saddlecast._tabular.models.linear.estimators import AdversarialClassifier, AdversarialRegressor
from saddlecast._tabular.threats import refuse_norm
from saddlecast._tabular.threats.tables import TrainingTable, encode_threat

from .baselines import stratified_ranks
from .comparison import Comparison, compare
from .held_out import HeldOut, ThreatenedRows
from .separation import decisive_features
from .shards import Shards
from .sparse_rows import SparseHeldOut, least_steps

_FEWEST_ROWS = 5  # Heuristic: with fewer on either side of the split, no error is reported.
_STREAMED_BYTES = 2**28  # Heuristic: SGD streams a table whose features take more.
_STREAMED_EPOCHS = 3  # Heuristic: `compare` checks the result against an exact fit to a sample.
_DECISIVE = "all but decide the class of any row, as a rare label does when its few rows share a class"
_MORE_EPOCHS = "Pass a larger --epochs, or --solver exact."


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


def train(
    table: TrainingTable,
    *,
    radius: float | str,
    ridge: float | str = "auto",
    holdout: float = 0.2,
    seed: int = 0,
    **settings: Any,
) -> TableFit:
    """Fit the table, and compare with an ordinary model on the share `holdout` of its rows.

    The arguments are those of `train_table`. A fit that diverges, or falls short of its certificate, is a
    `ComputationError`.
    """
    holdout, rng = real("holdout", holdout, low=0, high=1), np.random.default_rng(seed)
    if table.sparse_rows:
        uncentred = (replace(column, centre=0.0) for column in table.columns if isinstance(column, Numbers))
        table = replace(table, columns=tuple(uncentred))
    model = _estimator(table, radius=radius, ridge=0.0 if ridge == "auto" else ridge, random_state=seed, **settings)
    streamed, notes = model.solver == "sgd" and table.nbytes > _STREAMED_BYTES and not table.sparse_rows, []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # `_doubts` reports the status.
        if streamed:
            seen, comparison = _fit_stream(table, model, holdout, rng)
        else:
            features, targets, row_numbers = table.sparse_rows or _read_whole(table, model)
            seen = _labelled(table, Examples(features, targets))
            notes = _fit_whole(table, model, seen, automatic_ridge=ridge == "auto")
            comparison = _refit_and_compare(table, model, seen, row_numbers, holdout, rng)
    if table.threat and (
        gaps := [one.name for one in table.columns if one.indicator and one.name in table.threat.columns]
    ):
        notes.append(f"The model uses the gaps in {listing(gaps)}, and assumes that no attacker can make or fill one.")
    doubts = _doubts(table, model, seen, comparison)
    if holdout and comparison is None:
        doubts.append("There are too few rows to hold some out, so the model's error has not been measured.")
    own = ClassificationMetrics.of(seen.targets, model.predict(seen.features)) if table.classes else None
    return TableFit(
        table=table,
        model=model,
        automatic_radius=radius == "auto" and table.threat is None,
        streamed=streamed,
        comparison=comparison,
        on_training_rows=own,
        doubts=doubts,
        notes=notes,
    )


def _estimator(
    table: TrainingTable,
    *,
    norm: str | None = None,
    solver: str = "exact",
    multi_class: str | None = None,
    class_weight: Mapping[Any, float] | str | None = None,
    threshold: Mapping[Any, float] | float | None = None,
    **settings: Any,
) -> Any:
    if table.threat is None:
        settings |= {"norm": norm or "l2", "exempt": np.flatnonzero(~table.attackable).tolist() or None}
    else:
        refuse_norm(norm)
        if solver == "sgd":
            raise ValueError("Training against a threat needs the exact solver, so leave out --solver sgd.")
        settings |= {"norm": "linf", "threat": encode_threat(table.threat, table.columns)}
    multi_class = multi_class or ("ovr" if solver == "sgd" else "multinomial")
    if choice("multi_class", multi_class, ("multinomial", "ovr")) == "multinomial" and len(table.classes) > 2:
        settings["multi_class"] = multi_class
    if class_weight is not None:
        settings["class_weight"] = class_weights(table, class_weight)
    if threshold is not None:
        return ThresholdClassifier(solver=solver, threshold=second_class_threshold(table, threshold), **settings)
    return (AdversarialClassifier if table.classes else AdversarialRegressor)(solver=solver, **settings)


def _read_whole(table: TrainingTable, model: Any) -> EncodedRows:
    hint = "Use fewer rows." if model.solver == "sgd" or table.threat else "Pass --solver sgd, which reads chunks."
    require_memory(f"Fitting {table.name} in memory", 3 * table.nbytes, hint)
    return table.read()


def _labelled(table: TrainingTable, examples: Examples) -> Examples:
    """With labels in place of the classes' positions."""
    features, targets = examples
    return Examples(features, class_values(table.classes)[targets.astype(int)]) if table.classes else examples


def _fit_whole(table: TrainingTable, model: Any, examples: Examples, *, automatic_ridge: bool) -> list[str]:
    """Fit all of the rows. Returns a note if that took a ridge, whose 1/n is a standard normal prior on the weights."""
    notes = []
    model.fit(*examples)
    exact = model.solver == "exact"
    if automatic_ridge and exact and (reason := _need_of_ridge(table, model, examples)):
        model.set_params(ridge=1 / table.row_count).fit(*examples)
        notes.append(f"Without a ridge, {reason}. So the model has a ridge of {model.ridge:.3g}. --ridge sets another.")
    if exact and model.status_ in (Status.STALLED, Status.EXHAUSTED):
        raise ComputationError(
            f"The fit stopped at a relative duality gap of {model.duality_gap_:.1e}, so no model was saved. "
            "Accept that gap with a larger --tol, or try a larger --radius or --ridge."
        )
    return notes


def _decisive(table: TrainingTable, model: Any, examples: Examples) -> list[str]:
    return decisive_features(table, model, least_steps(examples.features) if table.sparse_rows else examples.features)


def _need_of_ridge(table: TrainingTable, model: Any, examples: Examples) -> str:
    if table.classes and (decisive := _decisive(table, model, examples)):
        return f"{listing(decisive, 4)} would {_DECISIVE}"
    return (
        "the classes are separable, and no model is best" if table.threat and model.status_ == Status.UNBOUNDED else ""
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
    if min(held.sum(), (~held).sum()) < _FEWEST_ROWS:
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


def _fit_stream(
    table: TrainingTable, model: Any, holdout: float, rng: np.random.Generator
) -> tuple[Examples, Comparison | None]:
    """Returns the last shard too. So many rows cannot be cross-validated, so the ordinary model is SGD at radius 0."""
    if model.radius == "auto":
        model.set_params(radius=as_norm(model.norm).default_radius(table.variances, table.row_count))
    if model.epochs == "auto":
        model.set_params(epochs=_STREAMED_EPOCHS)
    classes = {"classes": class_values(table.classes)} if table.classes else {}
    with tempfile.TemporaryDirectory(prefix="saddlecast-") as folder:
        shards = Shards(table, Path(folder), holdout, rng)
        held_out = _labelled(table, shards.held_out)
        model.set_params(stream_rows=table.row_count - len(held_out.targets))
        ordinary = clone(model).set_params(radius=0.0) if len(held_out.targets) >= _FEWEST_ROWS else None
        with progress_bar(model.epochs * model.stream_rows, "Training", unit=" rows") as bar:
            for _ in range(model.epochs):
                for shard in (_labelled(table, one) for one in shards):
                    model.partial_fit(*shard, **classes)
                    if ordinary is not None:
                        ordinary.partial_fit(*shard, **classes)
                    bar.update(len(shard.targets))
    model.n_iter_, model.objective_ = model.epochs, np.nan  # `partial_fit` leaves those of the last shard alone.
    return shard, ordinary and compare(model, shard, HeldOut(held_out, model), rng, ordinary)


def _doubts(table: TrainingTable, model: Any, seen: Examples, comparison: Comparison | None) -> list[str]:
    doubts = [model.message_] if model.status_ == Status.UNBOUNDED else []
    weak_ridge = model.ridge < 1 / table.row_count
    if table.classes and weak_ridge and (decisive := _decisive(table, model, seen)):
        remedy = "Merge rare labels, or let --solver exact choose the --ridge."
        doubts.append(f"{listing(decisive, 4)} can {_DECISIVE}. {remedy}")
    if not model.attacked_.any():
        doubts.append("There is no column that the attack can change, so the radius has no effect.")
    elif table.threat is None and not np.atleast_2d(model.coef_)[:, table.attackable].any():
        doubts.append(
            f"At radius {model.radius_:.4g} the best model ignores every numeric column, since the attack outweighs "
            "what they tell about the target. Try a smaller --radius."
        )
    if comparison and comparison.exact and comparison.loses_to(comparison.exact):
        doubts.append(
            f"SGD has not converged: its held-out error under attack is {comparison.robust.errors[1]:.4g}, and "
            f"an exact fit reaches {comparison.exact.errors[1]:.4g}. {_MORE_EPOCHS}"
        )
    elif model.status_ == Status.EXHAUSTED:
        doubts.append(f"SGD may not have converged: its duality gap is {model.duality_gap_:.2g}. {_MORE_EPOCHS}")
    return doubts
