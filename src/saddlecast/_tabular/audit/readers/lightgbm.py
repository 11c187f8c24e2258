"""LightGBM, from its text model.

A row goes left if x ≤ threshold, in double precision. In a dense row, any x within 1e-35 of zero counts as zero. A node
takes NaN, zero and NaN, or nothing for missing; in the last case NaN counts as zero. A category's code goes left if it
is in the node's set, and NaN goes right.
"""

from collections.abc import Hashable, Mapping

import numpy as np
from scipy import sparse
from scipy.special import expit

from saddlecast._core.checks import Array
from saddlecast._core.phrases import plural
from saddlecast._tabular.audit.foreign import Inputs, Model, library_of
from saddlecast._tabular.models.ensemble import LEAF, Tree, TreeEnsemble, join

from .base import Reader, as_numbers, category_columns, probabilities, set_bits, with_gap

_ZERO = float(np.float32(1e-35))
_BELOW_ZERO = np.nextafter(-_ZERO, -np.inf)
_ON_LABELS, _DEFAULT_LEFT = 1, 2  # The low bits of a decision type. The next two say what is missing:
_NOTHING, _ZERO_AND_NAN = 0, 1


class LightGBMText:
    """The sections of a `lightgbm.Booster`'s model, up to its best iteration, which is where `predict` stops too."""

    def __init__(self, booster: Model) -> None:
        model, _, parameters = booster.model_to_string().partition("\nend of trees")
        header, *self.trees = model.split("\nTree=")
        self.zero_is_missing = "[zero_as_missing: 1]" in parameters
        self.header = _entries(header)
        self.averages = "average_output" in self.header
        self.objective, *self.options = self.header.get("objective", "custom").split()
        self.outputs = int(self.header["num_tree_per_iteration"])
        ranges = self.header["feature_infos"].split()
        self.codes = {j: _codes(text) for j, text in enumerate(ranges) if text != "none" and "[" not in text}
        """For each category, the codes that training saw."""

    @property
    def classes(self) -> int | None:
        """How many classes the objective has, or None for a regression."""
        return 2 if self.objective in ("binary", "cross_entropy") else self.outputs if self.outputs > 1 else None


class LightGBMReader(Reader):
    def __init__(self, model: Model, inputs: Inputs) -> None:
        super().__init__(model, inputs)
        booster: Model = getattr(model, "booster_", model)
        self._text = LightGBMText(booster)
        self._is_dense = not sparse.issparse(inputs)
        self._categories = dict(zip(category_columns(inputs), booster.pandas_categorical or (), strict=False))
        self.labels = {**self._text.codes, **self._categories}
        self.forgets = self._text.codes.keys() - self._categories.keys()
        if self._text.zero_is_missing:
            self.gap_code = 0.0
        if self._text.objective == "multiclassova":
            self.unread = "its classes are each scored against the rest"
        if any("\nis_linear=1" in tree for tree in self._text.trees):
            self.unread = "its leaves hold linear models"

    @staticmethod
    def reads(model: Model) -> bool:
        return library_of(model) == "lightgbm" and (hasattr(model, "booster_") or hasattr(model, "model_to_string"))

    @staticmethod
    def stored_labels(model: Model, words: Mapping[int, list[str]]) -> dict[int, list[Hashable]]:
        """The model lists the labels of a DataFrame's categories in order, without their columns."""
        booster: Model = getattr(model, "booster_", model)
        stored = booster.pandas_categorical or []
        if not stored:
            return {}
        coded = LightGBMText(booster).codes
        # An ordered category is split as a number, and a constant one not at all. Only the file's text shows those.
        columns = sorted(coded if len(coded) == len(stored) else {*words, *coded})
        if len(columns) != len(stored):
            raise ValueError(
                f"The model stores the labels of {plural(len(stored), 'column')}, but {len(columns)} of the table's "
                "hold text or are split as categories. Give each column as it was in training."
            )
        return dict(zip(columns, stored, strict=True))

    def _read(self) -> TreeEnsemble:
        text = self._text
        weight = text.outputs / len(text.trees) if text.averages else 1.0
        trees, zero_is_missing = [], [np.empty(0, dtype=bool)]
        for number, section in enumerate(text.trees):
            entries = _entries(section)
            leaves = weight * _numbers(entries["leaf_value"])
            decisions = _padded(entries["decision_type"], len(leaves)).astype(int)
            trees.append(_tree(entries, leaves, decisions, number % text.outputs))
            zero_is_missing.append(decisions >> 2 == _ZERO_AND_NAN)
        ensemble = join(trees, np.zeros(text.outputs))
        if self._is_dense:
            near_zero = np.abs(ensemble.threshold) <= _ZERO
            ensemble.threshold[near_zero] = np.where(ensemble.threshold[near_zero] < 0, _BELOW_ZERO, _ZERO)
        return with_gap(ensemble, _BELOW_ZERO, _ZERO, np.concatenate(zero_is_missing))

    def link(self, scores: Array) -> Array:
        objective, options = self._text.objective, self._text.options
        if objective == "binary":
            return expit(float(options[0].removeprefix("sigmoid:")) * scores)
        if objective in ("multiclass", "cross_entropy"):
            return probabilities(scores)
        if objective in ("poisson", "gamma", "tweedie"):
            return np.exp(scores)
        if objective == "cross_entropy_lambda":
            return np.logaddexp(0, scores)
        return scores * np.abs(scores) if "sqrt" in options else scores

    def matrix(self, inputs: Inputs) -> Array:
        if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "iu":
            inputs = inputs.astype(np.float32)  # As the Python package does.
        matrix = as_numbers(inputs, self._categories)
        coded = list(self._text.codes)
        matrix[:, coded] = np.trunc(matrix[:, coded])
        return matrix


def _tree(entries: dict[str, str], leaves: Array, decisions: np.ndarray, output: int) -> Tree:
    """The splits come first, and then the leaves. A child ~k is leaf k."""
    splits = len(leaves) - 1
    threshold = _padded(entries["threshold"], len(leaves))
    left, right = (_padded(entries[side], len(leaves)).astype(int) for side in ("left_child", "right_child"))
    on_labels = (decisions & _ON_LABELS).astype(bool)
    missing_left = np.where(decisions >> 2 == _NOTHING, threshold >= 0, (decisions & _DEFAULT_LEFT).astype(bool))
    categories = {}
    if on_labels.any():
        starts, words = _numbers(entries["cat_boundaries"]).astype(int), _numbers(entries["cat_threshold"])
        for node in np.flatnonzero(on_labels).tolist():
            place = int(threshold[node])
            categories[node] = set_bits(words[starts[place] : starts[place + 1]])
    return Tree(
        feature=_padded(entries["split_feature"], len(leaves), LEAF),
        threshold=threshold,
        left=np.where(left < 0, splits + ~left, left),
        right=np.where(right < 0, splits + ~right, right),
        missing_left=missing_left & ~on_labels,
        value=np.concatenate([np.zeros(splits), leaves]),
        output=output,
        categories=categories,
    )


def _entries(section: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in section.split("\n"))}


def _numbers(text: str) -> Array:
    return np.fromstring(text, sep=" ")


def _padded(text: str, leaves: int, fill: float = 0) -> Array:
    """A number for each split, and then `fill` for each leaf."""
    padded = np.full(2 * leaves - 1, fill, dtype=np.float64)
    padded[: leaves - 1] = _numbers(text)
    return padded


def _codes(text: str) -> list[Hashable]:
    return [code for code in sorted(map(int, text.split(":"))) if code >= 0]
