"""A population with each coordinate repeated for every class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.population import EXACT, Model, Population
from saddlecast._forecasting.population.rows.population import RowPopulation
from saddlecast._forecasting.problem.problem import Problem

from .mixture import SoftmaxOnMixture
from .rows import SoftmaxOnRows


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftmaxPopulation(Population):
    base: Any  # The population of the samples themselves.

    default_tolerance = 1e-3

    @classmethod
    def over(cls, base: Population, problem: Problem) -> "SoftmaxPopulation":
        classes = len(problem.classes)
        start = np.zeros((classes, base.size))
        if problem.start is not None:
            start[:, : len(problem.start)] = problem.start.T
        return cls(
            base=base,
            dimension=base.dimension,
            teacher=np.zeros(start.size),
            offset=start.ravel(),
            signs=np.ones(start.size),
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
        self, problem: Problem, batch_size: int = 1, goal: Array | None = None, tolerance: float = EXACT
    ) -> Model:
        kind = SoftmaxOnRows if isinstance(self.base, RowPopulation) else SoftmaxOnMixture
        return kind(problem, self, batch_size, goal, tolerance)

    def sampler(self, problem: Problem, epoch: int = 0) -> Any:
        return self.base.sampler(problem, epoch)

    def from_user(self, vector: Array, intercept: Any = 0.0) -> Array:
        intercepts = np.broadcast_to(intercept, vector.shape[1])
        return np.concatenate(list(map(self.base.from_user, vector.T, intercepts)))

    def to_user(self, vector: Array) -> tuple[Array | None, Any]:
        """The weights with a column for each class, and an intercept for each."""
        weights, intercepts = zip(*map(self.base.to_user, vector.reshape(-1, self.columns)), strict=True)
        return np.column_stack(weights), np.array(intercepts)
