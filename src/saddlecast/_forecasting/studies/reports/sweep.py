"""The report, the curves and the summary of a sweep."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from saddlecast._forecasting.studies.study import Study
from saddlecast._forecasting.studies.sweep.grid import settings_of
from saddlecast._forecasting.studies.sweep.pictures import (
    best_points,
    final_rows,
    plot_heat_map,
    plot_trade_off,
    slicing,
)
from saddlecast._io.page import Page, Picture, Section, TextTable
from saddlecast._io.style import panels

from .forecast import write_study

_MOST_SLICES = 8
_BEST = {"radius": "Radius", "learning_rate": "Best rate", "adversarial_risk": "Adversarial risk", "risk": "Clean risk"}


def write_sweep(folder: Path, study: Study, table: pd.DataFrame, warnings: Sequence[str]) -> str:
    """Write the three files, and return the findings as text."""
    final, best = final_rows(table), []
    sections: list[Section] = []
    varied = [name for name in slicing(final) if final[name].nunique() > 1]
    for _, rows in final.groupby(slicing(final)):
        best.append(best_points(rows))
        title = ", ".join(f"{name} = {_shown(rows[name].iloc[0])}" for name in varied) or "At the end"
        sections += [_section(title, study, rows, best[-1])] if len(sections) < _MOST_SLICES else []
    settings = study.facts | {"Loss": study.problem.loss.name, "Horizon": f"t = {final['time'].max():.4g}"}
    left_out = [f"Only the first {_MOST_SLICES} slices are drawn. curves.csv has all."] * (len(best) > _MOST_SLICES)
    sections.append(Section("Settings", [TextTable(list(settings.items())), *study.notes, *left_out]))
    page = Page(f"Sweep of {study.title}", *_verdict(final, final_rows(table, "simulation")), warnings, sections)
    records = pd.concat(best)[[*settings_of(final), "adversarial_risk", "risk", "objective"]].to_dict("records")
    return write_study(folder, study, page, settings, table, "sweep-summary", {"points": len(final), "best": records})


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _verdict(final: pd.DataFrame, real: pd.DataFrame) -> tuple[str, bool]:
    failed = ~final["status"].isin(["ok", "converged"])
    trusted = final[final["warning"] == ""]
    doubted = len(final) - len(trusted) - failed.sum()
    verdict = f"Of {len(final):,} points, {len(trusted):,} are sound, "
    verdict += f"{failed.sum():,} diverge or stall, and {doubted:,} are in doubt."
    if real.empty or trusted.empty:
        return verdict + " No real runs were made to check them." * real.empty, not trusted.empty
    means = real.groupby(settings_of(real))["adversarial_risk"].mean()
    gaps = (trusted.set_index(settings_of(real))["adversarial_risk"] / means - 1).abs().dropna()
    checked = f"the final gap from real runs is {gaps.median():.1%} in the median, and {gaps.max():.1%} at most"
    return f"{verdict} At the sound points {checked}.", bool(gaps.median() < 0.05)


def _section(title: str, study: Study, final: pd.DataFrame, best: pd.DataFrame) -> Section:
    (first, (left,)), (second, (right,)) = panels(), panels()
    plot_heat_map(final, problem=study.problem, ax=left)
    plot_trade_off(final, ax=right)
    regimes = " The words on top name the regimes of the optimum." if left.texts else ""
    cells = best[list(_BEST)].map(_shown)
    heat_map = Picture(first, f"The forecast at each radius and rate.{regimes}")
    trade_off = Picture(second, "What robustness costs: each radius at its best rate.")
    return Section(title, [heat_map, trade_off, TextTable(cells.to_numpy().tolist(), header=list(_BEST.values()))])
