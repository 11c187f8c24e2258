"""Means and covariances of data that arrive in chunks."""

from typing import Any

import numpy as np

from .checks import Array


class RunningMoments:
    """The count, the mean and the scatter Σ(x − mean)(x − mean)ᵀ of numbers, or of rows.

    Chunks are centred and then merged (Chan, Golub and LeVeque's update), so a large mean costs no digits.
    """

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.scatter: Any = 0.0

    def add(self, chunk: Array) -> None:
        """Take in a vector of numbers, or a matrix of rows."""
        if not len(chunk):
            return
        mean, total = chunk.mean(axis=0), self.count + len(chunk)
        centred, shift = chunk - mean, mean - self.mean
        self.scatter += centred.T @ centred + np.multiply.outer(shift * (self.count * len(chunk) / total), shift)
        self.count, self.mean = total, self.mean + shift * (len(chunk) / total)
