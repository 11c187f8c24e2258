"""The sweep that a study with several values of some setting asks for."""

import contextlib
from pathlib import Path
from typing import Any

import pandas as pd

from saddlecast._core.outcome import ComputationError
from saddlecast._forecasting.problem.problem import criterion_of
from saddlecast._forecasting.studies.study import Study
from saddlecast._solvers.sgd.rates import LearningRate

from .digests import fingerprint
from .sweeping import sweep
from .workers import DaskClient


def sweep_of_study(study: Study, out: Path, scheduler: str | None) -> pd.DataFrame:
    """Its points are kept under `out`. `scheduler` is the address of a Dask scheduler."""
    runs = study.runs or 0
    settings: dict[str, Any] = {**study.grid, **study.when}
    settings |= {"shuffle": study.shuffle, "method": study.method, "time_limit": study.time_limit}
    rates = _rates(study)
    if study.optimizer:
        del settings["learning_rate"]
        settings["optimizer"] = [study.training(rate)["optimizer"] for rate in rates]
    else:
        settings["learning_rate"] = rates
    folder = out / "points" / f"{fingerprint(study.problem)[:12]}-{runs}-{study.seed}"
    with _client(scheduler) if scheduler else contextlib.nullcontext() as executor:
        return sweep(study.problem, **settings, runs=runs, seed=study.seed, executor=executor, out=folder)


def _rates(study: Study) -> list[LearningRate]:
    """The grid's rates, where "auto" is one that is safe at its hardest point."""
    rates = study.grid["learning_rate"]
    if "planned" in rates:
        raise ValueError("A plan is made for one point, and this is a sweep. Give one value for each setting.")
    if "auto" not in rates:
        return rates
    batch_size = min(study.grid["batch_size"])
    times = study.times(batch_size)
    problem = study.problem.replace(radius=max(study.grid["radius"]))
    schedules = study.grid.get("training_radius", [problem.training_radius])
    peaks = [criterion_of(problem.replace(training_radius=one)).training_radius.at(times).max() for one in schedules]
    hardest = problem.replace(
        training_radius=max(peaks), clean_share=min(study.grid.get("clean_share", [problem.clean_share]))
    )
    safe = study.safe_rate(hardest, batch_size)
    return [safe if rate == "auto" else rate for rate in rates]


def _client(address: str) -> contextlib.AbstractContextManager[DaskClient]:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask. Install it with: pip install 'saddlecast[dask]'") from None
    try:
        return Client(address, timeout=10)
    except OSError as error:
        raise ComputationError(f"No Dask scheduler answers at {address}: {error}") from None
