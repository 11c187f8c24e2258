"""A checked table on its way to either solver, and the fit that comes back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import Mask, Matrix, recentre, weighted_squares
from saddlecast._solvers.smooth_losses import SmoothLoss
from saddlecast._tabular.threats import EncodedThreat

_MOST_STEPS = 10**11  # Of SGD: hours for the narrowest table, and weeks for a wide one.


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
    scales: Array | float = 1.0
    """What the user's columns have been divided by."""

    def rescaled(self, scales: Array) -> Self:
        """With each column divided by its scale. A threat keeps its meaning, but a norm and a ridge do not."""
        if np.allclose(scales, 1, rtol=1e-9, atol=0):
            return self
        table = self.table @ sparse.diags_array(1 / scales) if sparse.issparse(self.table) else self.table / scales
        threat = self.threat and self.threat.rescaled(scales)
        return replace(self, table=table, threat=threat, scales=self.scales * scales)

    @cached_property
    def effective_rows(self) -> float:
        """The weights' sum, or Kish's (Σs)²/Σs² if that is larger."""
        return float(max(self.weights.sum(), 1 / (self.shares @ self.shares)))

    @property
    def class_members(self) -> Mask:
        """For each class, which rows belong to it. A regression has one class."""
        if self.labels is None:
            return np.ones((1, len(self.weights)), dtype=bool)
        marked = np.array(self.targets) > 0
        return np.vstack([~marked, marked]) if len(marked) == 1 else marked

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
        """For `rows` rows like these."""
        if self.threat is not None:
            return 1.0
        return self.norm.default_radius(self.variances[self.attacked], self.effective_rows * rows / len(self.weights))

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


def refuse_endless(epochs: int, rows: int) -> None:
    """Refuse more steps of SGD than anyone would wait for."""
    if epochs * rows > _MOST_STEPS:
        raise ValueError(
            f"{epochs:,} epochs of {rows:,} rows are more than the limit of {_MOST_STEPS:.0e} steps of SGD. "
            "Ask for fewer epochs, or use the exact solver."
        )


@dataclass(frozen=True)
class LinearFit:
    """One row of coefficients a score. The objective and the gap are those of the sum over the scores."""

    training: TrainingSet
    """The rows that were fitted, in whose units the coefficients and the radius are."""
    coefficients: Array
    intercepts: Array
    radius: float
    objective: float
    gap: float
    iterations: int
    status: Status
    message: str
