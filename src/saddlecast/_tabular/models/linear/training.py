"""A checked table on its way to either solver, and the fit that comes back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import Mask, Matrix, recentre, weighted_squares
from saddlecast._solvers.smooth_losses import SmoothLoss
from saddlecast._tabular.threats import EncodedThreat


@dataclass(frozen=True)
class TrainingSet:
    """Rows of positive weight, with one target vector for each score to be fitted."""

    table: Matrix
    targets: Sequence[Array]
    """The regressor's one target; or ±1, once for two classes and once a class for more."""
    labels: Sequence[object] | None
    """The class that each target vector marks with +1, or None for regression."""
    weights: Array
    attacked: Mask
    intercept: bool
    loss: SmoothLoss
    norm: Norm
    ridge: float
    threat: EncodedThreat | None
    """If there is one, it takes the place of the norm."""
    attacking: Mask
    """The rows that a threat may change."""

    @cached_property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    @cached_property
    def centred(self) -> tuple[Matrix, Array]:
        """The table without its large offsets, and those offsets."""
        return recentre(self.table, self.shares)

    @cached_property
    def variances(self) -> Array:
        table = self.centred[0]
        return np.maximum(weighted_squares(table, self.shares) - (table.T @ self.shares) ** 2, 0)

    @cached_property
    def target_offset(self) -> float:
        """The mean of a regressor's target, if an intercept can absorb it. The clip makes a constant one exact."""
        y = self.targets[0]
        return float(np.clip(self.shares @ y, y.min(), y.max())) if self.intercept and self.labels is None else 0.0

    def default_radius(self, rows: int) -> float:
        """For `rows` rows like these, which count as the weights' sum, or as Kish's (Σs)²/Σs² if that is larger."""
        if self.threat is not None:
            return 1.0
        effective = max(self.weights.sum(), 1 / (self.shares @ self.shares)) * (rows / len(self.weights))
        return self.norm.default_radius(self.variances[self.attacked], float(effective))

    def objective(self, coefficients: Array, intercepts: Array, radius: float) -> float:
        """The objective, summed over the scores."""
        reaches = radius * self.norm.dual(coefficients * self.attacked)
        scores = zip(self.targets, coefficients, intercepts, reaches, strict=True)
        return sum(float(self.shares @ self.loss.value(self.table @ w + b, y, reach)) for y, w, b, reach in scores)


class SGDSettings(NamedTuple):
    """An estimator's parameters as SGD needs them. None stands for `"auto"`, or for a length that is not known."""

    radius: float | None
    learning_rate: float | Callable[[float], float] | None
    epochs: int | None
    stream_rows: int | None


class LinearFit(NamedTuple):
    """One row of coefficients a score. The objective and the gap are those of the sum over the scores."""

    coefficients: Array
    intercepts: Array
    radius: float
    objective: float
    gap: float
    iterations: int
    status: Status
    message: str
