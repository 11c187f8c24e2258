"""Smoothed-GDA for any smooth problem that is concave in the maximiser."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._checks import count, real
from saddlecast._outcome import Status, warn
from saddlecast.minimax._game import Blocks, Game, Gradient, NotFiniteError, Point, SetLike
from saddlecast.minimax._monitor import Callback, Monitor
from saddlecast.minimax._results import Result
from saddlecast.minimax._steps import Steps


def solve(
    grad_x: Gradient,
    grad_y: Gradient,
    x0: ArrayLike,
    y0: ArrayLike,
    *,
    x_set: SetLike = None,
    y_set: SetLike = None,
    steps: Steps,
    blocks: Blocks = None,
    tol: float = 1e-6,
    max_iterations: int | None = None,
    callback: Callback | None = None,
) -> Result:
    """Find a stationary point of min over x in X of max over y in Y of f(x, y), where f is concave in y."""
    tol = real("tol", tol, low=0)
    budget = 100_000 if max_iterations is None else count("max_iterations", max_iterations, low=0)
    monitor = Monitor(callback, False)
    with np.errstate(all="ignore"):
        game = Game((grad_x, grad_y), (x0, y0), (x_set, y_set), blocks)
        point, status = game.start, Status.EXHAUSTED
        monitor.record(game.evaluations, game.stationarity(point))
        iterates = _fixed(game, steps)
        while monitor.iterations < budget:
            try:
                point = next(iterates)
            except NotFiniteError:
                status = Status.DIVERGED
                break
            estimate = game.stationarity(point)
            monitor.advance(game.evaluations, estimate, x=point.x, y=point.y, z=point.z)
            if estimate <= tol and _measure(game, point) <= tol:
                status = Status.CONVERGED
                break
            if monitor.stopped:
                status = Status.STOPPED
                break
        measure = _measure(game, point)
    message = f"The run ended ({status}) with stationarity {measure:.2g}."
    if status not in (Status.CONVERGED, Status.STOPPED):
        warn(message)
    return Result(
        x=point.x,
        y=point.y,
        status=status,
        message=message,
        stationarity=measure,
        iterations=monitor.iterations,
        evaluations=game.evaluations,
        history=monitor.history(),
    )


def _measure(game: Game, point: Point) -> float:
    return game.stationarity(replace(point, grad_y=game.grad_y(point.x, point.y)))


def _fixed(game: Game, steps: Steps) -> Iterator[Point]:
    """The paper's iteration, exactly."""
    point = game.start
    while True:
        x = game.descend(point, smoothing=steps.smoothing, primal=steps.primal)
        ascent = game.grad_y(x, point.y)
        y = game.y_set.project(point.y + steps.dual * ascent)
        point = Point(x, y, point.z + steps.averaging * (x - point.z), game.grad_x(x, y), ascent)
        yield point
