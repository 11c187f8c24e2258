"""Softmax on a Gaussian mixture. Under class c the scores are N(mμ, mKmᵀ + diag(v·(K + μ²))).

Stein's lemma gives the gradient E(p − e_c)·μᵀ + E(diag p − ppᵀ)·mK.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DataTerms
from saddlecast._forecasting.population.gaussian.population import GaussianPopulation
from saddlecast._forecasting.population.population import MEASURES, Measurements, States
from saddlecast.losses import Softmax, Softmaxed

from .model import SoftmaxModel

_DRAWS = 1024  # Tuned, for an error of about one part in a thousand.


@dataclass(frozen=True, eq=False)
class SoftmaxOnMixture(SoftmaxModel):
    base: GaussianPopulation

    def data_terms(self, means: Array, variances: Array, reaches: Array) -> DataTerms:
        base = self.base
        stretched, scores = self._scores(means, variances)
        found = self._blended(functools.partial(self._softmax, scores), reaches)
        identity = np.eye(len(means))
        truth = identity[self._labels]
        shares = base.weights[:, None]

        def by_class(draws: Array) -> Array:
            """With the shape (classes of the mixture, scores, draws)."""
            return draws.reshape(len(means), len(truth), _DRAWS).swapaxes(0, 1)

        def mean_and_square(draws: Array) -> tuple[Array, Array]:
            each = by_class(draws)
            return each.mean(axis=2), np.vecdot(each, each) / _DRAWS

        p, squares = mean_and_square(found.probabilities)
        flows, squared_flows = mean_and_square(found.flows)
        products = sum(share * (by_class(part) @ by_class(part).mT) for share, part in found.parts) / _DRAWS
        hessians = p[:, None] * identity - products
        moments = base.spectra + base.class_means**2
        noise = (shares * (squares - 2 * p * truth + truth)).T @ moments
        return DataTerms(
            risk=self._mean(found.losses),
            gradient=(shares * (p - truth)).T @ base.class_means + np.tensordot(base.weights, hessians @ stretched, 1),
            curvature=self.attack.centring * (shares * np.einsum("cjj->cj", hessians)).T @ moments,
            squares=noise,
            slopes=self._by_pair((shares * truth).T @ flows),
            squared_slopes=self._by_pair((shares * truth).T @ squared_flows),
            sample_curvatures=hessians,
        )

    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        directions, moments = self.base.leading(self.leading_rank)
        hessian = np.einsum("cjl,cab->jalb", terms.sample_curvatures, moments, optimize=True)
        return directions, hessian.reshape(len(directions) * self.criterion.outputs, -1)

    def measure(self, states: States) -> Measurements:
        shape = self.attack.outputs, self.population.columns
        table = np.zeros((len(MEASURES), len(states.offsets)))
        for k, reaches in enumerate(self.attack.reaches(states.offsets, states.covariances)):
            variances = states.covariances[k].reshape(shape) if states.covariances.size else np.zeros(shape)
            scores = self._scores(states.offsets[k].reshape(shape), variances)[1]
            for row, moved in ((0, reaches), (2, 0 * reaches)):
                found = self._softmax(scores, moved)
                table[row : row + 2, k] = self._mean(found.losses), self._mean(found.correct)
        return self._named(table)

    def _scores(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """mK for each class, and draws of the scores with shape (classes of the mixture, scores, draws)."""
        base = self.base
        stretched = base.stretched(means)
        noise = self.attack.centring * (base.spectra + base.class_means**2) @ variances.T
        covariances = stretched @ means.T + noise[:, None] * np.eye(len(means))
        values, vectors = np.linalg.eigh(np.nan_to_num(covariances))
        roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.mT  # Symmetric, so that they vary continuously.
        return stretched, (base.class_means @ means.T)[..., None] + roots @ _sobol_normals(len(means))

    def _softmax(self, scores: Array, reaches: Array) -> Softmaxed:
        attacked = scores + self._by_class(reaches)[self._labels][..., None]
        return Softmax._of(np.hstack(list(attacked)), self._labels.repeat(_DRAWS))

    @property
    def _labels(self) -> NDArray[np.intp]:
        """Each Gaussian's class, from 0."""
        return self.base.labels.astype(np.intp) - 1

    def _mean(self, by_draw: Array) -> float:
        return float(self.population.weights @ by_draw.reshape(-1, _DRAWS).mean(axis=1))


@functools.cache
def _sobol_normals(size: int) -> Array:
    """Antithetic quasi-random draws as columns, whitened so that their first three moments are exact."""
    half = ndtri(qmc.Sobol(size, seed=0).random(_DRAWS // 2)).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half])
