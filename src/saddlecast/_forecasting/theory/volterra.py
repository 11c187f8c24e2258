"""`volterra`: the integral equations of adversarial least squares, with every term open to inspection."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, require_memory
from saddlecast._forecasting.population import mixture_of
from saddlecast._forecasting.problem.curves import Curves
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import Timing
from saddlecast._solvers.sgd.rates import LearningRate

from .solving import curves_of, solution_of, with_warnings_given


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Volterra:
    """The solution and the terms of the coupled equations

        R(t)    = risk_forcing(t) + ∫₀ᵗ risk_kernel(t, s)·R_adv(s) ds
        ‖X(t)‖² = norm_forcing(t) + ∫₀ᵗ norm_kernel(t, s)·R_adv(s) ds

    Attributes:
        curves: The solution, as from `forecast`. Every term is given at its times.
        risk_forcing: The risk of the mean iterate, which leaves out the noise of SGD.
        norm_forcing: The squared norm of the mean iterate.
        integrated_rate: Γ(t), the integral of the effective learning rate.
        integrated_ridge: Λ(t), the integral of that rate times the effective ridge.
    """

    curves: Curves
    risk_forcing: Array
    norm_forcing: Array
    integrated_rate: Array
    integrated_ridge: Array
    _run: Run

    @cached_property
    def risk_kernel(self) -> Array:
        """γ(s)²·mean(λ²·E(t, s)²)/batch_size, with a row for each t and a column for each s. It is 0 where s > t."""
        return self._kernel(2)

    @cached_property
    def norm_kernel(self) -> Array:
        """2γ(s)²·mean(λ·E(t, s)²)/batch_size, where E(t, s) = exp(−λ(Γ(t) − Γ(s)) − (Λ(t) − Λ(s)))."""
        return 2 * self._kernel(1)

    def __repr__(self) -> str:
        return f"Volterra({self.curves!r})"

    def _kernel(self, power: int) -> Array:
        integrated_rate, integrated_ridge = self.integrated_rate, self.integrated_ridge
        size = integrated_rate.size
        require_memory(f"A kernel at {size:,} times", 16 * size * size, "Ask for fewer times.")
        population, _ = next(mixture_of(self._run.problem).resolutions(levels=(32,)))
        spectrum, kernel = population.covariances[0], np.zeros((size, size))
        for t in range(size):
            decays = np.exp(-2 * np.outer(integrated_rate[t] - integrated_rate[: t + 1], spectrum)) @ (
                population.shares * spectrum**power
            )
            kernel[t, : t + 1] = decays * np.exp(-2 * (integrated_ridge[t] - integrated_ridge[: t + 1]))
        return kernel * self.curves.learning_rate**2 / self._run.batch_size


def volterra(problem: Problem, *, learning_rate: LearningRate, times: ArrayLike, batch_size: int = 1) -> Volterra:
    """Solve the Volterra equations of least squares on one centred class, and keep their forcing terms and kernels.

    The arguments are those of `forecast`, whose `method="volterra"` gives the solution alone.
    """
    run = Run.checked(
        problem, Timing(times=times), learning_rate=learning_rate, batch_size=batch_size, method="volterra"
    )
    solution = solution_of(run)
    terms = {name: solution.measured[key] for name, key in _MEASURED_AS.items()}
    return Volterra(curves=with_warnings_given(curves_of(run, solution)), _run=run, **terms)


_MEASURED_AS = {
    "risk_forcing": "forcing_risk",
    "norm_forcing": "squared_forcing",
    "integrated_rate": "integrated_rate",
    "integrated_ridge": "integrated_ridge",
}
