"""`plan`: the schedule that leaves the least objective at a horizon."""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter

import numpy as np
from scipy.optimize import minimize

from saddlecast._core.checks import Array, count, positive
from saddlecast._core.outcome import ComputationError, warn
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.engine.trust.rows import heavy_row_rate
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem, check_problem, criterion_of
from saddlecast._forecasting.problem.run import check_training
from saddlecast._forecasting.problem.support import PLAIN_SGD, is_least_squares, why_not_plain
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast._forecasting.problem.times import Timing, only_one_of
from saddlecast._forecasting.theory.gaussian_fit import as_trained
from saddlecast._forecasting.theory.optima import optimum
from saddlecast._forecasting.theory.stable_rate import max_learning_rate
from saddlecast.optimizers import Optimizer
from saddlecast.schedules import PerStep, Piecewise

from .trials import Forecasts, Outcome, Runs, folds_of, forecasts_of

_MOST_WORK = 2e7  # A search stops after this many steps times coordinates, which is about two seconds.
_LONGEST_RUN = 5e7  # Tuned, in samples times coordinates: about 30 ms. Past this, forecasts are the cheaper,
_MOST_EPOCHS = 200  # unless a run still makes fewer passes over the rows than a forecast does.
_SLOW_FORECAST = 400  # Tuned, in solver steps on rows. About 100 is usual.
_PROBE_STEPS = 300
_PROBE_RUNS = 3
_LAST_STAGE = 5
_MOST_JUDGES = 1000
_CLEARLY_LOWER = 0.98
_NO_SCHEDULE = "Every schedule diverged. Check the loss, and that the radius is not far larger than the features."
_HELD_BACK = "The plan is held under the rates at which a forecast is trusted. A larger one may end lower: simulate it."
_UNFINISHED = "Runs and forecasts are both slow at this horizon, so the plan is only the best linear decay."
_objective = attrgetter("objective")


def plan(
    problem: Problem,
    *,
    horizon: float | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    optimizer: Optimizer | None = None,
    batch_size: int = 1,
    shuffle: bool = False,
    progress: bool = True,
) -> Piecewise | PerStep:
    """The learning-rate schedule that minimises the objective at the horizon, on `validation` if there is one.

    Real runs choose the scale, p and q of γ(t) ∝ (1 − t/T)ᵖ/(t + T/50)^q. For plain ℓ2 SGD on Gaussian data, forecasts
    choose the rates at 16 knots instead, and real runs take over if the ODE is doubted. Where runs would be too
    long, the plan keeps to modest rates, and warns if that holds it back. The same call gives the same plan.

    Args:
        problem: What to train.
        horizon: The time t = steps/d at which training stops.
        steps: The same in steps of SGD, in place of `horizon`.
        epochs: The same in passes over `Samples`.
        optimizer: The optimizer to plan for. Its own `lr` is not used.
        batch_size: The samples in each step.
        shuffle: As in `forecast`.
        progress: Show a bar on a terminal if the search is slow.

    Returns:
        A schedule that can be called, passed to `forecast` and `simulate`, or saved. It is in the paper's units, unless
        there is an `optimizer`. Then it gives PyTorch's `lr` at a step's number, so a PyTorch optimizer made with
        `lr=1` follows it under `LambdaLR(optimizer, schedule)`.
    """
    check_problem(problem)
    units = {"horizon": horizon, "steps": steps, "epochs": epochs}
    unit = only_one_of(**units)
    positive(unit, units[unit])
    batch_size = count("batch_size", batch_size)
    problem = as_trained(problem)
    check_training(problem, batch_size, optimizer, shuffle)
    timing = Timing(times=horizon, steps=steps, epochs=epochs)
    horizon = float(timing.in_times(problem, batch_size, shuffle=shuffle)[-1])
    with progress_bar(None, "plan", unit="trial", show=progress) as bar:
        return Planner(problem, batch_size, bar.update, optimizer, shuffle).schedule(horizon)


@dataclasses.dataclass(frozen=True)
class Plan:
    schedule: Piecewise
    adversarial_risk: float  # At the horizon, as the search found it.
    caveat: str


class Planner:
    """Searches over the logarithms of the rates at a few knots. Forecasts or real runs judge them."""

    def __init__(
        self,
        problem: Problem,
        batch_size: int,
        report: Callable[[int], object] = int,
        optimizer: Optimizer | None = None,
        shuffle: bool = False,
        *,
        cross_validate: bool = False,
    ) -> None:
        """To `cross_validate` leaves any `validation` rows unseen, and judges on folds of the others in their place."""
        self._whole = problem
        self._folds = folds_of(problem, batch_size) if cross_validate else [problem]
        self._problem = problem = self._folds[0]
        self._pytorch_units = optimizer is not None
        self._batch_size = batch_size
        self._report = report
        self._rows = len(problem.data) if isinstance(problem.data, Samples) else 0
        self._optimizer = optimizer or PLAIN_SGD
        self._shuffle = shuffle
        self._plain = not why_not_plain(problem, self._optimizer, shuffle)  # Only then do forecasts judge.
        self._population = population = population_of(problem, eigenbasis=self._plain and not self._rows)
        moments = (population.shares * population.second_moments)[: population.columns]
        if self._plain:
            self._natural_rate = batch_size / float(moments.sum() or 1.0)
        else:
            self._natural_rate = problem.dimension * self._optimizer._natural_rate(
                problem.dimension * moments, batch_size
            )
        self._patience = 3e5  # Tuned: the solver steps that may go to failed forecasts before any has succeeded.
        self._floor = optimum(problem).objective if self._plain and is_least_squares(problem) else 0.0

    def schedule(self, horizon: float) -> Piecewise | PerStep:
        """The best one, in PyTorch's units if it is for an optimizer. It warns of any caveat."""
        found = self.search(horizon)
        if found.caveat:
            warn(found.caveat)
        best = found.schedule
        if not self._pytorch_units:
            return best
        d = self._problem.dimension
        return PerStep(Piecewise(times=[t * d for t in best.times], rates=[rate / d for rate in best.rates]))

    def search(self, horizon: float, *, constant: bool = False) -> Plan:
        """The best schedule, or the best constant rate."""
        by_ode = self._plain and not self._rows
        few = constant or (by_ode and self._forecasts[0].costly)
        knots = _knots(horizon, self._batch_size, 4 if few else 12)
        runs = self._runs_per_trial(horizon)
        caveat = ""
        if by_ode:
            best = self._gaussian_search(knots, constant)
        else:
            rates = self._first_guess(knots, np.ones(knots.size) if constant else 1 - knots / horizon)
            best = self._line_search(self._trials(min(runs, 1), stage=0), knots, rates, 3.0)
            if best.steps > _SLOW_FORECAST:
                caveat = _UNFINISHED
            else:
                best = self._coordinate_descent(knots, best.rates, runs)
                if runs and best.rates.max() > self._stable_rate:
                    best = self._steadied(knots, best, runs)
        if best.objective == math.inf:
            raise ComputationError(_NO_SCHEDULE)
        held_back = self._held_back(knots, best)
        if by_ode and runs and (held_back or not self._forecasts[-1].is_trusted(knots, best.rates)):
            best = self._checked_by_runs(knots, best, runs)
        elif held_back:
            caveat = _HELD_BACK
        schedule = Piecewise(times=knots.tolist(), rates=best.rates.tolist())
        return Plan(schedule, best.adversarial_risk, caveat)

    def safe_rate(self, horizon: float) -> float:
        """A round constant rate, well short of divergence."""
        if not self._plain:
            return self._steady_rate(horizon)
        knots = _knots(horizon, self._batch_size, 4)
        edge = max_learning_rate(self._problem, batch_size=self._batch_size, method="ode")
        rates = np.full(knots.size, min(0.5 * self._natural_rate, 0.25 * edge))
        found = self._trusted(self._forecasts[0], knots, rates)
        heavy = heavy_row_rate(self._problem, self._batch_size)
        return float(f"{min(found.rates[0], 0.7 * found.caps.min(), 0.5 * heavy):.2g}")

    def _steady_rate(self, horizon: float) -> float:
        """The first of ever smaller rates, round in PyTorch's units, at which a short run does as well as at half."""
        dimension = self._problem.dimension
        knots = np.array([0.0, min(horizon, _PROBE_STEPS / dimension)])
        trials = self._trials(_PROBE_RUNS, stage=0)
        rate = 0.5 * self._natural_rate
        if self._optimizer._rotation_equivariant:
            heavy = heavy_row_rate(self._problem, self._batch_size) * (1 - self._optimizer._rule().beta)
            rate = min(rate, 0.5 * heavy)
        objective = trials(knots, np.full(2, rate)).objective
        for _ in range(40):
            at_half = trials(knots, np.full(2, rate / 2)).objective
            if objective <= at_half + 0.01 * abs(at_half) < math.inf:
                break
            rate /= 2
            objective = at_half
        return float(f"{rate / dimension:.1g}") * dimension

    def _checked_by_runs(self, knots: Array, first: Outcome, runs: int) -> Outcome:
        """Real runs reshape the ODE's plan. Fresh ones then choose between the two, since that search is noisy."""
        reshaped = self._coordinate_descent(knots, first.rates, runs)
        judge = self._trials(2 * runs, stage=_LAST_STAGE)
        return min(judge(knots, first.rates), judge(knots, reshaped.rates), key=_objective)

    def _steadied(self, knots: Array, bold: Outcome, runs: int) -> Outcome:
        """The best plan under the stable rate, unless the bold one is clearly lower over runs that meet every row.

        Above that rate, rare spikes on heavy rows can make most of the mean risk, and a search's few runs miss them.
        """
        steady = self._coordinate_descent(knots, bold.rates, runs, self._stable_rate)
        draws = max(knots[-1] * self._problem.dimension, 1) * self._batch_size
        judge = self._trials(max(4 * runs, min(int(10 * self._rows / draws), _MOST_JUDGES)), stage=_LAST_STAGE)
        bold, steady = judge(knots, bold.rates), judge(knots, steady.rates)
        return bold if bold.objective < _CLEARLY_LOWER * steady.objective else steady

    @cached_property
    def _forecasts(self) -> list[Forecasts]:
        return forecasts_of(self._problem, self._batch_size)

    @cached_property
    def _stable_rate(self) -> float:
        """That of least squares on rows under plain SGD, and otherwise infinite."""
        if not (self._rows and self._problem.loss._quadratic) or why_not_plain(self._problem, self._optimizer):
            return math.inf
        return max_learning_rate(self._whole, batch_size=self._batch_size)

    def _runs_per_trial(self, horizon: float) -> int:
        """Short runs are both the noisiest and the cheapest, so they get more. Zero leaves the search to forecasts."""
        samples, size = horizon * self._problem.dimension * self._batch_size, self._population.size
        work = samples * ((size if self._population.diagonal else size * size) + 50)
        runs = 3 + (8e6 if self._rows else 1e8) / (work + 5e5)  # Tuned, like the 50 for a step's fixed cost.
        return int(runs) if not self._plain or work <= _LONGEST_RUN or samples <= _MOST_EPOCHS * self._rows else 0

    def _trials(self, runs: int, stage: int, ceiling: float = math.inf) -> Forecasts | Runs:
        seeds = np.random.SeedSequence(0, spawn_key=[stage]).spawn(runs)  # None of these is a seed of `simulate`.
        if not runs:
            return self._forecasts[-1]
        return Runs(self._folds, self._batch_size, seeds, self._optimizer, self._shuffle, ceiling)

    def _first_guess(self, knots: Array, shape: Array) -> Array:
        """A long run is approached from below. On rows, Polyak's factor f/g² at zero carries the targets' units."""
        rate = self._natural_rate * min(0.5, 1000 / np.trapezoid(shape, knots))
        if isinstance(samples := self._problem.data, Samples) and not self._problem.classes:
            values, slopes = criterion_of(self._problem).scalar_loss._evaluate(
                0.0, numeric_targets(self._problem, samples), 0.0
            )
            rate *= (np.abs(values).mean() or 1.0) / (np.mean(slopes**2) or 1.0)
        return shape * rate

    def _gaussian_search(self, knots: Array, constant: bool) -> Outcome:
        """The best of three shapes, refined knot by knot. After a surrogate, the problem itself corrects the scale."""
        fading = 1.02 - knots / knots[-1]
        cheap, *exact = self._forecasts
        shapes = [np.ones(knots.size), fading, np.sqrt(fading) / (1 + knots * self._batch_size / 4)]
        starts = (self._first_guess(knots, shape) for shape in shapes[: 1 if constant else None])
        best = min((self._line_search(cheap, knots, rates, 2.0) for rates in starts), key=_objective)
        best = best if constant else self._refine(knots, best)
        return self._line_search(exact[0], knots, best.rates, 1.6) if exact else best

    def _coordinate_descent(self, knots: Array, rates: Array, runs: int, ceiling: float = math.inf) -> Outcome:
        """Line searches in c, q, p and c again of γ·c·(1.02 − t/T)ᵖ/(t/T + 0.02)^q, each on fresh samples.

        A change of shape keeps ∫γ, which sets the bias, so that the directions are nearly conjugate. Steps are tuned.
        """
        shapes = [(knots / knots[-1] + 0.02) ** -0.4, (1.02 - knots / knots[-1]) ** 0.6] if np.ptp(rates) else []
        for stage, factor in enumerate([1.65, *shapes, 1.5], 1):
            best = self._line_search(self._trials(runs, stage, ceiling), knots, rates, factor)
            rates = best.rates
        return best

    def _held_back(self, knots: Array, best: Outcome) -> bool:
        """Whether raising the rates that are near their caps would take 1% off the forecast's excess."""
        factors = np.where(best.rates > 0.7 * best.caps, 1.5, 1)
        raised = self._forecasts[-1](knots, best.rates * factors, watch=False) if factors.max() > 1 else best
        return best.objective - raised.objective > 0.01 * abs(best.objective - self._floor) + 1e-9 * self._floor

    def _trusted(self, trials: Forecasts | Runs, knots: Array, rates: Array) -> Outcome:
        """These rates, lowered wherever the forecast could not be trusted. Level rates stay level."""
        for last in (False, False, False, True):
            self._report(1)
            outcome = trials(knots, rates)
            self._patience = math.inf if outcome.objective < math.inf else self._patience - outcome.steps
            if self._patience < 0:
                raise ComputationError(_NO_SCHEDULE)
            if last or np.all(rates <= 1.1 * outcome.caps):
                break
            rates = np.minimum(rates, outcome.caps if np.ptp(rates) else outcome.caps.min())
        return outcome

    def _line_search(self, trials: Forecasts | Runs, knots: Array, rates: Array, factor: Array | float) -> Outcome:
        """Bracket the best of rates·factorᵏ by whole steps in k, and finish by parabolic interpolation."""
        tried: dict[float, Outcome] = {}

        def value(power: float) -> float:
            if power not in tried:
                moved = rates * factor**power
                moved *= np.trapezoid(rates, knots) / np.trapezoid(moved, knots) if np.ndim(factor) else 1
                tried[power] = self._trusted(trials, knots, moved)
            return tried[power].objective

        at = 0
        way = -1 if value(-1) < value(0) or value(0) == math.inf else 1
        while abs(at) < 40 and (value(at) == math.inf or value(at + way) < value(at) - 1e-9 * abs(value(at))):
            at += way
        below, here, above = map(value, (at - 1, at, at + 1))
        if max(below, above) < math.inf and here < min(below, above):
            value(at + 0.5 * (below - above) / (below - 2 * here + above))
        return min(tried.values(), key=_objective)

    def _refine(self, knots: Array, first: Outcome) -> Outcome:
        """L-BFGS on the logarithms of the rates and of the excess objective, with forward differences."""
        excess = first.objective - self._floor
        best = first
        cheap = self._forecasts[0]
        if not 1e-11 * abs(self._floor) < abs(excess) < math.inf:
            return first
        resolution = 1e-10 * abs(self._floor) + 1e-100 * abs(excess)  # Differences under this are rounding error.

        def value(logarithms: Array) -> float:
            self._report(1)
            left = cheap(knots, np.exp(logarithms), watch=False).objective - self._floor
            return math.asinh(min(left, 1e3 * abs(excess)) / resolution)

        # The caps depend on the run, so a plan that meets them is searched again under its own.
        for _ in range(3):
            lowest = math.log(1e-9 * best.rates.min())
            caps = np.log(best.caps)
            solves = min(60 if cheap.costly else 500, _MOST_WORK / (best.steps * cheap.step_work))
            options = {"eps": 1e-3, "maxfun": solves, "maxls": 6, "gtol": 1e-6, "ftol": 1e-8}
            bounds = [(min(lowest, cap - 1), cap) for cap in caps]
            start = np.minimum(np.log(best.rates), caps)
            found = minimize(value, start, method="L-BFGS-B", bounds=bounds, options=options)
            best = min(best, self._trusted(cheap, knots, np.exp(found.x)), key=_objective)
            if not np.any((found.x > caps - 1e-6) & (np.abs(np.log(best.caps) - caps) > 0.1)):
                break
        return best


def _knots(horizon: float, batch_size: int, early: int) -> Array:
    """Spaced geometrically while the rate falls like a power of t, and closely again for the last drop."""
    rising = np.expm1(np.linspace(0, math.log1p(0.6 * horizon * batch_size), early)) / batch_size
    return np.append(rising, horizon * np.array([0.75, 0.87, 0.95, 1.0] if early > 4 else [0.85, 1.0]))
