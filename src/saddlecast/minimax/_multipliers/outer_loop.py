"""The loop of `minimize_max`: termination, restarts, and the watch for noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast.minimax._calls import NotFiniteError
from saddlecast.minimax._monitor import Monitor

from .dense import DenseIteration
from .functions import BudgetExhaustedError
from .matrix_free import MatrixFreeIteration
from .noise_watch import NoiseWatch
from .origin import origin_at_end, origin_at_start
from .points import Linearisation
from .problem import FiniteMaximum
from .stationarity import KKTResidual, StationarityTest

# All of these are tuned.
_MAX_DENSE_VARIABLES = 2_000  # Beyond this, a factorisation costs more than the evaluations that it saves.
_PATIENCE, _MAX_RESTARTS = 15, 3  # Iterations without progress before a restart, and such restarts in a row.
_SLOW = 50  # Iterations in which the value falls but the residual does not, before a search for jumps.
_UNBOUNDED, _UNBOUNDED_IF_STALLED = 1e30, 1e12  # A maximum this many initial scales below zero counts as −∞.
_DIVERGED = 1e60  # An x this many times its first size counts as infinite.


class _State(NamedTuple):
    point: Linearisation
    multipliers: Array
    kkt: KKTResidual

    @property
    def penalty(self) -> float:
        """λᵀ·max(c, 0)."""
        return float(self.multipliers[self.point.cases :] @ self.point.violations)


@dataclass
class _Progress:
    """What a descent has achieved, and how many iterations it has gone without more."""

    lowest: _State
    least_residual: float
    idle: int = 0  # Iterations in which neither the value nor the residual fell.
    slow: int = 0  # Iterations in which the residual did not.
    restarts: int = 0  # Restarts since either fell.
    rises: int = 0  # Iterations in a row in which the multipliers of broken constraints grew.


class OuterLoop:
    """One run from one start."""

    def __init__(self, problem: FiniteMaximum, budget: int | None) -> None:
        self.problem = problem
        functions = problem.functions
        functions.budget = budget or np.inf
        start = problem.at(problem.start)
        dense = start.jacobian is not None and start.x.size <= _MAX_DENSE_VARIABLES
        functions.budget = budget or (5_000 if dense else 50_000) * functions.evaluations
        self._iteration = (DenseIteration if dense else MatrixFreeIteration)(problem, start)
        self._test = StationarityTest(problem, start, self._iteration.multipliers)
        self._value_scale = abs(start.worst) + self._iteration.initial_scale
        self._watch = NoiseWatch(problem, start)
        self.best = self._state()
        """The point that passed the test, or else the best one so far."""

    def run(self, tol: float, monitor: Monitor) -> Status:
        """Iterate until there is a reason to stop. `INFEASIBLE` means only that it failed to meet the constraints."""
        monitor.record(self.problem.functions.evaluations, self.best.kkt.stationarity, self.best.point.worst)
        try:
            if self._move_origin(origin_at_start, tol):
                self.restart_at(self.best.point.x)
            status = self._iterate(tol, monitor)
            if status in (Status.CONVERGED, Status.STALLED) and self._move_origin(origin_at_end, tol):
                status = self._iterate(tol, monitor)
        except BudgetExhaustedError:
            status = Status.EXHAUSTED
        except NotFiniteError:  # A vector–Jacobian product failed at a point where an earlier one had not.
            status = Status.STALLED
        unbounded = self.problem.functions.saw_minus_infinity or self._relative_depth() > _UNBOUNDED_IF_STALLED
        if unbounded and status in (Status.STALLED, Status.EXHAUSTED):
            status = Status.UNBOUNDED
        if status in (Status.STALLED, Status.UNBOUNDED, Status.DIVERGED) and self._infeasible(self.best, tol):
            return Status.INFEASIBLE
        return status

    def restart_at(self, x: Array, constraint_multipliers: Array | None = None) -> None:
        """Forget the run so far, and go on from x."""
        self._iteration = type(self._iteration)(self.problem, self.problem.at(x))
        if constraint_multipliers is not None:
            self._iteration.multipliers[self._iteration.point.cases :] = constraint_multipliers
        self._forget_best()

    def _forget_best(self) -> None:
        point, multipliers = self._iteration.point, self._iteration.multipliers
        self.best = _State(point, multipliers, self._test.verify(point, multipliers))

    def _iterate(self, tol: float, monitor: Monitor) -> Status:
        if self.problem.differenced or self._test.inconsistent:
            rough = bool(self.problem.constraints) or self._rough(self.best, tol)
            self._revise_noise(self.best, tol, rough=rough, stepped=not self.problem.functions.differenced)
        while (status := self._descend(tol, monitor)) is None:
            pass
        return status

    def _move_origin(self, choose: Callable[[Linearisation, KKTResidual, Array], Array], tol: float) -> bool:
        """Choose the origin anew at the best point. If it moves, so do the scales of the test and of differences."""
        problem = self.problem
        point, multipliers, kkt = self.best
        if kkt.noise > tol * kkt.value_range:  # The noise sets the accuracy, and the sizes do not.
            return False
        origin = choose(point, kkt, problem.domain.origin)
        moved = origin != problem.domain.origin
        if not moved.any():
            return False
        problem.domain.origin = origin
        for source in problem.sources:
            source.differences.steps[moved] = 0.0
        if problem.differenced:
            point = problem.at(point.x)
        self._iteration.point = point
        self._iteration.multipliers = multipliers
        self._test = StationarityTest(problem, point, multipliers)
        self.best = self._state()
        return True

    def _descend(self, tol: float, monitor: Monitor) -> Status | None:
        """Iterate at one level of noise. None means that the level has changed."""
        state = self.best
        progress = _Progress(state, state.kkt.stationarity)
        while True:
            stuck = progress.idle >= _PATIENCE
            state = self._measured(state, tol, stuck=stuck)
            if state.kkt.stationarity <= tol:
                if self._revise_noise(state, tol, rough=self._rough(state, tol)):
                    return None
                self.best = state
                return Status.STALLED if self._saw_no_change() else Status.CONVERGED
            if status := self._reason_to_stop(state, monitor):
                return status
            if stuck:
                if self._revise_noise(self.best, tol, rough=True):
                    return None
                if progress.restarts == _MAX_RESTARTS:
                    return Status.STALLED
                if progress.restarts and self._infeasible(self.best, tol):
                    return Status.INFEASIBLE
                state = self._restart(state, progress)

            secant = self._iteration.step(state.kkt)
            if secant is None:
                progress.idle = _PATIENCE
                continue
            self._test.update(self._iteration.point.x, *secant)
            previous, state = state, self._state()
            self._report(state, monitor)
            self._note(state, progress)

            # Where the constraints cannot be met, their multipliers grow without end.
            rising = self._infeasible(state, tol) and state.penalty > previous.penalty
            progress.rises = progress.rises + 1 if rising else 0
            if progress.rises == _PATIENCE:
                return Status.INFEASIBLE
            if not state.kkt.noise and self._found_noise(state, progress, tol):
                return None

    def _measured(self, state: _State, tol: float, *, stuck: bool) -> _State:
        """The state, measured more carefully if a verdict is near."""
        point, multipliers, kkt = state
        if stuck:
            kkt = self._test.probe_coordinates(point, multipliers, tol)
        elif kkt.stationarity <= tol:
            kkt = self._test.verify(point, multipliers)
        state = _State(point, multipliers, kkt)
        if point is self.best.point and multipliers is self.best.multipliers:
            self.best = state
        return state

    def _restart(self, state: _State, progress: _Progress) -> _State:
        """The state to go on from. The first restart forgets the curvature, and later ones everything."""
        progress.idle = 0
        progress.restarts += 1
        if progress.restarts == 1:
            self._iteration.forget_curvature()
            return state
        self._iteration = type(self._iteration)(self.problem, self.best.point)
        return self._state()

    def _report(self, state: _State, monitor: Monitor) -> None:
        point = state.point
        y = state.multipliers[: point.cases]
        monitor.advance(
            self.problem.functions.evaluations, state.kkt.stationarity, point.worst, x=point.x, y=y, z=point.x
        )

    def _note(self, state: _State, progress: _Progress) -> None:
        """Count this iteration as progress or not, and keep it if it is the best."""
        kkt = state.kkt
        decrease = self._decrease(progress.lowest, state)
        residual_fell = kkt.stationarity < 0.7 * progress.least_residual
        progress.idle += 1
        progress.slow = 0 if residual_fell else progress.slow + 1
        if residual_fell or decrease > 10 * kkt.value_error:
            progress.idle = progress.restarts = 0
            progress.least_residual = min(progress.least_residual, kkt.stationarity)
            if decrease > 0:
                progress.lowest = state

        decrease = self._decrease(self.best, state)
        values_tie = abs(decrease) <= kkt.value_error
        improved = kkt.stationarity < self.best.kkt.stationarity if values_tie else decrease > 0
        if improved:
            self.best = state

    def _found_noise(self, state: _State, progress: _Progress, tol: float) -> bool:
        """Look for noise when the run shows a sign of it, long before it would stall."""
        # Between jumps, values can fall by tiny amounts without end, so that the run never stalls.
        slow = progress.slow % _SLOW == _SLOW - 1
        if not (slow or self._iteration.struggled):
            return False
        self._test.verify(state.point, state.multipliers)
        return self._test.inconsistent and self._revise_noise(state, tol, rough=self._iteration.struggled)

    def _reason_to_stop(self, state: _State, monitor: Monitor) -> Status | None:
        point = state.point
        if monitor.stopped:
            return Status.STOPPED
        if self._relative_depth() > _UNBOUNDED:
            return Status.UNBOUNDED
        if np.abs(point.x).max() > _DIVERGED * max(np.abs(self.problem.start).max(), 1):
            return Status.DIVERGED
        return None

    def _saw_no_change(self) -> bool:
        """Whether the only evidence is differences of values that never changed, as coarsely rounded ones may not."""
        functions, box = self.problem.functions, self.problem.box
        flat = functions.differenced and functions.constant is not None
        return flat and not self.problem.constraints and bool((box.lower < box.upper).any())

    def _rough(self, state: _State, tol: float) -> bool:
        """Whether the latest probe leaves room for noise. With exact derivatives, a little is harmless."""
        harmless = 0.0 if self.problem.differenced else 1e-2 * tol * state.kkt.value_scale
        return self._test.roughness > max(state.kkt.rounding, harmless)

    def _revise_noise(self, state: _State, tol: float, *, rough: bool, stepped: bool = True) -> bool:
        """Measure the noise. If a level changes, go on from this state's point, with new derivatives."""
        problem = self.problem
        point, multipliers, kkt = state
        noisy_before = [source.noise.any() for source in problem.sources]
        stepped = stepped and (problem.differenced or self._test.inconsistent)
        if not self._watch.revise(point, multipliers, kkt, tol, rough=rough, stepped=stepped):
            return False
        if point is self._iteration.point and noisy_before == [source.noise.any() for source in problem.sources]:
            self._iteration.point = problem.at(point.x)
            self._forget_best()
        else:  # What the iteration has learnt may be noise.
            self.restart_at(point.x)
        return True

    def _state(self) -> _State:
        point, multipliers = self._iteration.point, self._iteration.multipliers
        return _State(point, multipliers, self._test.estimate(point, multipliers))

    def _decrease(self, old: _State, new: _State) -> float:
        """The fall in the exact penalty function max F + Σ 2λ·max(c, 0), with the larger λ of the two states."""
        weights = 2 * np.maximum(old.multipliers, new.multipliers)[new.point.cases :]
        return old.point.worst - new.point.worst + float(weights @ (old.point.violations - new.point.violations))

    def _infeasible(self, state: _State, tol: float) -> bool:
        return state.kkt.infeasibility > max(tol, 1e-8)

    def _relative_depth(self) -> float:
        """How far the maximum has fallen below zero, in units of the problem's scale at the start."""
        return -self.best.point.worst / self._value_scale
