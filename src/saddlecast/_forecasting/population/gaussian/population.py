"""Gaussian mixtures in a common eigenbasis, or in the pooled one where the covariances do not commute."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._forecasting.population.drift import DataTerms, DriftDiffusion, State
from saddlecast._forecasting.population.population import (
    EXACT,
    Measurements,
    Model,
    Population,
    States,
    leading_directions,
)
from saddlecast._forecasting.problem.data import gaussians_in
from saddlecast._forecasting.problem.problem import Problem, criterion_of, teacher_intercept_of
from saddlecast._forecasting.problem.targets import gaussian_targets
from saddlecast._kernels.jit import aligned
from saddlecast.losses import ScoreLaw, expect

from .compression import LEVELS, Compression, proportional
from .mixtures import Classes, DiagonalMixture, FullMixture, evaluate, measure
from .samplers import DiagonalSampler, FullSampler, Targets, triangular_roots

_FEWEST_COMPRESSED = 1500  # Tuned: under this many coordinates, compression saves no time.


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianPopulation(Population):
    """A coordinate may stand for many of the problem's own. Its entry of C is then their total variance."""

    labels: Array
    covariances: Array  # (classes, size), or (classes, size, size)
    _leading: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False)

    default_tolerance = 1e-9

    @property
    def diagonal(self) -> bool:
        return self.covariances.ndim == 2

    @cached_property
    def spectra(self) -> Array:
        """Each covariance's diagonal."""
        return self.covariances if self.diagonal else np.einsum("kii->ki", self.covariances)

    @cached_property
    def compressible(self) -> bool:
        return self.diagonal and self.dimension < math.inf and proportional(self.covariances)

    def model(
        self, problem: Problem, batch_size: int = 1, goal: Array | None = None, tolerance: float = EXACT
    ) -> "MixtureModel":
        return MixtureModel(problem, self, batch_size, goal, tolerance)

    def sampler(self, problem: Problem, epoch: int = 0) -> DiagonalSampler | FullSampler:
        link = criterion_of(problem).link.address if criterion_of(problem).link else 0
        targets = Targets(np.cumsum(self.weights), self.labels, aligned(self.teacher), problem.noise_std, link)
        if not self.diagonal:
            return FullSampler(targets, self._roots, self.class_means)
        if not 1e-60 < (largest := self.second_moments.max()) < 1e60:
            raise ValueError(
                f"Samples with a variance of {largest:g} do not fit in single precision. Scale the problem."
            )
        stds, means = (aligned(one.astype(np.float32)) for one in (np.sqrt(self.covariances), self.class_means))
        return DiagonalSampler(targets, stds, means)

    def resolutions(self, goal: Array | None = None, levels: Sequence[int] = ()) -> Iterator[tuple[Self, Array | None]]:
        if self.size >= _FEWEST_COMPRESSED and self.compressible:
            compression = self.compression if goal is None else Compression(self, goal)
            for nodes in levels or LEVELS:
                small, small_goal = compression.at(nodes)
                if 2 * small.size > self.size:
                    break
                yield small, None if goal is None else small_goal
        yield self, goal

    def stretched(self, vectors: Array) -> Array:
        """Each row of `vectors` times each class's covariance, with the classes along a new first axis."""
        return vectors * self.covariances[:, None] if self.diagonal else vectors @ self.covariances

    def leading(self, rank: int) -> tuple[Array, Array]:
        """The directions of the largest second moments, and each class's weighted second moments in them."""

        def by_class(vectors: Array) -> Array:
            along_means = (self.class_means @ vectors.T)[..., None] * self.class_means[:, None]
            return self.weights[:, None, None] * (self.stretched(vectors) + along_means)

        if rank not in self._leading:
            directions = leading_directions(lambda vectors: by_class(vectors).sum(axis=0), rank, self.size)
            self._leading[rank] = directions, by_class(directions) @ directions.T
        return self._leading[rank]

    @cached_property
    def compression(self) -> Compression:
        return Compression(self)

    @cached_property
    def classes(self) -> Classes:
        signed = self.signs * self.teacher
        stretched = self.covariances * self.teacher if self.diagonal else self.covariances @ self.teacher
        return Classes(self.weights, self.labels, self.class_means, self.class_means @ signed, stretched @ signed)

    @cached_property
    def noises(self) -> Array:
        """(K + μμᵀ)/d for each class, flattened like C."""
        # The theory leaves the variance along any mean out of the risk, and so an intercept's too.
        means = self.class_means * self.attacked
        if self.diagonal:
            return self.shares * self.covariances + self.signs * means**2 / self.dimension
        return (self.covariances + means[:, :, None] * means[:, None, :]).reshape(len(means), -1) / self.dimension

    @cached_property
    def top_eigenvalues(self) -> Array:
        """About the largest eigenvalue of each class's second moments."""
        return np.maximum(self.spectra.max(axis=1), self.class_means**2 @ self.signs)

    @cached_property
    def _roots(self) -> Array:
        return triangular_roots(self.covariances)


@dataclass(frozen=True, eq=False)
class MixtureModel(Model):
    population: GaussianPopulation

    exact_hessian = False

    @cached_property
    def compiled(self) -> DiagonalMixture | FullMixture:  # type: ignore[override]
        population, problem = self.population, self.problem
        kind = DiagonalMixture if population.diagonal else FullMixture
        data = population.classes, population.covariances, population.noises / self.batch_size
        return kind(self.coordinates, criterion_of(problem).supervision(), problem.radius, problem.ridge, *data)

    @property
    def costly(self) -> bool:
        return super().costly or bool(self.compiled.supervision.integral_address)

    @property
    def squared_target(self) -> float:
        return float(self.population.second_moments @ self.population.teacher**2 + self.problem.noise_std**2)

    def evaluate(self, state: State) -> tuple[float, DriftDiffusion]:
        if not criterion_of(self.problem).isotropic:
            return super().evaluate(state)
        terms = self.empty_terms()
        return evaluate(self.compiled, state, terms), terms

    def data_terms(self, means: Array, variances: Array, reaches: Array, *, epochs: bool = False) -> DataTerms:
        population, classes, error = self.population, self.population.classes, means[0] - self.population.teacher
        stretched, of_teacher = population.stretched(np.array([error, population.teacher])).swapaxes(0, 1)
        moments = population.spectra + classes.means**2
        own = classes.means @ error, stretched @ error + moments @ variances[0], stretched @ population.teacher
        laws = map(ScoreLaw, *own, classes.teacher_means, classes.teacher_variances)
        supervision = self.compiled.supervision
        found = np.array([expect(supervision, *each, reaches[0]) for each in zip(laws, classes.labels, strict=True)])
        risk, slope, curvature, abs_slope, squared_slope, joint, _ = classes.weights * found.T[:, None]
        gradient, squares = slope @ classes.means + curvature @ stretched + joint @ of_teacher, squared_slope @ moments
        by_contrast = abs_slope.sum(axis=1), squared_slope.sum(axis=1)
        return DataTerms(risk.sum(), gradient, curvature @ moments, squares, squares, *by_contrast, found[:, 2])

    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        directions, moments = self.population.leading(self.leading_rank)
        return directions, np.tensordot(terms.sample_curvatures, moments, 1)

    def measure(self, states: States) -> Measurements:
        population, extra = self.population, np.zeros((len(states.offsets), len(self.population.weights)))
        variances = population.variances(states.covariances)
        if criterion_of(self.problem).isotropic:  # Coordinates may then be compressed.
            reaches = self.problem.radius * np.sqrt(population.squared_norms(states))
        else:
            reaches = self.attack.reaches(population.means(states), variances)
        if self.independent and variances.size:
            extra = variances @ (population.spectra + population.class_means**2).T
            states = states._replace(covariances=np.empty((len(extra), 0)))
        top = population.top_eigenvalues + self.problem.radius**2
        return self._named(measure(self.compiled, *states, reaches, extra, top))

    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        """A leaves out the curvature along the means, which is scaled here like that along the covariances."""
        population = self.population
        if terms.curvature.size == population.size and not population.diagonal:
            return self._column_hessian(state, terms.curvature)
        if not criterion_of(self.problem).isotropic:
            return terms.curvature
        curvature, within = population.variances(terms.curvature), population.weights @ population.spectra
        typical = np.abs(curvature).sum() / within.sum() if within.any() else 1.0
        along_means = typical * (population.second_moments - within)
        if population.diagonal:
            return np.abs(curvature) + along_means
        return terms.curvature.reshape(population.size, -1) + np.diag(along_means)

    def _column_hessian(self, state: State, diagonal: Array) -> Array:
        """Where the attack fixes the basis, the covariances' correlations join the diagonal."""
        mean, variances = state.offset[None], self.population.variances(state.covariance)[None]
        curvatures = self.data_terms(mean, variances, self.attack.linearised(mean, variances)[0]).sample_curvatures
        means, weights = self.population.class_means, self.population.weights * curvatures
        hessian = np.tensordot(weights, self.population.covariances, 1) + (means.T * weights) @ means
        np.fill_diagonal(hessian, diagonal)
        return hessian


def gaussian_population(problem: Problem, rotate: bool) -> GaussianPopulation:
    classes, d, extra = gaussians_in(problem.data), int(problem.dimension), int(problem.fit_intercept)
    weights = np.array([one.weight for one in classes])
    weights /= weights.sum()
    covariances, basis = _common_basis([one.covariance for one in classes], weights, rotate)

    def placed(vector: Array | None, intercept: float = 0.0) -> Array:
        rotated = np.zeros(d) if vector is None else vector if basis is None else vector @ basis
        return np.append(rotated, [intercept] * extra)

    teacher = placed(problem.teacher, teacher_intercept_of(problem))
    start = placed(problem.start)
    anchor = float(2 * (start @ teacher) > teacher @ teacher)  # Zero or the teacher, whichever is nearer.
    return GaussianPopulation(
        dimension=d,
        teacher=teacher,
        offset=start - anchor * teacher,
        anchor=anchor,
        signs=np.ones(d + extra),
        intercept=problem.fit_intercept,
        basis=basis,
        weights=weights,
        labels=gaussian_targets(problem),
        covariances=np.pad(covariances, [(0, 0)] + [(0, 1)] * (covariances.ndim - 1)) if extra else covariances,
        class_means=np.array([placed(one.mean, 1.0) for one in classes]),
        shares=np.append(np.full(d, 1 / d), [0.0] * extra),
    )


def _common_basis(covariances: list[Array], weights: Array, rotate: bool) -> tuple[Array, Array | None]:
    """The covariances' spectra in a basis that makes them all diagonal, or else their matrices in the pooled one."""
    if all(one.ndim == 1 or not np.triu(one, 1).any() for one in covariances):
        return np.array([one if one.ndim == 1 else np.maximum(one.diagonal(), 0) for one in covariances]), None
    d = len(covariances[0])
    require_memory(f"Rotating {d:,}×{d:,} covariances", 8 * d * d * (4 * len(weights) + 3), "Give spectra instead.")
    matrices = np.array([one if one.ndim == 2 else np.diag(one) for one in covariances])
    if not rotate:
        return matrices, None
    # Irrational weights keep distinct joint eigenvalues distinct in the blend, so that its eigenbasis is theirs.
    sizes = np.abs(matrices).max(axis=(1, 2)) + 1e-300
    basis = np.linalg.eigh(np.tensordot(np.log(np.arange(len(weights)) + math.e) / sizes, matrices, 1))[1]
    rotated = basis.T @ matrices @ basis
    if np.all(np.abs(np.triu(rotated, 1)).max(axis=(1, 2)) <= 1e-8 * sizes):
        spectra = np.einsum("kii->ki", rotated)
        rounding = 4 * np.finfo(float).eps * np.sqrt(d) * spectra.max(axis=1, keepdims=True)
        return np.where(spectra > rounding, spectra, 0.0), basis
    basis = np.linalg.eigh(np.tensordot(weights, matrices, 1))[1]
    return basis.T @ matrices @ basis, basis
