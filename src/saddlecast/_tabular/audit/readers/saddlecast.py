"""This package's own boosted trees, which are a `TreeEnsemble` already."""

from collections.abc import Hashable, Mapping

from sklearn.base import is_classifier

from saddlecast._core.checks import Array
from saddlecast._tabular.audit.foreign import Inputs, Model, library_of
from saddlecast._tabular.models.ensemble import TreeEnsemble

from .base import Reader, probabilities


class OwnReader(Reader):
    def __init__(self, model: Model, inputs: Inputs) -> None:
        super().__init__(model, inputs)
        self.labels = {**self.stored_labels(model, {})}

    @staticmethod
    def reads(model: Model) -> bool:
        return library_of(model) == "saddlecast" and hasattr(model, "ensemble_")

    @staticmethod
    def stored_labels(model: Model, words: Mapping[int, list[str]]) -> dict[int, list[Hashable]]:
        return {j: list(labels) for j, labels in model.labels_.items()}

    def _read(self) -> TreeEnsemble:
        return self.model.ensemble_

    def link(self, scores: Array) -> Array:
        return probabilities(scores) if is_classifier(self.model) else scores

    def matrix(self, inputs: Inputs) -> Array:
        return self.model.matrix(inputs)
