"""Softmax on real rows. Row a's score for class j is taken to be N(aᵀmⱼ, Σ a²vⱼ), independently of the others."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DataTerms
from saddlecast._forecasting.population.population import MEASURES, Measurements, States
from saddlecast._forecasting.population.rows.design import Design, ScaledMatrix
from saddlecast._forecasting.population.rows.population import RowPopulation
from saddlecast.losses import Softmax, Softmaxed

from .model import SoftmaxModel, antithetic_normals

_POINTS = 10_000  # Tuned: the fewest draws over all rows. Their error in the risk is a few parts in a thousand.
_SCORES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class SoftmaxOnRows(SoftmaxModel):
    base: RowPopulation

    def data_terms(self, means: Array, variances: Array, reaches: Array) -> DataTerms:
        classes = len(means)
        matrix = self._matrix(self.base.training)
        labels = self.base.training.labels
        scores, stds = matrix.scores(means, self.attack.centring * variances)
        found = self._blended(functools.partial(self._softmax, scores, stds, labels), reaches)
        p = found.probabilities.mean(axis=0)
        truth = (labels == np.arange(classes)[:, None]).astype(p.dtype)
        curvatures = p - sum(share * np.mean(part**2, axis=0) for share, part in found.parts)
        squared_slopes = (np.mean(found.probabilities**2, axis=0) - 2 * p * truth + truth).clip(0)
        by_row = [p - truth, self.attack.centring * curvatures, squared_slopes]
        sums = matrix.means(np.concatenate(by_row), linear=classes).reshape(-1, *means.shape)

        def by_pair(draws: Array) -> Array:
            return self._by_pair(truth @ draws.mean(axis=0).T / labels.size).astype(float)

        return DataTerms(
            risk=float(found.losses.mean()),
            gradient=sums[0],
            curvature=sums[1],
            squares=sums[2],
            slopes=by_pair(found.flows),
            squared_slopes=by_pair(found.flows**2),
            sample_curvatures=p,
        )

    def measure(self, states: States) -> Measurements:
        reaches = self.attack.reaches(states.offsets, states.covariances)
        measured: Measurements = {}
        for prefix, design in (("", self.base.training), ("validation.", self.base.held_out)):
            if design is None:
                continue
            table = np.zeros((len(MEASURES), len(reaches)))
            at_once = max(_SCORES_AT_ONCE // design.targets.size // self.criterion.outputs, 1)
            for first in range(0, len(reaches), at_once):
                some = slice(first, first + at_once)
                table[:4, some] = self._measure(design, states.offsets[some], states.covariances[some], reaches[some])
            measured |= self._named(table, prefix)
        return measured

    def _measure(self, design: Design, means: Array, variances: Array, reaches: Array) -> Array:
        """The risk and the accuracy of some states under attack and then without it, as rows."""
        classes = self.criterion.outputs
        variances = self.attack.centring * variances.reshape(-1, self.base.size)
        scores, stds = self._matrix(design).scores(means.reshape(-1, self.base.size), variances)
        table = np.empty((4, len(means)))
        for k in range(len(means)):
            own = slice(k * classes, (k + 1) * classes)
            for row, moved in ((0, reaches[k]), (2, 0 * reaches[k])):
                found = self._softmax(scores[own], stds[own], design.labels, moved)
                table[row : row + 2, k] = found.losses.mean(dtype=float), found.correct.mean()
        return table

    def _matrix(self, design: Design) -> ScaledMatrix:
        return design.single if design.suits_single(self.tolerance) else design.double

    def _softmax(self, scores: Array, stds: Array, labels: np.ndarray, reaches: Array) -> Softmaxed:
        """With a leading axis for the draws. Exact scores need only one."""
        dtype = "float32" if self.tolerance > 1e-5 else "float64"
        scores = (scores + self._by_class(reaches)[:, labels]).astype(dtype)[None]
        if stds.any():
            draws = 2 * math.ceil(_POINTS / 2 / labels.size)
            scores = scores + stds.astype(dtype) * antithetic_normals(draws, *stds.shape)
        return Softmax._of(scores, labels)
