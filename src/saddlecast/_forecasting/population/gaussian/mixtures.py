"""The drift and the diffusion on a mixture, by Stein's lemma: C is diagonal where the covariances commute."""

from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import Coordinates, DriftDiffusion, State, add_shrinkage, squared_norm
from saddlecast._kernels.jit import borrowed, kernel, method, outlined_method
from saddlecast.losses import Expected, ScoreLaw, Supervision, expect


class Classes(NamedTuple):
    """One row for each class."""

    weights: Array
    labels: Array
    means: Array
    teacher_means: Array  # μᵀX*
    teacher_variances: Array  # X*ᵀKX*


class DiagonalMixture(NamedTuple):
    """Covariances that are diagonal in one basis. Only the diagonal of C matters then."""

    coordinates: Coordinates
    supervision: Supervision  # With the clean share of training.
    ridge: float
    classes: Classes
    spectra: Array
    noises: Array  # The diagonal of (K + μμᵀ)/(d·batch size), for each class.

    @method
    def law(self, i: int, state: State) -> ScoreLaw:
        spectrum = self.spectra[i]
        centre = self.classes.means[i]
        teacher = self.coordinates.teacher
        mean = variance = covariance = 0.0
        for j in range(spectrum.size):
            error = state.offset[j] + (state.anchor - 1) * teacher[j]
            signed = self.coordinates.signs[j] * error
            mean += signed * centre[j]
            variance += signed * spectrum[j] * error
            covariance += signed * spectrum[j] * teacher[j]
        for j in range(state.covariance.size):
            variance += spectrum[j] * state.covariance[j]
        return ScoreLaw(mean, variance, covariance, self.classes.teacher_means[i], self.classes.teacher_variances[i])

    @outlined_method
    def drift_diffusion(self, state: State, radius: float, terms: DriftDiffusion) -> float:
        norm = np.sqrt(squared_norm(self.coordinates, state))
        last = self.spectra.shape[0] - 1
        risk = abs_slope = 0.0
        for i in range(last + 1):
            share = self.classes.weights[i]
            found = expect(self.supervision, self.law(i, state), self.classes.labels[i], radius * norm)
            risk += share * found.risk
            abs_slope += share * found.abs_slope
            terms.squared_slopes[i] = share * found.squared_slope
            # κ is known only with the last class, and joins that class's pass.
            shrinkage = self.ridge + (radius * abs_slope / norm if norm else 0.0)
            self.add_class(i, found, shrinkage if i == last else 0.0, state, terms)
        for j in range(state.covariance.size):
            terms.decay[j] = 2 * terms.curvature[j] * state.covariance[j]
        return risk + 0.5 * self.ridge * norm * norm

    @method
    def add_class(self, i: int, found: Expected, shrinkage: float, state: State, terms: DriftDiffusion) -> None:
        """Add one class's part of G, A and Q, and κ's. The first class overwrites them, which saves a pass."""
        teacher = self.coordinates.teacher
        attacked = self.coordinates.attacked
        share = self.classes.weights[i]
        spectrum = self.spectra[i]
        centre = self.classes.means[i]
        own_noise = self.noises[i]
        for j in range(teacher.size):
            mean = state.offset[j] + state.anchor * teacher[j]
            error = state.offset[j] + (state.anchor - 1) * teacher[j]
            stretched = spectrum[j] * (found.curvature * error + found.joint_curvature * teacher[j])
            gradient = share * (stretched + found.slope * centre[j]) + shrinkage * attacked[j] * mean
            terms.gradient[j] = terms.gradient[j] + gradient if i else gradient
        for j in range(teacher.size):
            curvature = share * found.curvature * spectrum[j] + shrinkage * attacked[j]
            noise = share * found.squared_slope * own_noise[j]
            terms.curvature[j] = terms.curvature[j] + curvature if i else curvature
            terms.noise[j] = terms.noise[j] + noise if i else noise


class FullMixture(NamedTuple):
    """Covariances that do not commute. C is a full matrix, and an evaluation costs one matrix product."""

    coordinates: Coordinates
    supervision: Supervision  # With the clean share of training.
    ridge: float
    classes: Classes
    covariances: Array
    noises: Array  # (K + μμᵀ)/(d·batch size), flattened, for each class.

    @method
    def law(self, i: int, state: State) -> ScoreLaw:
        error = state.offset + (state.anchor - 1) * self.coordinates.teacher
        stretched = self.covariances[i] @ error
        variance = stretched @ error
        if state.covariance.size:
            variance += self.covariances[i].ravel() @ state.covariance
        mean = self.classes.means[i] @ error
        covariance = stretched @ self.coordinates.teacher
        return ScoreLaw(mean, variance, covariance, self.classes.teacher_means[i], self.classes.teacher_variances[i])

    @outlined_method
    def drift_diffusion(self, state: State, radius: float, terms: DriftDiffusion) -> float:
        coordinates = self.coordinates
        d = state.offset.size
        norm = np.sqrt(squared_norm(coordinates, state))
        risk = abs_slope = 0.0
        error = state.offset + (state.anchor - 1) * coordinates.teacher
        terms.gradient[:] = terms.curvature[:] = terms.noise[:] = 0.0
        for i in range(self.covariances.shape[0]):
            share = self.classes.weights[i]
            flat = self.covariances[i].ravel()
            found = expect(self.supervision, self.law(i, state), self.classes.labels[i], radius * norm)
            risk += share * found.risk
            abs_slope += share * found.abs_slope
            terms.squared_slopes[i] = share * found.squared_slope
            stretched = self.covariances[i] @ (found.curvature * error + found.joint_curvature * coordinates.teacher)
            for j in range(d):
                terms.gradient[j] += share * (stretched[j] + found.slope * self.classes.means[i, j])
            for j in range(d * d):
                terms.curvature[j] += share * found.curvature * flat[j]
                terms.noise[j] += share * found.squared_slope * self.noises[i, j]
        add_shrinkage(coordinates, state, self.ridge + (radius * abs_slope / norm if norm else 0.0), terms)
        if state.covariance.size:
            product = terms.curvature.reshape(d, d) @ state.covariance.reshape(d, d)
            for j in range(d):
                for k in range(d):
                    terms.decay[j * d + k] = product[j, k] + product[k, j]
        return risk + 0.5 * self.ridge * norm * norm


Mixture = DiagonalMixture | FullMixture


class Judging(NamedTuple):
    """What `measure` needs beside the states. Arrays have an entry or a row for each state."""

    supervision: Supervision  # With no clean share.
    reaches: Array
    training_reaches: Array  # At which the sharpness is taken.
    extra_variances: Array  # Of the score, with a column for each class.


@kernel
def evaluate(mixture: Mixture, state: State, radius: float, terms: DriftDiffusion) -> float:
    return mixture.drift_diffusion(state, radius, terms)


@kernel
def measure(
    mixture: Mixture, offsets: Array, anchors: Array, covariances: Array, judging: Judging, top_eigenvalues: Array
) -> Array:
    """For each state: risk and accuracy under attack, both without it, and the curvature along `top_eigenvalues`."""
    mixture, judging = borrowed((mixture, judging))
    classes = mixture.classes
    table = np.zeros((5, anchors.size))
    for k in range(anchors.size):
        state = State(offsets[k], anchors[k], covariances[k])
        reach = judging.reaches[k]
        training_reach = judging.training_reaches[k]
        as_measured = training_reach == reach and mixture.supervision.loss.clean_share == 0
        for i in range(classes.weights.size):
            share = classes.weights[i]
            label = classes.labels[i]
            mean, variance, covariance, teacher_mean, teacher_variance = mixture.law(i, state)
            law = ScoreLaw(mean, variance + judging.extra_variances[k, i], covariance, teacher_mean, teacher_variance)
            attacked = expect(judging.supervision, law, label, reach)
            clean = expect(judging.supervision, law, label, 0.0) if reach else attacked
            trained = attacked if as_measured else expect(mixture.supervision, law, label, training_reach)
            table[0, k] += share * attacked.risk
            table[1, k] += share * attacked.accuracy
            table[2, k] += share * clean.risk
            table[3, k] += share * clean.accuracy
            table[4, k] += share * trained.curvature * top_eigenvalues[i]
    return table
