"""Carries out a study for `demo` and `forecast`, and tells the user what was found."""

import contextlib
import functools
import warnings
from pathlib import Path
from typing import Any

import click
import pandas as pd

from saddlecast._core.outcome import ComputationError, SaddlecastWarning
from saddlecast._forecasting.studies.reports.forecast import FILES, SCHEDULE_FILE, write_forecast
from saddlecast._forecasting.studies.reports.sweep import write_sweep
from saddlecast._forecasting.studies.study import Study, carry_out
from saddlecast._forecasting.studies.sweep.folder import fingerprint
from saddlecast._forecasting.studies.sweep.sweeping import sweep
from saddlecast._io.run_folder import prepare_folder, writing_together


def run_study(study: Study, out: Path, scheduler: str | None = None) -> None:
    if scheduler and not study.is_sweep:
        raise ValueError(
            "--scheduler spreads the points of a sweep, and there is only one. Give several radii or rates."
        )
    for note in study.notes:
        click.echo(f"Note: {note}", err=True)
    planned = "planned" in study.grid["learning_rate"]
    prepare_folder(out, [*FILES, SCHEDULE_FILE] if planned else FILES, inputs=study.inputs)
    success = True
    with warnings.catch_warnings(record=True, action="always", category=SaddlecastWarning) as caught:
        if study.is_sweep:
            write = functools.partial(write_sweep, study=study, table=_swept(study, out, scheduler))
        else:
            found = carry_out(study)
            write = functools.partial(write_forecast, found=found)
            success = found.success
    doubts = list(dict.fromkeys(str(one.message) for one in caught))
    with writing_together(out) as scratch:
        findings = write(scratch, warnings=doubts)
    click.echo(f"{findings}\n\nWrote {out / 'report.html'}, with curves.csv and summary.json beside it.")
    for doubt in doubts:
        click.echo(f"Warning: {doubt}", err=True)
    if not success:
        raise click.exceptions.Exit(1)


def _swept(study: Study, out: Path, scheduler: str | None) -> pd.DataFrame:
    grid: dict[str, Any] = dict(study.grid)
    runs = study.runs or 0
    if "planned" in grid["learning_rate"]:
        raise ValueError("A plan is made for one point, and this is a sweep. Give one value for each setting.")
    if "auto" in grid["learning_rate"]:
        hardest, batch_size = study.problem.replace(radius=max(grid["radius"])), min(grid["batch_size"])
        safe = study.in_own_units(study.planner(hardest, batch_size).safe_rate(study.times(batch_size)[-1]))
        grid["learning_rate"] = [safe if rate == "auto" else rate for rate in grid["learning_rate"]]
    if study.optimizer:
        grid["optimizer"] = [study.training(rate)["optimizer"] for rate in grid.pop("learning_rate")]
    grid |= {"shuffle": True} if study.shuffle else {}
    folder = out / "points" / f"{fingerprint(study.problem)[:12]}-{runs}-{study.seed}"
    with _client(scheduler) if scheduler else contextlib.nullcontext() as executor:
        return sweep(study.problem, **grid, **study.when, runs=runs, seed=study.seed, executor=executor, out=folder)


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask. Install it with: pip install 'saddlecast[dask]'") from None
    try:
        return Client(address, timeout=10)
    except OSError as error:
        raise ComputationError(f"No Dask scheduler answers at {address}: {error}") from None
