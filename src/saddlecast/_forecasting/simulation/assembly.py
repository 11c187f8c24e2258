"""Which stepper makes a run, and of which parts."""

import numpy as np

from saddlecast._forecasting.population.gaussian.population import MixtureModel
from saddlecast._forecasting.population.gaussian.samplers import DiagonalSampler
from saddlecast._forecasting.population.population import Model
from saddlecast._forecasting.population.sampling import RandomRows
from saddlecast._forecasting.problem.run import Run
from saddlecast._kernels.jit import aligned
from saddlecast._solvers.sgd.rates import RateTable, Rule
from saddlecast._solvers.sgd.stepper import RateRule, Scheduled, SGDStepper

from .optimizer_steppers import OptimizerState, ScalarStepper, SoftmaxStepper
from .rate_rules import Idealised, Twin, convergence_levels
from .steppers import FusedStepper, SDEStepper, Timeline

AnyStepper = SGDStepper | FusedStepper | SDEStepper | ScalarStepper | SoftmaxStepper


def timeline_of(run: Run, method: str, model: Model) -> Timeline:
    horizon = run.rates.table.edges[-1]
    # The twin's steps are taken with no attack.
    radii = RateTable.level(0.0, horizon) if method == "ridge-twin" else model.criterion.training_radius.table(horizon)
    return Timeline(run.rates.table, radii, int(run.problem.dimension))


def new_stepper(run: Run, method: str, model: Model) -> AnyStepper:
    """One for one thread, since it holds the optimizer's state and space to work in."""
    criterion = model.criterion
    population = model.population
    if criterion.outputs > 1 or criterion.budgets is not None or not run.optimizer._plain:
        return _optimizer_stepper(run, model)
    unit = 1 / population.dimension
    rate_rule = _rate_rule(run, method, model)
    if method.endswith("sde"):
        assert isinstance(model, MixtureModel)
        noises = model.population.sampler(criterion)
        return SDEStepper(noises, rate_rule, model.compiled, model.empty_terms(), run.batch_size, unit)
    sampler = population.sampler(criterion, run.epoch_steps * run.batch_size)
    attack = criterion.norm.compiled(population.size - population.intercept)
    loss = criterion.scalar_loss._compiled(moments=False, clean_share=criterion.clean_share)
    if isinstance(sampler, DiagonalSampler) and run.batch_size == 1 and not population.intercept:
        first, second = (aligned(np.zeros(population.size, np.float32)) for _ in range(2))
        return FusedStepper(sampler, rate_rule, attack, loss, unit, (first, second))
    return SGDStepper(sampler, rate_rule, attack, loss, run.batch_size, unit)


def restart(stepper: AnyStepper) -> None:
    """Make a stepper as new, for another run."""
    if isinstance(stepper, ScalarStepper | SoftmaxStepper):
        stepper.optimizer.restart()
    if isinstance(stepper.sampler, RandomRows) and stepper.sampler.epoch:
        stepper.sampler.restart()


def _rate_rule(run: Run, method: str, model: Model) -> RateRule:
    criterion = model.criterion
    population = model.population
    if method == "ridge-twin":
        return Twin(population.spectra[0], population.teacher, criterion.noise_std, criterion.radius, criterion.ridge)
    if run.rates.rule == Rule.TABLE or model.compiled is None:
        return Scheduled(criterion.ridge)
    radius = criterion.training_radius.final
    return Idealised(model.compiled, radius, int(run.rates.rule), model.empty_terms(), *convergence_levels(model))


def _optimizer_stepper(run: Run, model: Model) -> ScalarStepper | SoftmaxStepper:
    criterion = model.criterion
    population = model.population
    sampler = population.sampler(criterion, run.epoch_steps * run.batch_size)
    attack = model.unit_attack.compiled(forecast=False)
    optimizer = OptimizerState.fresh(run.optimizer._rule(), criterion.ridge * population.attacked)
    unit = 1 / population.dimension
    if criterion.outputs == 1:
        loss = criterion.scalar_loss._compiled(moments=False, clean_share=criterion.clean_share)
        return ScalarStepper(sampler, attack, optimizer, run.batch_size, unit, loss)
    if isinstance(sampler, RandomRows):
        batch = np.empty((run.batch_size, population.columns), sampler.features.dtype)
        scored = np.zeros(0)
    else:
        batch = np.empty((run.batch_size, population.columns))
        scored = np.zeros(population.columns)
    return SoftmaxStepper(sampler, attack, optimizer, batch, unit, criterion.clean_share, scored)
