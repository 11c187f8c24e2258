"""The model file: versioned JSON with the encoding of the table, the coefficients and the certificate."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from saddlecast import __version__
from saddlecast._core.checks import choice, count, finite_array, positive, real
from saddlecast._core.outcome import Status
from saddlecast._io.storage import PathLike, read_document, write_document
from saddlecast._io.tables.encoding import Categories, Numbers, Role, attackable, class_values, is_long_code
from saddlecast._norms import NORMS
from saddlecast._tabular.threats import Threat
from saddlecast._tabular.threats.tables import TrainingTable, encode_threat

from .decisions import ThresholdClassifier
from .encoder import TableEncoder
from .linear.estimators import AdversarialClassifier, AdversarialRegressor

_VERSION = 2


def save_model(path: PathLike, table: TrainingTable, model: AdversarialRegressor | AdversarialClassifier) -> None:
    """Write a model that was fitted to a table's features and targets."""
    threshold, weights = getattr(model, "threshold", None), getattr(model, "class_weight", None)
    # A release that knows only version 1 would predict wrongly with any of these, and rightly with any other file.
    newer = {
        "threat": table.threat and table.threat.to_json(),
        "multi_class": "multinomial" if getattr(model, "multi_class", None) == "multinomial" else None,
        "threshold": threshold,
    }
    labels = (label for column in table.columns if isinstance(column, Categories) for label in column.levels)
    newer_columns = any(column.indicator for column in table.columns) or any(map(is_long_code, labels))
    version = 2 if any(newer.values()) or newer_columns else 1
    optional = newer | {"ridge": model.ridge, "class_weights": weights and list(weights.values())}
    content = {
        "written_by": f"saddlecast {__version__}",
        "task": table.task,
        "target": table.target.name,
        "classes": list(table.classes),
        "rows": table.row_count,
        "missing": "mean" if table.fills_missing else "error",
        "columns": [_describe(column) for column in table.columns],
        "norm": model.norm,
        "radius": model.radius_,
        "solver": model.solver,
        **{key: value for key, value in optional.items() if value},
        "coefficients": np.atleast_2d(model.coef_).tolist(),
        "intercepts": np.atleast_1d(model.intercept_).tolist(),
        "certificate": {
            "status": str(model.status_),
            "message": model.message_,
            "objective": model.objective_ if math.isfinite(model.objective_) else None,
            "duality_gap": model.duality_gap_ if math.isfinite(model.duality_gap_) else None,
            "iterations": int(model.n_iter_),
        },
    }
    write_document(path, "model", version, content)


def as_pipeline(table: TrainingTable, model: Any) -> Pipeline:
    """A model of the table's features, as one of its columns."""
    encoder = TableEncoder(table.columns, missing="mean" if table.fills_missing else "error")
    return Pipeline([("table", encoder), ("model", model)])


def load_model(path: PathLike) -> Pipeline:
    """Open what `saddlecast train` wrote, as a fitted scikit-learn pipeline.

    The step `"table"` scales and encodes a DataFrame as at training, and finds its columns by name. The step `"model"`
    is an `AdversarialRegressor` or an `AdversarialClassifier`. The file is plain JSON, so opening it runs no code.

    Args:
        path: The file `model.json`, or the folder that holds it.

    Returns:
        A pipeline with `predict` and `score`, and for classification `predict_proba`. The functions of
        `saddlecast.linear`, such as `robust_score` and `certified_radius`, accept it too.

    Raises:
        ValueError: The file is damaged, is of another kind, or was written in a newer format.

    Examples:
        ```{.python .no-run}
        model = saddlecast.load_model("out/train")
        model.predict(pandas.read_csv("new.csv"))
        ```
    """
    path = Path(path, "model.json") if Path(path).is_dir() else Path(path)
    document = read_document(path, "model", _VERSION)
    try:
        columns = tuple(_role(entry) for entry in document["columns"])
        _labels("column names", [column.name for column in columns], at_least=1)
        encoder = TableEncoder(columns, missing=choice("missing", document["missing"], ("error", "mean")))
        return Pipeline([("table", encoder), ("model", _model(document, columns))])
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks the entry {error}.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _describe(column: Role) -> dict[str, Any]:
    entry = {"name": column.name, "kind": "numbers" if isinstance(column, Numbers) else "categories", **asdict(column)}
    if not column.indicator:
        del entry["indicator"]
    if isinstance(column, Categories):
        entry["missing_marks"] = sorted(entry.pop("marks"))
    return entry


def _role(entry: Mapping[str, Any]) -> Role:
    indicator = entry.get("indicator", False)
    if not isinstance(indicator, bool):
        raise TypeError(f"indicator should be true or false, not {indicator!r}.")
    if choice("kind", entry["kind"], ("numbers", "categories")) == "numbers":
        mean, centre = real("mean", entry["mean"]), real("centre", entry["centre"])
        return Numbers(entry["name"], mean, centre, positive("scale", entry["scale"]), indicator)
    levels = _labels("levels", entry["levels"], at_least=2 - indicator)
    shares = _numbers("shares", entry["shares"], (len(levels),))
    marks = _labels("missing_marks", entry["missing_marks"], at_least=0)
    return Categories(entry["name"], levels, tuple(shares.tolist()), frozenset(marks), indicator)


def _model(document: Mapping[str, Any], columns: tuple[Role, ...]) -> Any:
    attacked, radius = attackable(columns), real("radius", document["radius"], low=0)
    settings: dict[str, Any] = {
        "norm": choice("norm", document["norm"], NORMS),
        "solver": choice("solver", document["solver"], ("exact", "sgd")),
        "ridge": real("ridge", document.get("ridge", 0.0), low=0),
    }
    if "threat" in document:
        settings["threat"] = encode_threat(Threat.from_json(document["threat"]), columns)
        attacked = settings["threat"].attacked
    else:
        settings["exempt"] = np.flatnonzero(~attacked).tolist() or None
    regression = choice("task", document["task"], ("regression", "classification")) == "regression"
    classes = () if regression else _labels("classes", document["classes"], at_least=2)
    scores = len(classes) if len(classes) > 2 else 1
    coefficients = _numbers("coefficients", document["coefficients"], (scores, len(attacked)))
    intercepts = _numbers("intercepts", document["intercepts"], (scores,))
    model: Any = AdversarialRegressor(radius, **settings) if regression else _classifier(document, classes, settings)
    if regression:
        model.coef_, model.intercept_ = coefficients[0], float(intercepts[0])
    else:
        model.coef_, model.intercept_, model.classes_ = coefficients, intercepts, class_values(classes)
    model.radius_, model.attacked_, model.n_features_in_ = radius, attacked, len(attacked)
    model.threat_ = model.threat
    certificate = document["certificate"]
    model.status_, model.message_ = Status(certificate["status"]), str(certificate["message"])
    model.objective_, model.duality_gap_ = (
        math.nan if certificate[key] is None else real(key, certificate[key]) for key in ("objective", "duality_gap")
    )
    model.n_iter_ = count("iterations", certificate["iterations"], low=0)
    return model


def _classifier(document: Mapping[str, Any], classes: tuple[str, ...], settings: dict[str, Any]) -> Any:
    settings["multi_class"] = choice("multi_class", document.get("multi_class", "ovr"), ("ovr", "multinomial"))
    if "class_weights" in document:
        weights = _numbers("class_weights", document["class_weights"], (len(classes),))
        settings["class_weight"] = dict(zip(class_values(classes).tolist(), weights.tolist(), strict=True))
    if "threshold" not in document:
        return AdversarialClassifier(float(document["radius"]), **settings)
    if len(classes) > 2 or not 0 < (threshold := real("threshold", document["threshold"])) < 1:
        raise ValueError("a threshold needs two classes, and must lie between 0 and 1.")
    return ThresholdClassifier(float(document["radius"]), threshold=threshold, **settings)


def _numbers(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = finite_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} should have the shape {shape}, not {array.shape}.")
    return array


def _labels(name: str, value: Any, *, at_least: int) -> tuple[str, ...]:
    texts = isinstance(value, list) and all(isinstance(label, str) for label in value)
    if not texts or len(value) < at_least or len(set(value)) < len(value):
        raise ValueError(f"{name} should be a list of {at_least} or more different texts.")
    return tuple(value)
