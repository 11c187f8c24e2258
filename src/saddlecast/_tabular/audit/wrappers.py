"""Takes a model apart: the steps before its last estimator, that estimator, and what is done to its answer.

A wrapper is passed over only if a worse answer of the estimator inside is never a better answer of the wrapper.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import model_selection, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from saddlecast._core.checks import Array

from .adapters import Adapter, ClassifierAdapter
from .foreign import Model
from .readers import ForestReader, LightGBMReader, find_reader

SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.RobustScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
)
_THRESHOLDS = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)
_RISING_INVERSES = (np.exp, np.expm1, np.sinh)


class Rescaling(NamedTuple):
    """A function, which never falls, from the last estimator's answer to the model's probability or prediction."""

    function: Callable[[Array], Array]
    takes_decisions: bool = False
    """Whether that answer is the decision function, and not a probability or a prediction."""


class Parts(NamedTuple):
    steps: list[Model]
    final: Model
    rescaling: Rescaling | None = None


def split(model: Model) -> Parts:
    """The parts of a model, inside any pipelines, searches, thresholds, calibration or transformed target."""
    kind = type(model)
    if isinstance(model, Adapter):
        return Parts([], model.wrapped)
    if kind is Pipeline:
        last = split(model[-1])
        return last._replace(steps=[step for _, step in model.steps[:-1] if not is_skipped(step)] + last.steps)
    if kind is FrozenEstimator:
        return split(model.estimator)
    if kind in _THRESHOLDS:
        return split(getattr(model, "estimator_", model.estimator))
    if kind.__module__.startswith("sklearn.model_selection.") and hasattr(model, "best_estimator_"):
        return split(model.best_estimator_)
    if wrapped := _calibrated(model) or _transformed_target(model):
        estimator, rescaling = wrapped
        if (inside := split(estimator)).rescaling is None:
            return inside._replace(rescaling=rescaling)
    return Parts([], model)


def predicts_likeliest(model: Model) -> bool:
    """Whether a classifier's `predict` is known to be the first class of the greatest probability."""
    if type(model) is Pipeline:
        return predicts_likeliest(model[-1])
    return isinstance(model, ClassifierAdapter) or find_reader(model) in (ForestReader, LightGBMReader)


def is_skipped(step: object) -> bool:
    """Whether a step is only a placeholder, such as "passthrough"."""
    return step is None or isinstance(step, str)


def _calibrated(model: Model) -> tuple[Model, Rescaling] | None:
    """The estimator behind one calibration curve. A mean over folds has several, and so do three classes."""
    pairs = getattr(model, "calibrated_classifiers_", [])
    if type(model) is not CalibratedClassifierCV or len(pairs) != 1 or len(model.classes_) != 2:
        return None
    estimator, [curve] = pairs[0].estimator, pairs[0].calibrators
    if not (model.method == "isotonic" or (model.method == "sigmoid" and curve.a_ < 0)):
        return None

    def calibrate(answers: Array) -> Array:
        return curve.predict(answers.ravel()).reshape(answers.shape)

    return estimator, Rescaling(calibrate, takes_decisions=hasattr(estimator, "decision_function"))


def _transformed_target(model: Model) -> tuple[Model, Rescaling] | None:
    if type(model) is not TransformedTargetRegressor or not hasattr(model, "regressor_"):
        return None
    step = model.transformer_
    is_function = type(step) is preprocessing.FunctionTransformer and not step.inv_kw_args
    if is_function and step.inverse_func in _RISING_INVERSES:
        return model.regressor_, Rescaling(step.inverse_func)
    if type(step) in (*SCALERS, preprocessing.QuantileTransformer):
        return model.regressor_, Rescaling(partial(_inverse, step))
    return None


def _inverse(step: Model, values: Array) -> Array:
    """A transformer refuses an infinite bound, so that stays as it is."""
    is_finite = np.isfinite(values)
    restored = step.inverse_transform(np.where(is_finite, values, 0).reshape(-1, 1))
    return np.where(is_finite, np.reshape(restored, values.shape), values)
