"""How good a model from SGD is: its objective, and a lower bound on the optimum."""

from ..._checks import Array
from .._exact.losses import Logistic, Squared
from .._norms import dual_norm
from .._training import Training


def objective_of(training: Training, coefficients: Array, intercepts: Array, radius: float) -> float:
    kind = Squared if training.labels is None else Logistic
    reaches = radius * dual_norm(coefficients * training.attacked, training.norm)
    return sum(
        kind(targets, training.shares).value(training.table @ w + b, reach)
        for targets, w, b, reach in zip(training.targets, coefficients, intercepts, reaches, strict=True)
    )
