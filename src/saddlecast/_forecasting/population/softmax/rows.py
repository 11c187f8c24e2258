"""Softmax on real rows. Row a's score for class j is taken to be N(aᵀmⱼ, Σ a²vⱼ), independently of the others."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DataTerms
from saddlecast._forecasting.population.population import MEASURES, Measurements, States
from saddlecast._forecasting.population.rows.design import Design, ScaledMatrix
from saddlecast.losses import Softmaxed

from .model import SoftmaxModel, antithetic_normals

_POINTS = 10_000  # Tuned: the fewest draws over all rows. Their error in the risk is a few parts in a thousand.
_SCORES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class SoftmaxOnRows(SoftmaxModel):
    def data_terms(self, means: Array, variances: Array, reaches: Array, *, epochs: bool = False) -> DataTerms:
        design, classes = self.population.base.training, len(means)
        matrix, labels = self._matrix(design), design.labels
        found = self._softmax(*matrix.scores(means, self.attack.centring * variances), labels, reaches)
        p, squares = found.probabilities.mean(axis=0), np.mean(found.probabilities**2, axis=0)
        truth = (labels == np.arange(classes)[:, None]).astype(p.dtype)
        by_row = [p - truth, self.attack.centring * (p - squares), (squares - 2 * p * truth + truth).clip(0)]
        sums = matrix.means(np.concatenate(by_row + [by_row[0] ** 2] * epochs), linear=classes).reshape(
            -1, *means.shape
        )
        flows, squared_flows = (self._by_pair(truth @ one.T / labels.size).astype(float) for one in (p, squares))
        return DataTerms(float(found.losses.mean()), sums[0], sums[1], sums[2], sums[-1], flows, squared_flows, p)

    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        """mean((diag p − ppᵀ) ⊗ uuᵀ), for the rows u in the leading directions."""
        p = terms.sample_curvatures
        directions, projected = self.population.base.training.leading(self.leading_rank)
        weighted = p[:, None] * projected.astype(p.dtype)
        flat = weighted.reshape(-1, p.shape[1])
        return directions, (block_diag(*weighted @ projected.T) - flat @ flat.T) / p.shape[1]

    def measure(self, states: States) -> Measurements:
        base, classes = self.population.base, self.attack.outputs
        measured: Measurements = {}
        reaches = self.attack.reaches(states.offsets, states.covariances)
        for prefix, design in (("", base.training), ("validation.", base.held_out)):
            if design is None:
                continue
            table, size = (
                np.zeros((len(MEASURES), len(reaches))),
                max(_SCORES_AT_ONCE // design.targets.size // classes, 1),
            )
            for first in range(0, len(reaches), size):
                means, variances = (one[first : first + size].reshape(-1, base.size) for one in states[::2])
                scores, stds = self._matrix(design).scores(means, self.attack.centring * variances)
                for i in range(len(means) // classes):
                    own, k = slice(i * classes, (i + 1) * classes), first + i
                    for row, moved in ((0, reaches[k]), (2, 0 * reaches[k])):
                        found = self._softmax(scores[own], stds[own], design.labels, moved)
                        table[row : row + 2, k] = found.losses.mean(dtype=float), found.correct.mean()
            measured |= self._named(table, prefix)
        return measured

    def _matrix(self, design: Design) -> ScaledMatrix:
        return design.single if design.suits_single(self.tolerance) else design.double

    def _softmax(self, scores: Array, stds: Array, labels: np.ndarray, reaches: Array) -> Softmaxed:
        """With a leading axis for the draws. Exact scores need only one."""
        dtype: Any = np.float32 if self.tolerance > 1e-5 else np.float64
        scores = (scores + self._by_class(reaches)[:, labels]).astype(dtype)[None]
        if stds.any():
            draws = 2 * math.ceil(_POINTS / 2 / labels.size)
            scores = scores + stds.astype(dtype) * antithetic_normals(draws, *stds.shape)
        return self.problem.loss._of(scores, labels)
