"""A population with each coordinate repeated for every class."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.gaussian.population import GaussianPopulation
from saddlecast._forecasting.population.population import EXACT, Model, Population
from saddlecast._forecasting.population.rows.population import RowPopulation
from saddlecast._forecasting.problem.criterion import Criterion
from saddlecast._solvers.sgd.rows import Sampler

from .mixture import SoftmaxOnMixture
from .rows import SoftmaxOnRows


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftmaxPopulation(Population):
    base: RowPopulation | GaussianPopulation  # That of the samples themselves.

    default_tolerance = 1e-3

    @classmethod
    def over(
        cls, base: RowPopulation | GaussianPopulation, classes: int, start: Array | None, intercepts: float | Array
    ) -> "SoftmaxPopulation":
        """A start has a column for each class, and needs a base in the user's own coordinates."""
        offset = np.zeros((classes, base.size))
        if start is not None:
            offset[:, : len(start)] = start.T
        if base.intercept:
            offset[:, -1] = intercepts
        return cls(
            base=base,
            dimension=base.dimension,
            teacher=np.zeros(offset.size),
            offset=offset.ravel(),
            signs=np.ones(offset.size),
            shares=np.tile(base.shares, classes),
            weights=base.weights,
            class_means=np.tile(base.class_means, classes),
            intercept=base.intercept,
            basis=base.basis,
        )

    @property
    def columns(self) -> int:
        return self.base.size

    @cached_property
    def spectra(self) -> Array:  # type: ignore[override]
        return np.tile(self.base.spectra, self.size // self.columns)

    def model(
        self, criterion: Criterion, batch_size: int = 1, goal: Array | None = None, tolerance: float = EXACT
    ) -> Model:
        if isinstance(self.base, RowPopulation):
            return SoftmaxOnRows(criterion, self, batch_size, goal, tolerance, self.base)
        return SoftmaxOnMixture(criterion, self, batch_size, goal, tolerance, self.base)

    def part(self, index: int, parts: int) -> Self:
        return replace(self, base=self.base.part(index, parts))

    def sampler(self, criterion: Criterion, epoch: int = 0) -> Sampler:
        return self.base.sampler(criterion, epoch)

    def from_user(self, vector: Array, intercept: float | Array = 0.0) -> Array:
        intercepts = np.broadcast_to(intercept, vector.shape[1])
        return np.concatenate(list(map(self.base.from_user, vector.T, intercepts)))

    def each_to_user(self, vectors: Array) -> tuple[Array, Array]:
        return self.base.each_to_user(vectors.reshape(*vectors.shape[:-1], -1, self.columns))
