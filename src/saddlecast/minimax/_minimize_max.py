"""The least possible maximum of finitely many smooth functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._checks import Array, count, finite_array, real
from saddlecast._outcome import Status, warn
from saddlecast.minimax._calls import NotFiniteError
from saddlecast.minimax._family import Family
from saddlecast.minimax._monitor import Callback, Monitor
from saddlecast.minimax._regularity import examine
from saddlecast.minimax._results import WorstCaseResult
from saddlecast.minimax._search import Search
from saddlecast.minimax.sets import Box


def minimize_max(
    fun: Callable[..., Any],
    x0: ArrayLike,
    *,
    args: tuple = (),
    jac: Callable[..., Any] | bool | str | None = None,
    vjp: Callable[..., ArrayLike] | None = None,
    bounds: Any = None,
    tol: float = 1e-8,
    max_evaluations: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> WorstCaseResult:
    """Minimise the largest of several smooth functions: min over x of maxᵢ Fᵢ(x).

    This is Smoothed-GDA on f(x, y) = yᵀF(x) with y on the simplex, in a metric that it learns. It has no step sizes
    to choose, and the units of the functions and of each variable do not matter. Like any local method it finds a
    stationary point, which is the global minimum when the functions are convex.

    Args:
        fun: `fun(x, *args)` returns the vector F(x). It may give NaN or infinity where it is not defined.
        x0: The start, a vector. One outside the bounds is moved onto them.
        args: Further arguments for `fun`, `jac` and `vjp`.
        jac: The Jacobian, with a row for each function. A function `jac(x, *args)` may return an array, a sparse
            matrix or a `LinearOperator`. `True` says that `fun` returns the pair (values, Jacobian). `None`,
            `"2-point"` and `"3-point"` all take central differences, and `"cs"` takes complex steps.
        vjp: In place of `jac`: `vjp(x, weights, *args)` returns the gradient of `weights @ fun(x)`. No matrix is
            formed, so memory stays proportional to the number of functions plus the number of variables.
        bounds: One `(low, high)` pair for each variable, with `None` for no bound; or a `scipy.optimize.Bounds`; or a
            `sets.Box`. The functions are never evaluated outside them.
        tol: The goal for `stationarity`, which is a relative measure.
        max_evaluations: The most calls of `fun`, with those for finite differences. By default there are enough for
            about 5,000 Jacobians, or 50,000 products.
        callback: Called with a `Progress` after each iteration. To stop, it returns True or raises `StopIteration`.
        progress: Whether a slow run shows a bar on a terminal.

    Returns:
        The point, the maximum and the weights. Unless the run converged, they are the best that it found.

    Warns:
        SaddlecastWarning: If it ends short of the tolerance, unless the callback stopped it.

    Examples:
        The smallest circle around three points:

        >>> points = np.array([[0, 0], [4, 0], [1, 3]])
        >>> result = minimize_max(lambda center: ((points - center) ** 2).sum(axis=1), [0, 0])
        >>> result.x.round(6), round(result.value, 6)
        (array([2., 1.]), 5.0)
    """
    x = np.atleast_1d(finite_array("x0", x0, ndim=(0, 1)))
    tol = real("tol", tol, low=0, high=1)
    budget = None if max_evaluations is None else count("max_evaluations", max_evaluations)
    box = _as_box(bounds, x)
    family = Family(fun, jac, vjp, args if isinstance(args, tuple) else (args,), box)
    with Monitor(callback, progress) as monitor, np.errstate(all="ignore"):
        try:
            search = Search(family, box.project(x), budget)
        except NotFiniteError as error:
            raise ValueError(f"{error} is not finite at x0; start from a point where it is.") from None
        status, message = search.run(tol, monitor)
        sample, weights, reading = search.answer
        active, regularity = examine(sample, weights, reading, box, tol)
    if status not in (Status.CONVERGED, Status.STOPPED):
        warn(message)
    return WorstCaseResult(
        x=sample.x,
        y=weights,
        value=float(sample.values.max()),
        values=sample.values,
        active=active,
        regularity=regularity,
        status=status,
        message=message,
        stationarity=reading.stationarity,
        iterations=monitor.iterations,
        evaluations=family.evaluations,
        derivatives=family.derivatives,
        history=monitor.history(),
    )


def _as_box(bounds: Any, x: Array) -> Box:
    """The bounds, with one entry for each variable."""
    if bounds is None:
        box = Box(-np.inf, np.inf)
    elif isinstance(bounds, Box):
        box = bounds
    elif hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        box = Box(bounds.lb, bounds.ub)
    else:
        try:
            lower = [-np.inf if low is None else float(low) for low, _ in bounds]
            upper = [np.inf if high is None else float(high) for _, high in bounds]
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds must hold one (low, high) pair for each variable, or be a Bounds or a Box, not {bounds!r:.80}."
            ) from None
        box = Box(lower, upper)
    if box.lower.shape not in ((), (1,), x.shape):
        raise ValueError(f"bounds covers {box.lower.size} variables, but x0 has {x.size}.")
    return Box(np.broadcast_to(box.lower, x.shape), box.upper)
