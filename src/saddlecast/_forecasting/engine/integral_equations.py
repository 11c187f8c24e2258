"""The Volterra equations 59 and 60, solved as integral equations and apart from the ODE.

With Γ = ∫γ_eff, Λ = ∫γ_eff·λ_eff and Eⱼ(t, s) = exp(−λⱼ(Γ(t) − Γ(s)) − (Λ(t) − Λ(s))):

    mⱼ(t) = Eⱼ(t, 0)·X₀ⱼ + λⱼX*ⱼ ∫ γ_eff(s)·Eⱼ(t, s) ds          vⱼ(t) = (2λⱼ/d) ∫ γ(s)²·R_adv(s)·Eⱼ(t, s)² ds

The unknowns R and ‖X‖² are sums over these. On each panel of time they are collocated at Chebyshev points and found by
Picard iteration. The integrals interpolate only the smooth factor, and integrate it against the exact exponentials.
Since E(t, s) = E(t, r)·E(r, s), all earlier panels enter through m and v at the panel's start.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._forecasting.population import GaussianPopulation, Population
from saddlecast._forecasting.population.least_squares import Regularisation
from saddlecast._forecasting.population.observables import joined
from saddlecast._forecasting.population.population import DIVERGENCE, Measurements, States
from saddlecast._forecasting.problem.problem import criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import require_volterra_form
from saddlecast._solvers.sgd.rates import Rule, pieces_at, rate_on

from .solution import Solution

_POINTS = (chebyshev.chebpts2(7) + 1) / 2
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * _POINTS - 1, _POINTS.size - 1))
_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(12)
_INNER = np.outer(_POINTS, (_GAUSS_NODES + 1) / 2)  # Row i holds the nodes for the integral up to point i.
_INNER_WEIGHTS = np.outer(_POINTS, _GAUSS_WEIGHTS / 2)
_INTERPOLATE = chebyshev.chebvander(2 * _INNER - 1, _POINTS.size - 1) @ _TO_SERIES
_ANTIDERIVATIVES = chebyshev.chebint(_TO_SERIES, lbnd=-1, scl=0.5)
_UP_TO_POINTS = chebyshev.chebvander(2 * _POINTS - 1, _POINTS.size) @ _ANTIDERIVATIVES
_FROM_INNER = _UP_TO_POINTS[:, None] - chebyshev.chebvander(2 * _INNER - 1, _POINTS.size) @ _ANTIDERIVATIVES
_STEEPEST = 12.0  # The largest exponent across a panel that the inner rule integrates in full precision.
_TOLERANCE = 1e-6


class _History(NamedTuple):
    """All that later times need to know. m and m − X* are both kept, since either may become tiny."""

    mean: Array
    error: Array
    variance: Array
    integrated_rate: float  # Γ
    integrated_ridge: float  # Λ

    def state(self) -> States:
        """Measured from the teacher or from zero, whichever is nearer."""
        near_teacher = self.error @ self.error < self.mean @ self.mean
        offset = self.error if near_teacher else self.mean
        return States(offset[None], np.array([float(near_teacher)]), self.variance[None])


def solve_integral_equations(run: Run, population: Population, measure: Callable[[States], Measurements]) -> Solution:
    """The solution, whose measurements also hold Γ, Λ and the forcing terms."""
    require_volterra_form(run.problem)
    criterion_of(run.problem).require_training_as_measured("The Volterra form")
    if run.rates.rule != Rule.TABLE:
        raise ValueError(
            "The Volterra form needs a rate that is known in advance. Use method='ode' for an idealised one."
        )
    assert isinstance(population, GaussianPopulation)
    march = _March(run, population)
    parts = []
    for time in run.times:
        march.advance_to(time)
        measured = measure(march.history.state()) | march.terms()
        if march.status == Status.DIVERGED:
            measured = {name: values[:0] for name, values in measured.items()}
        parts.append(measured)
    whole = joined(parts, run.times.size, diverged=march.status == Status.DIVERGED)
    return Solution(whole, march.status, march.message)


class _March:
    """The solution's progress through time, on panels as wide as the tolerance allows."""

    def __init__(self, run: Run, population: GaussianPopulation) -> None:
        self._table = run.rates.table
        self._panels = _Panels(run, population)
        self._shrinks = run.problem.radius + run.problem.ridge
        self._time = 0.0
        self._width = 0.01 * min(run.times[-1], 1.0)
        error = population.offset + (population.anchor - 1) * population.teacher
        self.history = _History(population.start, error, np.zeros(population.size), 0.0, 0.0)
        self.status = Status.OK
        self.message = "The forecast ran to the end."
        at_start, _ = self._panels.sums(population.start, error, 0.0)
        at_zero, _ = self._panels.sums(0 * error, population.teacher, 0.0)
        self._scale = max(float(at_start), float(at_zero))

    def advance_to(self, time: float) -> None:
        while self._time < time and self.status == Status.OK:
            self._try_panel(time)
            self._check_for_ending()

    def terms(self) -> Measurements:
        risk, squared_norm = self._panels.sums(self.history.mean, self.history.error, 0.0)
        return {
            "forcing_risk": np.array([risk]),
            "squared_forcing": np.array([squared_norm]),
            "integrated_rate": np.array([self.history.integrated_rate]),
            "integrated_ridge": np.array([self.history.integrated_ridge]),
        }

    def _try_panel(self, latest: float) -> None:
        start = self._time
        piece = int(pieces_at(self._table, np.array(start)))
        end = min(start + self._width, latest, self._table.edges[piece + 1])
        rates = np.array([rate_on(self._table, piece, t) for t in start + (end - start) * _POINTS])
        history, roughness = self._panels.cross(self.history, end - start, rates)
        next_width = (end - start) * np.clip(0.8 * (_TOLERANCE / (roughness + 1e-300)) ** (1 / 6), 0.25, 3.0)
        if roughness <= _TOLERANCE:
            self.history = history
            self._time = end
            if end < start + self._width:  # The panel was cut short, which says nothing against its width.
                next_width = max(next_width, self._width)
        self._width = next_width

    def _check_for_ending(self) -> None:
        t = self._time
        risk, squared_norm = self._panels.sums(self.history.mean, self.history.error, self.history.variance)
        if risk > DIVERGENCE * self._scale:
            self.status = Status.DIVERGED
            self.message = f"The forecast diverged by t = {t:.4g}. Lower the learning rate."
        elif risk + self._shrinks * squared_norm <= 1e-200 * self._scale:
            self.status = Status.CONVERGED
            self.message = f"Converged at t = {t:.4g}. Later times hold the last values."
        elif self._width <= 1e-15 * t + 1e-200:
            self.status = Status.STALLED
            self.message = f"The integral equations stalled at t = {t:.4g}. Use method='ode'."


class _Panels:
    def __init__(self, run: Run, population: GaussianPopulation) -> None:
        self._problem = run.problem
        self._population = population
        self._spectrum = population.covariances[0]
        self._noise = 2 * population.shares * self._spectrum / run.batch_size

    def sums(self, mean: Array, error: Array, variance: Array | float) -> tuple[Array, Array]:
        """R and ‖X‖²."""
        signs = self._population.signs
        risk = 0.5 * (signs * error**2 + variance) @ self._spectrum + 0.5 * self._problem.noise_std**2
        return risk, (signs * mean**2 + variance).sum(axis=-1)

    def cross(self, history: _History, width: float, rates: Array) -> tuple[_History, float]:
        """The history at the panel's end, and how far the unknowns are from polynomials on it."""
        risk, squared_norm = (np.full(_POINTS.size, value) for value in self.sums(*history[:3]))
        if not rates.any() or (risk[0] == 0 and squared_norm[0] == 0):
            return history, 0.0
        # From zero the norm rises like √t, which no polynomial follows. Take one tiny panel with the attack left out.
        leaving = squared_norm[0] == 0 and self._problem.radius > 0
        if leaving and (step := width * rates.max() * self._spectrum.max()) > 1e-13:
            return history, 1.0 + step
        for _ in range(25):
            factor, shrinkage, source = self._coefficients(risk, squared_norm, leaving)
            speed = width * rates * factor
            decay = width * rates * shrinkage
            if not (speed.max() * self._spectrum.max() + decay.max()) < _STEEPEST:
                break
            whole = np.exp(-np.outer(_UP_TO_POINTS @ speed, self._spectrum) - (_UP_TO_POINTS @ decay)[:, None])
            inner = np.exp(-(_FROM_INNER @ speed)[..., None] * self._spectrum - (_FROM_INNER @ decay)[..., None])
            speeds, decays, sources = (
                _INNER_WEIGHTS * (_INTERPOLATE @ f) for f in (speed, decay, width * rates**2 * source)
            )
            mean = whole * history.mean + self._spectrum * self._population.teacher * (speeds[:, None] @ inner)[:, 0]
            error = whole * history.error - self._population.teacher * (decays[:, None] @ inner)[:, 0]
            variance = whole**2 * history.variance + self._noise * (sources[:, None] @ inner**2)[:, 0]
            previous = risk, squared_norm
            risk, squared_norm = self.sums(mean, error, variance)
            if leaving or np.allclose(previous, (risk, squared_norm), rtol=1e-9, atol=0):
                totals = (
                    history.integrated_rate + _UP_TO_POINTS[-1] @ speed,
                    history.integrated_ridge + _UP_TO_POINTS[-1] @ decay,
                )
                roughness = max(abs(_TO_SERIES[-1] @ f) / (f.max() + 1e-300) for f in (speed, decay, rates**2 * source))
                return _History(mean[-1], error[-1], variance[-1], *totals), 0.0 if leaving else roughness
        return history, 1.0

    def _coefficients(self, risk: Array, squared_norm: Array, leaving: bool) -> tuple[Array, Array, Array]:
        """γ_eff/γ, γ_eff·λ_eff/γ and R_adv."""
        if leaving or self._problem.radius == 0:
            return np.ones_like(risk), np.full_like(risk, self._problem.ridge), risk
        regularisation = Regularisation(np.array(self._problem.radius), np.array(self._problem.ridge))
        q, factor, ridge = regularisation.effective(risk, squared_norm)
        return factor, factor * ridge, risk * regularisation.risk_ratio(q)
