"""Adds trees one round at a time, and keeps the bounds on the rows' worst scores up to date."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from saddlecast._core.checks import Array

from .bins import Boxes
from .growing import Grower, Recipe, Threads
from .inputs import Mask
from .kernels import CURVATURE, GRADIENT, Nodes
from .leaves import worst_leaves
from .objectives import Objective


@dataclass(frozen=True)
class Rows:
    """What boosting knows about some rows."""

    boxes: Boxes
    objective: Objective
    weights: Array

    def take(self, rows: Mask) -> Self:
        return type(self)(self.boxes.take(rows), self.objective.take(rows), self.weights[rows])


class Bounds:
    """Bounds on some rows' worst scores, which follow the trees as they are added."""

    def __init__(self, rows: Rows, start: Array) -> None:
        self._rows = rows
        self.values = np.zeros(rows.objective.upper.shape) + start[:, None]

    def add(self, trees: list[Nodes]) -> None:
        boxes = self._rows.boxes
        for bounds, upper in zip(self.values, self._rows.objective.upper, strict=True):
            for score, tree in enumerate(trees):
                bounds[score] += tree.value.take(worst_leaves(tree, boxes.by_cell, boxes.ends, upper[score]))

    def loss(self) -> float:
        return float(self._rows.weights @ self._rows.objective.losses(self.values))


class Run:
    """Newton boosting on some rows. A round has one tree for each score."""

    def __init__(self, rows: Rows, recipe: Recipe, threads: Threads, rng: np.random.Generator) -> None:
        self.start = rows.objective.start(rows.weights)
        self.rounds: list[list[Nodes]] = []
        self._rows = rows
        self._bounds = Bounds(rows, self.start)
        self._grower = Grower(rows.boxes, recipe, threads, rng)
        self._terms = np.tile(rows.weights, (3, 1))  # The last row stays the weights.

    def advance(self) -> list[Nodes]:
        """Add a round, and return it."""
        trees = []
        for gradient, curvature, wants_high in zip(*self._rows.objective.slopes(self._bounds.values), strict=True):
            np.multiply(self._rows.weights, gradient, out=self._terms[GRADIENT])
            np.multiply(self._rows.weights, curvature, out=self._terms[CURVATURE])
            trees.append(self._grower.grow(self._terms, wants_high))
        self._bounds.add(trees)
        self.rounds.append(trees)
        return trees
