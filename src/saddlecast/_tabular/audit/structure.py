"""What can be proved about a fitted model from the classes of its parts: how each raw column reaches its last step.

A step counts as affine only if it is exactly one of the classes listed here. A subclass may do anything.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import decomposition, ensemble, model_selection, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from saddlecast._core.estimators import LinearEstimator
from saddlecast._io.tables.encoding import Categories
from saddlecast._io.tables.sources.base import name_key
from saddlecast._tabular.models.encoder import TableEncoder
from saddlecast._tabular.threats import OneHot

HISTOGRAM_BOOSTING = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_THRESHOLDS = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)
_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.RobustScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
)
_PROJECTIONS = (decomposition.PCA, decomposition.IncrementalPCA, decomposition.TruncatedSVD)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
_CURVES = (preprocessing.PowerTransformer, preprocessing.QuantileTransformer)


class Feature(NamedTuple):
    """An input or output of a step: the raw columns on which it may depend, and whether it is one of them unchanged."""

    columns: frozenset[int]
    raw: bool = False


class Structure:
    """A model, traced from the raw columns through its pipelines, searches and decision thresholds.

    Attributes:
        steps: The transformers.
        final: The last estimator.
        features: Its inputs.
        nonlinear: The raw columns in which the features may not be affine.
        interacting: Those whose effect on the features may depend on another column.
        labels: For each raw column that an encoder takes as a category, the labels that it knows.
    """

    def __init__(self, model: Any, names: Sequence[Any]) -> None:
        self.nonlinear: set[int] = set()
        self.interacting: set[int] = set()
        self.labels: dict[int, list[Any]] = {}
        self.steps, self.final = split(model)
        self._names = list(names)
        self._raw = self.features = [Feature(frozenset({j}), raw=True) for j in range(len(names))]
        for step in self.steps:
            self.features = self._follow(step, self.features)
        self.features = self._inputs(self.final, self.features)
        if type(self.final) in HISTOGRAM_BOOSTING and (encoder := getattr(self.final, "_preprocessor", None)):
            self.steps.append(encoder)  # It encodes the categories, and puts them before the numbers.
            self.features = self._follow(encoder, self.features)
        elif isinstance(self.final, LinearEstimator) and (encoder := getattr(self.final, "_categories", None)):
            self.steps.append(encoder)
            for column, feature in zip(encoder.columns, self.features, strict=True):
                if isinstance(column, OneHot):
                    self._encode(feature, column.labels)

    def transform(self, X: Any) -> Any:
        """The inputs of the last estimator."""
        for step in self.steps:
            X = step.transform(X)
        return X

    def _inputs(self, step: Any, features: list[Feature]) -> list[Feature]:
        """The features in the step's own order and number. A first step may pick its columns by name."""
        if features is self._raw and hasattr(step, "feature_names_in_") and isinstance(self._names[0], str):
            exact, loose = (dict(zip(map(key, self._names), features, strict=True)) for key in (str, name_key))
            absent = Feature(frozenset())
            return [exact.get(name) or loose.get(name_key(name), absent) for name in step.feature_names_in_]
        return _resized(features, getattr(step, "n_features_in_", len(features)))

    def _follow(self, step: Any, features: list[Feature]) -> list[Feature]:
        """A step's outputs. Where they cannot be told apart, one feature stands for them all."""
        kind = type(step)
        if _is_skipped(step) or (kind is preprocessing.FunctionTransformer and step.func is None):
            return features
        if kind is FrozenEstimator:
            return self._follow(step.estimator, features)
        if kind is Pipeline:
            for _, part in step.steps:
                features = self._follow(part, features)
            return features
        features = self._inputs(step, features)
        if kind is ColumnTransformer:
            return self._follow_blocks(step, features)
        if kind is FeatureUnion:
            parts = [self._follow(part, features) for _, part in step.transformer_list if part != "drop"]
            return [_union([feature for part in parts for feature in part])]
        if kind in _PROJECTIONS:
            return [_union(features)]
        if isinstance(step, SelectorMixin) and kind.__module__.startswith("sklearn."):
            return [features[j] for j in step.get_support(indices=True)]
        if kind is SimpleImputer and pd.isna(step.missing_values):  # An attack neither makes nor fills an empty cell.
            kept = np.flatnonzero(~pd.isna(step.statistics_) | step.keep_empty_features)
            marked = step.indicator_.features_ if step.add_indicator else ()
            return [features[j] for j in kept] + [Feature(features[j].columns) for j in marked]
        if kind is TableEncoder:
            for role, feature in zip(step.columns, features, strict=True):
                if isinstance(role, Categories):
                    self._encode(feature, role.levels)
            return [Feature(f.columns) for r, f in zip(step.columns, features, strict=True) for _ in r.feature_names]
        if kind in _ENCODERS:
            for feature, labels in zip(features, step.categories_, strict=True):
                self._encode(feature, labels.tolist())
            return [_union(features)]
        if kind in _SCALERS or kind in _CURVES:
            if kind in _CURVES or getattr(step, "clip", False):
                for feature in features:
                    self._mark_nonlinear(feature)
            return [Feature(feature.columns) for feature in features]
        self._mark_nonlinear(mixed := _union(features))
        return [mixed]

    def _follow_blocks(self, step: ColumnTransformer, features: list[Feature]) -> list[Feature]:
        outputs = []
        for name, part, _ in step.transformers_:
            block = step.output_indices_[name]
            if block.stop > block.start:
                chosen = [features[j] for j in step._transformer_to_input_indices[name]]
                outputs += _resized(self._follow(part, chosen), block.stop - block.start)
        return outputs

    def _encode(self, feature: Feature, labels: Sequence[Any]) -> None:
        self._mark_nonlinear(feature)
        for column in feature.columns if feature.raw else ():
            self.labels.setdefault(column, []).extend(label for label in labels if not pd.isna(label))

    def _mark_nonlinear(self, feature: Feature) -> None:
        self.nonlinear |= feature.columns
        if len(feature.columns) > 1:
            self.interacting |= feature.columns


def split(model: Any) -> tuple[list[Any], Any]:
    """The transformers and the last estimator. A threshold is passed over: it is monotone in that one's score."""
    kind = type(model)
    if kind is Pipeline:
        steps, final = split(model[-1])
        return [step for _, step in model.steps[:-1] if not _is_skipped(step)] + steps, final
    if kind is FrozenEstimator:
        return split(model.estimator)
    if kind in _THRESHOLDS:
        return split(getattr(model, "estimator_", model.estimator))
    if kind.__module__.startswith("sklearn.model_selection.") and hasattr(model, "best_estimator_"):
        return split(model.best_estimator_)
    return [], model


def _is_skipped(step: Any) -> bool:
    return step is None or isinstance(step, str)


def _union(features: list[Feature]) -> Feature:
    return Feature(frozenset().union(*{feature.columns for feature in features}))


def _resized(features: list[Feature], width: int) -> list[Feature]:
    return features if len(features) == width else [_union(features)] * width
