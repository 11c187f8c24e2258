"""Held-out rows by brute force: exact fits to parts of the rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array, Indices

from .task import Contrasts, Task

FOLDS = 10
_FEWEST_SUBSAMPLES = 8


class Subsampled(NamedTuple):
    """The mean of each figure of a `Scorecard`, over fits to subsamples."""

    by_row: Array
    """On each row, over the fits that left it out."""
    scatter: Array
    """The standard error that comes from having so few fits."""
    training: Array


def folded(task: Task, seed: int) -> Contrasts | None:
    """Each row's contrasts under the fit without its fold, or None if some fold leaves no minimiser."""
    contrasts = np.empty((3, task.size, task.loss.contrasts.shape[1]))
    for held_out in np.array_split(stratified_order(task.loss.targets, seed), min(FOLDS, task.size)):
        coefficients = task.refit(np.setdiff1d(np.arange(task.size), held_out), task.ridge)
        if coefficients is None:
            return None
        contrasts[:, held_out] = task.contrasts_of_fit(held_out, coefficients)
    return Contrasts(*contrasts)


def subsampled(task: Task, size: int, seed: int) -> Subsampled | None:
    """Fits to `size` rows, measured on the others, or None if one of them has no minimiser."""
    figures = []
    unseen = []
    for rows in _windows(stratified_order(task.loss.targets, seed), size):
        coefficients = task.refit(rows, task.ridge)
        if coefficients is None:
            return None
        figures.append(task.figures(Contrasts(*task.contrasts_of_fit(np.arange(task.size), coefficients))))
        unseen.append(~np.isin(np.arange(task.size), rows))
    table = np.array(figures)
    held_out = np.array(unseen)[:, None]
    by_row = table.mean(axis=0, where=held_out)
    scatter = (table - by_row).mean(axis=2, where=held_out).std(axis=0, ddof=1) / np.sqrt(len(table))
    return Subsampled(by_row, scatter, table.mean(axis=(0, 2), where=~held_out))


def _windows(order: Indices, size: int) -> Iterator[Indices]:
    """Runs of rows around a circle, so many that every row is outside one of them."""
    count = max(_FEWEST_SUBSAMPLES, math.ceil(len(order) / (len(order) - size)))
    return (np.roll(order, k * len(order) // count)[:size] for k in range(count))


def stratified_order(targets: Array | Indices, seed: int) -> Indices:
    """A random order in which any run of rows has about its share of each target."""
    generator = np.random.default_rng(seed)
    _, strata, counts = np.unique(targets, return_inverse=True, return_counts=True)
    by_stratum = np.lexsort((generator.random(len(targets)), strata))
    ranks = np.empty(len(targets))
    ranks[by_stratum] = np.arange(len(targets)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.argsort((ranks + generator.random(len(targets))) / counts[strata])
