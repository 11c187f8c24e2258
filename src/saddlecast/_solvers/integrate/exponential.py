"""Second-order exponential time differencing (ETD2RK), for stiff systems whose stiffness is nearly diagonal.

The system is dy/dτ = f(t, y), in a clock τ(t) that never runs backwards. A step over h = Δτ takes a diagonal L ≥ 0 near
−∂f/∂y exactly, and the remainder f + Ly as a straight line in τ:

    y′ = y + h·φ₁(hL)·f(y) + h·φ₂(hL)·(f(a) − f(y) + L(a − y))

with φ₁(x) = (1 − e⁻ˣ)/x and φ₂(x) = (1 − φ₁(x))/x. The last term estimates the error. At an equilibrium it vanishes for
every h, so steps then grow without limit.

The usual predictor a is the first two terms. It lags where L overstates the stiffness, so here it also continues the
remainder's change over the step before, as in the Adams–Bashforth method. To continue it any further is unstable.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import exprel

from saddlecast._core.checks import Array
from saddlecast._kernels.bursts import Ending

_MOST_GROWTH = 5.0
_STIFF = 8.0  # Tuned: the hL from which an unknown counts as very stiff.


class StiffSystem(Protocol):
    breakpoints: Array  # The times between which f is smooth, from the start to the end.

    def linearise(self, piece: int, t: float, y: Array) -> tuple[Array, int]:
        """f at the start of a step, and any ending."""

    def decay_rates(self) -> Array:
        """L for the next attempt."""

    def slope(self, piece: int, t: float, y: Array) -> Array:
        """f at the end of an attempted step."""

    def elapsed(self, piece: int, start: float, end: float) -> float:
        """τ(end) − τ(start)."""

    def excess(self, error: Array, y: Array) -> float:
        """A step's error estimate over the most that is allowed."""


class _Step(NamedTuple):
    piece: int
    length: float
    y: Array
    slope: Array


class ExponentialIntegrator:
    """Changes `y` in place."""

    def __init__(self, system: StiffSystem, y: Array, time: float, step: float) -> None:
        self._system, self._y = system, y
        self.time, self.step, self.tried = time, step, 0
        self._last: _Step | None = None

    def advance(self, times: Array, out: Array) -> tuple[int, int]:
        """Take one step, writing y at each of `times` passed. Return how many, and any ending."""
        system, y, t, edges = self._system, self._y, self.time, self._system.breakpoints
        if written := int(np.searchsorted(times, t, side="right")):
            out[:written] = y
            return written, Ending.NONE
        piece = min(int(np.searchsorted(edges, t, side="right")), edges.size - 1) - 1
        slope, ending = system.linearise(piece, t, y)
        while not ending:
            end, self.tried = min(t + self.step, edges[piece + 1], times[-1]), self.tried + 1
            h, rates = system.elapsed(piece, t, end), system.decay_rates()
            damping, weights = _phi1(h * rates), h * _phi2(h * rates)
            euler = predicted = y + h * damping * slope
            if self._last and self._last.piece == piece and self._last.length:
                trend = slope - self._last.slope + rates * (y - self._last.y)
                predicted = euler + min(h / self._last.length, 1.0) * weights * trend
            remainder = system.slope(piece, end, predicted) - slope + rates * (predicted - y)
            correction = weights * remainder
            # A very stiff unknown sits at its moving equilibrium, so what the predictor foresaw of it is no error.
            foreseen = np.maximum(1 - _STIFF * damping, 0) * (predicted - euler)
            excess = system.excess(correction - foreseen, euler + correction)
            growth = min(_MOST_GROWTH, max(0.1, 0.85 / np.sqrt(excess + 1e-9))) if excess >= 0 else 0.1
            if excess <= 1:
                break
            self.step = (end - t) * growth
            ending = Ending.STALLED if self.step <= 1e-14 * t + 1e-200 else Ending.NONE
        if ending:
            return 0, ending
        written = int(np.searchsorted(times, end, side="right"))
        for i, time in enumerate(times[:written]):
            part = system.elapsed(piece, t, time)
            out[i] = y + part * (_phi1(part * rates) * slope + part / (h or 1.0) * _phi2(part * rates) * remainder)
        self._last, y[:] = _Step(piece, h, y.copy(), slope), euler + correction
        self.time, self.step = end, max((end - t) * growth, self.step if end < t + self.step else 0.0)
        return written, Ending.NONE


def _phi1(x: Array) -> Array:
    return exprel(-x)


def _phi2(x: Array) -> Array:
    return np.divide(1 - _phi1(x), x, out=0.5 - x / 6, where=x > 1e-5)
