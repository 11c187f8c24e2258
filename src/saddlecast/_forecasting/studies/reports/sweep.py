"""The report, the curves and the summary of a sweep."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from saddlecast._core.phrases import plural
from saddlecast._forecasting.studies.study import Study
from saddlecast._forecasting.studies.sweep.grid import settings_of
from saddlecast._forecasting.studies.sweep.pictures import plot_heat_map, plot_trade_off, when_of
from saddlecast._forecasting.studies.sweep.slices import Plane, best_points, final_rows
from saddlecast._io.page import Page, Picture, Section, TextTable
from saddlecast._io.style import panels

from .forecast import write_study

_SUMMARY_VERSION = 2
_MOST_SLICES = 8
_MOST_MEDIAN_GAP = 0.05
_FIGURES = {
    "adversarial_risk": "Adversarial risk",
    "risk": "Clean risk",
    "robust_accuracy": "Robust accuracy",
    "accuracy": "Clean accuracy",
}


def write_sweep(folder: Path, study: Study, table: pd.DataFrame, warnings: Sequence[str]) -> str:
    """Write the three files, and return the findings as text."""
    judged = _on_held_out_rows(table)
    final = final_rows(judged)
    plane = Plane.of(final)
    others = plane.other_settings(final)
    slices = [rows for _, rows in final.groupby(others, sort=False)]
    varied = [name for name in others if final[name].nunique() > 1]
    sections = [_section(study, rows, plane, varied) for rows in slices[:_MOST_SLICES]]

    settings = study.facts | {"Loss": study.problem.loss.name, "Measured": _measured(study, final)}
    fixed = [f"{_words(name)} {_shown(final[name].iloc[0])}" for name in others if name not in varied]
    settings["Held fixed"] = ", ".join(fixed)
    notes = list(study.notes)
    if len(slices) > _MOST_SLICES:
        notes.append(f"Only the first {_MOST_SLICES} slices are drawn. curves.csv has all.")
    sections.append(Section("Settings", [TextTable(list(settings.items())), *notes]))
    verdict, sound = _verdict(final, final_rows(judged, "simulation"))
    page = Page(f"Sweep of {study.title}", verdict, sound, warnings, sections)

    best = pd.concat(best_points(rows, plane) for rows in slices)
    records = best[[*settings_of(final), *_figures_in(final), "objective"]].to_dict("records")
    figures = {"points": len(final), "best": records}
    return write_study(folder, study, page, settings, table, "sweep-summary", figures, version=_SUMMARY_VERSION)


def _on_held_out_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The table with any held-out curves in the place of those on the training rows."""
    held_out = [name for name in (*_FIGURES, "objective") if f"validation_{name}" in table]
    return table.assign(**{name: table[f"validation_{name}"] for name in held_out})


def _figures_in(final: pd.DataFrame) -> list[str]:
    return [name for name in _FIGURES if name in final]


def _measured(study: Study, final: pd.DataFrame) -> str:
    where = "" if study.problem.validation is None else ", on the held-out rows"
    return f"{when_of(final).capitalize()}{where}."


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _words(setting: str) -> str:
    return setting.replace("_", " ")


def _verdict(final: pd.DataFrame, real: pd.DataFrame) -> tuple[str, bool]:
    failed = int((~final["status"].isin(["ok", "converged"])).sum())
    trusted = final[final["warning"] == ""]
    doubted = len(final) - len(trusted) - failed
    by_runs = int((final["method"] == "runs").sum())
    sentences = [
        f"Of {len(final):,} points, {len(trusted):,} are sound, {failed:,} diverge or stall, "
        f"and {doubted:,} are in doubt.",
        f"The ODE answered at {plural(len(final) - by_runs, 'point')}, and real runs at {by_runs:,}.",
    ]
    if real.empty or trusted.empty:
        return " ".join(sentences), not trusted.empty
    means = real.groupby(settings_of(real))["adversarial_risk"].mean()
    gaps = (trusted.set_index(settings_of(real))["adversarial_risk"] / means - 1).abs().dropna()
    sentences.append(
        f"At the sound points the final gap from further runs is {gaps.median():.1%} in the median, "
        f"and {gaps.max():.1%} at most."
    )
    return " ".join(sentences), bool(gaps.median() < _MOST_MEDIAN_GAP)


def _section(study: Study, final: pd.DataFrame, plane: Plane, varied: list[str]) -> Section:
    x, y = map(_words, plane)
    first, (left,) = panels()
    plot_heat_map(final, x=plane.x, y=plane.y, problem=study.problem, ax=left)
    regimes = " The words on top name the regimes of the optimum." if left.texts else ""
    heat_map = Picture(first, f"The forecast at each {x} and {y}.{regimes}")

    second, (right,) = panels()
    plot_trade_off(final, x=plane.x, y=plane.y, ax=right)
    trade_off = Picture(second, f"What robustness costs: each {x} at its best {y}.")

    figures = _figures_in(final)
    cells = best_points(final, plane)[[*plane, *figures]].map(_shown)
    header = [x.capitalize(), f"Best {y}", *(_FIGURES[name] for name in figures)]
    title = ", ".join(f"{name} = {_shown(final[name].iloc[0])}" for name in varied) or "At the end"
    return Section(title, [heat_map, trade_off, TextTable(cells.to_numpy().tolist(), header=header)])
