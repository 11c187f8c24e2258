"""The model file: versioned JSON with the encoding of the table, the attack, and a section for the kind of model."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from saddlecast import __version__
from saddlecast._core.checks import choice, count, positive, real
from saddlecast._io.storage import PathLike, read_document, write_document
from saddlecast._io.tables.encoding import Categories, Numbers, Role, class_values
from saddlecast._tabular.threats import Threat
from saddlecast._tabular.threats.tables import TrainingTable

from .boosting import stored as boosting
from .boosting.columns import TableColumns
from .boosting.estimators import BoostedModel
from .encoder import TableEncoder
from .entries import Document, Header, labels, numbers
from .linear import stored as linear
from .linear.base import AdversarialModel
from .training_record import HeldOutFigures, TrainingRecord

_VERSION = 3


@dataclass(frozen=True)
class Kind:
    """A kind of model: its estimators, the step that prepares their rows, and its section of the file."""

    estimator: type[BaseEstimator]
    first_step: type[TableEncoder]
    write: Callable[[Any], dict[str, Any]]
    read: Callable[[Document, Header], BaseEstimator]


KINDS = {
    "linear": Kind(AdversarialModel, TableEncoder, linear.write, linear.read),
    "boosting": Kind(BoostedModel, TableColumns, boosting.write, boosting.read),
}


def kind_of(model: BaseEstimator) -> str:
    """The name of an estimator's kind. Those of scikit-learn, as rivals to the linear model, count as linear."""
    return next((name for name, kind in KINDS.items() if isinstance(model, kind.estimator)), "linear")


def save_model(path: PathLike, table: TrainingTable, model: BaseEstimator) -> None:
    """Write a model that was fitted to a table."""
    kind = kind_of(model)
    weights = getattr(model, "class_weight", None)
    held_out = model.training_record_.held_out
    optional = {
        "threat": table.threat and table.threat.to_json(),
        "threshold": getattr(model, "threshold", None),
        "class_weights": weights and list(weights.values()),
        "held_out": held_out and asdict(held_out),
    }
    content = {
        "written_by": f"saddlecast {__version__}",
        "kind": kind,
        "task": table.task,
        "target": table.target.name,
        "classes": list(table.classes),
        "rows": table.row_count,
        "missing": "mean" if table.fills_missing else "error",
        "columns": [_describe(column) for column in table.columns],
        "radius": model.radius_,
        **{key: value for key, value in optional.items() if value},
        **KINDS[kind].write(model),
    }
    write_document(path, "model", _VERSION, content)


def as_pipeline(table: TrainingTable, model: BaseEstimator) -> Pipeline:
    """A model that was fitted to a table, as one of its raw columns."""
    first_step = KINDS[kind_of(model)].first_step(table.columns, missing="mean" if table.fills_missing else "error")
    return Pipeline([("table", first_step), ("model", model)])


def load_model(path: PathLike) -> Pipeline:
    """Open what `saddlecast train` wrote, as a fitted scikit-learn pipeline.

    The step `"table"` finds a DataFrame's columns by name, and for a linear model scales and encodes them as at
    training. The step `"model"` is one of the package's linear or boosting estimators. The file is plain JSON, so
    opening it runs no code.

    Args:
        path: The file `model.json`, or the folder that holds it.

    Returns:
        A pipeline with `predict` and `score`, and for classification `predict_proba`. `audit` accepts it. So do the
        functions of `saddlecast.linear`, such as `robust_score` and `certified_radius`, if the model is linear.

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
        kind = KINDS[choice("kind", document["kind"] if document["version"] >= 3 else "linear", KINDS)]
        header = _header(document)
        first_step = kind.first_step(header.columns, missing=choice("missing", document["missing"], ("error", "mean")))
        model = kind.read(document, header)
        model.training_record_ = _training_record(document)
        return Pipeline([("table", first_step), ("model", model)])
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks the entry {error}.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _header(document: Document) -> Header:
    columns = tuple(_role(entry) for entry in document["columns"])
    labels("column names", [column.name for column in columns], at_least=1)
    regression = choice("task", document["task"], ("regression", "classification")) == "regression"
    classes = () if regression else labels("classes", document["classes"], at_least=2)
    class_weight = threshold = None
    if "class_weights" in document:
        weights = numbers("class_weights", document["class_weights"], (len(classes),))
        class_weight = dict(zip(class_values(classes).tolist(), weights.tolist(), strict=True))
    if "threshold" in document:
        threshold = real("threshold", document["threshold"])
        if len(classes) != 2 or not 0 < threshold < 1:
            raise ValueError("a threshold needs two classes, and must lie between 0 and 1.")
    return Header(
        columns=columns,
        classes=classes,
        threat=Threat.from_json(document["threat"]) if "threat" in document else None,
        radius=real("radius", document["radius"], low=0),
        class_weight=class_weight,
        threshold=threshold,
    )


def _training_record(document: Document) -> TrainingRecord:
    held_out = None
    if figures := document.get("held_out"):
        clean, robust = (real(f"held_out's {state}", figures[state], low=0) for state in ("clean", "robust"))
        held_out = HeldOutFigures(rows=count("held_out's rows", figures["rows"]), clean=clean, robust=robust)
    return TrainingRecord(count("rows", document["rows"]), held_out=held_out)


def _describe(column: Role) -> dict[str, Any]:
    entry = {"name": column.name, "kind": "numbers" if isinstance(column, Numbers) else "categories", **asdict(column)}
    if not column.indicator:
        del entry["indicator"]
    if isinstance(column, Categories):
        entry["missing_marks"] = sorted(entry.pop("marks"))
    return entry


def _role(entry: Document) -> Role:
    indicator = entry.get("indicator", False)
    if not isinstance(indicator, bool):
        raise TypeError(f"indicator should be true or false, not {indicator!r}.")
    if choice("kind", entry["kind"], ("numbers", "categories")) == "numbers":
        mean, centre = real("mean", entry["mean"]), real("centre", entry["centre"])
        whole = entry.get("whole", False)
        if not isinstance(whole, bool):
            raise TypeError(f"whole should be true or false, not {whole!r}.")
        return Numbers(entry["name"], mean, centre, positive("scale", entry["scale"]), indicator, whole)
    levels = labels("levels", entry["levels"], at_least=2 - indicator)
    shares = numbers("shares", entry["shares"], (len(levels),))
    marks = labels("missing_marks", entry["missing_marks"], at_least=0)
    return Categories(entry["name"], levels, tuple(shares.tolist()), frozenset(marks), indicator)
