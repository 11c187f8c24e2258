"""`saddlecast train` from Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from saddlecast._core.checks import choice
from saddlecast._core.outcome import warn
from saddlecast._io.run_folder import prepare_folder, writing_together
from saddlecast._io.storage import PathLike
from saddlecast._tabular.audit.metrics import ClassificationMetrics, Metrics
from saddlecast._tabular.models.model_file import as_pipeline, save_model
from saddlecast._tabular.threats import Threat
from saddlecast._tabular.threats.tables import open_training_table

from . import verdict as training_verdict
from .outcomes import ProbabilityFigures
from .settings import ByClass
from .training import TableFit, train

FILES = ("model.json", "report.html")

_COLUMN_LISTS = ("ignore", "category", "keep")
_FILE_OPTIONS = ("separator", "decimal", "encoding", "header_row", "no_header", "skip_rows", "sheet")
_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}


class TrainedTable:
    """What [`train_table`][saddlecast.train_table] returns. Printing it gives the command's output."""

    def __init__(self, fit: TableFit, inputs: Sequence[PathLike] = ()) -> None:
        self._fit = fit
        self._inputs = inputs
        self.kind: str = fit.kind
        """The kind of model that was asked for or chosen: `"linear"` or `"boosting"`."""
        self.model: Pipeline = as_pipeline(fit.table, fit.model)
        """The model of all the rows, as `load_model` would give it."""
        self.verdict: str = training_verdict.verdict(fit)
        """The paragraph that opens the report."""
        self.sound: bool = training_verdict.is_sound(fit)
        """Whether that is good news: the model was measured, misses no class, and loses to no simpler one."""
        self.notes: list[str] = [*fit.table.notes, *fit.notes]
        """What was left out, filled in or chosen on the way."""
        self.warnings: tuple[str, ...] = tuple(fit.doubts)
        """Reasons to doubt the model, such as a fit that is not certified."""

    def to_frame(self) -> pd.DataFrame:
        """The held-out figures, if any: a row for each model, `"clean"` and `"attacked"`.

        The models are `"robust"`, `"ordinary"`, `"without_attacked_columns"` and `"constant"`. If a kind was chosen,
        `"robust_linear"`, `"ordinary_linear"`, `"robust_boosting"` and `"ordinary_boosting"` follow. `error` is the
        error rate or the mean squared error, as in an `Audit`. Under a threat, a classifier also has `log_loss`,
        `calibration_error` and, for two classes, `auc`.
        """
        comparison = self._fit.comparison
        if comparison is None:
            return pd.DataFrame()
        outcomes = {
            "robust": comparison.robust,
            "ordinary": comparison.ordinary,
            "without_attacked_columns": comparison.without,
            "constant": comparison.constant,
        }
        for kind, rivals in comparison.kinds.items() if self._fit.choice else ():
            outcomes |= {f"robust_{kind}": rivals.robust, f"ordinary_{kind}": rivals.ordinary}
        rows = {
            (name, state): _figures(outcome.metrics[place], outcome.probabilities and outcome.probabilities[place])
            for name, outcome in outcomes.items()
            if outcome
            for place, state in enumerate(("clean", "attacked"))
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def save(self, folder: PathLike) -> None:
        """Write `model.json` and `report.html`, as the command does: both or neither."""
        from .report import report

        prepare_folder(folder, FILES, inputs=self._inputs)
        with writing_together(folder) as scratch:
            save_model(scratch / "model.json", self._fit.table, self._fit.model)
            report(self._fit).write(scratch / "report.html")

    def __repr__(self) -> str:
        return training_verdict.summary(self._fit)


def _figures(metrics: Metrics, probabilities: ProbabilityFigures | None) -> dict[str, float]:
    if not isinstance(metrics, ClassificationMetrics):
        return {"error": metrics.error, "root_mean_squared_error": metrics.root_mean_squared_error, "r2": metrics.r2}
    figures = {"error": metrics.error, "balanced_accuracy": metrics.balanced_accuracy}
    figures |= {**metrics.recall.add_prefix("recall_"), **metrics.precision.add_prefix("precision_")}
    if probabilities:
        figures |= {"log_loss": probabilities.log_loss, "calibration_error": probabilities.calibration_error}
        if probabilities.auc is not None:
            figures["auc"] = probabilities.auc
    return figures


def train_table(
    data: PathLike | pd.DataFrame,
    *,
    target: str,
    threat: Threat | PathLike | None = None,
    model: str = "auto",
    radius: float | str = "auto",
    norm: str | None = None,
    ridge: float | str = "auto",
    multi_class: str | None = None,
    class_weight: ByClass | str | None = None,
    threshold: ByClass | float | None = None,
    solver: str = "exact",
    tol: float = 1e-6,
    epochs: int | str = "auto",
    holdout: float = 0.2,
    seed: int = 0,
    **table_options: Any,
) -> TrainedTable:
    """Train a robust model on a table, and measure it beside ordinary ones: `saddlecast train` from Python.

    Args:
        data: A DataFrame, or a table's file.
        target: The column to predict.
        threat: What an attacker may do, or its TOML file. Without one, every numeric column may move within `norm`.
        model: `"linear"`, `"boosting"`, or `"auto"`, which takes whichever does better under attack on held-out
            folds, and the linear model in a tie. Without a threat, or with `ridge` or `multi_class`, it is linear.
        radius: The attack's size in standard deviations, or a factor on the threat's amounts. `"auto"` is small, or 1.
        norm: `"l2"`, which is the default, or `"linf"`. A threat needs none.
        ridge: Adds ½·ridge·‖w‖² on the scaled columns. `"auto"` is 0, or 1/rows if a rare label needs restraining.
            Where the kind of model is chosen, the folds choose the ridge too.
        multi_class: `"multinomial"`, which is the default for the exact solver, or `"ovr"`.
        class_weight: `"balanced"`, or a weight for some classes, as in `{"bad": 3}`.
        threshold: For two classes, the probability above which to predict the rarer, or a named one: `{"bad": 0.3}`.
        solver: `"exact"`, or `"sgd"` for a table that is larger than memory.
        tol: The relative duality gap that the exact solver must certify.
        epochs: SGD's passes.
        holdout: The share of rows on which to measure the errors. The model that is returned has seen all rows.
        seed: Seeds every shuffle.
        **table_options: The command's flags for reading a table, such as `missing="indicator"` or `ignore=["id"]`.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> frame = load_diabetes(as_frame=True, scaled=False).frame
        >>> result = train_table(frame, target="target", threat=Threat({"bmi": 2, "bp": "10%"}))
        >>> errors = result.to_frame()["error"]
        >>> bool(errors["robust", "attacked"] < errors["ordinary", "attacked"])
        True
    """
    if not isinstance(data, pd.DataFrame | str | os.PathLike):
        raise TypeError(f"data must be a DataFrame or the path of a table, not {type(data).__name__}.")
    inputs = [path for path in (data, threat) if isinstance(path, str | os.PathLike)]
    if threat is not None and not isinstance(threat, Threat):
        if isinstance(threat, Mapping):
            raise TypeError("threat must be a saddlecast.Threat or the path of its file. Pass Threat(columns).")
        threat = Threat.load(threat)
    fit = train(
        open_training_table(data, target=target, threat=threat, **_checked(table_options)),
        model=model,
        radius=radius,
        norm=norm,
        ridge=ridge,
        multi_class=multi_class,
        class_weight=class_weight,
        threshold=threshold,
        solver=solver,
        tol=tol,
        epochs=epochs,
        holdout=holdout,
        seed=seed,
    )
    for doubt in fit.doubts:
        warn(doubt)
    return TrainedTable(fit, inputs)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """The options for reading a table, with the checks that the command line makes of its flags."""
    for name in options:
        choice("argument", name, (*_COLUMN_LISTS, "task", "missing", "scale", "name", *_FILE_OPTIONS))
    if options.get("decimal") is not None:
        options["decimal"] = _DECIMAL_MARKS[choice("decimal", options["decimal"], _DECIMAL_MARKS)]
    return options | {name: [options[name]] for name in _COLUMN_LISTS if isinstance(options.get(name), str)}
