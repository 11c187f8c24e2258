"""Smoothed-GDA for any smooth problem that is concave in the maximiser."""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import count, real
from saddlecast._core.outcome import Status, warn
from saddlecast.minimax._calls import NotFiniteError
from saddlecast.minimax._monitor import Callback, Monitor
from saddlecast.minimax._results import Result

from .adaptive import AdaptiveGDA
from .divergence import DivergenceTest
from .problem import Blocks, Gradient, Iterate, SaddleProblem, SetLike
from .steps import Steps
from .stochastic import is_noisy, run_noisy
from .tolerance import Tolerance

_NOISE_CHECKS = (0, 16, 256)  # The iterations after which to look for noise, of which a start at zero may show none.


def solve(
    grad_x: Gradient,
    grad_y: Gradient,
    x0: ArrayLike,
    y0: ArrayLike,
    *,
    x_set: SetLike = None,
    y_set: SetLike = None,
    steps: Steps | None = None,
    blocks: Blocks = None,
    tol: float | None = None,
    max_iterations: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Result:
    """Find a stationary point of min over x in X of max over y in Y of f(x, y), where f is concave in y.

    This is Smoothed-GDA (Zhang, Xiao, Sun and Luo, 2020), and f need not be convex in x. Stationarity is the larger
    of dist(0, ∇ₓf + N_X(x)) and dist(0, −∇ᵧf + N_Y(y)), where N is the normal cone. For the largest of finitely many
    functions, `minimize_max` is much faster.

    Gradients that differ from call to call, as those of minibatches do, are found to be noisy. The steps then decay,
    the answer is the mean of the run's second half, and success needs fresh gradients there to meet `tol` by two
    standard errors.

    Args:
        grad_x: `grad_x(x, y)` returns ∇ₓf, in the shape of x.
        grad_y: `grad_y(x, y)` returns ∇ᵧf, in the shape of y.
        x0: The minimiser's start, of any shape. One outside its set is projected onto it. If it is a PyTorch
            tensor, both gradients get tensors of its precision on its device, as those from `gradients` need.
        y0: The same for the maximiser.
        x_set: X: one of `sets`, or a function that projects onto a closed convex set. None is the whole space.
        y_set: The same for Y.
        steps: Fixed parameters, for exactly that paper's iteration. Without them the steps adapt, and back off from
            points where a gradient is not finite.
        blocks: For Smoothed-BGDA, which updates the blocks of x in turn: their number, a list of their sizes, or a
            list of slices or of indices into the flattened x. X must be a product of one set for each block.
        tol: The goal for `stationarity`, in the gradients' own units. By default it is 1e-6, or for each player 1e-5
            of its gradient's size around the start if that is less.
        max_iterations: By default 20,000, or 100,000 with fixed steps.
        callback: Called with a `Progress` after each iteration. To stop, it returns True or raises `StopIteration`.
        progress: Whether a slow run shows a bar on a terminal.

    Returns:
        The last iterate, or with noisy gradients their average. It holds NumPy arrays.

    Warns:
        SaddlecastWarning: If it ends short of the tolerance, unless the callback stopped it.

    Examples:
        On f = xy, plain gradient descent-ascent circles for ever:

        >>> result = solve(lambda x, y: y, lambda x, y: x, [1.0], [1.0])
        >>> result.success, bool(abs(result.x[0]) < 1e-6)
        (True, True)
    """
    if not (steps is None or isinstance(steps, Steps)):
        raise TypeError(f"steps must be a Steps, or None to let them adapt, not {steps!r}.")
    tol = None if tol is None else real("tol", tol, low=0)
    default = 100_000 if steps else 20_000
    budget = default if max_iterations is None else count("max_iterations", max_iterations, low=0)
    with closing(Monitor(callback, progress)) as monitor, np.errstate(all="ignore"):
        problem = SaddleProblem(grad_x, grad_y, x0, y0, x_set, y_set, blocks)
        goal = Tolerance.default(problem) if tol is None else Tolerance(tol, tol)
        monitor.record(problem.evaluations, problem.start.stationarity)
        try:
            ending = _exact_ending(problem, steps, goal, budget, monitor)
        except _NoiseFoundError:
            ending = _noisy_ending(problem, min(goal.x, goal.y), budget, monitor)
    if ending.status not in (Status.CONVERGED, Status.STOPPED):
        warn(ending.message)
    return Result(
        x=ending.point.x,
        y=ending.point.y,
        status=ending.status,
        message=ending.message,
        stationarity=ending.stationarity,
        noise=ending.noise,
        iterations=monitor.iterations,
        evaluations=problem.evaluations,
        history=monitor.history(),
    )


class _Ending(NamedTuple):
    point: Iterate
    status: Status
    message: str
    stationarity: float
    noise: float = 0.0


class _NoiseFoundError(Exception):
    """The gradients differ from call to call, which the adaptive steps would take for curvature."""


def _exact_ending(
    problem: SaddleProblem, steps: Steps | None, goal: Tolerance, budget: int, monitor: Monitor
) -> _Ending:
    point, status, cause = _run(problem, steps, goal, budget, monitor)
    try:
        checked = point if status.success else problem.refreshed(point)
    except NotFiniteError:
        return _Ending(point, status, f"{cause} Stationarity is inf, above {goal}.", math.inf)
    measure = checked.stationarity
    if goal.is_met(checked):
        return _Ending(point, Status.CONVERGED, f"Converged: stationarity is {measure:.2g}, within {goal}.", measure)
    return _Ending(point, status, f"{cause} Stationarity is {measure:.2g}, above {goal}.", measure)


def _noisy_ending(problem: SaddleProblem, tol: float, budget: int, monitor: Monitor) -> _Ending:
    average, status, cause = run_noisy(problem, tol, budget, monitor)
    measure = average.point.stationarity
    estimate = f"{measure:.2g} ± {average.standard_error:.2g}"
    verdict = "within" if status.success else "not shown to be within"
    message = (
        f"{cause} The gradients are noisy, so the result is an average of iterates, where stationarity "
        f"is {estimate}, {verdict} tol={tol:g}."
    )
    return _Ending(average.point, status, message, measure, average.noise)


def _run(
    problem: SaddleProblem, steps: Steps | None, goal: Tolerance, budget: int, monitor: Monitor
) -> tuple[Iterate, Status, str]:
    """The last iterate, and why it is the last."""
    point = problem.start
    divergence = DivergenceTest(point, budget)
    iterates = iter(AdaptiveGDA(problem)) if steps is None else _fixed_steps(problem, steps)
    while True:
        try:
            passed = goal.is_met(point) and goal.is_met(checked := problem.refreshed(point))
            if steps is None and (passed or monitor.iterations in _NOISE_CHECKS) and is_noisy(problem, point):
                raise _NoiseFoundError
            if passed:
                return checked, Status.CONVERGED, ""
            if monitor.stopped:
                return point, Status.STOPPED, "The callback stopped the run."
            if diagnosis := divergence.diagnosis(point, monitor.iterations):
                return point, *diagnosis
            if monitor.iterations == budget:
                return point, Status.EXHAUSTED, f"All {budget:,} iterations are spent; raise max_iterations or tol."
            new = next(iterates, None)
        except NotFiniteError as error:
            return point, Status.DIVERGED, f"{error} is not finite after this point; shorten the steps, or give none."
        if new is None:
            advice = "check that both gradients are right, smooth and finite near the result, or raise tol"
            diagnosis = divergence.diagnosis(point, monitor.iterations, stalled=True)
            return point, *(diagnosis or (Status.STALLED, f"No step makes progress; {advice}."))
        point = new
        monitor.advance(problem.evaluations, point.stationarity, x=point.x, y=point.y, z=point.z)


def _fixed_steps(problem: SaddleProblem, steps: Steps) -> Iterator[Iterate]:
    """The iteration in `Steps`, exactly."""
    point = problem.start
    while True:
        point = problem.iterate(*problem.step(point, steps.smoothing, steps.primal, steps.dual, steps.averaging))
        yield point
