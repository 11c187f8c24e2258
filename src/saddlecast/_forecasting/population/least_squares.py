"""Least squares on one centred Gaussian class, where the theory has closed forms.

With q = ‖X‖/√(2R) and c = √(2/π), the adversarial risk is R·G(q), and adversarial SGD drifts as ridge regression does
at the rate γ·(1 + δcq) and the ridge λ_eff(q).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import require_plain, require_ridge_twin
from saddlecast.losses import MEAN_ABS, Moments, Parameters, Squared, folded

from . import GaussianPopulation, mixture_of


def risk_ratio(radius: float, q: Any) -> Any:
    """G(q), the adversarial risk over the clean one."""
    return 1 + radius * q * (2 * MEAN_ABS + radius * q)


def effective(problem: Problem, risk: Any, squared_norm: Any) -> tuple[Any, Any, Any]:
    """q, the factor γ_eff/γ and λ_eff, with their limits where the norm or the risk is zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        q = np.where(squared_norm == 0, 0.0, np.sqrt(np.divide(squared_norm, 2 * risk)))
        if problem.radius == 0:
            return q, np.ones_like(q), np.full_like(q, problem.ridge)
        return q, 1 + problem.radius * MEAN_ABS * q, effective_ridge(problem, q)


def effective_ridge(problem: Problem, q: Any) -> Any:
    delta_c = problem.radius * MEAN_ABS
    return (problem.radius**2 + delta_c / q + problem.ridge) / (1 + delta_c * q)


@dataclass(frozen=True)
class LeastSquares:
    """The sums over a spectrum that the closed forms need."""

    problem: Problem
    population: GaussianPopulation

    @classmethod
    def of(cls, problem: Problem) -> "LeastSquares":
        return cls(problem, mixture_of(problem))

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
        """δ₋, up to which the optimum is the teacher, and δ₊, from which it is zero."""
        inverse, plain, first, second = (self._teacher_moment(power) for power in (-1, 0, 1, 2))
        if first == 0:
            return 0.0, 0.0
        exact = self.problem.noise_std == 0 and self.problem.ridge == 0
        lower = MEAN_ABS * math.sqrt(plain / inverse) if exact else 0.0
        return lower, math.sqrt(second / (first + self.problem.noise_std**2)) / MEAN_ABS

    def optimal_ridge(self) -> tuple[float, str]:
        """λ*, the ridge whose minimiser is the adversarial one, and the name of its regime."""
        problem, (lower, upper) = self.problem, self.thresholds()
        if problem.radius >= upper:
            return math.inf, "zero"
        if problem.radius <= lower:
            return problem.ridge, "ridge" if problem.ridge else "teacher"

        def mismatch(log_ridge: float) -> float:
            risk, squared_norm = self.ridge_solution(math.exp(log_ridge))
            return math.log(effective_ridge(problem, math.sqrt(squared_norm / (2 * risk)))) - log_ridge

        # Within rounding error of a threshold, the root lies beyond any bracket.
        low, high = math.log(self.spectrum.max()) + np.array([-150.0, 40.0])
        if mismatch(low) <= 0 or mismatch(high) >= 0:
            return (0.0, "teacher") if mismatch(low) <= 0 else (math.inf, "zero")
        return math.exp(brentq(mismatch, low, high, xtol=1e-14)), "ridge"

    def _teacher_moment(self, power: int) -> float:
        """Σ λ^power·X*², over the eigenvalues above zero."""
        if self.population.dimension == math.inf:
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
        return risk, 0.0, 1 + 2 * reach * at_zero, mean_abs + reach, (std + MEAN_ABS * reach) ** 2


def ridge_twin(run: Run) -> Problem:
    """The problem whose ODE and SDE are those of the ridge twin, equations 45 and 451 to 457."""
    require_plain("The ridge twin", run.why_not_plain, "Use the default method.")
    require_ridge_twin(run.problem, run.rates.rule)
    return run.problem._with(loss=RidgeTwin())
