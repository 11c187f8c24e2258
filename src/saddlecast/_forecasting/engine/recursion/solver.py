"""Drives the recursion, with a pass over the data only as often as the tolerance needs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._forecasting.engine.solver import Solution, outcome_of
from saddlecast._forecasting.population.observables import joined
from saddlecast._forecasting.population.population import DIVERGENCE, Measurements, Model, States
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import steps_at
from saddlecast._kernels.bursts import Ending, in_bursts
from saddlecast._solvers.sgd.rates import rates_of_steps
from saddlecast.optimizers import Moments

from .steps import HeldTerms, Recursion, advance, data_gradient

_MOST_WORK = 1e12  # Steps times contrasts times columns. That is a few hours.
_MOST_STRIDE = 4096
_BUFFER_FLOATS = 2**22
# Tuned, as multiples of the tolerance: what a stride may miss of the scores, and how far the noise may change in one.
_MISS, _NOISE_CHANGE = 10, 40


class Pass(NamedTuple):
    """What the warnings need to know of the run at one pass over the data."""

    lr: float
    top_curvature: float
    variance_share: float  # About the share of the risk that the weights' variance makes.
    state: Array | None  # Now and then, for one score: the mean, the variance and each weight's effective step size.


def solve_recursion(
    run: Run, model: Model, measure: Callable[[States], Measurements], report: Callable[[float], object] | None = None
) -> tuple[Solution, list[Pass]]:
    size, stops = model.population.size, steps_at(run.times, run.problem.dimension)
    if model.criterion.training_radius.constant is None:
        raise ValueError(f"The ODE follows a schedule of radii only for plain SGD, but here {run.why_not_plain}.")
    if stops[-1] * len(model.attack.pairs) * model.population.columns > _MOST_WORK:
        raise ValueError(
            f"This forecast goes step by step, and {stops[-1]:.3g} steps are too many. Use a shorter horizon."
        )
    require_memory(f"A forecast of {size:,} weights", 8 * 48 * size, "Use fewer columns or classes.")
    stepper, parts, ending = _Stepper(run, model, report), [], Ending.NONE
    buffer = np.empty((min(stops.size, max(_BUFFER_FLOATS // size, 1)), 2 * size))
    with np.errstate(all="ignore"):  # Divergence is noticed at the next pass.
        for rows, ending in in_bursts(stepper.advance, stops.astype(np.int64), buffer, 1):  # noqa: B007
            parts.append(measure(States(rows[:, :size].copy(), np.zeros(len(rows)), rows[:, size:].copy())))
    measured = joined(parts, stops.size, diverged=ending == Ending.DIVERGED)
    outcome = outcome_of(ending, stepper.step / run.problem.dimension)
    return Solution(measured, *outcome, len(stepper.passes)), stepper.passes


class _Stepper:
    def __init__(self, run: Run, model: Model, report: Callable[[float], object] | None) -> None:
        self._run, self._model, self._report = run, model, report
        population, rule = model.population, run.optimizer._rule()
        self._moments = Moments(population.start, *np.zeros((5, population.size)))
        penalties = run.problem.ridge * population.attacked + rule.coupled_decay
        fixed = rule, model.training_attack.compiled(forecast=True), penalties, run.batch_size, run.epoch_steps
        self._recursion = Recursion(*fixed, self._moments, np.zeros((2, population.size)), np.zeros(population.size))
        self._last_step = int(steps_at(run.times[-1:], run.problem.dimension)[0])
        self.step, self._rates = 0, np.empty(0)  # Those that are left of this stride.
        self._stride = self._rates
        self._held: HeldTerms | None = None
        self.passes: list[Pass] = []
        self._next_kept = 0
        self._rows = len(run.problem.data) if isinstance(run.problem.data, Samples) else 1

    def advance(self, stops: Array, out: Array, budget: int) -> tuple[int, int]:
        if stops[0] > self.step:
            if not self._rates.size and not self._pass():
                return 0, Ending.DIVERGED
            count = int(min(stops[0] - self.step, self._rates.size, budget))
            advance(self._recursion, self._held, self.step, self._rates[:count])
            self.step, self._rates = self.step + count, self._rates[count:]
            if self._report:
                self._report(count / self._run.problem.dimension)
        if stops[0] > self.step:
            return 0, Ending.NONE
        out[0] = np.append(self._moments.mean, self._moments.variance)
        return (1, Ending.NONE) if np.isfinite(out[0]).all() else (0, Ending.DIVERGED)

    def _pass(self) -> bool:
        """Renew the data's terms, and choose the steps for which to hold them. False after divergence."""
        model, run, shape = self._model, self._run, (self._model.attack.outputs, -1)
        mean, variance = self._moments.mean.reshape(shape), self._moments.variance.reshape(shape)
        terms = model.data_terms(
            mean, variance, model.training_attack.linearised(mean, variance)[0], epochs=run.shuffle
        )
        if not terms.risk <= DIVERGENCE * model.objective_scale:
            return False
        # With no variance yet, a kinked loss's curvature is zero or infinite, and nothing depends on it.
        curvature, (directions, block) = terms.curvature * variance.any(), model.leading_hessian(terms)
        block = np.ascontiguousarray(block * variance.any(), float)
        own = np.einsum("jajb->jab", block.reshape(2 * (len(mean), len(directions))))
        remainder = curvature - model.attack.centring * np.sum(own @ directions * directions, axis=1)
        noise = (terms.squares - terms.gradient**2).clip(0)
        epoch_noise = np.sqrt((terms.squared_means - terms.gradient**2).clip(0) / self._rows)
        vectors = mean.copy(), terms.gradient, curvature, noise, epoch_noise
        flat = [np.ravel(one) for one in (*vectors, terms.slopes, terms.squared_slopes)]
        held = HeldTerms(*flat, directions, block, remainder.clip(0).ravel())  # type: ignore[call-arg]

        d, risk = int(run.problem.dimension), abs(terms.risk) + 1e-300
        most = min(1 + self.step // 10, _MOST_STRIDE, self._last_step - self.step)
        rates, allowed = rates_of_steps(run.rates.table, self.step, most, d) / d, self._next_length(held, risk)
        self._rates = self._stride = rates[: max(int(np.searchsorted(np.cumsum(rates), allowed, side="right")), 1)]
        self._held, top = held, _power_iteration(block)
        state, rule = None, self._recursion.rule
        if len(mean) == 1 and self.step >= self._next_kept:
            state = np.array([mean[0], variance[0], self._recursion.step_sizes * rule.c / (1 - rule.beta)])
            self._next_kept = 2 * self.step + 1
        self.passes.append(
            Pass(float(self._stride.max()), top, 0.5 * float(np.sum(curvature * variance)) / risk, state)
        )
        return True

    def _next_length(self, held: HeldTerms, risk: float) -> float:
        """The next stride's Σ lr, from how far the last one's terms turned out to be from the new."""
        if self._held is None:
            return 0.0
        old, rule, foreseen = self._held, self._recursion.rule, np.empty(held.anchor.size)
        data_gradient(old, held.anchor, foreseen)
        moves = self._recursion.step_sizes * (rule.c / (1 - rule.beta) * self._stride.size) * (held.gradient - foreseen)
        lost, loss = np.abs(held.curvature) @ moves**2, self._run.problem.loss
        if loss._piecewise_linear or not loss._closed_form:  # Between kinks the curvature shows nothing of a miss.
            lost += moves @ (held.gradient - foreseen)
        miss = np.sqrt(lost / risk) / (_MISS * self._model.tolerance)
        change = abs(np.log((held.noise.sum() + 1e-300) / (old.noise.sum() + 1e-300))) / self._model.tolerance
        return float(self._stride.sum() * min(2.0, 1 / np.sqrt(miss + 1e-9), _NOISE_CHANGE / (change + 1e-9)))


def _power_iteration(matrix: Array) -> float:
    """About the largest eigenvalue."""
    vector = np.cos(np.arange(len(matrix)))
    for _ in range(12):
        vector = matrix @ (vector / (np.linalg.norm(vector) + 1e-300))
    return float(np.linalg.norm(vector))
