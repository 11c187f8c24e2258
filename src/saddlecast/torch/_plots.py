"""Pictures of a network's training, of its accuracy under attack, and of attacked images."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._io.style import GREY, ORANGE, literal


def draw_losses(ax: Axes, losses: Array, label: str) -> Axes:
    """One run's loss, averaged over at most 100 windows of equal length so that several runs can share the axes."""
    windows = np.array_split(np.arange(len(losses)), min(100, len(losses))) if len(losses) else []
    steps, means = [1 + rows.mean() for rows in windows], [losses[rows].mean() for rows in windows]
    ax.plot(steps, means, label=literal(label), marker="o" if len(steps) == 1 else None)
    ax.set(xlabel="Iteration", ylabel="Loss on each image's worst attack")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    lines = ax.get_lines()  # Passed by hand, or a name with a leading underscore would be left out.
    ax.legend(lines, [str(line.get_label()) for line in lines], frameon=False)
    return ax


def draw_accuracies(ax: Axes, xs: Sequence[float], curves: Mapping[str, Sequence[float]], xlabel: str) -> Axes:
    """Accuracies against the radius, or against the iteration."""
    for (name, values), marker in zip(curves.items(), "os^Dv", strict=False):
        ax.plot(xs, values, marker=marker, markersize=4, label=name, clip_on=False)
    ax.set(xlabel=xlabel, ylabel="Accuracy", ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def attacked_images(pairs: NDArray[np.floating], answers: Sequence[Sequence[object]]) -> Figure:
    """Clean images above their attacked copies, each under the network's answer, and then the change.

    `pairs` has shape (2, images, channels, height, width), in [0, 1]. Unless it has three channels, the first is shown.
    """
    change = pairs[1] - pairs[0]
    change = 0.5 + 0.5 * change / np.abs(change).max(axis=(1, 2, 3), keepdims=True).clip(1e-30)
    figure = Figure(figsize=(0.95 * max(len(change), 6) + 0.3, 3.5), layout="constrained")
    grid = figure.subplots(3, len(change), squeeze=False)
    for row, name, images in zip(grid, ("Clean", "Attacked", "Change"), (*pairs, change), strict=True):
        for ax, image in zip(row, images, strict=True):
            ax.imshow(image.transpose(1, 2, 0) if len(image) == 3 else image[0], cmap="gray", vmin=0, vmax=1)
            ax.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
    for row, classes, colour in zip(grid, answers, (GREY, ORANGE), strict=False):
        for ax, text in zip(row, map(str, classes), strict=True):
            ax.set_title(literal(text if len(text) <= 12 else f"{text[:11]}…"), color=colour, size=10)
    return figure
