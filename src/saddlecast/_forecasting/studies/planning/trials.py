"""The objective at which a schedule ends, by a forecast or by real runs. A search knows of training only this."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.engine.solver import solve
from saddlecast._forecasting.engine.trust.gaussian import sharpest_trusted
from saddlecast._forecasting.engine.trust.rows import heavy_row_rate
from saddlecast._forecasting.population import GaussianPopulation, Population, population_of
from saddlecast._forecasting.population.observables import Observables
from saddlecast._forecasting.population.population import Measurements
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem, cached, criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import Method
from saddlecast._forecasting.simulation.runs import Simulation, Trajectories
from saddlecast._solvers.sgd.rates import Rates, Rule, line_table
from saddlecast.optimizers import Optimizer

_MARGIN = 0.8  # The share of a trusted rate that a plan may use.
_TOLERABLE_ERROR = 0.15
_NODES = 10
_LOOKS_PER_PIECE = 3
_FOLDS = 5
_AMPLE_ROWS = 2000  # To judge on. A table whose first folds have this many needs no others.


class Outcome(NamedTuple):
    rates: Array
    objective: float  # Held-out, if the problem has such rows. Infinite after divergence or a stall.
    adversarial_risk: float
    caps: Array  # The largest trusted rate at each knot, along this run.
    steps: float = 0  # Of the ODE solver.


class Forecasts:
    """Forecasts of one problem on one population, under rates that run in straight lines between knots."""

    def __init__(self, problem: Problem, population: Population, batch_size: int) -> None:
        self.problem = problem
        self.batch_size = batch_size
        self.costly = population.model(criterion_of(problem)).costly
        self.step_work = population.size + 30  # In coordinates, with a step's fixed cost.
        tolerance = max(population.default_tolerance, 1e-5 if self.costly else 1e-8)
        self._model = population.model(criterion_of(problem), batch_size, tolerance=tolerance)

    def __call__(self, knots: Array, rates: Array, *, watch: bool = True) -> Outcome:
        """Without `watch`, only the end is measured, and there are no caps."""
        places = np.arange(1, (knots.size - 1) * _LOOKS_PER_PIECE + 1) / _LOOKS_PER_PIECE
        times = np.interp(places, np.arange(knots.size), knots) if watch else knots[-1:]
        run = self._run(knots, rates, times)
        solution = solve(self._model, run, Observables(run, self._model), doubting=False)
        caps = self._caps(solution.measured["sharpness"]) if watch else knots[:0]
        objective, risk = _final(self.problem, solution.measured) if solution.status.success else (math.inf, math.inf)
        return Outcome(rates, objective, risk, caps, solution.steps)

    def is_trusted(self, knots: Array, rates: Array) -> bool:
        """Whether real training ends near enough to this forecast that it has much the same best schedule."""
        run = self._run(knots, rates, knots[-1:])
        return all(doubt.size <= _TOLERABLE_ERROR for doubt in solve(self._model, run, self._model.measure).doubts)

    def _run(self, knots: Array, rates: Array, times: Array) -> Run:
        table = Rates(Rule.TABLE, line_table(knots, rates), np.interp(times, knots, rates))
        return Run(problem=self.problem, times=times, rates=table, batch_size=self.batch_size, method=Method.ODE)

    def _caps(self, sharpness: Array) -> Array:
        """A knot's rate acts on the pieces to both sides. Past curvature counts in part, as noise can revisit it."""
        by_piece = np.nan_to_num(sharpness).clip(1e-290).reshape(-1, _LOOKS_PER_PIECE).max(axis=1)
        by_piece = np.pad(np.maximum(by_piece, 0.4 * np.maximum.accumulate(by_piece)), 1, mode="edge")
        stride = sharpest_trusted(self.problem) * min(self.problem.dimension, 1e7)
        smooth = stride / np.maximum(by_piece[:-1], by_piece[1:])
        return _MARGIN * np.minimum(smooth, heavy_row_rate(self.problem, self.batch_size))


@dataclasses.dataclass(frozen=True)
class Runs:
    """Means over real runs, which need no caps. All schedules see the same samples: common random numbers."""

    problems: Sequence[Problem]  # One, or its folds, among which the seeds are dealt.
    batch_size: int
    seeds: list[np.random.SeedSequence]
    optimizer: Optimizer
    shuffle: bool
    ceiling: float  # Larger rates are cut down to it.

    def __call__(self, knots: Array, rates: Array) -> Outcome:
        rates = np.minimum(rates, self.ceiling)
        table = Rates(Rule.TABLE, line_table(knots, rates), rates[-1:])
        made = []
        for first, problem in enumerate(self.problems[: len(self.seeds)]):
            run = Run(
                problem=problem,
                times=knots[-1:],
                rates=table,
                batch_size=self.batch_size,
                optimizer=self.optimizer,
                shuffle=self.shuffle,
            )
            made.append(Simulation(run, "sgd", 1, distances=False).many(self.seeds[first :: len(self.problems)]))
        means = {name: values.mean(axis=0) for name, values in Trajectories.joined(made).measured.items()}
        objective, risk = _final(self.problems[0], means)
        return Outcome(rates, objective if np.isfinite(objective) else math.inf, risk, np.full(knots.size, math.inf))


def _final(problem: Problem, measured: Measurements) -> tuple[float, float]:
    risk = float(measured["adversarial_risk" if problem.validation is None else "validation.adversarial_risk"][-1])
    return risk + 0.5 * problem.ridge * float(measured["squared_norm"][-1]), risk


def folds_of(problem: Problem, batch_size: int) -> list[Problem]:
    """Problems that each hold out a fifth of the training rows, so that a plan never sees `validation`."""
    samples = problem.data
    if not isinstance(samples, Samples) or problem.validation is None:
        return [problem]
    places = np.random.default_rng(0).permutation(len(samples)) % _FOLDS
    folds = []
    for place in range(min(math.ceil(_FOLDS * _AMPLE_ROWS / len(samples)), _FOLDS)):
        held = places == place
        if criterion_of(problem).classifies:  # Every class keeps a row to train on.
            held &= np.isin(samples.targets, samples.targets[~held])
        if held.any() and np.count_nonzero(~held) >= batch_size:
            training, validation = (Samples(samples.features[rows], samples.targets[rows]) for rows in (~held, held))
            folds.append(problem.replace(data=training, validation=validation))
    return folds or [problem.replace(validation=None)]


def forecasts_of(problem: Problem, batch_size: int) -> list[Forecasts]:
    """Forecasts of the problem, after those of a cheaper surrogate if the covariances call for one."""
    if not isinstance(exact := population_of(problem), GaussianPopulation):
        return [Forecasts(problem, exact, batch_size)]
    small, faithful = cached(problem, "surrogate", lambda: _small_population(exact))
    populations = [small] if faithful else [small, next(exact.resolutions())[0]]
    return [Forecasts(problem, one, batch_size) for one in populations]


def _small_population(population: GaussianPopulation) -> tuple[Population, bool]:
    faithful = population.diagonal
    population = population if faithful else dataclasses.replace(population, covariances=population.spectra.copy())
    if population.dimension == math.inf or population.size < 300:
        return population, faithful
    if not population.compressible:
        if population.size < 1500:
            return population, faithful
        pooled = population.weights @ population.spectra
        covariances = np.outer(population.spectra.sum(axis=1) / pooled.sum(), pooled)
        population, faithful = dataclasses.replace(population, covariances=covariances), False
    return population.compression.at(_NODES)[0], faithful
