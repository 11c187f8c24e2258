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


class _Attempt(NamedTuple):
    length: float  # h
    decay_rates: Array  # L
    remainder: Array  # f(a) − f(y) + L(a − y)
    y: Array
    excess: float


class ExponentialIntegrator:
    """Changes `y` in place."""

    def __init__(self, system: StiffSystem, y: Array, time: float, step: float) -> None:
        self._system = system
        self._y = y
        self._last: _Step | None = None
        self.time = time
        self.step = step  # The one to try next.
        self.tried = 0

    def advance(self, times: Array, out: Array) -> tuple[int, int]:
        """Take one step, writing y at each of `times` passed. Return how many, and any ending."""
        system = self._system
        y = self._y
        t = self.time
        edges = system.breakpoints
        written = int(np.searchsorted(times, t, side="right"))
        if written:
            out[:written] = y
            return written, Ending.NONE
        piece = int(np.searchsorted(edges[1:-1], t, side="right"))
        slope, ending = system.linearise(piece, t, y)
        if ending:
            return 0, ending
        while True:
            end = min(t + self.step, edges[piece + 1], times[-1])
            attempt = self._attempt(piece, slope, end)
            excess = attempt.excess
            growth = min(_MOST_GROWTH, max(0.1, 0.85 / np.sqrt(excess + 1e-9))) if excess >= 0 else 0.1
            if excess <= 1:
                break
            self.step = (end - t) * growth
            if self.step <= 1e-14 * t + 1e-200:
                return 0, Ending.STALLED
        written = int(np.searchsorted(times, end, side="right"))
        for i, time in enumerate(times[:written]):
            part = system.elapsed(piece, t, time)
            decays = part * attempt.decay_rates
            fraction = part / (attempt.length or 1.0)
            out[i] = y + part * (_phi1(decays) * slope + fraction * _phi2(decays) * attempt.remainder)
        self._last = _Step(piece, attempt.length, y.copy(), slope)
        y[:] = attempt.y
        cut_short = end < t + self.step
        self.step = max((end - t) * growth, self.step if cut_short else 0.0)
        self.time = end
        return written, Ending.NONE

    def _attempt(self, piece: int, slope: Array, end: float) -> _Attempt:
        self.tried += 1
        y = self._y
        last = self._last
        h = self._system.elapsed(piece, self.time, end)
        rates = self._system.decay_rates()
        damping = _phi1(h * rates)
        weights = h * _phi2(h * rates)
        euler = y + h * damping * slope
        predicted = euler
        if last and last.piece == piece and last.length:
            trend = slope - last.slope + rates * (y - last.y)
            predicted = euler + min(h / last.length, 1.0) * weights * trend
        remainder = self._system.slope(piece, end, predicted) - slope + rates * (predicted - y)
        correction = weights * remainder
        corrected = euler + correction
        # A very stiff unknown sits at its moving equilibrium, so what the predictor foresaw of it is no error.
        foreseen = np.maximum(1 - _STIFF * damping, 0) * (predicted - euler)
        return _Attempt(h, rates, remainder, corrected, self._system.excess(correction - foreseen, corrected))


def _phi1(x: Array) -> Array:
    return exprel(-x)


def _phi2(x: Array) -> Array:
    return np.divide(1 - _phi1(x), x, out=0.5 - x / 6, where=x > 1e-5)
