"""What can be proved about a fitted model from the classes of its parts: how each raw column reaches its last step.

A step counts as understood only if it is exactly one of the classes listed here. A subclass may do anything.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import decomposition, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from saddlecast._core.estimators import LinearEstimator
from saddlecast._io.tables.encoding import Categories, Role
from saddlecast._io.tables.sources.base import name_key
from saddlecast._tabular.models.encoder import TableEncoder

from .foreign import Inputs, Model, library_of
from .readers import find_reader
from .readers.base import Reader
from .wrappers import SCALERS, is_skipped, split

_PROJECTIONS = (decomposition.PCA, decomposition.IncrementalPCA, decomposition.TruncatedSVD)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
_CURVES = (preprocessing.PowerTransformer, preprocessing.QuantileTransformer)
_RISING = (np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.arcsinh)


class Feature(NamedTuple):
    """An input or output of a step: the raw columns on which it may depend, and how."""

    columns: frozenset[int]
    raw: bool = False
    """Whether it is one of them unchanged."""
    monotone: bool = True
    """If it depends on one number, whether it is known never to fall as that rises."""


class Structure:
    """A model, traced from the raw columns through its wrappers and steps.

    Attributes:
        steps: The transformers.
        final: The last estimator.
        rescaling: What a wrapper does to its answer, if anything.
        reader: That of its trees, once `read_final` has been called.
        features: Its inputs.
        nonlinear: The raw columns in which the features may not be affine.
        interacting: Those whose effect on the features may depend on another column.
        is_opaque: Whether some step is not understood.
        labels: For each raw column that a step takes as a category, the labels that it is seen to know.
        forgetful: Those of them whose rare labels it has dropped, so that the table's own count as known too.
        unlisted: The raw columns for which a step may know other labels too.
        later_labels: For such a column, the labels of an encoder that sees it only after another step.
        gap_codes: For a raw column, the values other than NaN that a step takes for missing.
        roles: For a model that `train` wrote, what it stores about each raw column.
    """

    def __init__(self, model: Model, names: Sequence[Hashable]) -> None:
        self.nonlinear: set[int] = set()
        self.interacting: set[int] = set()
        self.is_opaque = False
        self.labels: dict[int, list[Hashable]] = {}
        self.forgetful: set[int] = set()
        self.unlisted: set[int] = set()
        self.later_labels: dict[int, list[Hashable]] = {}
        self.gap_codes: dict[int, list[Hashable]] = {}
        self.roles: dict[int, Role] = {}
        self.reader: Reader | None = None
        self.steps, self.final, self.rescaling = split(model)
        self._names = list(names)
        self._raw = self.features = [Feature(frozenset({j}), raw=True) for j in range(len(names))]
        for step in self.steps:
            self.features = self._follow(step, self.features)
        if isinstance(self.final, LinearEstimator) and (encoder := getattr(self.final, "_categories", None)):
            self.steps.append(encoder)
            self.features = self._follow_own_categories(encoder, self._inputs(self.final, self.features))

    @property
    def name(self) -> str:
        """What to call the last estimator."""
        return getattr(self.final, "__name__", type(self.final).__name__)

    def transform(self, X: Inputs) -> Inputs:
        """The inputs of the last estimator."""
        for step in self.steps:
            X = step.transform(X)
        return X.to_pandas() if library_of(X) == "polars" else X

    def read_final(self, X: Inputs) -> None:
        """Learn from a few rows how many inputs the last estimator has, and how it takes categories and gaps."""
        inputs = self.transform(X)
        if np.ndim(inputs) == 2:
            self.features = _resized(self.features, np.shape(inputs)[1])
        if (kind := find_reader(self.final)) is None:
            return
        self.reader = kind(self.final, inputs)
        for j, labels in self.reader.labels.items():
            self._encode(self.features[j], labels)
        self.forgetful = {min(self.features[j].columns) for j in self.reader.forgets if self.features[j].raw}
        if self.reader.gap_code is not None:
            self._note_gap_code(self.features, self.reader.gap_code)

    def _inputs(self, step: Model, features: list[Feature]) -> list[Feature]:
        """The features in the step's own order and number. A first step may pick its columns by name."""
        if features is self._raw and hasattr(step, "feature_names_in_") and isinstance(self._names[0], str):
            exact, loose = (dict(zip(map(key, self._names), features, strict=True)) for key in (str, name_key))
            absent = Feature(frozenset())
            return [exact.get(name) or loose.get(name_key(name), absent) for name in step.feature_names_in_]
        return _resized(features, getattr(step, "n_features_in_", len(features)))

    def _follow(self, step: Model, features: list[Feature]) -> list[Feature]:
        """A step's outputs. Where they cannot be told apart, one feature stands for them all."""
        kind = type(step)
        if is_skipped(step) or (kind is preprocessing.FunctionTransformer and step.func is None):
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
            return _weighted(step, [feature for part in parts for feature in part])
        if kind in _PROJECTIONS:
            return [_union(features)]
        if isinstance(step, SelectorMixin) and library_of(step) == "sklearn":
            return [features[j] for j in step.get_support(indices=True)]
        if kind is SimpleImputer:
            return self._follow_imputer(step, features)
        if isinstance(step, TableEncoder) and library_of(step) == "saddlecast":
            return self._follow_table(step, features)
        if kind in _ENCODERS:
            return self._follow_encoder(step, features)
        is_rising = kind is preprocessing.FunctionTransformer and step.func in _RISING and not step.kw_args
        if kind in SCALERS or kind in _CURVES or is_rising:
            if kind not in SCALERS or getattr(step, "clip", False):
                for feature in features:
                    self._mark_nonlinear(feature)
            return [feature._replace(raw=False) for feature in features]
        self.is_opaque = True
        self.unlisted.update(min(feature.columns) for feature in features if feature.raw)
        mixed = _union(features)
        self._mark_nonlinear(mixed)
        return [mixed]

    def _follow_blocks(self, step: ColumnTransformer, features: list[Feature]) -> list[Feature]:
        outputs = []
        for name, part, _ in step.transformers_:
            block = step.output_indices_[name]
            if block.stop > block.start:
                chosen = [features[j] for j in step._transformer_to_input_indices[name]]
                outputs += _resized(self._follow(part, chosen), block.stop - block.start)
        return _weighted(step, outputs)

    def _follow_imputer(self, step: SimpleImputer, features: list[Feature]) -> list[Feature]:
        """An attack leaves a gap as it is. But it may type the code for one, and then jumps to the filled value."""
        if not pd.isna(step.missing_values):
            self._note_gap_code(features, step.missing_values)
            features = [Feature(feature.columns, monotone=False) for feature in features]
            for feature in features:
                self._mark_nonlinear(feature)
        kept = np.flatnonzero(~pd.isna(step.statistics_) | step.keep_empty_features)
        marked = step.indicator_.features_ if step.add_indicator else ()
        return [features[j] for j in kept] + [features[j]._replace(raw=False) for j in marked]

    def _follow_table(self, step: TableEncoder, features: list[Feature]) -> list[Feature]:
        for role, feature in zip(step.columns, features, strict=True):
            if feature.raw:
                self.roles[min(feature.columns)] = role
            if isinstance(role, Categories):
                self._encode(feature, role.levels)
        if type(step) is not TableEncoder:  # That of boosted trees passes each column on.
            return features
        return _repeated(features, (len(role.feature_names) for role in step.columns))

    def _follow_encoder(self, step: Model, features: list[Feature]) -> list[Feature]:
        for feature, labels in zip(features, step.categories_, strict=True):
            self._encode(feature, labels.tolist())
        each = len(step.classes_) if getattr(step, "target_type_", None) == "multiclass" else 1
        outputs = _repeated(features, getattr(step, "_n_features_outs", [each] * len(features)))
        return [feature._replace(monotone=False) for feature in outputs]

    def _follow_own_categories(self, encoder: Model, features: list[Feature]) -> list[Feature]:
        widths = []
        for column, feature in zip(encoder.columns, features, strict=True):
            labels = getattr(column, "labels", None)
            widths.append(1 if labels is None else len(labels))
            if labels is not None:
                self._encode(feature, labels)
        return _repeated(features, widths)

    def _encode(self, feature: Feature, labels: Sequence[Hashable] | None) -> None:
        """Note that a step takes this feature as a category. Its labels are a raw column's only if the feature is."""
        self._mark_nonlinear(feature)
        if labels is None or not feature.raw:
            self.unlisted |= feature.columns - set(self.labels)
        given = [label for label in labels or () if not pd.isna(label)]
        if feature.raw:
            self.labels.setdefault(min(feature.columns), []).extend(given)
            return
        for column in feature.columns - set(self.labels):
            self.later_labels.setdefault(column, []).extend(given)

    def _note_gap_code(self, features: list[Feature], code: object) -> None:
        for feature in features:
            if feature.raw:
                self.gap_codes.setdefault(min(feature.columns), []).append(code)

    def _mark_nonlinear(self, feature: Feature) -> None:
        self.nonlinear |= feature.columns
        if len(feature.columns) > 1:
            self.interacting |= feature.columns


def _union(features: list[Feature]) -> Feature:
    """Any mix of the features."""
    return Feature(frozenset().union(*{feature.columns for feature in features}), monotone=False)


def _resized(features: list[Feature], width: int) -> list[Feature]:
    return features if len(features) == width else [_union(features)] * width


def _repeated(features: list[Feature], counts: Iterable[int]) -> list[Feature]:
    return [feature._replace(raw=False) for feature, count in zip(features, counts, strict=True) for _ in range(count)]


def _weighted(step: ColumnTransformer | FeatureUnion, features: list[Feature]) -> list[Feature]:
    if not step.transformer_weights:
        return features
    rising = min(step.transformer_weights.values()) >= 0
    return [Feature(feature.columns, monotone=feature.monotone and rising) for feature in features]
