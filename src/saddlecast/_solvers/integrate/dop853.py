"""Dormand and Prince's explicit eighth-order method with dense output, compiled together with its system.

The tableau and the error estimate are those of `scipy.integrate.DOP853`. A system is a named tuple with

- `breakpoints`, the times between which it is smooth, from the start to the end;
- `derivative(piece, t, y, out)`, which writes dy/dt, and returns an ending if that is not defined;
- `relative_size(change, y)`, the norm in which errors are measured;
- `tolerance_at(t, next_time)`, the error that a step to t may make when the next output is at `next_time`;
- `accept(t, y)`, which follows each accepted step, may shift y's origin, and returns any ending.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import DOP853

from saddlecast._core.checks import Array
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.jit import borrowed, kernel


def _tableau() -> tuple[Array, Array]:
    """One row for each stage. Row 12 is the step itself, and the last three serve only to interpolate."""
    weights = np.zeros((16, 16))
    weights[:12, :12], weights[12, :12], weights[13:] = DOP853.A, DOP853.B, DOP853.A_EXTRA
    return weights, np.concatenate([DOP853.C, [1.0], DOP853.C_EXTRA])


_WEIGHTS, _NODES = _tableau()
_ERRORS = np.array([DOP853.E5, DOP853.E3])
_DENSE = np.array(DOP853.D)


class Integrator(NamedTuple):
    """What one call of `advance` leaves for the next."""

    y: Array
    stages: Array
    progress: Any  # One record: `time`, the `step` to try next (0 leaves it open), and the count of steps `tried`.


def new_integrator(y: Array) -> Integrator:
    """An integrator at time 0, which changes `y` in place."""
    return Integrator(y, np.zeros((16, y.size)), np.zeros(1, [("time", "f8"), ("step", "f8"), ("tried", "i8")]))


@kernel
def advance(system: Any, integrator: Integrator, times: Array, out: Array, budget: int) -> tuple[int, int]:
    """Try up to `budget` steps, writing y at each of `times` passed. Return how many, and any ending."""
    system, integrator = borrowed(system), borrowed(integrator)
    y, stages, progress, edges = integrator.y, integrator.stages, integrator.progress[0], system.breakpoints
    written, piece, has_slope = 0, 0, False
    trial, scratch = np.empty(y.size), np.empty(y.size)
    while True:
        t = progress.time
        while written < times.size and times[written] <= t:
            _copy(y, out[written])
            written += 1
        if written == times.size or budget == 0:
            return written, Ending.NONE.value
        while piece + 2 < edges.size and edges[piece + 1] <= t:
            piece, has_slope = piece + 1, False
        if not has_slope:
            ending, has_slope = system.derivative(piece, t, y, stages[0]), True
            if ending:
                return written, ending
        end = min(edges[piece + 1], times[-1])
        if progress.step == 0:
            progress.step = min(0.01 / system.relative_size(stages[0], y), end - t) + 1e-9 * (end - t)
        reaches_end = progress.step >= end - t
        h = end - t if reaches_end else progress.step
        budget, progress.tried = budget - 1, progress.tried + 1

        for stage in range(1, 13):
            _combine(y, h, _WEIGHTS[stage, :stage], stages, trial)
            system.derivative(piece, t + _NODES[stage] * h, trial, stages[stage])
        excess = _error(system, h, stages, trial, scratch) / system.tolerance_at(t + h, times[written])
        growth = min(8.0, max(0.2, 0.9 * excess**-0.125)) if excess >= 0 else 0.2
        if not excess <= 1:
            progress.step = h * growth
            if progress.step <= 1e-14 * t + 1e-200:
                return written, Ending.STALLED.value
            continue

        progress.time = end if reaches_end else t + h
        progress.step = max(h * growth, progress.step if reaches_end else 0.0)
        if times[written] < progress.time:
            for stage in range(13, 16):
                _combine(y, h, _WEIGHTS[stage, :stage], stages, scratch)
                system.derivative(piece, t + _NODES[stage] * h, scratch, stages[stage])
            while times[written] < progress.time:
                _combine(y, h, _dense_weights((times[written] - t) / h), stages, out[written])
                written += 1
        _copy(trial, y)
        _copy(stages[12], stages[0])
        ending = system.accept(progress.time, y)
        if ending:
            return written, ending


@kernel
def _copy(source: Array, target: Array) -> None:
    for j in range(source.size):
        target[j] = source[j]


@kernel
def _combine(start: Array, h: float, weights: Array, stages: Array, out: Array) -> None:
    _copy(start, out)
    _accumulate(h, weights, stages, out)


@kernel
def _accumulate(h: float, weights: Array, stages: Array, out: Array) -> None:
    for stage in range(weights.size):
        weight, slope = h * weights[stage], stages[stage]
        if weight != 0:
            for j in range(out.size):
                out[j] += weight * slope[j]


@kernel
def _dense_weights(x: float) -> Array:
    """The stages' weights in the seventh-order interpolant, a fraction x through the step."""
    weights, y = np.empty(16), 1 - x
    for s in range(16):
        whole, first, last = _WEIGHTS[12, s], 1.0 * (s == 0), 1.0 * (s == 12)
        high = _DENSE[0, s] + x * (_DENSE[1, s] + y * (_DENSE[2, s] + x * _DENSE[3, s]))
        weights[s] = x * (whole + y * (first - whole + x * (2 * whole - first - last + y * high)))
    return weights


@kernel
def _error(system: Any, h: float, stages: Array, trial: Array, scratch: Array) -> float:
    """The fifth-order estimate, scaled by its ratio to the third-order one."""
    estimates = np.empty(2)
    for order in range(2):
        scratch[:] = 0.0
        _accumulate(h, _ERRORS[order], stages, scratch)
        estimates[order] = system.relative_size(scratch, trial)
    return estimates[0] ** 2 / (np.hypot(estimates[0], 0.1 * estimates[1]) + 1e-300)
