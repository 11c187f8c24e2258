"""The linear model of a table: set up from the user's settings, fitted whole or as a stream, and checked."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from saddlecast._core.checks import choice, count, require_memory
from saddlecast._core.outcome import ComputationError, Status
from saddlecast._core.phrases import listing
from saddlecast._core.progress import progress_bar
from saddlecast._io.tables.encoding import Numbers, class_values
from saddlecast._io.tables.table import EncodedRows, Examples
from saddlecast._norms import as_norm
from saddlecast._tabular.models.decisions import ThresholdClassifier, class_weights, second_class_threshold
from saddlecast._tabular.models.linear.estimators import AdversarialClassifier, AdversarialRegressor
from saddlecast._tabular.models.linear.stored import LinearModel
from saddlecast._tabular.models.linear.training import refuse_endless
from saddlecast._tabular.threats import refuse_norm
from saddlecast._tabular.threats.tables import TrainingTable, encode_threat

from .comparison import FEWEST_ROWS, Comparison, compare
from .held_out import HeldOut
from .separation import decisive_features, rare_labels
from .settings import Settings
from .shards import Shards
from .sparse_rows import least_steps

_STREAMED_BYTES = 2**28  # Heuristic: SGD streams a table whose features take more.
_STREAMED_EPOCHS = 3  # Heuristic: `compare` checks the result against an exact fit to a sample.
_DECISIVE = "all but decide the class of any row, as a rare label does when its few rows share a class"
_MORE_EPOCHS = "Pass a larger --epochs, or --solver exact."


def uncentred_if_sparse(table: TrainingTable) -> TrainingTable:
    """Centring would fill a sparse table's zeros."""
    if not table.sparse_rows:
        return table
    columns = (replace(column, centre=0.0) for column in table.columns if isinstance(column, Numbers))
    return replace(table, columns=tuple(columns))


def is_streamed(table: TrainingTable, settings: Settings) -> bool:
    return settings.solver == "sgd" and table.nbytes > _STREAMED_BYTES and not table.sparse_rows


def estimator(table: TrainingTable, settings: Settings) -> LinearModel:
    """An unfitted model of the table's features."""
    options: dict[str, Any] = {
        "radius": _default_radius(table, settings.norm or "l2") if settings.radius == "auto" else settings.radius,
        "ridge": 0.0 if settings.ridge == "auto" else settings.ridge,
        "solver": settings.solver,
        "tol": settings.tol,
        "epochs": settings.epochs,
        "random_state": settings.seed,
    }
    if table.threat is None:
        options |= {"norm": settings.norm or "l2", "exempt": np.flatnonzero(~table.attackable).tolist() or None}
    else:
        refuse_norm(settings.norm)
        if settings.solver == "sgd":
            raise ValueError("Training against a threat needs the exact solver, so leave out --solver sgd.")
        options |= {"norm": "linf", "threat": encode_threat(table.threat, table.columns)}
    if settings.multi_class is not None:
        choice("multi_class", settings.multi_class, ("multinomial", "ovr"))
    if len(table.classes) > 2:
        options["multi_class"] = settings.multi_class or "auto"
    if settings.class_weight is not None:
        options["class_weight"] = class_weights(table, settings.class_weight)
    if settings.threshold is not None:
        return ThresholdClassifier(threshold=second_class_threshold(table, settings.threshold), **options)
    return (AdversarialClassifier if table.classes else AdversarialRegressor)(**options)


def _default_radius(table: TrainingTable, norm: str) -> float:
    """The table has scaled its columns as the user asked, so the estimator is not left to do that its own way."""
    return 1.0 if table.threat else as_norm(norm).default_radius(table.variances, table.row_count)


def read_whole(table: TrainingTable, model: LinearModel) -> EncodedRows:
    if table.sparse_rows:
        return table.sparse_rows
    hint = "Use fewer rows." if model.solver == "sgd" or table.threat else "Pass --solver sgd, which reads chunks."
    require_memory(f"Fitting {table.name} in memory", 3 * table.nbytes, hint)
    return table.read()


def labelled(table: TrainingTable, examples: Examples) -> Examples:
    """With labels in place of the classes' positions."""
    features, targets = examples
    return Examples(features, class_values(table.classes)[targets.astype(int)]) if table.classes else examples


def fit_whole(table: TrainingTable, model: LinearModel, examples: Examples, *, automatic_ridge: bool) -> list[str]:
    """Fit all of the rows. Returns a note if that took a ridge, whose 1/n is a standard normal prior on the weights."""
    notes = []
    model.fit(*examples)
    exact = model.solver == "exact"
    if automatic_ridge and exact and (reason := _need_of_ridge(table, model, examples)):
        model.set_params(ridge=1 / table.row_count).fit(*examples)
        notes.append(f"Without a ridge, {reason}. So a ridge of {model.ridge_:.3g} was added. --ridge sets another.")
    if table.threat and (filled := [name for name in table.filled if name in table.threat.columns]):
        notes.append(
            f"The linear model was trained against a wider threat, in which the values that fill the gaps in "
            f"{listing(filled)} move too. In its held-out figures a missing value stays missing."
        )
    if exact and model.status_ in (Status.STALLED, Status.EXHAUSTED):
        raise ComputationError(
            f"The fit stopped at a relative duality gap of {model.duality_gap_:.1e}, so no model was saved. "
            "Accept that gap with a larger --tol, or try a larger --radius or --ridge."
        )
    return notes


def _decisive(table: TrainingTable, model: LinearModel, examples: Examples) -> list[str]:
    return decisive_features(table, model, least_steps(examples.features) if table.sparse_rows else examples.features)


def _need_of_ridge(table: TrainingTable, model: LinearModel, examples: Examples) -> str:
    if table.classes and (decisive := _decisive(table, model, examples)):
        return f"{listing(decisive, 4)} would {_DECISIVE}"
    if not table.classes and (rare := rare_labels(table)):
        return f"{listing(rare, 4)} would each be fitted to a few rows' noise"
    chosen_radius = table.threat is None and model.radius != _default_radius(table, model.norm_)
    if model.status_ == Status.UNBOUNDED and not chosen_radius:
        return "the classes are separable, and no model is best"
    return ""


def fit_stream(
    table: TrainingTable, model: LinearModel, holdout: float, rng: np.random.Generator
) -> tuple[Examples, Comparison | None]:
    """Returns the last shard too. So many rows cannot be cross-validated, so the ordinary model is SGD at radius 0."""
    epochs = _STREAMED_EPOCHS if model.epochs == "auto" else count("epochs", model.epochs)
    refuse_endless(epochs, table.row_count)
    classes = {"classes": class_values(table.classes)} if table.classes else {}
    with tempfile.TemporaryDirectory(prefix="saddlecast-") as folder:
        shards = Shards(table, Path(folder), holdout, rng)
        held_out = labelled(table, shards.held_out)
        rows = table.row_count - len(held_out.targets)
        model.set_params(epochs=epochs, stream_rows=rows)
        ordinary = clone(model).set_params(radius=0.0) if len(held_out.targets) >= FEWEST_ROWS else None
        with progress_bar(epochs * rows, "Training", unit=" rows") as bar:
            for _ in range(epochs):
                for shard in (labelled(table, one) for one in shards):
                    model.partial_fit(*shard, **classes)
                    if ordinary is not None:
                        ordinary.partial_fit(*shard, **classes)
                    bar.update(len(shard.targets))
    model.n_iter_ = epochs  # `partial_fit` leaves these two for the last shard alone.
    model.objective_ = np.nan
    return shard, ordinary and compare(model, shard, HeldOut(held_out, model), rng, ordinary)


def doubts_about(table: TrainingTable, model: LinearModel, seen: Examples, comparison: Comparison | None) -> list[str]:
    doubts = [model.message_] if model.status_ == Status.UNBOUNDED else []
    weak_ridge = model.ridge_ < 1 / table.row_count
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
            f"SGD has not converged: its held-out error under attack is {comparison.robust.errors.attacked:.4g}, and "
            f"an exact fit reaches {comparison.exact.errors.attacked:.4g}. {_MORE_EPOCHS}"
        )
    elif model.status_ == Status.EXHAUSTED:
        doubts.append(f"SGD may not have converged: its duality gap is {model.duality_gap_:.2g}. {_MORE_EPOCHS}")
    return doubts
