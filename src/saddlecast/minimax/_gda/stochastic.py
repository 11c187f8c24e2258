"""Smoothed-GDA for gradients that are noisy, as those of minibatches are: decaying steps, and an averaged answer."""

import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast.minimax._calls import NotFiniteError
from saddlecast.minimax._monitor import Monitor

from .divergence import DivergenceTest
from .problem import Iterate, SaddleProblem, norm

# These are tuned.
_NOISY = 1e-4  # Two gradients at one point that differ by less, relatively, differ only in their order of summing.
_FIRST_MOVE = 1e-5  # The first step's length. Steps grow geometrically from it, so it only needs to be short.
_AVERAGING = 0.5  # β. As in the adaptive steps, p = 1/c.
_SHORTEST_EPOCH = 200  # Iterations before the first test.
_ITERATIONS_PER_DRAW = 8  # A test draws one pair of gradients for so many iterations of its epoch.
_MIN_DRAWS = 25
_STANDARD_ERRORS = 2  # The margin by which the measure must meet the tolerance.


@dataclass(frozen=True)
class Average:
    """An averaged iterate, with the means of fresh gradients drawn there."""

    point: Iterate
    noise: float
    """The root mean square length of one gradient's error, for the player whose is larger."""
    draws: int

    @property
    def standard_error(self) -> float:
        return self.noise / math.sqrt(self.draws)

    def meets(self, tol: float) -> bool:
        return self.point.stationarity + _STANDARD_ERRORS * self.standard_error <= tol


def is_noisy(problem: SaddleProblem, point: Iterate) -> bool:
    """Whether a second call at the same point gives other gradients."""
    x, y = point.x, point.y
    pairs = ((point.grad_x, problem.grad_x(x, y)), (problem.grad_y(x, y), problem.grad_y(x, y)))
    scale = max(point.stationarity, problem.start.stationarity)
    return any(norm(first - second) > _NOISY * scale for first, second in pairs)


class _DistanceOverGradients:
    """One player's step r/√Σ‖g‖², where r is the furthest that it has been from its start.

    This is DoG (Ivgi, Hinder and Carmon, 2023). It needs no tuning, and with noise it decays as 1/√t.
    """

    def __init__(self, start: Array) -> None:
        self._start = start
        self._reach = max(_FIRST_MOVE, 1e-12 * norm(start))  # Long enough to change the start's digits.
        self._squares = 0.0

    def step(self, point: Array, residual: Array) -> float:
        self._reach = max(self._reach, norm(point - self._start))
        self._squares += norm(residual) ** 2
        return self._reach / (math.sqrt(self._squares) or 1.0)


class _StochasticGDA:
    """The iteration, and the running means of its points and gradients since the epoch began."""

    def __init__(self, problem: SaddleProblem) -> None:
        self._problem = problem
        self.point = problem.start
        self._primal_steps = _DistanceOverGradients(self.point.x)
        self._dual_steps = _DistanceOverGradients(self.point.y)
        self._primal = self._dual = 0.0
        self._means = self._parts()
        self.epoch_length = 0

    def step(self) -> None:
        problem, point = self._problem, self.point
        self._primal = self._primal_steps.step(point.x, point.residuals.descent)
        self._dual = self._dual_steps.step(point.y, point.residuals.ascent)
        self.point = problem.iterate(*problem.step(point, 1 / self._primal, self._primal, self._dual, _AVERAGING))
        self.epoch_length += 1
        pairs = zip(self._means, self._parts(), strict=True)
        self._means = [mean + (latest - mean) / self.epoch_length for mean, latest in pairs]

    def end_epoch(self) -> Average:
        """The mean point, after one step along the mean gradients.

        Noise lifts the iterates off the faces of the sets, and so their mean too. That step puts it back on them.
        """
        problem = self._problem
        x, y, grad_x, grad_y = self._means
        x = problem.x_set.project(x - self._primal * grad_x)
        y = problem.y_set.project(y + self._dual * grad_y)
        draws = max(self.epoch_length // _ITERATIONS_PER_DRAW, _MIN_DRAWS)
        self._means = self._parts()
        self.epoch_length = 0
        return _measure(problem, x, y, draws)

    def _parts(self) -> list[Array]:
        return [self.point.x, self.point.y, self.point.grad_x, self.point.grad_y]


def run_noisy(problem: SaddleProblem, tol: float, budget: int, monitor: Monitor) -> tuple[Average, Status, str]:
    """The mean iterate of the last epoch, and why it is the last.

    Each epoch is as long as all before it, so the answer is the mean of the run's second half (Rakhlin, Shamir and
    Sridharan, 2012), and owes nothing to the start. The tolerance is tested at the end of each.
    """
    iteration = _StochasticGDA(problem)
    divergence = DivergenceTest(problem.start, budget)
    for end in _epoch_ends(monitor.iterations, budget):
        failure = _run_epoch(iteration, end, problem, divergence, monitor)
        average = iteration.end_epoch()
        if average.meets(tol):
            return average, Status.CONVERGED, "Converged."
        if failure is not None:
            return average, *failure
    advice = "raise max_iterations, the batch size or tol"
    return average, Status.EXHAUSTED, f"All {budget:,} iterations are spent; {advice}."


def _run_epoch(
    iteration: _StochasticGDA, end: int, problem: SaddleProblem, divergence: DivergenceTest, monitor: Monitor
) -> tuple[Status, str] | None:
    """Iterate up to the count `end`, or give the reason for stopping short."""
    while monitor.iterations < end:
        try:
            iteration.step()
        except NotFiniteError as error:
            return Status.DIVERGED, f"{error} is not finite after this point; give sets in which it is."
        point = iteration.point
        monitor.advance(problem.evaluations, point.stationarity, x=point.x, y=point.y, z=point.z)
        if monitor.stopped:
            return Status.STOPPED, "The callback stopped the run."
        # Decaying steps run off too slowly to reach the usual limit.
        if diagnosis := divergence.diagnosis(point, monitor.iterations, stalled=True):
            return diagnosis
    return None


def _epoch_ends(done: int, budget: int) -> list[int]:
    ends = [budget]
    while ends[0] // 2 >= done + _SHORTEST_EPOCH:
        ends.insert(0, ends[0] // 2)
    if len(ends) == 1:
        ends.insert(0, (done + budget) // 2)
    return ends


def _measure(problem: SaddleProblem, x: Array, y: Array, draws: int) -> Average:
    """The mean and the spread of the gradients at one point, by Welford's recurrence."""
    means = [np.zeros_like(x), np.zeros_like(y)]
    squares = [0.0, 0.0]
    try:
        for count in range(1, draws + 1):
            for player, gradient in enumerate([problem.grad_x(x, y), problem.grad_y(x, y)]):
                deviation = gradient - means[player]
                means[player] += deviation / count
                squares[player] += norm(deviation) ** 2 * (count - 1) / count
    except NotFiniteError:
        squares = [math.inf]
    point = problem.holding(x, y, x, *means)
    return Average(point, noise=math.sqrt(max(squares) / (draws - 1)), draws=draws)
