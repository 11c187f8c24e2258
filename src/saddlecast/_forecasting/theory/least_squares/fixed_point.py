"""The equation in q whose root is the limit of adversarial least squares at a constant rate (equation 63).

With Dⱼ = (1 + δcq)(λⱼ + λ_eff), and the risk F and squared norm L of ridge regression at λ_eff, the limit has

    R = F + R·G·C_R,  C_R = (γ/2)·mean(λⱼ²/Dⱼ)          ‖X‖² = L + R·G·C_B,  C_B = γ·mean(λⱼ/Dⱼ)

and q² = ‖X‖²/2R closes the pair.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from saddlecast._core.checks import Array
from saddlecast._forecasting.population import GaussianPopulation, mixture_of
from saddlecast._forecasting.population.least_squares import LeastSquares
from saddlecast._forecasting.population.population import States
from saddlecast._forecasting.problem.problem import Problem


class Terms(NamedTuple):
    risk: float  # F
    squared_norm: float  # L
    risk_gain: float  # G·C_R
    norm_gain: float  # G·C_B


@dataclass(frozen=True)
class FixedPoint(LeastSquares):
    rate: float = 0.0  # γ over the batch size

    @classmethod
    def at_rate(cls, problem: Problem, rate: float) -> "FixedPoint":
        return cls(problem, next(mixture_of(problem).resolutions(levels=(32,)))[0], rate)

    def terms(self, q: float) -> Terms:
        variances = self._variances(self.population, q)
        risk, squared_norm = self.ridge_solution(self.regularisation.effective_ridge(q))
        return Terms(risk, squared_norm, 0.5 * float(variances @ self.spectrum), variances.sum())

    def admissible_roots(self) -> list[float]:
        """The roots with G·C_R < 1, in order. Without an attack q plays no part, and 1 stands in for it."""
        if self.regularisation.radius == 0:
            return [1.0] if self.terms(1.0).risk_gain < 1 else []
        grid = np.linspace(-45, 45, 181) - 0.5 * math.log(self.spectrum.max())
        crossings = np.flatnonzero(np.diff([self._mismatch(log_q) > 0 for log_q in grid]))
        roots = [math.exp(brentq(self._mismatch, grid[k], grid[k + 1], xtol=1e-15)) for k in crossings]
        return [q for q in roots if self._risk(q) is not None]

    def state(self, population: GaussianPopulation, q: float) -> States:
        """The mean and the covariance at a root, in the coordinates of any population of the problem."""
        ridge = self.regularisation.effective_ridge(q)
        spectrum = population.covariances[0]
        if ridge == 0:  # Then nothing moves the start where the data has no variance.
            anchor = 1.0
            offset = np.where(spectrum > 0, 0.0, population.start - population.teacher)
        else:
            anchor = float(ridge < spectrum.max())
            offset = (-ridge if anchor else spectrum) / (spectrum + ridge) * population.teacher
        return States(offset[None], np.array([anchor]), (self._risk(q) or 0.0) * self._variances(population, q)[None])

    def _variances(self, population: GaussianPopulation, q: float) -> Array:
        """Each coordinate's variance at the limit, for each unit of R."""
        regularisation = self.regularisation
        kept = LeastSquares(self.problem, population).kept(regularisation.effective_ridge(q))
        return self.rate * regularisation.risk_ratio(q) / regularisation.rate_factor(q) * population.shares * kept

    def _mismatch(self, log_q: float) -> float:
        q = math.exp(log_q)
        risk, squared_norm, risk_gain, norm_gain = self.terms(q)
        return ((1 - risk_gain) * squared_norm / (2 * risk) if squared_norm else 0.0) + norm_gain / 2 - q * q

    def _risk(self, q: float) -> float | None:
        """R at a root, from whichever equation cancels less. None if the root is not admissible."""
        risk, squared_norm, risk_gain, norm_gain = self.terms(q)
        by_norm = 1 - norm_gain / (2 * q * q)
        if self.regularisation.radius and squared_norm and abs(by_norm) > abs(1 - risk_gain):
            return squared_norm / (2 * q * q * by_norm) if by_norm > 0 else None
        return risk / (1 - risk_gain) if risk_gain < 1 else None
