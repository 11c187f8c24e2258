"""Gives a `Booster`, or a function that returns probabilities, the methods of a scikit-learn estimator."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array
from saddlecast._core.phrases import listing, suggestion
from saddlecast._tabular.threats.resolved import caseless

from .foreign import Inputs, Model, library_of
from .forms import has_fractions
from .readers.base import probabilities
from .readers.lightgbm import LightGBMText
from .readers.xgboost import XGBoostDocument, rounds_in_use


@dataclass(frozen=True)
class Adapter:
    """A model whose `outputs` are its predictions."""

    wrapped: Model
    outputs: Callable[[Inputs], ArrayLike]

    def predict(self, X: Inputs) -> np.ndarray:
        return np.asarray(self.outputs(X))


@dataclass(frozen=True)
class ClassifierAdapter(Adapter):
    """A model whose `outputs` are the probabilities of `classes_`, or only that of the second of two."""

    classes_: np.ndarray

    def predict_proba(self, X: Inputs) -> Array:
        given = np.asarray(self.outputs(X), dtype=np.float64).reshape(np.shape(X)[0], -1)
        return np.hstack([1 - given, given]) if given.shape[1] == 1 else given

    def predict(self, X: Inputs) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def is_booster(model: object) -> bool:
    """Whether this is LightGBM's or XGBoost's own kind of model."""
    return library_of(model) in ("lightgbm", "xgboost") and type(model).__name__ == "Booster"


def booster_classes(booster: Model) -> int | None:
    """How many classes a booster's objective has, or None for a regression."""
    return (LightGBMText if library_of(booster) == "lightgbm" else XGBoostDocument)(booster).classes


def adapt_booster(booster: Model, y: np.ndarray, task: str | None, pos_label: object) -> Adapter:
    """A classifier if the booster's objective has classes and the targets are not rates, and otherwise a regressor."""
    if library_of(booster) == "lightgbm":
        classes, outputs = LightGBMText(booster).classes, booster.predict
    else:
        document = XGBoostDocument(booster)
        classes = document.classes
        outputs = partial(booster.inplace_predict, iteration_range=(0, rounds_in_use(booster)))
        if document.objective in ("multi:softmax", "binary:logitraw"):  # These predict labels, and log-odds.
            outputs = partial(_from_margins, outputs)
    holds_rates = has_fractions(y) and y.min() >= 0 and y.max() <= 1
    if task == "regression" or (task is None and (classes is None or holds_rates)):
        return Adapter(booster, outputs)
    if classes is None:
        raise ValueError("This booster's objective gives no probabilities, so it can be audited only as a regression.")
    return ClassifierAdapter(booster, outputs, class_names(y, classes, pos_label))


def class_names(y: np.ndarray, count: int, pos_label: object) -> np.ndarray:
    """What y calls the classes of a model that knows them only as 0, 1 and so on."""
    labels = pd.unique(y).tolist()
    if set(labels) <= set(range(count)):
        return np.arange(count).astype(bool if y.dtype == bool else np.int64)
    if count > 2 or len(labels) > 2:
        raise ValueError(
            f"The model knows its classes only as the numbers up to {count - 1}, but the target has {listing(labels)}. "
            "Give each label the number that it had in training."
        )
    if pos_label is None:
        raise ValueError(
            f"The model knows its classes only as 0 and 1, but the target has {listing(labels)}. "
            "Name the class that was 1 in training, with pos_label or --pos-label."
        )
    positive = find_class(pos_label, labels)
    others = [label for label in labels if label != positive] or [f"not {positive}"]
    return np.array([*others, positive], dtype=object)


def find_class(label: object, classes: list[Hashable]) -> Hashable:
    """The class that `pos_label` names, perhaps as text."""
    for spelling in (str, caseless):
        for known in classes:
            if known == label or spelling(known) == spelling(label):
                return known
    raise ValueError(f"pos_label {label!r} is not a class. {suggestion(label, classes)}")


def _from_margins(predict: Callable[..., np.ndarray], X: Inputs) -> Array:
    margins = predict(X, predict_type="margin").astype(np.float64)
    return probabilities(margins.reshape(len(margins), -1))
