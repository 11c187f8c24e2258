"""One point of a grid, and the work that turns it into rows. All of it can be pickled and sent to another process."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from saddlecast._forecasting.problem.curves import QUANTITIES, Curves, columns_of, warnings_of
from saddlecast._forecasting.problem.problem import SETTINGS, Problem, criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import Method
from saddlecast._forecasting.problem.training_radius import RadiusSchedule
from saddlecast._forecasting.simulation.runs import Simulation, Trajectories
from saddlecast._forecasting.simulation.shared_draws import run_together, sharing
from saddlecast._forecasting.simulation.simulating import curves_of_runs
from saddlecast._forecasting.theory.answer import answer
from saddlecast._forecasting.theory.gaussian_fit import as_trained

from .digests import fingerprint

Columns = dict[str, np.ndarray]

# The distance to the optimum would cost a minimisation and a second solve at every point.
_QUANTITIES = tuple(name for name in QUANTITIES if name not in ("squared_distance_to_optimum", "excess"))
_WITH_ERRORS = ("adversarial_risk", "risk", "accuracy", "robust_accuracy")


@dataclass(frozen=True)
class GridPoint:
    """A run without its problem's data, which is sent to each worker only once."""

    key: str  # A name for everything that sets this point's rows apart.
    ode_key: str  # The same under `method="ode"`.
    settings: dict[str, RadiusSchedule | None]  # Of the problem.
    training: dict[str, Any]  # The other fields of the `Run`.

    @classmethod
    def of(cls, run: Run, problem_digest: str) -> Self:
        """`problem_digest` names the problem in a sweep of several."""
        run = run.without_functions()
        numbers = _numbers_of(run)
        words = problem_digest + _training_words(run)
        return cls(
            key=_key(numbers, words + _method_words(run)),
            ode_key=_key(numbers, words),
            settings={name: getattr(run.problem, name) for name in SETTINGS},
            training={one.name: getattr(run, one.name) for one in dataclasses.fields(run) if one.name != "problem"},
        )

    def run_on(self, problem: Problem) -> Run:
        return Run(problem=problem.replace(**self.settings), **self.training)


@dataclass(frozen=True)
class Shared:
    """What one problem's points have in common. Each point's runs are those that `simulate` gives for this seed."""

    problem: Problem
    runs: int
    seed: int


def rows_of(
    shared: Shared,
    points: Sequence[GridPoint],
    report: Callable[[float], object] = float,
    map_seeds: Callable[..., Iterable[list[Trajectories]]] = map,
) -> pd.DataFrame:
    """The points' rows, each marked with its point's key. `report` is called often, and may raise to stop the work."""
    runs = {point.key: point.run_on(shared.problem) for point in points}
    parts = [_columns(key, answer(run, report=report)) for key, run in runs.items()]
    if shared.runs:
        seeds = np.random.SeedSequence(shared.seed).spawn(shared.runs)
        keys = {Simulation(run, "sgd", shared.runs, distances=False): key for key, run in runs.items()}
        for group in sharing(list(keys)):
            by_seed = map_seeds(functools.partial(run_together, group, report=report), seeds)
            for simulation, own in zip(group, zip(*by_seed, strict=True), strict=True):
                parts.append(_columns(keys[simulation], curves_of_runs(simulation, Trajectories.joined(own))))
    return _stacked(parts)


def _columns(key: str, curves: Curves) -> Columns:
    columns = columns_of(curves, _QUANTITIES)
    columns["current_learning_rate"] = columns.pop("learning_rate")
    if curves.standard_error is not None:
        errors = columns_of(curves.standard_error, _WITH_ERRORS)
        wanted = [name for name in errors if name.removeprefix("validation_") in _WITH_ERRORS]
        columns |= {f"{name}_standard_error": errors[name] for name in wanted}
    size = len(columns["time"])
    simulated = "run" in columns
    texts = {
        "point": key,
        "source": "simulation" if simulated else "forecast",
        "method": curves.method,
        "status": curves.status.value,
        "warning": " ".join(warnings_of(curves)),
    }
    columns |= {name: np.full(size, text, dtype=object) for name, text in texts.items()}
    if simulated and np.any(curves.diverged):
        columns["status"][~np.asarray(curves.diverged)[columns["run"]]] = "ok"
    return {"run": np.full(size, -1)} | columns


def _stacked(parts: Sequence[Columns]) -> pd.DataFrame:
    """One frame, with NaN where a part lacks a column. A frame for each part would take longer than its forecast."""

    def column(part: Columns, name: str) -> np.ndarray:
        return part[name] if name in part else np.full(len(part["time"]), np.nan)

    names = dict.fromkeys(name for part in parts for name in part)
    return pd.DataFrame({name: np.concatenate([column(part, name) for part in parts]) for name in names})


# Folders store the keys. So a setting that the first format lacked adds to a key only where it is used.


def _key(numbers: np.ndarray, words: str) -> str:
    return hashlib.sha256(numbers.astype("<f8").tobytes() + words.encode()).hexdigest()[:20]


def _numbers_of(run: Run) -> np.ndarray:
    problem = run.problem
    settings = problem.radius, problem.ridge, problem.noise_std, run.batch_size, run.rates.rule, run.times.size
    return np.concatenate([settings, run.times, run.rates.table.edges, run.rates.table.coefficients.ravel()])


def _training_words(run: Run) -> str:
    words = "" if run.optimizer._plain else repr(run.optimizer)
    if run.shuffle:
        words += "shuffle"
    criterion = criterion_of(run.problem)
    if not criterion.trains_as_measured:
        radii = criterion.training_radius.table(run.rates.table.edges[-1])
        words += _key(np.append(radii.edges, radii.coefficients), f"clean share {criterion.clean_share!r}")
    return words


def _method_words(run: Run) -> str:
    if run.method in (Method.ODE, Method.RECURSION):
        return ""
    if run.method != Method.AUTO:
        return run.method.value
    rows = as_trained(run.problem)  # A Gaussian fit answers for the rows that it stands for.
    return f"auto {run.seed} {run.time_limit} {'' if rows is run.problem else fingerprint(rows)}"
