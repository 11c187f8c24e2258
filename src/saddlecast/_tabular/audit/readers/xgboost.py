"""XGBoost, from its JSON model.

A row goes left if x < threshold, with x rounded to single precision. A category's code goes right if it is in the
node's set. NaN, the estimator's `missing`, and an absent entry of a sparse row go the node's default way.
"""

import json
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit

from saddlecast._core.checks import Array
from saddlecast._tabular.audit.foreign import Inputs, Model, library_of
from saddlecast._tabular.models.ensemble import LEAF, Tree, TreeEnsemble, join

from .base import Reader, as_numbers, category_columns, probabilities, single_precision_limit, with_gap

LAST_ROUND = "saddlecast_last_round"
"""An attribute by which a booster that we opened stops early. Slicing it would lose its categories' labels."""

_LOGISTIC = ("binary:logistic", "reg:logistic")
_SOFTMAX = ("multi:softprob", "multi:softmax")
_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")


class XGBoostDocument:
    """The parts of an `xgboost.Booster`'s model."""

    def __init__(self, booster: Model) -> None:
        learner = json.loads(booster.save_raw("json"))["learner"]
        self.parameters = learner["learner_model_param"]
        self.objective = learner["objective"]["name"]
        self.booster = learner["gradient_booster"]
        self.model = self.booster.get("gbtree", self.booster)["model"]  # DART wraps its trees.
        self.outputs = max(int(self.parameters["num_class"]), 1)
        self.categories = [j for j, kind in enumerate(learner.get("feature_types", ())) if kind == "c"]

    @property
    def classes(self) -> int | None:
        """How many classes the objective has, or None for a regression."""
        if self.objective.startswith("binary:") or self.objective in _LOGISTIC:
            return 2
        return self.outputs if self.objective in _SOFTMAX else None

    def stores_labels(self, column: int) -> bool:
        """Whether the model holds a category's labels, as it does from release 3.1, when fitted on a DataFrame."""
        stored = self.model.get("cats", {}).get("enc", ())
        return column < len(stored) and bool(stored[column]["values"])

    def labels(self, column: int, declared: Sequence[Hashable]) -> list[Hashable] | None:
        """A category's stored labels. Text that is not ASCII is stored cut short, so it can only be recognised."""
        stored = self.model["cats"]["enc"][column]
        if "offsets" not in stored:
            return stored["values"]
        text = bytes(byte % 256 for byte in stored["values"])
        if text.isascii():
            return [text[start:end].decode() for start, end in pairwise(stored["offsets"])]
        offsets = [0, *accumulate(len(str(label)) for label in declared)]
        same = offsets == stored["offsets"] and "".join(map(str, declared)).encode().startswith(text)
        return list(declared) if same else None


class XGBoostReader(Reader):
    rounding = 2e-5

    def __init__(self, model: Model, inputs: Inputs) -> None:
        super().__init__(model, inputs)
        self._is_estimator = is_estimator = hasattr(model, "get_booster")
        self._document = document = XGBoostDocument(model.get_booster() if is_estimator else model)
        self._rounds = rounds_in_use(model)
        self._is_sparse = sparse.issparse(inputs)
        if is_estimator and model.missing is not None and not np.isnan(model.missing):
            self.gap_code = float(model.missing)

        self._categories = {j: inputs.iloc[:, j].cat.categories.tolist() for j in category_columns(inputs)}
        for j in document.categories:
            self.labels[j] = None
            if j in self._categories and document.stores_labels(j):
                self.labels[j] = document.labels(j, self._categories[j])
                self._categories[j] = self.labels[j] or self._categories[j]
        if "trees" not in document.model:
            self.unread = "its booster is not one of trees"
        elif any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in document.model["trees"]):
            self.unread = "its leaves hold vectors"

    @staticmethod
    def reads(model: Model) -> bool:
        return library_of(model) == "xgboost" and (hasattr(model, "get_booster") or hasattr(model, "save_raw"))

    @staticmethod
    def stored_labels(model: Model, words: Mapping[int, list[str]]) -> dict[int, list[Hashable]]:
        document = XGBoostDocument(model.get_booster() if hasattr(model, "get_booster") else model)
        stored = {j: document.labels(j, words.get(j, [])) for j in document.categories if document.stores_labels(j)}
        if lost := [j for j in document.categories if j in {*words, *stored} and stored.get(j) is None]:
            raise ValueError(
                f"Input {min(lost) + 1} of the model is text, and the model does not hold its labels in full. "
                "Audit it in Python, on a DataFrame with the categories of training."
            )
        return {j: labels for j, labels in stored.items() if labels is not None}

    def _read(self) -> TreeEnsemble:
        document = self._document
        stored = document.model.get("trees", [])
        if self._rounds and stored:
            stored = stored[: document.model["iteration_indptr"][self._rounds]]
        weights = document.booster.get("weight_drop", np.ones(len(stored)))
        trees = list(map(_tree, stored, weights, document.model.get("tree_info", ())))
        ensemble = join(trees, self._offset())
        if self.gap_code is not None:
            code = np.float32(self.gap_code)
            above, up_to = (float(single_precision_limit(code, strict=strict)) for strict in (True, False))
            ensemble = with_gap(ensemble, above, up_to)
        return with_gap(ensemble, np.nextafter(0, -1), 0.0) if self._is_sparse else ensemble

    def _offset(self) -> Array:
        """`base_score` is stored as a prediction, but for a softmax."""
        document = self._document
        base = np.array(document.parameters["base_score"].strip("[]").split(","), dtype=np.float32).astype(np.float64)
        if document.objective in _LOGISTIC:
            return logit(base)
        return np.log(base) if document.objective in _EXPONENTIAL else np.resize(base, document.outputs)

    def link(self, scores: Array) -> Array:
        objective = self._document.objective
        if objective == "binary:hinge":
            return np.heaviside(scores, 0)
        if objective == "binary:logitraw":  # An estimator passes its log-odds off as probabilities.
            return scores if self._is_estimator else probabilities(scores)
        if objective in (*_LOGISTIC, *_SOFTMAX):
            return probabilities(scores)
        return np.exp(scores) if objective in _EXPONENTIAL else scores

    def matrix(self, inputs: Inputs) -> Array:
        matrix = as_numbers(inputs, self._categories)
        coded = self._document.categories
        gaps = [0.0 if self._is_sparse else np.nan, np.nan if self.gap_code is None else self.gap_code]
        matrix[:, coded] = np.where(np.isin(matrix[:, coded], gaps), np.nan, np.trunc(matrix[:, coded]))
        return matrix


def rounds_in_use(model: Model) -> int:
    """After how many rounds an estimator or a booster stops. As in XGBoost, 0 stands for all."""
    last = getattr(model, "best_iteration", None) if hasattr(model, "get_booster") else model.attr(LAST_ROUND)
    return 0 if last is None else int(last) + 1


def _tree(stored: dict[str, Any], weight: float, output: int) -> Tree:
    """A leaf's value stands in the place of its threshold. A category's sides swap, to send its set left."""
    conditions = np.array(stored["split_conditions"], dtype=np.float32).astype(np.float64)
    left, right = np.array(stored["left_children"]), np.array(stored["right_children"])
    on_labels = np.array(stored["split_type"], dtype=bool)
    sets = zip(stored["categories_nodes"], stored["categories_segments"], stored["categories_sizes"], strict=True)
    return Tree(
        feature=np.where(left < 0, LEAF, stored["split_indices"]),
        threshold=single_precision_limit(conditions, strict=True),
        left=np.where(on_labels, right, left),
        right=np.where(on_labels, left, right),
        missing_left=np.array(stored["default_left"], dtype=bool) != on_labels,
        value=weight * conditions,
        output=output,
        categories={node: stored["categories"][start : start + size] for node, start, size in sets},
    )
