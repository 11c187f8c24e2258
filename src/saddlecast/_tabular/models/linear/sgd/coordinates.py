"""The coordinates in which SGD steps, and the way back from them."""

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import Matrix, dense, extremes
from saddlecast._tabular.models.linear.training import TrainingSet


class ColumnScaling:
    """Rows as the kernel takes them: the attacked columns, the exempt ones, and a column of ones for an intercept.

    The columns and a regressor's target may be shifted and scaled on the way, but only in ways that leave the problem
    as it was. So the attacked columns share one unit, in which the radius is measured too.
    """

    def __init__(self, training: TrainingSet, radius: float, *, standardise: bool) -> None:
        self.columns = np.argsort(~training.attacked, kind="stable")
        self.attacked = int(training.attacked.sum())
        self.intercept = training.intercept
        self.width = len(self.columns) + self.intercept
        self.centres = np.zeros(len(self.columns))
        self.units = np.ones(len(self.columns))
        self.target_centre = 0.0
        self.target_unit = 1.0
        if standardise:
            self._standardise(training, radius)
        self.radius = radius / self.units[0] if self.attacked else 0.0

    def _standardise(self, training: TrainingSet, radius: float) -> None:
        attacked = training.attacked
        lowest, highest = extremes(training.table)
        means = training.table.T @ training.shares
        centres = np.clip(means, lowest, highest) * training.intercept
        squares = training.variances + (0 if training.intercept else means**2)
        # A rare category is not stretched to unit variance, which would make its few rows very long. The 4 is tuned.
        units = np.maximum(np.sqrt(squares), np.maximum(highest - centres, centres - lowest) / 4)
        if attacked.any():  # The attack adds to a row's length, and may dwarf it.
            share = radius * training.norm.euclidean_radius(self.attacked) / np.sqrt(self.attacked)
            units[attacked] = np.hypot(np.sqrt(squares[attacked].mean()), share)
        units[units == 0] = 1.0
        self.centres = centres[self.columns]
        self.units = units[self.columns]
        self.target_centre = training.target_offset
        self.target_unit = float(np.abs(training.targets[0] - self.target_centre).max()) or 1.0  # 1 for labels.

    def features(self, table: Matrix) -> Array:
        rows = dense(table)
        features = np.ones((len(rows), self.width))
        cells = features[:, : len(self.columns)]
        in_order = self.columns[: self.attacked].max(initial=-1) < self.attacked
        np.subtract(rows if in_order else rows[:, self.columns], self.centres, out=cells)
        cells /= self.units
        return features

    def targets(self, targets: Array) -> Array:
        return (targets - self.target_centre) / self.target_unit

    def model(self, iterates: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts that the iterates, one a row, stand for."""
        ordered = self.target_unit * iterates[:, : len(self.columns)] / self.units
        coefficients = np.empty_like(ordered)
        coefficients[:, self.columns] = ordered
        if not self.intercept:
            return coefficients, np.zeros(len(iterates))
        return coefficients, self.target_centre + self.target_unit * iterates[:, -1] - ordered @ self.centres
