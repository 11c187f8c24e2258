"""Dormand and Prince's explicit eighth-order method with dense output, compiled together with its system.

The tableau and the error estimate are those of `scipy.integrate.DOP853`.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import DOP853

from saddlecast._core.checks import Array
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.jit import aligned, borrowed, inlined, kernel

_STAGES = 16
_STEP = 12  # The stage that is the step itself. Those after it serve only to interpolate.
_ROW_MULTIPLE = 8  # Of a stage's length, so that every stage starts on a cache line.


def _tableau() -> tuple[Array, Array]:
    """The weights, with one row for each stage, and the nodes."""
    weights = np.zeros((_STAGES, _STAGES))
    weights[:_STEP, :_STEP] = DOP853.A
    weights[_STEP, :_STEP] = DOP853.B
    weights[_STEP + 1 :] = DOP853.A_EXTRA
    return weights, np.concatenate([DOP853.C, [1.0], DOP853.C_EXTRA])


_WEIGHTS, _NODES = _tableau()
_ERRORS = np.array([DOP853.E5, DOP853.E3])[:, :_STEP].copy()
_DENSE = np.array(DOP853.D)


class System(Protocol):
    """An ODE: a named tuple whose methods kernels can call. Vectors that it is handed may be longer than y."""

    @property
    def breakpoints(self) -> Array:
        """The times between which it is smooth, from the start to the end."""

    def derivative(self, piece: int, t: float, y: Array, out: Array) -> int:
        """Write dy/dt, and return an `Ending` if that is not defined."""

    def relative_size(self, change: Array, y: Array) -> float:
        """The norm in which errors are measured."""

    def tolerance_at(self, t: float, next_time: float) -> float:
        """The error that a step to t may make, when the next output is at `next_time`."""

    def accept(self, t: float, y: Array) -> int:
        """Follows each accepted step. It may shift y's origin, and returns any `Ending`."""


class Integrator(NamedTuple):
    """What one call of `advance` leaves for the next."""

    y: Array
    trial: Array
    scratch: Array
    stages: Array
    progress: NDArray[np.void]  # One record: `time`, the `step` to try next (0 leaves it open), and the steps `tried`.


def new_integrator(y: Array) -> Integrator:
    """An integrator at time 0, which changes `y` in place."""
    padded_size = y.size + -y.size % _ROW_MULTIPLE
    return Integrator(
        y=y,
        trial=aligned(y),
        scratch=aligned(y),
        stages=aligned(np.zeros((_STAGES, padded_size))),
        progress=np.zeros(1, [("time", "f8"), ("step", "f8"), ("tried", "i8")]),
    )


@kernel
def advance(system: System, integrator: Integrator, times: Array, out: Array, budget: int) -> tuple[int, int]:
    """Try up to `budget` steps, writing y at each of `times` passed. Return how many, and any ending."""
    system, integrator = borrowed((system, integrator))
    y, trial, scratch, stages, records = integrator
    progress = records[0]
    edges = system.breakpoints
    zeros = np.zeros(y.size)
    written = 0
    piece = 0
    has_slope = False
    while True:
        t = progress.time
        while written < times.size and times[written] <= t:
            _copy(y, out[written])
            written += 1
        if written == times.size or budget == 0:
            return written, Ending.NONE.value
        while piece + 2 < edges.size and edges[piece + 1] <= t:
            piece += 1
            has_slope = False
        if not has_slope:
            ending = system.derivative(piece, t, y, stages[0])
            has_slope = True
            if ending:
                return written, ending
        end = min(edges[piece + 1], times[-1])
        if progress.step == 0:
            progress.step = min(0.01 / system.relative_size(stages[0], y), end - t) + 1e-9 * (end - t)
        reaches_end = progress.step >= end - t
        h = end - t if reaches_end else progress.step
        budget -= 1
        progress.tried += 1

        for stage in range(1, _STEP + 1):
            _combine(y, h, _WEIGHTS[stage, :stage], stages, trial)
            system.derivative(piece, t + _NODES[stage] * h, trial, stages[stage])
        excess = _error(system, h, stages, trial, zeros, scratch) / system.tolerance_at(t + h, times[written])
        growth = min(8.0, max(0.2, 0.9 * excess**-0.125)) if excess >= 0 else 0.2
        if not excess <= 1:
            progress.step = h * growth
            if progress.step <= 1e-14 * t + 1e-200:
                return written, Ending.STALLED.value
            continue

        progress.time = end if reaches_end else t + h
        progress.step = max(h * growth, progress.step if reaches_end else 0.0)
        if times[written] < progress.time:
            for stage in range(_STEP + 1, _STAGES):
                _combine(y, h, _WEIGHTS[stage, :stage], stages, scratch)
                system.derivative(piece, t + _NODES[stage] * h, scratch, stages[stage])
            while times[written] < progress.time:
                _combine(y, h, _dense_weights((times[written] - t) / h), stages, out[written])
                written += 1
        _copy(trial, y)
        _copy(stages[_STEP], stages[0])
        ending = system.accept(progress.time, y)
        if ending:
            return written, ending


@kernel
def _copy(source: Array, target: Array) -> None:
    for j in range(source.size):
        target[j] = source[j]


@kernel
def _combine(start: Array, h: float, weights: Array, stages: Array, out: Array) -> None:
    """out = start + h·Σ weightsₛ·stagesₛ. Memory bounds the speed, so each pass over `out` takes four stages."""
    start, stages, out = borrowed((start, stages, out))
    stage = 0
    while stage < weights.size:
        begun = stage > 0
        stage, a, first = _next_term(h, weights, stages, stage)
        stage, b, second = _next_term(h, weights, stages, stage)
        stage, c, third = _next_term(h, weights, stages, stage)
        stage, d, fourth = _next_term(h, weights, stages, stage)
        if begun:
            for j in range(out.size):
                out[j] += a * first[j] + b * second[j] + c * third[j] + d * fourth[j]
        else:
            for j in range(out.size):
                out[j] = start[j] + (a * first[j] + b * second[j] + c * third[j] + d * fourth[j])


@inlined
def _next_term(h: float, weights: Array, stages: Array, start: int) -> tuple[int, float, Array]:
    """Where to look next, and the factor and the slope of the first stage from `start` on that has a weight."""
    for stage in range(start, weights.size):
        if weights[stage] != 0:
            return stage + 1, h * weights[stage], stages[stage]
    return weights.size, 0.0, stages[0]


@kernel
def _dense_weights(x: float) -> Array:
    """The stages' weights in the seventh-order interpolant, a fraction x through the step."""
    weights = np.empty(_STAGES)
    y = 1 - x
    for s in range(_STAGES):
        whole = _WEIGHTS[_STEP, s]
        first = 1.0 if s == 0 else 0.0
        last = 1.0 if s == _STEP else 0.0
        high = _DENSE[0, s] + x * (_DENSE[1, s] + y * (_DENSE[2, s] + x * _DENSE[3, s]))
        weights[s] = x * (whole + y * (first - whole + x * (2 * whole - first - last + y * high)))
    return weights


@kernel
def _error(system: System, h: float, stages: Array, trial: Array, zeros: Array, scratch: Array) -> float:
    """The fifth-order estimate, scaled by its ratio to the third-order one."""
    estimates = np.empty(2)
    for order in range(2):
        _combine(zeros, h, _ERRORS[order], stages, scratch)
        estimates[order] = system.relative_size(scratch, trial)
    return estimates[0] ** 2 / (np.hypot(estimates[0], 0.1 * estimates[1]) + 1e-300)
