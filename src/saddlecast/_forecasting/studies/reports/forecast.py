"""The report, the curves and the summary of one forecast."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from saddlecast import schedules
from saddlecast._core.phrases import plural
from saddlecast._forecasting.problem.curves import Curves, columns_of
from saddlecast._forecasting.problem.problem import criterion_of
from saddlecast._forecasting.studies.study import Findings, Study
from saddlecast._io.page import Page, Section, TextTable
from saddlecast._io.spreadsheet import write_csv
from saddlecast._io.storage import write_document

from .pictures import check_pictures, outcome_pictures, plan_picture

_FIGURES = {
    "adversarial_risk": "Adversarial risk",
    "risk": "Clean risk",
    "objective": "Objective",
    "robust_accuracy": "Robust accuracy",
    "accuracy": "Clean accuracy",
    "squared_norm": "Squared norm",
}


def write_forecast(folder: Path, study: Study, found: Findings, warnings: Sequence[str]) -> str:
    """Write the three files, and return the findings as text."""
    settings = study.facts | _settings(study, found)
    sections = [Section("What to expect", outcome_pictures(found)), Section("The check", check_pictures(found))]
    if found.best_constant:
        sections.append(Section("The plan", [_plan_sentence(found), plan_picture(found), *_how_to_follow(study)]))
        assert isinstance(found.main.learning_rate, schedules.Schedule)
        found.main.learning_rate.save(folder / "schedule.json")
    sections += [
        Section("At the end", [_final_table(found)]),
        Section("Settings", [TextTable(list(settings.items())), *study.notes]),
    ]
    verdict, sound = _verdict(found, warnings)
    if warnings and found.success and found.best_constant and found.main.runs:
        verdict += " The figures to expect come from real runs, so a warning of a large rate does not touch them."
    page = Page(
        f"Forecast for {study.title}", _answer(study, found) * found.success + verdict, sound, warnings, sections
    )
    text = write_study(folder, study, page, settings, _curves(found), "summary", _summary(study, found))
    return f"{text}\n{_plan_sentence(found)}" if found.best_constant else text


def write_study(
    folder: Path, study: Study, page: Page, settings: dict[str, str], curves: pd.DataFrame, kind: str, figures: Any
) -> str:
    """Write the page, the curves and a summary of the format `kind`. Return the settings and the verdict as text."""
    page.write(folder / "report.html")
    write_csv(curves, folder / "curves.csv")
    figures = json.loads(json.dumps(figures), parse_constant=lambda _: None)  # JSON has no infinity and no NaN.
    opening = {"title": study.title, "verdict": page.verdict, "sound": page.sound, "warnings": list(page.warnings)}
    write_document(folder / "summary.json", kind, 1, opening | figures)
    return "\n".join([*(f"{name + ':':<15}{value}" for name, value in settings.items()), "", page.verdict])


def _answer(study: Study, found: Findings) -> str:
    """How to train, and what to expect of it."""
    trial, (unit, name) = found.main.judged, found.time_unit
    last, steps = trial.forecast.time[-1], trial.forecast.step
    length = f"t = {last:.4g}" if steps is None else plural(int(steps[-1]), "step")
    length = f"{last * unit:.4g} epochs" if name == "epochs" else length
    how = f"Train with {_optimizer(study)} for {length}, {_rate(found)}."
    where = f"On the {trial.forecast.measured_on}, expect"
    if trial.forecast.accuracy is None:
        figures = f"a risk of {trial.final('risk'):.4g}, and of {trial.final('adversarial_risk'):.4g} under attack"
    else:
        figures = f"{trial.final('accuracy'):.1%} accuracy, and {trial.final('robust_accuracy'):.1%} under attack"
    hint = " (--holdout 0.2 gives held-out figures)" * (trial.forecast.measured_on == "training rows")
    return f"{how} {where} {figures}{hint}. "


def _optimizer(study: Study, *, whole: bool = False) -> str:
    if study.optimizer is None:
        return "SGD"
    settings = ", ".join(f"{name}={value}" for name, value in vars(study.optimizer).items() if name != "lr" and value)
    return type(study.optimizer).__name__ + (f"({settings})" if whole and settings else "")


def _rate(found: Findings) -> str:
    rate = found.main.learning_rate
    if found.best_constant:
        peak = found.rates(rate, np.linspace(0, found.main.forecast.time[-1], 1000)).max()
        return f"on the planned schedule, which peaks at {'lr' if found.optimizer else 'γ'} = {peak:.3g}"
    return f"at {'lr' if found.optimizer else 'γ'} = {rate:g}" if isinstance(rate, int | float) else f"under {rate}"


def _how_to_follow(study: Study) -> list[str]:
    line = 'LambdaLR(optimizer, saddlecast.schedules.load("schedule.json"))'
    return [f"In PyTorch, start from zero weights with lr=1, and step {line} after each batch."] * bool(study.optimizer)


def _verdict(found: Findings, warnings: Sequence[str]) -> tuple[str, bool]:
    expected, runs, gap = found.main.forecast, found.main.runs, found.gap
    if not expected.success:
        agreed = f" {runs.diverged.sum()} of {len(runs.risk)} real runs diverged." if runs else ""
        return f"Training is forecast to fail. {expected.message}{agreed}", False
    first, last = expected.adversarial_risk[[0, -1]]
    sentences = [f"The adversarial risk is forecast to go from {first:.4g} to {last:.4g}."]
    if found.optimum:
        sentences.append(f"At the optimum it is {found.optimum.adversarial_risk:.4g}.")
    if runs is not None and not runs.success:
        return " ".join([f"Do not trust this forecast. {runs.message}", *sentences]), False
    if runs is None or gap is None:
        return " ".join([*sentences, "No real runs were made to check it."]), not warnings
    measured = f"its largest gap from the mean of {plural(len(runs.risk), 'real run')} is {gap.largest:.1%}"
    if not gap.agrees:
        return " ".join([f"The forecast is only a rough guide here: {measured}. Go by the runs.", *sentences]), False
    if gap.largest > 0.1:
        doubt = f"The runs scatter too widely to check the forecast: {measured}. More --runs would tell."
        return " ".join([doubt, *sentences]), not warnings
    scatter = " That is within the runs' own scatter; more runs would sharpen the check." if gap.largest > 0.03 else ""
    return " ".join([f"The forecast holds: {measured}.{scatter}", *sentences]), True


def _plan_sentence(found: Findings) -> str:
    assert found.best_constant is not None
    planned, constant = (trial.judged.final("objective") for trial in (found.main, found.best_constant))
    sentence = (
        f"{'In real runs' if found.main.runs else 'By the forecast'}, the plan ends at an objective of {planned:.5g} "
        f"on the {found.main.judged.forecast.measured_on}, and the best constant rate, "
        f"{found.best_constant.learning_rate:.3g}, at {constant:.5g}."
    )
    if found.optimum and not found.problem.validation and 0 < 1e-9 * abs(planned) < planned - found.optimum.objective:
        ratio = (constant - found.optimum.objective) / (planned - found.optimum.objective)
        sentence += f" The constant rate leaves {ratio:.2f} times the plan's excess over the optimum."
    return sentence


def _settings(study: Study, found: Findings) -> dict[str, str]:
    problem, curves, rate = found.problem, found.main.forecast, found.main.learning_rate
    described = "planned, and stored in schedule.json" if found.best_constant else str(rate)
    if isinstance(rate, int | float):
        described = (
            f"{rate:g}"
            if curves.step is None or study.optimizer
            else f"{rate:g}, which is {rate / problem.dimension:.3g} a step"
        )
        described += " (chosen to be safe)" if study.grid["learning_rate"] == ["auto"] else ""
    horizon = f"t = {curves.time[-1]:.4g}"
    if curves.step is not None:
        horizon += f", which is {curves.step[-1]:,} steps of {plural(found.batch_size, 'sample')}"
    extras = {"ridge": problem.ridge, "label noise": problem.noise_std}
    loss = [problem.loss.name, *(f"{name} {value:g}" for name, value in extras.items() if value)]
    return {
        "Attack": f"{criterion_of(problem).norm.symbol}, of radius {problem.radius:g}",
        "Loss": ", ".join([*loss, *["with an intercept"] * problem.fit_intercept]),
        "Optimizer": _optimizer(study, whole=True) + ", in shuffled epochs" * study.shuffle,
        "Learning rate": described,
        "Horizon": horizon,
        "Measured on": f"the {curves.measured_on}" + (", and on held-out rows" if curves.validation else ""),
    }


def _final_table(found: Findings) -> TextTable:
    expected, runs, rows = found.main.forecast, found.main.runs, []
    views: list[tuple[str, Any, Any, Any]] = [("", expected, runs, found.optimum)]
    views += [(", held out", expected.validation, runs and runs.validation, None)] if expected.validation else []
    names = [name for name in _FIGURES if name != "objective" or found.problem.ridge]
    for suffix, curves, real, best in views:
        for name in names:
            if getattr(curves, name) is None or (suffix and name == "squared_norm"):
                continue
            shown = "{:.1%}".format if "accuracy" in name else "{:.4g}".format
            ends = getattr(real, name)[:, -1] if real else None
            spread = "" if ends is None else f"{shown(ends.mean())} ({shown(ends.min())} to {shown(ends.max())})"
            cells = shown(getattr(curves, name)[-1]), spread, shown(getattr(best, name)) if best else ""
            rows.append([_FIGURES[name] + suffix, *(cell if "nan" not in cell else "diverged" for cell in cells)])
    header = ["", "Forecast", "Real runs: mean (range)" if runs else "", "Optimum" if found.optimum else ""]
    return TextTable(rows, header)


def _curves(found: Findings) -> pd.DataFrame:
    """The forecast under the curves' own names, and beside it the other lines under prefixes."""
    columns = columns_of(found.main.forecast, ("learning_rate", *_FIGURES))
    for prefix, curves in _others(found).items():
        for name, values in _named(curves).items():
            if values.ndim == 1:
                columns[f"{prefix}_{name}"] = values
            else:
                columns |= {f"{prefix}_{kind}_{name}": getattr(values, kind)(0) for kind in ("mean", "min", "max")}
    return pd.DataFrame(columns)


def _others(found: Findings) -> dict[str, Curves]:
    named = {"runs": found.main.runs, "gaussian_fit": found.whole_fit}
    if found.best_constant:
        named |= {"constant": found.best_constant.forecast, "constant_runs": found.best_constant.runs}
    return {name: curves for name, curves in named.items() if curves is not None}


def _named(curves: Curves) -> dict[str, Any]:
    own = {name: values for name in _FIGURES if (values := getattr(curves, name)) is not None}
    held_out = _named(curves.validation) if curves.validation else {}
    return own | {f"validation_{name}": values for name, values in held_out.items() if name != "squared_norm"}


def _summary(study: Study, found: Findings) -> dict[str, Any]:
    problem, curves, runs = found.problem, found.main.forecast, found.main.runs
    lines = {"forecast": curves} | _others(found)
    return {
        "status": (curves if runs is None or not curves.success or runs.success else runs).status.value,
        "notes": [*study.facts.values(), *study.notes],
        "settings": {
            "loss": problem.loss.name,
            **{
                name: getattr(problem, name)
                for name in ("dimension", "radius", "ridge", "noise_std", "fit_intercept", "norm")
            },
            "optimizer": _optimizer(study, whole=True),
            "shuffle": study.shuffle,
            "learning_rate": schedules._to_json(found.main.learning_rate),
            "batch_size": found.batch_size,
            "horizon": float(curves.time[-1]),
            "runs": len(runs.risk) if runs else 0,
            "seed": study.seed,
        },
        "largest_gap": found.gap and found.gap.largest,
        "best_constant_rate": found.best_constant and found.best_constant.learning_rate,
        "optimum": found.optimum and {name: getattr(found.optimum, name) for name in _FIGURES},
        "final": {
            source: {name: float(np.mean(values[..., -1])) for name, values in _named(one).items()}
            for source, one in lines.items()
        },
    }
