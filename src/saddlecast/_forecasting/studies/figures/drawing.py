"""Panels of lines, drawn as a figure and written out as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from saddlecast._core.checks import Array
from saddlecast._io.spreadsheet import write_csv
from saddlecast._io.storage import replacing
from saddlecast._io.style import GREY, panels

# How each kind of line is drawn. Its colour tells the setting.
_STYLES: dict[str, dict[str, Any]] = {
    "forecast": {"linewidth": 1.7},
    "ridge twin's forecast": {"linewidth": 1.7, "linestyle": (0, (3, 2.5))},
    "SGD": {"linewidth": 4.5, "alpha": 0.35},
    "ridge twin's SGD": {"linewidth": 4.5, "alpha": 0.35},
    "Polyak": {"linewidth": 2.4},
    "line search": {"linewidth": 2.0, "linestyle": (0, (3, 2.5))},
    "fixed point": {"linewidth": 1.1, "linestyle": ":"},
    "optimum": {"linewidth": 1.1, "linestyle": ":"},
}


@dataclass(frozen=True)
class Line:
    """Values of shape (runs, times) are drawn as their range."""

    setting: str
    kind: str
    colour: str
    time: Array
    values: Array


@dataclass(frozen=True)
class Panel:
    title: str
    quantity: str
    lines: list[Line] = field(default_factory=list)


def write_figure(content: Sequence[Panel], stem: Path, formats: Sequence[str]) -> None:
    figure, axes = panels(len(content), width=5.4 if len(content) < 3 else 4.3, height=4.0)
    for ax, panel in zip(axes, content, strict=True):
        named: dict[str, Artist] = {}
        for line in panel.lines:
            if line.values.ndim == 2:
                edges = line.values.min(axis=0), line.values.max(axis=0)
                named[line.setting] = ax.fill_between(line.time, *edges, color=line.colour, alpha=0.75, linewidth=0)
            else:
                ax.plot(line.time, line.values, color=line.colour, **_STYLES[line.kind])
                named |= {line.setting: Line2D([], [], color=line.colour, linewidth=2)} if line.setting else {}
        kinds = {line.kind: GREY if line.setting else line.colour for line in panel.lines if line.values.ndim == 1}
        named |= {kind: Line2D([], [], color=kinds[kind], **_STYLES[kind]) for kind in kinds if len(kinds) > 1}
        ax.set(title=panel.title, xlabel="SGD iterations / d", ylabel=panel.quantity, xscale="log", yscale="log")
        ax.margins(x=0)
        if (span := ax.get_ylim()[1] / ax.get_ylim()[0]) < 100:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span > 8 else range(1, 10)))
            ax.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        ax.legend(named.values(), named.keys(), fontsize="small", framealpha=0.85, edgecolor="none")
    for suffix in formats:
        with replacing(stem.with_suffix(f".{suffix}")) as scratch:
            figure.savefig(scratch, format=suffix, dpi=200)
    write_csv(pd.concat([_numbers(panel, line) for panel in content for line in panel.lines]), stem.with_suffix(".csv"))


def _numbers(panel: Panel, line: Line) -> pd.DataFrame:
    columns = {"panel": panel.title, "quantity": panel.quantity, "setting": line.setting, "kind": line.kind}
    frame = pd.DataFrame(columns | {"time": line.time, "value": np.atleast_2d(line.values).mean(0)})
    return frame if line.values.ndim == 1 else frame.assign(min=line.values.min(0), max=line.values.max(0))
