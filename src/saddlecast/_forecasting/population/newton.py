"""Minimising the training objective over the iterate's mean, with its covariance held fixed.

The method is Newton's where the model has the exact Hessian, and otherwise L-BFGS on top of the model's approximation.
The line search reads slopes alone, so the answer is good to the gradient's precision rather than to its square root.
"""

from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._solvers.lbfgs import LBFGS

from .drift import DriftDiffusion, State
from .population import Model

_MOST_ITERATIONS = 200


def minimize_mean(model: Model, start: Array, covariance: Array, tolerance: float) -> tuple[Array, bool]:
    """The minimiser, and whether its last step was under `tolerance` relative to its size."""
    mean = start.copy()
    pairs = LBFGS(start.size, 0 if model.exact_hessian else 8)
    # Sizes are measured in typical weights, so that they do not depend on the columns' units.
    metric = np.divide(1, model.typical_variances, out=np.zeros(mean.size), where=model.typical_variances > 0)
    smoothing = np.sqrt(np.abs(model.population.variances(covariance)) @ metric)

    def terms_at(point: Array) -> DriftDiffusion:
        return model.evaluate(State(point, 0.0, covariance))[1]

    terms = terms_at(mean)
    with np.errstate(all="ignore"):  # Where there is no minimiser, the weights can grow until the curvature underflows.
        for _ in range(_MOST_ITERATIONS):
            hessian = model.hessian(State(mean, 0.0, covariance), terms)
            gradient = terms.gradient
            if not np.isfinite(hessian).all():
                break
            solve = _pseudo_inverse(hessian, model.typical_variances)
            direction = -pairs.solve(gradient, solve)
            if not direction @ gradient < 0:
                pairs.clear()
                direction = -solve(gradient)
            if not np.sqrt(direction**2 @ metric) > tolerance * (np.sqrt(mean**2 @ metric) + smoothing):
                return mean, bool(np.isfinite(direction).all())
            length, terms = _line_search(terms_at, mean, direction, float(direction @ gradient))
            if not np.isfinite(terms.gradient).all():
                break
            pairs.update(length * direction, terms.gradient - gradient)
            mean = mean + length * direction
    return mean, False


def _line_search(
    terms_at: Callable[[Array], DriftDiffusion], mean: Array, direction: Array, first: float
) -> tuple[float, DriftDiffusion]:
    """A step length that meets Wolfe's curvature condition, by a safeguarded secant method on the slope."""
    low, low_slope = 0.0, first
    high, high_slope = np.inf, np.inf
    length = 1.0
    for attempt in range(60):
        found = terms_at(mean + length * direction)
        slope = float(direction @ found.gradient)
        if 0.5 * first <= slope <= -0.05 * first or attempt == 59:
            break
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        secant = low_slope / (low_slope - high_slope) if np.isfinite(high_slope) else 0.0
        length = 3 * length if high == np.inf else low + (high - low) * np.clip(secant, 0.2, 0.8)
    return length, found


def _pseudo_inverse(hessian: Array, typical_variances: Array) -> Callable[[Array], Array]:
    """A solve with the absolute value of a matrix or a diagonal. A flat direction gets a long step."""
    curvatures = np.abs(hessian.diagonal() if hessian.ndim == 2 else hessian) * typical_variances
    inverse = np.sqrt(typical_variances / np.maximum(curvatures, 1e-16 * curvatures.max() or 1.0))
    if hessian.ndim == 1:
        return lambda gradient: gradient * inverse * inverse
    values, vectors = np.linalg.eigh(hessian * inverse * inverse[:, None])
    values = np.maximum(np.abs(values), 1e-14 * np.abs(values).max() or 1.0)
    vectors *= inverse[:, None]
    return lambda gradient: vectors @ (gradient @ vectors / values)
