"""Least squares on one centred Gaussian class, where the theory has closed forms.

With q = ‖X‖/√(2R) and c = √(2/π), the adversarial risk is R·G(q), and adversarial SGD drifts as ridge regression does
at the rate γ·(1 + δcq) and the ridge λ_eff(q).

A clean share s changes nothing in this but the constants. For each residual r, with the reach ρ = δ‖X‖,

    s·r²/2 + (1 − s)·(|r| + ρ)²/2 = (|r| + (1 − s)ρ)²/2 + s(1 − s)·ρ²/2

so it is training at the radius (1 − s)δ, with s(1 − s)δ² more ridge.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.optimize import brentq

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.criterion import Criterion
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import require_plain, require_ridge_twin
from saddlecast.losses import MEAN_ABS, Moments, Parameters, Squared, folded
from saddlecast.spectra import InfiniteTeacher

from . import GaussianPopulation, mixture_of

Values = TypeVar("Values", float, Array)


class Effective(NamedTuple):
    """The ridge regression that has the same drift."""

    norm_ratio: Array  # q
    rate_factor: Array  # γ_eff/γ
    ridge: Array  # λ_eff


@dataclass(frozen=True)
class Regularisation(Generic[Values]):
    """The δ and λ of the closed forms: those of training, with any clean share folded in."""

    radius: Values
    ridge: Values

    @staticmethod
    def at(criterion: Criterion, training_radius: Values) -> "Regularisation[Values]":
        share = criterion.clean_share
        return Regularisation((1 - share) * training_radius, criterion.ridge + share * (1 - share) * training_radius**2)

    def risk_ratio(self, q: Values) -> Values:
        """G(q), the adversarial risk over the clean one."""
        return 1 + self.radius * q * (2 * MEAN_ABS + self.radius * q)

    def rate_factor(self, q: Values) -> Values:
        return 1 + self.radius * MEAN_ABS * q

    def effective_ridge(self, q: Values) -> Values:
        return (self.radius**2 + self.radius * MEAN_ABS / q + self.ridge) / self.rate_factor(q)

    def effective(self, risk: float | Array, squared_norm: float | Array) -> Effective:
        """With their limits where the norm or the risk is zero."""
        attacked = np.greater(self.radius, 0)
        arrays = Regularisation(np.asarray(self.radius), np.asarray(self.ridge))
        with np.errstate(divide="ignore", invalid="ignore"):
            q = np.where(squared_norm == 0, 0.0, np.sqrt(np.divide(squared_norm, 2 * risk)))
            factor = np.where(attacked, arrays.rate_factor(q), 1.0)
            return Effective(q, factor, np.where(attacked, arrays.effective_ridge(q), self.ridge))


def final_regularisation(problem: Problem) -> Regularisation[float]:
    criterion = criterion_of(problem)
    return Regularisation.at(criterion, criterion.training_radius.final)


@dataclass(frozen=True)
class LeastSquares:
    """The sums over a spectrum that the closed forms need, at the end of training."""

    problem: Problem
    population: GaussianPopulation

    @classmethod
    def of(cls, problem: Problem) -> "LeastSquares":
        return cls(problem, mixture_of(problem))

    @cached_property
    def regularisation(self) -> Regularisation[float]:
        return final_regularisation(self.problem)

    @property
    def spectrum(self) -> Array:
        return self.population.covariances[0]

    def kept(self, ridge: float) -> Array:
        """λ/(λ + ridge): the share of each of the teacher's entries that ridge regression keeps."""
        return self.spectrum / (self.spectrum + ridge) if ridge else (self.spectrum > 0).astype(float)

    def ridge_solution(self, ridge: float) -> tuple[float, float]:
        """The risk F and the squared norm L of ridge regression's minimiser."""
        squares = self.population.signs * self.population.teacher**2
        lost = 1 / (1 + self.spectrum / ridge) if ridge else 0.0
        risk = 0.5 * squares @ (self.spectrum * lost**2) + 0.5 * self.problem.noise_std**2
        return float(risk), float(squares @ self.kept(ridge) ** 2)

    def least_ridge_objective(self, ridge: float) -> float:
        """Φ_min: the least value of R + ridge·‖X‖²/2."""
        risk, squared_norm = self.ridge_solution(ridge)
        return risk + (0.5 * ridge * squared_norm if squared_norm else 0.0)

    def thresholds(self) -> tuple[float, float]:
        """The training radii δ₋, up to which the optimum is the teacher, and δ₊, from which it is zero."""
        inverse, plain, first, second = (self._teacher_moment(power) for power in (-1, 0, 1, 2))
        if first == 0:
            return 0.0, 0.0
        exact = self.problem.noise_std == 0 and self.problem.ridge == 0
        attacked_share = 1 - self.problem.clean_share
        if attacked_share == 0:
            return math.inf if exact else 0.0, math.inf
        lower = MEAN_ABS * math.sqrt(plain / inverse) if exact else 0.0
        return lower, math.sqrt(second / (first + self.problem.noise_std**2)) / MEAN_ABS / attacked_share

    def optimal_ridge(self) -> tuple[float, str]:
        """λ*, the ridge whose minimiser is the adversarial one, and the name of its regime."""
        radius = criterion_of(self.problem).training_radius.final
        lower, upper = self.thresholds()
        if radius >= upper:
            return math.inf, "zero"
        if radius <= lower or self.regularisation.radius == 0:
            return self.problem.ridge, "ridge" if self.problem.ridge else "teacher"

        def mismatch(log_ridge: float) -> float:
            risk, squared_norm = self.ridge_solution(math.exp(log_ridge))
            q = math.sqrt(squared_norm / (2 * risk))
            return math.log(self.regularisation.effective_ridge(q)) - log_ridge

        # Within rounding error of a threshold, the root lies beyond any bracket.
        low, high = math.log(self.spectrum.max()) + np.array([-150.0, 40.0])
        if mismatch(low) <= 0 or mismatch(high) >= 0:
            return (0.0, "teacher") if mismatch(low) <= 0 else (math.inf, "zero")
        return math.exp(brentq(mismatch, low, high, xtol=1e-14)), "ridge"

    def _teacher_moment(self, power: int) -> float:
        """Σ λ^power·X*², over the eigenvalues above zero."""
        if isinstance(self.problem.teacher, InfiniteTeacher):
            exponent = 1 + self.problem.teacher.alpha * (power - self.problem.teacher.beta)
            return 1 / exponent if exponent > 0 else math.inf
        seen = self.spectrum > 0
        return float(self.spectrum[seen] ** power @ (self.population.signs * self.population.teacher**2)[seen])


@dataclass(frozen=True)
class RidgeTwin(Squared):
    """The squared loss with the gradient noise of its twin: plain SGD at the effective rate and ridge."""

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        mean_abs, _, at_zero = folded(0.0, std)
        risk = 0.5 * (std * std + reach * (2 * mean_abs + reach))
        return Moments(risk, 0.0, 1 + 2 * reach * at_zero, mean_abs + reach, (std + MEAN_ABS * reach) ** 2)


def ridge_twin(run: Run) -> Criterion:
    """The criterion whose ODE and SDE are those of the ridge twin, equations 45 and 451 to 457."""
    require_plain("The ridge twin", run.why_not_plain, "Use the default method.")
    require_ridge_twin(run.problem, run.rates.rule)
    criterion = criterion_of(run.problem)
    criterion.require_training_as_measured("The ridge twin")
    return dataclasses.replace(criterion, loss=RidgeTwin())
