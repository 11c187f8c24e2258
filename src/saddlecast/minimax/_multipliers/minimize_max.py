"""The least possible maximum of finitely many smooth functions."""

from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import count, real
from saddlecast._core.outcome import Status, warn
from saddlecast.minimax._autograd import is_tensor
from saddlecast.minimax._calls import NotFiniteError
from saddlecast.minimax._monitor import Callback, Monitor
from saddlecast.minimax._results import WorstCaseResult

from .active_set import identify_active_set
from .constraints import BoundsLike, ConstraintsLike
from .feasibility import run_with_restoration
from .functions import BudgetExhaustedError, Definition, Function
from .messages import describe
from .outer_loop import OuterLoop
from .problem import FiniteMaximum


def minimize_max(
    fun: Function,
    x0: ArrayLike,
    *,
    args: tuple = (),
    jac: Function | bool | str | None = None,
    vjp: Function | None = None,
    bounds: BoundsLike = None,
    constraints: ConstraintsLike = (),
    tol: float = 1e-8,
    max_evaluations: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> WorstCaseResult:
    """Minimise the largest of several smooth functions: min over x of maxᵢ Fᵢ(x).

    This is a proximal method of multipliers with a quasi-Newton inner solve. It has no step sizes to choose, and the
    units of the functions and the constraints, and each variable's unit and origin, do not matter. Like any local
    method it finds a stationary point, which is the global minimum when the problem is convex.

    Values that are rounded or noisy are found to be so. The run then goes as far as the noise allows, and its result
    gives the `noise` and the `accuracy`.

    Args:
        fun: `fun(x, *args)` returns the vector F(x). It may give NaN or infinity where it is not defined.
        x0: The start, a vector. One outside the bounds is moved onto them. If it is a PyTorch tensor, `fun` and the
            nonlinear constraints get tensors of its precision on its device, and autograd gives the derivatives that
            you do not. The result holds NumPy arrays all the same.
        args: Further arguments for `fun`, `jac` and `vjp`.
        jac: The Jacobian, with a row for each function. A function `jac(x, *args)` may return an array, a sparse
            matrix or a `LinearOperator`. `True` says that `fun` returns the pair (values, Jacobian). `None`,
            `"2-point"` and `"3-point"` all take central differences, and `"cs"` takes complex steps.
        vjp: In place of `jac`: `vjp(x, weights, *args)` returns the gradient of `weights @ fun(x)`. No matrix is
            formed, so memory stays proportional to the number of functions plus the number of variables.
        bounds: One `(low, high)` pair for each variable, with `None` for no bound; or a `scipy.optimize.Bounds`; or a
            `sets.Box`. The functions are never evaluated outside them.
        constraints: One or a list of SciPy's `LinearConstraint`, `NonlinearConstraint`, or dicts with a `"type"` of
            `"eq"` or `"ineq"` (≥ 0), a `"fun"`, and perhaps `"jac"` and `"args"`. The start and the iterates may
            break them.
        tol: The goal for `stationarity`, which is a relative measure.
        max_evaluations: The most calls of `fun`, with those for finite differences. By default there are enough for
            about 5,000 Jacobians, or 50,000 products.
        callback: Called with a `Progress` after each iteration. To stop, it returns True or raises `StopIteration`.
        progress: Whether a slow run shows a bar on a terminal.

    Returns:
        The point, the maximum and the multipliers. Unless the run converged, they are the best that it found.

    Warns:
        SaddlecastWarning: If it ends short of the tolerance, unless the callback stopped it.

    Examples:
        The smallest circle around three points:

        >>> points = np.array([[0, 0], [4, 0], [1, 3]])
        >>> result = minimize_max(lambda center: ((points - center) ** 2).sum(axis=1), [0, 0])
        >>> result.x.round(6), round(result.value, 6)
        (array([2., 1.]), 5.0)

        The same with its centre on the line x₀ + x₁ = 4:

        >>> on_line = {"type": "eq", "fun": lambda center: center.sum() - 4}
        >>> minimize_max(lambda center: ((points - center) ** 2).sum(axis=1), [0, 0], constraints=on_line).x.round(6)
        array([2., 2.])
    """
    budget = None if max_evaluations is None else count("max_evaluations", max_evaluations)
    definition = Definition(fun, jac=jac, vjp=vjp, args=args, tensor=x0 if is_tensor(x0) else None)
    problem = FiniteMaximum(definition, x0, bounds=bounds, constraints=constraints)
    result = find_minimum(problem, tol=tol, budget=budget, monitor=Monitor(callback, progress))
    if result.status not in (Status.CONVERGED, Status.STOPPED):
        warn(result.message)
    return result


def find_minimum(problem: FiniteMaximum, *, tol: float, budget: int | None, monitor: Monitor) -> WorstCaseResult:
    """The run itself, which leaves any warning to its caller."""
    with closing(monitor), np.errstate(all="ignore"):
        tol = real("tol", tol, low=0, high=1)
        try:
            loop = OuterLoop(problem, budget)
        except NotFiniteError as error:
            raise ValueError(f"{error} is not finite at x0; start from a point where it is.") from None
        except BudgetExhaustedError:
            raise ValueError(f"max_evaluations={budget} is too few for one Jacobian; raise it, or give jac.") from None
        status = run_with_restoration(loop, tol, monitor)
        point, multipliers, kkt = loop.best
        history = monitor.history()
        decrease = history["value"][0] - point.worst
        active, regularity = identify_active_set(point, multipliers, kkt, problem.box, tol=tol, decrease=decrease)
    y, *constraint_multipliers = problem.by_source(multipliers)
    return WorstCaseResult(
        x=point.x,
        y=y,
        value=point.worst,
        values=point.values[: point.cases],
        active=active,
        regularity=regularity,
        constraint_violation=float(point.violations.max(initial=0.0)),
        multipliers=constraint_multipliers,
        noise=kkt.noise,
        accuracy=kkt.accuracy if kkt.noise else None,
        status=status,
        message=describe(status, point, kkt, tol=tol, evaluations=problem.functions.evaluations),
        stationarity=kkt.stationarity,
        iterations=monitor.iterations,
        evaluations=problem.functions.evaluations,
        derivatives=problem.functions.derivatives,
        history=history,
    )
