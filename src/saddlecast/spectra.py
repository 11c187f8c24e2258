"""The spectra, teachers and starts of the source paper. A power law's may have `d=math.inf`."""

import math
from dataclasses import dataclass
from typing import overload

import numpy as np

from saddlecast._core.checks import Array, count, positive, real, require_memory

__all__ = ["power_law", "power_law_teacher", "random_vector", "spread"]


@dataclass(frozen=True)
class InfiniteSpectrum:
    """The eigenvalues y^α, for y uniform on (0, 1]."""

    alpha: float


@dataclass(frozen=True)
class InfiniteTeacher:
    """A teacher whose squared entries have the density y^(−αβ)."""

    alpha: float
    beta: float


@dataclass(frozen=True)
class InfiniteRandom:
    """A vector of the given norm in a random direction, which at d = ∞ is orthogonal to every other."""

    norm: float


@overload
def power_law(d: int, alpha: float) -> Array: ...
@overload
def power_law(d: float, alpha: float) -> Array | InfiniteSpectrum: ...
def power_law(d: float, alpha: float) -> Array | InfiniteSpectrum:
    """The eigenvalues λⱼ = (j/d)^α for j = 1 … d. With `d=math.inf`, their limit, to be given to `Gaussian`."""
    alpha = real("alpha", alpha, low=0)
    return InfiniteSpectrum(alpha) if d == math.inf else _ranks(d) ** alpha


@overload
def power_law_teacher(d: int, alpha: float, beta: float) -> Array: ...
@overload
def power_law_teacher(d: float, alpha: float, beta: float) -> Array | InfiniteTeacher: ...
def power_law_teacher(d: float, alpha: float, beta: float) -> Array | InfiniteTeacher:
    """The teacher with X*ⱼ² = λⱼ^(−β)/d on `power_law(d, alpha)`. With `d=math.inf` it needs αβ < 1."""
    alpha, beta = real("alpha", alpha, low=0), real("beta", beta)
    if d != math.inf:
        return np.sqrt(_ranks(d) ** (-alpha * beta) / d)
    if alpha * beta >= 1:
        raise ValueError(
            f"At d = ∞ the teacher's norm is finite only if alpha·beta < 1, and it is {alpha * beta:g}. "
            "Use a finite d, or a smaller beta."
        )
    return InfiniteTeacher(alpha, beta)


@overload
def random_vector(d: int, *, norm: float = ..., seed: int | None = ...) -> Array: ...
@overload
def random_vector(d: float, *, norm: float = ..., seed: int | None = ...) -> Array | InfiniteRandom: ...
def random_vector(d: float, *, norm: float = 1.0, seed: int | None = None) -> Array | InfiniteRandom:
    """A draw from N(0, norm²·Id/d), whose length is near `norm`. With `d=math.inf` it can serve as a start."""
    norm = real("norm", norm, low=0)
    if d == math.inf:
        return InfiniteRandom(norm)
    return np.random.default_rng(seed).standard_normal(_ranks(d).size) * (norm / math.sqrt(d))


def spread(d: int, s: float) -> Array:
    """The eigenvalues λⱼ ∝ (j/(d + 1))^(−2/s), scaled to mean 1. They spread further apart as `s` falls to 2."""
    eigenvalues = (_ranks(d) * d) ** (-2 / positive("s", s))
    return eigenvalues / eigenvalues.mean()


def _ranks(d: float) -> Array:
    size = count("d", d)
    require_memory(f"A spectrum of {size:,} eigenvalues", 24 * size, "For a power law, use d=math.inf.")
    return np.arange(1, size + 1) / size
