"""The drift and the diffusion on a mixture, by Stein's lemma: C is diagonal where the covariances commute."""

from typing import Any, NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import Coordinates, DriftDiffusion, State, add_shrinkage, squared_norm
from saddlecast._kernels.jit import borrowed, kernel, method
from saddlecast.losses import ScoreLaw, Supervision, expect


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
    supervision: Supervision
    radius: float
    ridge: float
    classes: Classes
    spectra: Array
    noises: Array  # The diagonal of (K + μμᵀ)/(d·batch size), for each class.

    @method
    def law(self, i: int, state: State) -> ScoreLaw:
        spectrum, centre, teacher = self.spectra[i], self.classes.means[i], self.coordinates.teacher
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

    @method
    def drift_diffusion(self, state: State, terms: DriftDiffusion) -> float:
        coordinates, teacher = self.coordinates, self.coordinates.teacher
        norm, risk, abs_slope = np.sqrt(squared_norm(coordinates, state)), 0.0, 0.0
        gradient, curvature, noise = terms.gradient, terms.curvature, terms.noise
        for j in range(teacher.size):
            gradient[j] = curvature[j] = noise[j] = 0.0
        for i in range(self.spectra.shape[0]):
            share, spectrum, centre = self.classes.weights[i], self.spectra[i], self.classes.means[i]
            found = expect(self.supervision, self.law(i, state), self.classes.labels[i], self.radius * norm)
            risk, abs_slope = risk + share * found.risk, abs_slope + share * found.abs_slope
            alpha, joint, slope = share * found.curvature, share * found.joint_curvature, share * found.slope
            terms.squared_slopes[i] = squared_slope = share * found.squared_slope
            own_noise = self.noises[i]
            for j in range(teacher.size):
                error = state.offset[j] + (state.anchor - 1) * teacher[j]
                gradient[j] += spectrum[j] * (alpha * error + joint * teacher[j]) + slope * centre[j]
            for j in range(teacher.size):
                curvature[j] += alpha * spectrum[j]
                noise[j] += squared_slope * own_noise[j]
        add_shrinkage(coordinates, state, self.ridge + (self.radius * abs_slope / norm if norm else 0.0), terms)
        for j in range(state.covariance.size):
            terms.decay[j] = 2 * curvature[j] * state.covariance[j]
        return risk + 0.5 * self.ridge * norm * norm


class FullMixture(NamedTuple):
    """Covariances that do not commute. C is a full matrix, and an evaluation costs one matrix product."""

    coordinates: Coordinates
    supervision: Supervision
    radius: float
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
        mean, covariance = self.classes.means[i] @ error, stretched @ self.coordinates.teacher
        return ScoreLaw(mean, variance, covariance, self.classes.teacher_means[i], self.classes.teacher_variances[i])

    @method
    def drift_diffusion(self, state: State, terms: DriftDiffusion) -> float:
        coordinates, d = self.coordinates, state.offset.size
        norm, risk, abs_slope = np.sqrt(squared_norm(coordinates, state)), 0.0, 0.0
        error = state.offset + (state.anchor - 1) * coordinates.teacher
        terms.gradient[:] = terms.curvature[:] = terms.noise[:] = 0.0
        for i in range(self.covariances.shape[0]):
            share, flat = self.classes.weights[i], self.covariances[i].ravel()
            found = expect(self.supervision, self.law(i, state), self.classes.labels[i], self.radius * norm)
            risk, abs_slope = risk + share * found.risk, abs_slope + share * found.abs_slope
            terms.squared_slopes[i] = share * found.squared_slope
            stretched = self.covariances[i] @ (found.curvature * error + found.joint_curvature * coordinates.teacher)
            for j in range(d):
                terms.gradient[j] += share * (stretched[j] + found.slope * self.classes.means[i, j])
            for j in range(d * d):
                terms.curvature[j] += share * found.curvature * flat[j]
                terms.noise[j] += share * found.squared_slope * self.noises[i, j]
        add_shrinkage(coordinates, state, self.ridge + (self.radius * abs_slope / norm if norm else 0.0), terms)
        if state.covariance.size:
            product = terms.curvature.reshape(d, d) @ state.covariance.reshape(d, d)
            for j in range(d):
                for k in range(d):
                    terms.decay[j * d + k] = product[j, k] + product[k, j]
        return risk + 0.5 * self.ridge * norm * norm


@kernel
def evaluate(mixture: Any, state: State, terms: DriftDiffusion) -> float:
    return mixture.drift_diffusion(state, terms)


@kernel
def measure(
    mixture: Any,
    offsets: Array,
    anchors: Array,
    covariances: Array,
    reaches: Array,
    extra: Array,
    top_eigenvalues: Array,
) -> Array:
    """For each state: risk and accuracy under attack, both without it, and the curvature along `top_eigenvalues`.

    `extra` adds to the variance of the score, by state and class.
    """
    mixture = borrowed(mixture)
    classes = mixture.classes
    table = np.zeros((5, anchors.size))
    for k in range(anchors.size):
        state, reach = State(offsets[k], anchors[k], covariances[k]), reaches[k]
        for i in range(classes.weights.size):
            share, law = classes.weights[i], mixture.law(i, state)
            law = ScoreLaw(law[0], law[1] + extra[k, i], law[2], law[3], law[4])
            attacked = expect(mixture.supervision, law, classes.labels[i], reach)
            clean = expect(mixture.supervision, law, classes.labels[i], 0.0) if reach else attacked
            table[0, k] += share * attacked.risk
            table[1, k] += share * attacked.accuracy
            table[2, k] += share * clean.risk
            table[3, k] += share * clean.accuracy
            table[4, k] += share * attacked.curvature * top_eigenvalues[i]
    return table
