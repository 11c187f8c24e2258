"""The report, the curves and the summary of one forecast."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from saddlecast import schedules
from saddlecast._core.checks import Array
from saddlecast._core.phrases import plural
from saddlecast._forecasting.problem.curves import Curves, columns_of, provenance_of, told, warnings_of
from saddlecast._forecasting.studies.study import Outlook, Study, Trial, optimum_if_any
from saddlecast._forecasting.theory.optima import Optimum
from saddlecast._io.page import Page, Section, TextTable
from saddlecast._io.run_folder import writing_together
from saddlecast._io.spreadsheet import write_csv
from saddlecast._io.storage import PathLike, write_document

from .pictures import check_pictures, outcome_pictures, plan_picture
from .verdict import optimizer_of, plan_sentence, settings_of, verdict_on

FILES = ("report.html", "curves.csv", "summary.json")
SCHEDULE_FILE = "schedule.json"
_SUMMARY_VERSION = 2
_FIGURES = {
    "adversarial_risk": "Adversarial risk",
    "risk": "Clean risk",
    "objective": "Objective",
    "robust_accuracy": "Robust accuracy",
    "accuracy": "Clean accuracy",
    "squared_norm": "Squared norm",
}
_IN_PYTORCH = (
    "In PyTorch, start from zero weights with lr=1, and step "
    f'LambdaLR(optimizer, saddlecast.schedules.load("{SCHEDULE_FILE}")) after each batch.'
)


def write_forecast(folder: Path, found: Outlook, warnings: Sequence[str]) -> str:
    """Write the files, and return the findings as text."""
    study = found.study
    settings = study.facts | settings_of(found)
    sections = [Section("What to expect", outcome_pictures(found)), Section("The check", check_pictures(found))]
    remarks = []
    if found.best_constant:
        remarks.append(plan_sentence(found))
        how_to_follow = [_IN_PYTORCH] if study.optimizer else []
        sections.append(Section("The plan", [remarks[-1], plan_picture(found), *how_to_follow]))
        assert isinstance(found.main.learning_rate, schedules.Schedule)
        found.main.learning_rate.save(folder / SCHEDULE_FILE)
    sections.append(Section("At the end", [_final_table(found)]))
    if found.more_rows:
        remarks.append(found.more_rows.sentence)
        sections.append(found.more_rows.section())
    sections.append(Section("Settings", [TextTable(list(settings.items())), *study.notes]))
    verdict = verdict_on(found, warnings)
    page = Page(f"Forecast for {study.title}", verdict.text, verdict.sound, warnings, sections)
    text = write_study(folder, study, page, settings, _curves(found), "summary", _summary(found), _SUMMARY_VERSION)
    return "\n".join([text, *remarks])


def write_study(
    folder: Path,
    study: Study,
    page: Page,
    settings: dict[str, str],
    curves: pd.DataFrame,
    kind: str,
    figures: Mapping[str, object],
    version: int = 1,
) -> str:
    """Write the page, the curves and a summary of the format `kind`. Return the settings and the verdict as text."""
    page.write(folder / "report.html")
    write_csv(curves, folder / "curves.csv")
    finite = json.loads(json.dumps(figures), parse_constant=lambda _: None)  # JSON has no infinity and no NaN.
    opening = {"title": study.title, "verdict": page.verdict, "sound": page.sound, "warnings": list(page.warnings)}
    write_document(folder / "summary.json", kind, version, opening | finite)
    return "\n".join([*(f"{name + ':':<15}{value}" for name, value in settings.items()), "", page.verdict])


def save_curves(curves: Curves, folder: PathLike) -> None:
    """The files of a forecast with no check, or those of a simulation, whose mean stands for the forecast."""
    provenance = provenance_of(curves)
    run = provenance.run
    rate = run.wording.learning_rate
    study = Study(
        title=repr(run.problem),
        problem=run.problem,
        grid={"learning_rate": [], "batch_size": [run.batch_size]},
        when={run.wording.clock: run.times},
        runs=0,
        seed=provenance.seed or 0,
        optimizer=run.optimizer if run.wording.pytorch_units else None,
        shuffle=run.shuffle,
    )
    found = Outlook(
        study=study,
        problem=run.problem,
        batch_size=run.batch_size,
        main=Trial(rate, _mean(curves), curves) if curves.risk.ndim == 2 else Trial(rate, curves, None),
        check=None,
        optimum=optimum_if_any(run.problem),
    )
    with writing_together(folder) as scratch:
        write_forecast(scratch, found, warnings_of(curves))


def _mean(runs: Curves) -> Curves:
    """A simulation as the forecast that its runs amount to."""
    means = {name: values.mean(axis=0) for name, values in _own_lines(runs).items()}
    mean = dataclasses.replace(
        runs,
        **means,  # type: ignore[arg-type]
        learning_rate=runs.learning_rate.mean(axis=0),
        statistics={name: values.mean(axis=0) for name, values in runs.statistics.items()},
        validation=runs.validation and _mean(runs.validation),
        message=f"The mean of {plural(len(runs.risk), 'real run')}." if runs.success else runs.message,
    )
    return told(mean, dataclasses.replace(provenance_of(runs), method="runs"))


def _final_table(found: Outlook) -> TextTable:
    main = found.main
    names = [name for name in _FIGURES if name != "objective" or found.problem.ridge]
    names = [name for name in names if getattr(main.forecast, name) is not None]
    rows = [[_FIGURES[name], *_final_cells(main, found.optimum, name)] for name in names]
    if main.forecast.validation:
        names.remove("squared_norm")
        rows += [[f"{_FIGURES[name]}, held out", *_final_cells(main.judged, None, name)] for name in names]
    header = ["", "Forecast", "Real runs: mean (range)" if main.runs else "", "Optimum" if found.optimum else ""]
    return TextTable(rows, header)


def _final_cells(trial: Trial, best: Optimum | None, name: str) -> list[str]:
    def shown(value: float) -> str:
        if math.isnan(value):
            return "unknown" if trial.forecast.status == "exhausted" else "diverged"
        return f"{value:.1%}" if "accuracy" in name else f"{value:.4g}"

    spread = ""
    if trial.runs:
        ends = getattr(trial.runs, name)[:, -1]
        spread = shown(ends.mean())
        if np.isfinite(ends).all():
            spread += f" ({shown(ends.min())} to {shown(ends.max())})"
    return [shown(getattr(trial.forecast, name)[-1]), spread, shown(getattr(best, name)) if best else ""]


def _curves(found: Outlook) -> pd.DataFrame:
    """The forecast under the curves' own names, and beside it the other lines under prefixes."""
    columns = columns_of(found.main.forecast, ("learning_rate", *_FIGURES))
    for prefix, curves in _others(found).items():
        for name, values in _lines(curves).items():
            if values.ndim == 1:
                columns[f"{prefix}_{name}"] = values
            else:
                columns[f"{prefix}_mean_{name}"] = values.mean(axis=0)
                columns[f"{prefix}_min_{name}"] = values.min(axis=0)
                columns[f"{prefix}_max_{name}"] = values.max(axis=0)
    return pd.DataFrame(columns)


def _others(found: Outlook) -> dict[str, Curves]:
    named = {"standard_error": found.main.forecast.standard_error, "runs": found.main.runs}
    if found.best_constant:
        named |= {"constant": found.best_constant.forecast, "constant_runs": found.best_constant.runs}
    return {name: curves for name, curves in named.items() if curves is not None}


def _own_lines(curves: Curves) -> dict[str, Array]:
    return {name: values for name in _FIGURES if (values := getattr(curves, name)) is not None}


def _lines(curves: Curves) -> dict[str, Array]:
    held_out = _own_lines(curves.validation) if curves.validation else {}
    held_out.pop("squared_norm", None)
    return _own_lines(curves) | {f"validation_{name}": values for name, values in held_out.items()}


def _summary(found: Outlook) -> dict[str, object]:
    study, problem = found.study, found.problem
    curves, runs = found.main.forecast, found.main.runs
    failed = runs if curves.success and runs is not None and not runs.success else curves
    of_problem = ("dimension", "radius", "clean_share", "ridge", "noise_std", "fit_intercept", "norm")
    lines = {"forecast": curves} | _others(found)
    return {
        "status": failed.status.value,
        "method": curves.method,
        "notes": [*study.facts.values(), *study.notes],
        "settings": {
            "loss": problem.loss.name,
            **{name: getattr(problem, name) for name in of_problem},
            "training_radius": _as_json(problem.training_radius),
            "optimizer": optimizer_of(study),
            "shuffle": study.shuffle,
            "learning_rate": _as_json(found.main.learning_rate),
            "batch_size": found.batch_size,
            "horizon": float(curves.time[-1]),
            "runs": len(runs.risk) if runs else 0,
            "seed": study.seed,
        },
        "largest_gap": found.check and found.check.in_risk,
        "largest_accuracy_gap": found.check and found.check.in_accuracy,
        "best_constant_rate": found.best_constant and found.best_constant.learning_rate,
        "optimum": found.optimum and {name: getattr(found.optimum, name) for name in _FIGURES},
        "final": {
            source: {name: float(np.mean(values[..., -1])) for name, values in _lines(one).items()}
            for source, one in lines.items()
        },
    }


def _as_json(schedule: object) -> object:
    try:
        return schedules._to_json(schedule)
    except TypeError:
        return "a function of your own"
