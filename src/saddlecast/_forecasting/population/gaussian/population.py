"""Gaussian mixtures in a common eigenbasis, or in the pooled one where the covariances do not commute."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._forecasting.population.drift import DataTerms, DriftDiffusion, State
from saddlecast._forecasting.population.population import (
    EXACT,
    Measurements,
    Model,
    Population,
    States,
)
from saddlecast._forecasting.problem.criterion import Criterion
from saddlecast._forecasting.problem.data import gaussians_in
from saddlecast._forecasting.problem.problem import Problem, teacher_intercept_of
from saddlecast._forecasting.problem.targets import gaussian_targets
from saddlecast._kernels.jit import aligned
from saddlecast.losses import Expected, ScoreLaw, Supervision, expect
from saddlecast.spectra import InfiniteTeacher

from .compression import LEVELS, Compression, proportional
from .mixtures import Classes, DiagonalMixture, FullMixture, Judging, Mixture, evaluate, measure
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
        self, criterion: Criterion, batch_size: int = 1, goal: Array | None = None, tolerance: float = EXACT
    ) -> "MixtureModel":
        return MixtureModel(criterion, self, batch_size, goal, tolerance)

    def sampler(self, criterion: Criterion, epoch: int = 0) -> DiagonalSampler | FullSampler:
        link = criterion.link.address if criterion.link else 0
        targets = Targets(np.cumsum(self.weights), self.labels, aligned(self.teacher), criterion.noise_std, link)
        if not self.diagonal:
            return FullSampler(targets, self._roots, self.class_means)
        largest = self.second_moments.max()
        if not 1e-60 < largest < 1e60:
            raise ValueError(
                f"Samples with a variance of {largest:g} do not fit in single precision. Scale the problem."
            )
        stds, means = (aligned(one.astype(np.float32)) for one in (np.sqrt(self.covariances), self.class_means))
        return DiagonalSampler(targets, stds, means)

    def resolutions(
        self, goal: Array | None = None, levels: Sequence[int] = ()
    ) -> Iterator[tuple["GaussianPopulation", Array | None]]:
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
            directions = np.random.default_rng(0).standard_normal((rank, self.size))
            for _ in range(3):  # Subspace iteration.
                directions = np.ascontiguousarray(np.linalg.qr(by_class(directions).sum(axis=0).T).Q.T)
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
    def compiled(self) -> Mixture:  # type: ignore[override]
        population = self.population
        kind = DiagonalMixture if population.diagonal else FullMixture
        return kind(
            self.coordinates,
            self.criterion.supervision(training=True),
            self.criterion.ridge,
            population.classes,
            population.covariances,
            population.noises / self.batch_size,
        )

    @property
    def costly(self) -> bool:
        return super().costly or bool(self.compiled.supervision.integral_address)

    @property
    def squared_target(self) -> float:
        return float(self.population.second_moments @ self.population.teacher**2 + self.criterion.noise_std**2)

    def evaluate(self, state: State, radius: float | None = None) -> tuple[float, DriftDiffusion]:
        if not self.criterion.isotropic:
            return super().evaluate(state, radius)
        terms = self.empty_terms()
        radius = self.criterion.training_radius.final if radius is None else radius
        return evaluate(self.compiled, state, radius, terms), terms

    def data_terms(self, means: Array, variances: Array, reaches: Array) -> DataTerms:
        population = self.population
        classes = population.classes
        error = means[0] - population.teacher
        stretched, stretched_teacher = population.stretched(np.array([error, population.teacher])).swapaxes(0, 1)
        moments = population.spectra + classes.means**2
        of_error = classes.means @ error, stretched @ error + moments @ variances[0], stretched @ population.teacher
        laws = list(map(ScoreLaw, *of_error, classes.teacher_means, classes.teacher_variances))

        def expected(supervision: Supervision) -> Array:
            """Each field of `Expected` as a matrix of one row, with a column for each class."""
            found = [expect(supervision, *each, reaches[0]) for each in zip(laws, classes.labels, strict=True)]
            return np.transpose(found)[:, None]

        found = expected(self.compiled.supervision)
        risk, slope, curvature, abs_slope, squared_slope, joint, _ = classes.weights * found
        squares = squared_slope @ moments
        if self.criterion.clean_share:  # Only the attacked part of the slope feels the reach.
            attacked = Expected(*expected(self.criterion.supervision()))
            squared_slope = (1 - self.criterion.clean_share) ** 2 * classes.weights * attacked.squared_slope
        return DataTerms(
            risk=risk.sum(),
            gradient=slope @ classes.means + curvature @ stretched + joint @ stretched_teacher,
            curvature=curvature @ moments,
            squares=squares,
            slopes=abs_slope.sum(axis=1),
            squared_slopes=squared_slope.sum(axis=1),
            sample_curvatures=found[2, 0],
        )

    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        directions, moments = self.population.leading(self.leading_rank)
        return directions, np.tensordot(terms.sample_curvatures, moments, 1)

    def measure(self, states: States) -> Measurements:
        population = self.population
        criterion = self.criterion
        variances = population.variances(states.covariances)
        if criterion.isotropic:  # Coordinates may then be compressed.
            dual_norms = np.sqrt(population.squared_norms(states))
        else:
            dual_norms = self.unit_attack.reaches(population.means(states), variances)
        extra_variances = np.zeros((dual_norms.size, population.weights.size))
        if self.independent and variances.size:
            extra_variances = variances @ (population.spectra + population.class_means**2).T
            states = states._replace(covariances=np.empty((dual_norms.size, 0)))
        training_radius = criterion.training_radius.largest_end
        judging = Judging(
            criterion.supervision(), criterion.radius * dual_norms, training_radius * dual_norms, extra_variances
        )
        return self._named(measure(self.compiled, *states, judging, population.top_eigenvalues + training_radius**2))

    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        """A leaves out the curvature along the means, which is scaled here like that along the covariances."""
        population = self.population
        if terms.curvature.size == population.size and not population.diagonal:
            return self._column_hessian(state, terms.curvature)
        if not self.criterion.isotropic:
            return terms.curvature
        curvature = population.variances(terms.curvature)
        within = population.weights @ population.spectra
        typical = np.abs(curvature).sum() / within.sum() if within.any() else 1.0
        along_means = typical * (population.second_moments - within)
        if population.diagonal:
            return np.abs(curvature) + along_means
        return terms.curvature.reshape(population.size, -1) + np.diag(along_means)

    def _column_hessian(self, state: State, diagonal: Array) -> Array:
        """Where the attack fixes the basis, the covariances' correlations join the diagonal."""
        population = self.population
        mean = state.offset[None]
        variances = population.variances(state.covariance)[None]
        reaches = self.training_attack.linearised(mean, variances).reaches
        weights = population.weights * self.data_terms(mean, variances, reaches).sample_curvatures
        along_means = (population.class_means.T * weights) @ population.class_means
        hessian = np.tensordot(weights, population.covariances, 1) + along_means
        np.fill_diagonal(hessian, diagonal)
        return hessian


def gaussian_population(problem: Problem, start: Array | None, *, rotate: bool) -> GaussianPopulation:
    classes = gaussians_in(problem.data)
    d = int(problem.dimension)
    size = d + problem.fit_intercept
    weights = np.array([one.weight for one in classes])
    weights /= weights.sum()
    covariances, basis = _common_basis([np.asarray(one.covariance) for one in classes], weights, rotate)
    if problem.fit_intercept:
        covariances = np.pad(covariances, [(0, 0)] + [(0, 1)] * (covariances.ndim - 1))

    def place(vector: Array | None, intercept: float, coordinates: Array) -> None:
        """Into zeros, which cost no memory for as long as they are not written."""
        if vector is not None:
            coordinates[:d] = vector if basis is None else vector @ basis
        coordinates[d:] = intercept

    assert not isinstance(problem.teacher, InfiniteTeacher)
    teacher = np.zeros(size)
    offset = np.zeros(size)
    class_means = np.zeros((len(classes), size))
    place(problem.teacher, teacher_intercept_of(problem), teacher)
    place(start, 0.0, offset)
    for one, mean in zip(classes, class_means, strict=True):
        place(one.mean, 1.0, mean)
    anchor = float(2 * (offset @ teacher) > teacher @ teacher)  # Zero or the teacher, whichever is nearer.
    if anchor:
        offset -= teacher
    shares = np.full(size, 1 / d)
    shares[d:] = 0.0
    return GaussianPopulation(
        dimension=d,
        teacher=teacher,
        offset=offset,
        anchor=anchor,
        signs=np.ones(size),
        intercept=problem.fit_intercept,
        basis=basis,
        weights=weights,
        labels=gaussian_targets(problem),
        covariances=covariances,
        class_means=class_means,
        shares=shares,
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
