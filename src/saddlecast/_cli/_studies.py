"""Carries out a study for `demo` and `forecast`, and tells the user what was found."""

import functools
import warnings
from pathlib import Path

import click

from saddlecast._core.outcome import SaddlecastWarning
from saddlecast._forecasting.studies.reports.forecast import FILES, SCHEDULE_FILE, write_forecast
from saddlecast._forecasting.studies.reports.sweep import write_sweep
from saddlecast._forecasting.studies.study import Study, carry_out
from saddlecast._forecasting.studies.sweep.of_study import sweep_of_study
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
            write = functools.partial(write_sweep, study=study, table=sweep_of_study(study, out, scheduler))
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
