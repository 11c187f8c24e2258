"""A table's rows, in their own columns or in the eigenbasis of their second moments."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._forecasting.population.population import EXACT, Population
from saddlecast._forecasting.population.sampling import RandomRows
from saddlecast._forecasting.problem.criterion import Criterion
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.targets import numeric_targets

from .basis import eigenbasis
from .design import Design
from .model import RowModel

_FEWEST_SPLIT = 2000  # Held-out rows that are fewer than this are always measured whole.


@dataclass(frozen=True, kw_only=True, eq=False)
class RowPopulation(Population):
    """An eigenbasis keeps only the directions that the rows and the start span. There is no teacher to anchor on."""

    training: Design
    held_out: Design | None
    eigenvalues: Array | None  # Of the second moments, where the basis is theirs.

    default_tolerance = 1e-3  # The Gaussian closure itself is no closer to real runs than this.

    @cached_property
    def spectra(self) -> Array:  # type: ignore[override]
        source = self.training.source
        moments = np.einsum("kj,kj->j", source, source) / len(source) if self.eigenvalues is None else self.eigenvalues
        return np.append(moments, [1.0] * self.intercept)[None]

    def model(
        self, criterion: Criterion, batch_size: int = 1, goal: Array | None = None, tolerance: float = EXACT
    ) -> RowModel:
        return RowModel(criterion, self, batch_size, goal, tolerance, self.training, self.held_out)

    def part(self, index: int, parts: int) -> Self:
        held_out = self.held_out
        if held_out is not None and held_out.targets.size >= max(_FEWEST_SPLIT, parts):
            held_out = held_out.part(index, parts)
        return replace(self, training=self.training.part(index, parts), held_out=held_out)

    def sampler(self, criterion: Criterion, epoch: int = 0) -> RandomRows:
        features = self.training.rounded if criterion.outputs > 1 else self.training.double.entries
        order = np.arange(len(features) if epoch else 0)
        return RandomRows(features, self.training.targets, epoch, np.append(order, 0))


def row_population(
    problem: Problem, samples: Samples, start: Array | None, start_intercept: float, *, rotate: bool
) -> RowPopulation:
    rows, d = samples.features.shape
    need = 8 * (3 * rows + 4 * d) * min(rows, d) if rotate else 8 * rows * d
    require_memory(f"Working on {rows:,} rows of {d:,} columns", need, "Use fewer rows, or fit_gaussian(problem).")
    start = np.zeros(d) if start is None else start
    basis, eigenvalues = eigenbasis(samples.features, start) if rotate else (None, None)
    offset = start.copy() if basis is None else start @ basis
    if problem.fit_intercept:
        offset = np.append(offset, start_intercept)

    def design(some: Samples) -> Design:
        return Design(some.features, basis, problem.fit_intercept, numeric_targets(problem, some))

    return RowPopulation(
        dimension=d,
        teacher=np.zeros(offset.size),
        offset=offset,
        signs=np.ones(offset.size),
        shares=np.full(offset.size, 1 / d),
        weights=np.ones(1),
        class_means=np.zeros((1, offset.size)),
        intercept=problem.fit_intercept,
        basis=basis,
        eigenvalues=eigenvalues,
        training=design(samples),
        held_out=None if problem.validation is None else design(problem.validation),
    )
