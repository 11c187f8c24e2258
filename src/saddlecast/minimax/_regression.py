"""Worst-case regression: the parameters of any smooth model that make its largest residual least."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from saddlecast._core.checks import Array, finite_array

from ._autograd import is_tensor, tensor_like, without_tensors
from ._calls import real_array
from ._monitor import Callback
from ._multipliers.constraints import BoundsLike, ConstraintsLike
from ._multipliers.functions import Matrix
from ._multipliers.minimize_max import minimize_max
from ._results import WorstCaseResult

Features = TypeVar("Features")


def fit_worst_case(
    model: Callable[[Features, Array], ArrayLike],
    features: Features,
    targets: ArrayLike,
    x0: ArrayLike,
    *,
    jac: Callable[[Features, Array], ArrayLike | Matrix] | None = None,
    vjp: Callable[[Features, Array, Array], ArrayLike] | None = None,
    bounds: BoundsLike = None,
    constraints: ConstraintsLike = (),
    tol: float = 1e-8,
    max_evaluations: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> WorstCaseResult:
    """Fit a smooth model Ψ so that its largest residual is least: min over x of maxᵢ |Ψ(ξᵢ, x) − ℓᵢ|.

    This has the same minimisers as min maxᵢ ½(Ψ(ξᵢ, x) − ℓᵢ)² in Zhang, Xiao, Sun and Luo (2020, E.2). Each row gives
    two functions, its residual and minus that, which have less curvature than its square.

    Args:
        model: `model(features, x)` returns one prediction for each row.
        features: The inputs ξ, passed on as they are.
        targets: The values ℓ to predict.
        x0: The parameters to start from. If it is a PyTorch tensor, `model` gets tensors, as in `minimize_max`.
        jac: `jac(features, x)` returns the predictions' Jacobian, dense or sparse, with a column for each parameter.
        vjp: In place of `jac`: `vjp(features, x, weights)` returns the gradient of `weights @ model(features, x)`.
            With neither, the derivatives come from autograd or from finite differences.
        bounds: Bounds on the parameters, as in `minimize_max`.
        constraints: Constraints on them, as in `minimize_max`. Their functions take the parameters alone.
        tol: The goal for `stationarity`, which is a relative measure.
        max_evaluations: The most calls of `model`, with those for finite differences.
        callback: Called with a `Progress` after each iteration. Its `y` has two entries for each row: first the
            weights of all the residuals, and then those of their negatives.
        progress: Whether a slow run shows a bar on a terminal.

    Returns:
        The parameters as `x`, and the largest absolute residual as `value`. `values`, `y` and `active` go by row: the
        absolute residuals, the rows' weights, and the rows that decide the fit.

    Examples:
        The line nearest to t² on [0, 1] is t − 1/8:

        >>> t = np.linspace(0, 1, 101)
        >>> fit = fit_worst_case(lambda t, x: x[0] + x[1] * t, t, t**2, [0, 0])
        >>> fit.x.round(6), fit.active
        (array([-0.125,  1.   ]), array([  0,  50, 100]))
    """
    for name, function in (("model", model), ("jac", jac), ("vjp", vjp)):
        if not callable(function) and (function is not None or name == "model"):
            raise TypeError(f"{name} must be a function of the features and the parameters, not {function!r:.80}.")
    observed = finite_array("targets", without_tensors(targets), ndim=1)
    rows = len(observed)

    def both_signs(x: Array) -> object:
        returned: object = model(features, x)
        predictions = real_array("model", returned)
        if predictions.shape != observed.shape:
            raise ValueError(f"model returned shape {predictions.shape}, but targets has shape {observed.shape}.")
        if is_tensor(returned):
            residuals = returned - tensor_like(returned, observed)
            return residuals.outer(residuals.new_tensor([1, -1])).T.flatten()
        return np.concatenate([predictions - observed, observed - predictions])

    result = minimize_max(
        both_signs,
        x0,
        jac=None if jac is None else lambda x: _with_negative(jac(features, x), (rows, len(x))),
        vjp=None if vjp is None else lambda x, weights: vjp(features, x, weights[:rows] - weights[rows:]),
        bounds=bounds,
        constraints=constraints,
        tol=tol,
        max_evaluations=max_evaluations,
        callback=callback,
        progress=progress,
    )
    return replace(
        result,
        y=result.y[:rows] + result.y[rows:],
        values=np.abs(result.values[:rows]),
        active=np.unique(result.active % rows),
    )


def _with_negative(jacobian: ArrayLike | Matrix, shape: tuple[int, int]) -> Matrix:
    """The Jacobian above its negative."""
    matrix = sparse.csr_array(jacobian) if sparse.issparse(jacobian) else real_array("jac", jacobian)
    if matrix.shape != shape:
        raise ValueError(f"jac returned shape {matrix.shape}; it needs {shape}: targets by parameters.")
    return (sparse.vstack if sparse.issparse(matrix) else np.vstack)([matrix, -matrix])
