"""A linear model's section of the model file: its settings, its coefficients and its certificate."""

import math
from typing import Any

import numpy as np

from saddlecast._core.checks import choice, count, real
from saddlecast._core.outcome import Status
from saddlecast._io.tables.encoding import attackable, class_values
from saddlecast._norms import NORMS
from saddlecast._tabular.models.decisions import ThresholdClassifier
from saddlecast._tabular.models.entries import Document, Header, numbers
from saddlecast._tabular.threats.tables import encode_threat

from .estimators import AdversarialClassifier, AdversarialRegressor

LinearModel = AdversarialClassifier | AdversarialRegressor


def write(model: LinearModel) -> dict[str, Any]:
    """The section, as JSON values."""
    section: dict[str, Any] = {"norm": model.norm_, "solver": model.solver, "ridge": model.ridge_}
    if isinstance(model, AdversarialClassifier):
        section["multi_class"] = model.multi_class_
    return section | {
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


def read(section: Document, header: Header) -> LinearModel:
    """The fitted model."""
    model = _estimator(section, header)
    attacked = attackable(header.columns) if header.threat is None else model.threat.attacked
    coefficients = numbers("coefficients", section["coefficients"], (header.scores, len(attacked)))
    intercepts = numbers("intercepts", section["intercepts"], (header.scores,))
    if header.classes:
        model.coef_, model.intercept_ = coefficients, intercepts
        model.classes_ = class_values(header.classes)
        model.multi_class_ = model.multi_class if header.scores > 1 else "ovr"
    else:
        model.coef_, model.intercept_ = coefficients[0], float(intercepts[0])
    model.radius_ = header.radius
    model.norm_ = model.norm
    model.ridge_ = model.ridge
    model.scales_ = np.ones(len(attacked))
    model.threat_ = model.threat
    model.attacked_ = attacked
    model.n_features_in_ = len(attacked)
    certificate = section["certificate"]
    model.status_, model.message_ = Status(certificate["status"]), str(certificate["message"])
    model.objective_, model.duality_gap_ = (
        math.nan if certificate[key] is None else real(key, certificate[key]) for key in ("objective", "duality_gap")
    )
    model.n_iter_ = count("iterations", certificate["iterations"], low=0)
    return model


def _estimator(section: Document, header: Header) -> Any:
    settings: dict[str, Any] = {
        "radius": header.radius,
        "norm": choice("norm", section["norm"], NORMS),
        "solver": choice("solver", section["solver"], ("exact", "sgd")),
        "ridge": real("ridge", section.get("ridge", 0.0), low=0),
    }
    if header.threat is None:
        settings["exempt"] = np.flatnonzero(~attackable(header.columns)).tolist() or None
    else:
        settings["threat"] = encode_threat(header.threat, header.columns)
    if not header.classes:
        return AdversarialRegressor(**settings)
    settings["multi_class"] = choice("multi_class", section.get("multi_class", "ovr"), ("ovr", "multinomial"))
    settings["class_weight"] = header.class_weight
    if header.threshold is None:
        return AdversarialClassifier(**settings)
    return ThresholdClassifier(threshold=header.threshold, **settings)
