"""A forecast's curves from the mean of real runs, with their standard errors."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._core.phrases import plural
from saddlecast._forecasting.engine.solution import Solution
from saddlecast._forecasting.engine.trust.rows import overshoot
from saddlecast._forecasting.population.minimizer import optimum_within
from saddlecast._forecasting.population.observables import curves_from, joined
from saddlecast._forecasting.population.population import Measurements
from saddlecast._forecasting.population.stability import slow_divergence
from saddlecast._forecasting.problem.curves import Curves, Provenance, told
from saddlecast._forecasting.problem.problem import origin_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.simulation.mean_of_runs import TARGET, MeanOfRuns
from saddlecast._kernels.bursts import Ending

_DISTANCE = "squared_distance_to_optimum"
_AVERAGED = ("adversarial_risk", "risk", "objective", "accuracy", "robust_accuracy")
_DERIVED = ("norm_ratio", "effective_learning_rate", "effective_ridge")  # From the means, and so with no error.


@dataclasses.dataclass(frozen=True)
class _Estimate:
    means: Measurements
    errors: Measurements
    status: Status
    message: str


def curves_of_mean(runs: MeanOfRuns) -> Curves:
    status, message = _outcome(runs)
    return _curves(runs.run, runs, _Estimate(runs.means(), runs.standard_errors(), status, message))


def curves_of_parts(run: Run, early: MeanOfRuns, solution: Solution) -> Curves:
    """Runs for the times that they reached, the theory from where it is trusted, and NaN for any times between."""
    ran = int(np.count_nonzero(run.times <= early.run.times[-1]))
    status, message = _outcome(early)
    if status == Status.DIVERGED:
        first = {name: values[:ran] for name, values in early.means().items()}
        means = joined([first], run.times.size, diverged=True)
    else:
        means = _followed_by(early.means(), ran, solution.measured, run.times >= solution.trusted_from)
        status, message = _outcome_of_parts(run, early, solution, ran)
    errors = {}
    for name, values in early.standard_errors().items():
        errors[name] = np.where(np.isfinite(means[name]), 0.0, np.nan)
        errors[name][:ran] = values[:ran]
    return _curves(run, early, _Estimate(means, errors, status, message))


def _followed_by(means: Measurements, ran: int, theory: Measurements, trusted: np.ndarray) -> Measurements:
    whole = {}
    for name, values in means.items():
        source = theory.get(name, theory["risk"])  # The theory has no objective, which the curves make themselves.
        whole[name] = np.full(source.shape, np.nan, source.dtype)
        whole[name][trusted] = source[trusted]
        whole[name][:ran] = values[:ran]
    return whole


def _outcome(runs: MeanOfRuns) -> tuple[Status, str]:
    run = runs.run
    made = plural(runs.count, "real run")
    risks = runs.means()["adversarial_risk"]
    if runs.endings[Ending.DIVERGED]:
        first = run.times[np.isinf(risks).argmax()]
        how_many = f"{runs.endings[Ending.DIVERGED]:,} of {made}"
        return Status.DIVERGED, f"{how_many} diverged, the first by t = {first:.4g}. Lower the learning rate."
    slow = slow_divergence(run, risks)
    if slow:
        return slow
    if runs.endings[Ending.NO_IDEAL_RATE]:
        return Status.STALLED, (
            f"{runs.endings[Ending.NO_IDEAL_RATE]:,} of {made} stalled, and kept the last values: the objective does "
            "not curve upwards along a step, so no rate is best. Use Polyak's rule, or a plan."
        )
    if runs.endings[Ending.CONVERGED] >= runs.counts[-1]:
        return Status.CONVERGED, f"The mean of {_averaged(runs)}, which converged. Later times hold the last values."
    return Status.OK, f"The mean of {_averaged(runs)}."


def _averaged(runs: MeanOfRuns) -> str:
    fewest = int(runs.counts.min())
    return plural(fewest, "real run") if fewest == runs.count else f"{fewest:,} to {runs.count:,} real runs"


def _outcome_of_parts(run: Run, early: MeanOfRuns, solution: Solution, ran: int) -> tuple[Status, str]:
    reached = f"{_averaged(early)} up to t = {early.run.times[-1]:.4g}"
    unknown = run.times[ran:][run.times[ran:] < solution.trusted_from]
    if not unknown.size:
        status = solution.status
        return status, f"The mean of {reached}, and after that the ODE." if status.success else solution.message
    causes = [doubt.cause for doubt in solution.doubts if doubt.until > unknown[0]]
    return Status.EXHAUSTED, (
        f"The curves are NaN from t = {unknown[0]:.4g} to {unknown[-1]:.4g}. Real runs would take too long to get "
        f"there, and the ODE cannot stand in for them, because {causes[0] if causes else 'it stalled'}. "
        "Give a longer time limit or a lower rate, or pass method='ode' for the theory's own curve."
    )


def _curves(run: Run, runs: MeanOfRuns, estimate: _Estimate) -> Curves:
    find_distances = functools.partial(_distances, runs.run.without_functions(), int(runs.counts[-1]), run.times)
    curves = curves_from(
        run,
        runs.simulation.population,
        estimate.means,
        status=estimate.status,
        message=estimate.message,
        diverged=estimate.status == Status.DIVERGED,
        method="runs",
        find_distances=functools.partial(find_distances, errors=False),
    )
    warnings = tuple(_warnings(runs, estimate.status))
    provenance = Provenance(
        run=run.without_functions(), method="runs", warnings=warnings, seed=run.seed, runs=runs.count
    )
    curves = told(curves, provenance)

    errors = estimate.errors
    shared: dict[str, Any] = dict.fromkeys(_DERIVED) | {
        "squared_norm": errors["squared_norm"],
        "squared_distance_to_teacher": errors.get("squared_distance_to_teacher"),
        "learning_rate": errors.get("learning_rate", np.zeros(run.times.size)),
        "statistics": {name: errors[f"statistics.{name}"] for name in curves.statistics},
        "_find_distances": functools.partial(find_distances, errors=True),
        "_find_least": float,  # Zero, since the excess has the objective's error.
    }

    def errors_of(side: Curves, prefix: str) -> Curves:
        own: dict[str, Any] = {name: errors[prefix + name] for name in _AVERAGED if getattr(side, name) is not None}
        return dataclasses.replace(side, **shared | own)

    held_out = curves.validation
    if held_out is not None:
        held_out = dataclasses.replace(held_out, standard_error=errors_of(held_out, "validation."))
    standard_error = dataclasses.replace(errors_of(curves, ""), validation=held_out and held_out.standard_error)
    return dataclasses.replace(curves, validation=held_out, standard_error=standard_error)


def _warnings(runs: MeanOfRuns, status: Status) -> list[str]:
    run = runs.run
    errors = runs.judged_errors()
    worst = int(errors.argmax())
    warnings = []
    rough = errors[worst] > 1.1 * TARGET
    if rough and status != Status.DIVERGED:
        warnings.append(
            f"After {plural(runs.counts[worst], 'real run')} the forecast's standard error is still "
            f"{errors[worst]:.1%} at t = {run.times[worst]:.3g}, since runs differ widely. A longer time limit would "
            "narrow it, and a lower learning rate would steady them."
        )
    # Runs on a sample of a table cannot show what its other rows would do.
    if rough or status == Status.DIVERGED or np.any(runs.counts < runs.fewest) or origin_of(run.problem):
        warnings += [doubt.warning for doubt in overshoot(run, run.peak_rate) if doubt.warning]
    return warnings


def _distances(run: Run, count: int, times: Array, *, errors: bool) -> Array | None:
    """The runs that reached the end, again, now that the optimum is wanted. Times that they do not reach are NaN."""
    again = MeanOfRuns(run, math.inf, 1, float, distances=True)
    if optimum_within(run.problem, again.simulation.population) is None:
        return None
    again.add(count)
    found = (again.standard_errors() if errors else again.means())[_DISTANCE]
    whole = np.full(times.size, np.nan)
    whole[times <= run.times[-1]] = found[np.isin(run.times, times)]
    return whole
