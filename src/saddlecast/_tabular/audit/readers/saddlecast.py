"""This package's own boosted trees, which are a `TreeEnsemble` already."""

from typing import Any

from sklearn.base import is_classifier

from saddlecast._core.checks import Array
from saddlecast._tabular.models.ensemble import TreeEnsemble

from .base import Reader, library_of, probabilities


class OwnReader(Reader):
    def __init__(self, model: Any, inputs: Any) -> None:
        super().__init__(model, inputs)
        self.labels = {j: list(labels) for j, labels in model.labels_.items()}

    @staticmethod
    def reads(model: Any) -> bool:
        return library_of(model) == "saddlecast" and hasattr(model, "ensemble_")

    def _read(self) -> TreeEnsemble:
        return self.model.ensemble_

    def link(self, scores: Array) -> Array:
        return probabilities(scores) if is_classifier(self.model) else scores

    def matrix(self, inputs: Any) -> Array:
        return self.model.matrix(inputs)
