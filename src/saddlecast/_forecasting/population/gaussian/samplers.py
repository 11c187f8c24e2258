"""Draws from a Gaussian mixture."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.generator import Generator, fill_normals, uniform
from saddlecast._kernels.jit import inlined, method
from saddlecast._solvers.sgd.rows import Draw, dot
from saddlecast.losses import target_of


class Targets(NamedTuple):
    """How a sample gets its class and its target. The label noise is one more normal after the sample's own."""

    edges: Array  # The running total of the classes' weights.
    labels: Array
    teacher: Array
    noise_std: float
    link_address: int


class DiagonalSampler(NamedTuple):
    """Samples are made in single precision, so that a step stays in the fastest cache.

    `draw` does all in one call. A caller that takes the scores in a pass of its own calls `sample`, sums
    `teacher_term` in that pass, and then calls `target`.
    """

    targets: Targets
    stds: NDArray[np.float32]
    means: NDArray[np.float32]

    @method
    def draw(self, k: int, generator: Generator, x: Array, scratch: Array) -> Draw:
        i = _next_class(self.targets, generator)
        row = generator.normals
        fill_normals(generator)
        for j in range(x.size):
            row[j] = self.stds[i, j] * row[j] + self.means[i, j]
        return _scored(self.targets, i, row, x, row[x.size])

    @method
    def sample(self, generator: Generator, out: NDArray[np.float32]) -> tuple[NDArray[np.float32], int]:
        """A sample, and its class."""
        i = _next_class(self.targets, generator)
        fill_normals(generator)
        for j in range(out.size):
            out[j] = self.stds[i, j] * generator.normals[j] + self.means[i, j]
        return out, i

    @method
    def teacher_term(self, row: NDArray[np.float32], j: int) -> float:
        return row[j] * self.targets.teacher[j]

    @method
    def target(self, generator: Generator, i: int, teacher_score: float) -> float:
        return _target(self.targets, i, teacher_score, generator.normals[self.targets.teacher.size])

    @method
    def sample_noise(self, weights: Array, generator: Generator, out: Array) -> None:
        """Put a draw from N(0, Σ weightsᵢ·Kᵢ) in `out`."""
        normals = generator.normals
        stds = self.stds
        fill_normals(generator)
        if weights.size == 1:
            size = np.sqrt(weights[0])
            for j in range(out.size):
                out[j] = size * (stds[0, j] * normals[j])
            return
        out[:] = 0.0
        for i in range(weights.size):
            for j in range(out.size):
                out[j] += weights[i] * stds[i, j] * stds[i, j]
        for j in range(out.size):
            out[j] = np.sqrt(out[j]) * normals[j]


class FullSampler(NamedTuple):
    targets: Targets
    roots: Array  # Lower triangular, with K = root·rootᵀ.
    means: Array

    @method
    def draw(self, k: int, generator: Generator, x: Array, scratch: Array) -> Draw:
        i = _next_class(self.targets, generator)
        normals = generator.normals
        fill_normals(generator)
        for j in range(scratch.size):
            scratch[j] = dot(normals, self.roots[i, j, : j + 1]) + self.means[i, j]
        return _scored(self.targets, i, scratch, x, normals[x.size])

    @method
    def sample_noise(self, weights: Array, generator: Generator, out: Array) -> None:
        out[:] = 0.0
        for i in range(weights.size):
            fill_normals(generator)
            for j in range(out.size):
                out[j] += np.sqrt(weights[i]) * dot(generator.normals, self.roots[i, j, : j + 1])


def triangular_roots(covariances: Array) -> Array:
    """Cholesky factors, by a route that singular covariances survive."""
    values, vectors = np.linalg.eigh(covariances)
    return np.ascontiguousarray(np.linalg.qr(np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT).R.mT)


@inlined
def _next_class(targets: Targets, generator: Generator) -> int:
    edges = targets.edges
    i = 0
    if edges.size > 1:
        draw = uniform(generator)
        for k in range(edges.size - 1):
            i += draw >= edges[k]
    return i


@inlined
def _scored(targets: Targets, i: int, row: NDArray[np.floating], x: Array, normal: float) -> Draw:
    if targets.labels[i]:
        return row, dot(row, x), targets.labels[i], 1.0
    score = teacher_score = 0.0
    for j in range(x.size):  # Both products in one pass over the row.
        score += row[j] * x[j]
        teacher_score += row[j] * targets.teacher[j]
    return row, score, _target(targets, i, teacher_score, normal), 1.0


@inlined
def _target(targets: Targets, i: int, teacher_score: float, normal: float) -> float:
    return targets.labels[i] or target_of(targets.link_address, teacher_score, targets.noise_std * normal)
