"""Softmax on a Gaussian mixture. Under class c the scores are N(mμ, mKmᵀ + diag(v·(K + μ²))).

Stein's lemma gives the gradient E(p − e_c)·μᵀ + E(diag p − ppᵀ)·mK.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DataTerms
from saddlecast._forecasting.population.population import MEASURES, Measurements, States
from saddlecast.losses import Softmaxed

from .model import SoftmaxModel

_DRAWS = 1024  # Tuned, for an error of about one part in a thousand.


@dataclass(frozen=True, eq=False)
class SoftmaxOnMixture(SoftmaxModel):
    def data_terms(self, means: Array, variances: Array, reaches: Array, *, epochs: bool = False) -> DataTerms:
        base, centring = self.population.base, self.attack.centring
        stretched, scores = self._scores(means, variances)
        found, truth = self._softmax(scores, reaches), np.eye(len(means))[base.labels.astype(int) - 1]
        each = found.probabilities.reshape(len(means), len(truth), -1).swapaxes(0, 1)
        p, products = each.mean(axis=2), each @ each.mT / each.shape[2]
        squares, hessians = np.einsum("cjj->cj", products), p[:, None] * np.eye(len(means)) - products
        moments, shares = base.spectra + base.class_means**2, base.weights[:, None]
        gradient = (shares * (p - truth)).T @ base.class_means + np.tensordot(base.weights, hessians @ stretched, 1)
        curvature, noise = (
            (shares * one).T @ moments for one in (centring * (p - squares), squares - 2 * p * truth + truth)
        )
        flows, squared_flows = (self._by_pair((shares * truth).T @ one) for one in (p, squares))
        return DataTerms(self._mean(found.losses), gradient, curvature, noise, noise, flows, squared_flows, hessians)

    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        directions, moments = self.population.base.leading(self.leading_rank)
        return directions, np.einsum("cjl,cab->jalb", terms.sample_curvatures, moments, optimize=True).reshape(
            len(directions) * self.attack.outputs, -1
        )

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
        base = self.population.base
        stretched = base.stretched(means)
        noise = self.attack.centring * (base.spectra + base.class_means**2) @ variances.T
        covariances = stretched @ means.T + noise[:, None] * np.eye(len(means))
        values, vectors = np.linalg.eigh(np.nan_to_num(covariances))
        roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.mT  # Symmetric, so that they vary continuously.
        return stretched, (base.class_means @ means.T)[..., None] + roots @ _sobol_normals(len(means))

    def _softmax(self, scores: Array, reaches: Array) -> Softmaxed:
        labels = self.population.base.labels.astype(int) - 1
        attacked = scores + self._by_class(reaches)[labels][..., None]
        return self.problem.loss._of(np.hstack(list(attacked)), labels.repeat(scores.shape[2]))

    def _mean(self, by_draw: Array) -> float:
        return float(self.population.weights @ by_draw.reshape(-1, _DRAWS).mean(axis=1))


@functools.cache
def _sobol_normals(size: int) -> Array:
    """Antithetic quasi-random draws as columns, whitened so that their first three moments are exact."""
    half = ndtri(qmc.Sobol(size, seed=0).random(_DRAWS // 2)).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half])
