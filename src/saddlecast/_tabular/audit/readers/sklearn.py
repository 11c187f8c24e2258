"""scikit-learn's trees, forests and both kinds of boosting.

All send a row left if x ≤ threshold. Histogram boosting compares doubles, and the others first round x to single
precision.
"""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier

from saddlecast._core.checks import Array
from saddlecast._tabular.audit.foreign import Inputs, Model
from saddlecast._tabular.models.ensemble import LEAF, Tree, TreeEnsemble, join

from .base import Reader, as_numbers, set_bits, single_precision_limit

_FORESTS = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)


class ForestReader(Reader):
    """A tree, or the mean of several. A classifier's scores are its probabilities."""

    @staticmethod
    def reads(model: Model) -> bool:
        return type(model) in _FORESTS

    def _read(self) -> TreeEnsemble:
        members = getattr(self.model, "estimators_", [self.model])
        classes = members[0].tree_.value.shape[2]
        scores = slice(1, 2) if classes == 2 else slice(None)
        trees = [_tree(member.tree_, member.tree_.value[:, 0, scores] / len(members)) for member in members]
        return join(trees, np.zeros(classes)[scores])

    def link(self, scores: Array) -> Array:
        return scores


class BoostingReader(Reader):
    def __init__(self, model: Model, inputs: Inputs) -> None:
        super().__init__(model, inputs)
        if model.init_ != "zero" and type(model.init_) not in (dummy.DummyClassifier, dummy.DummyRegressor):
            self.unread = f"its trees start from a {type(model.init_).__name__}"

    @staticmethod
    def reads(model: Model) -> bool:
        return type(model) in (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)

    def _read(self) -> TreeEnsemble:
        trees = [
            _tree(member.tree_, self.model.learning_rate * member.tree_.value[:, 0, 0], output)
            for stage in self.model.estimators_
            for output, member in enumerate(stage)
        ]
        return join(trees, self.model._raw_predict_init(np.zeros((1, self.model.n_features_in_)))[0])

    def link(self, scores: Array) -> Array:
        return self.model._loss.link.inverse(scores) if is_classifier(self.model) else scores


class HistogramReader(Reader):
    """Its trees see the categories' codes first, and then the numbers. An unknown label counts as missing."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        super().__init__(model, inputs)
        self._columns = np.arange(model.n_features_in_)
        if model.is_categorical_ is not None:
            self._columns = np.argsort(~model.is_categorical_, kind="stable")
        self.labels = {**self.stored_labels(model, {})}

    @staticmethod
    def reads(model: Model) -> bool:
        return type(model) in (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)

    @staticmethod
    def stored_labels(model: Model, words: Mapping[int, list[str]]) -> dict[int, list[Hashable]]:
        if model.is_categorical_ is None:
            return {}
        columns = np.flatnonzero(model.is_categorical_).tolist()
        known = model._preprocessor.named_transformers_["encoder"].categories_
        return {j: labels[~pd.isna(labels)].tolist() for j, labels in zip(columns, known, strict=True)}

    def _read(self) -> TreeEnsemble:
        trees = [self._tree(one, output) for stage in self.model._predictors for output, one in enumerate(stage)]
        return join(trees, self.model._baseline_prediction.ravel())

    def _tree(self, predictor: Model, output: int) -> Tree:
        nodes = predictor.nodes
        on_labels = np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool)).tolist()
        return Tree(
            feature=np.where(nodes["is_leaf"], LEAF, self._columns[nodes["feature_idx"]]),
            threshold=nodes["num_threshold"],
            left=nodes["left"],
            right=nodes["right"],
            missing_left=nodes["missing_go_to_left"],
            value=nodes["value"],
            output=output,
            categories={k: set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][k]]) for k in on_labels},
        )

    def link(self, scores: Array) -> Array:
        return self.model._loss.link.inverse(scores)

    def matrix(self, inputs: Inputs) -> Array:
        if self.model._preprocessor is None:
            return as_numbers(inputs)
        return as_numbers(self.model._preprocessor.transform(inputs)[:, np.argsort(self._columns)])


def _tree(nodes: Model, value: Array, output: int = 0) -> Tree:
    return Tree(
        feature=nodes.feature,
        threshold=single_precision_limit(nodes.threshold, strict=False),
        left=nodes.children_left,
        right=nodes.children_right,
        missing_left=nodes.missing_go_to_left,
        value=value,
        output=output,
    )
