"""A spectrum of any length, reduced to a few hundred coordinates that give the same curves.

Given the scalars that couple them, the equations of each eigenvalue λ are linear and smooth in λ. So mⱼ is a blend of
the j-th entries of a few fixed vectors (the start, the teacher and the means), with coefficients that are smooth in
λⱼ. Every statistic is then a sum of smooth functions of λ against products of those entries. Interpolating on
Chebyshev nodes moves these products onto the nodes, as a small symmetric matrix at each. That matrix's eigenvectors
act as the entries of a few new coordinates, which count negatively where their eigenvalue is negative.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel

if TYPE_CHECKING:
    from .population import GaussianPopulation

LEVELS = (14, 20, 32)
"""The nodes in each panel, from coarse to fine. The error falls by a factor of 3 with each node."""

_DEEPEST_PANEL = 32
_BLOCK = 8192  # Eigenvalues whose entries are gathered at once.
_TILE = 512  # Eigenvalues whose products stay in the fastest cache through all degrees.


class _Panel(NamedTuple):
    low: float
    high: float
    moments: Array  # Σⱼ Tₖ(λⱼ)·(share, then each product of two entries), one row for each degree k.


class Compression:
    """One pass over a `GaussianPopulation`, from which `at` makes compressed populations in no time."""

    def __init__(self, population: "GaussianPopulation", goal: Array | None = None) -> None:
        self._population = population
        goal = population.teacher if goal is None else goal
        self._vectors = [population.offset, population.teacher, goal, *population.class_means]
        self._totals = population.covariances.sum(axis=1)
        self._base = population.covariances[self._totals.argmax()]
        # Vectors that are zero, or the same as an earlier one, need no products of their own.
        self._firsts = [next(i for i, other in enumerate(self._vectors) if other is one) for one in self._vectors]
        self._used = [i for i, one in enumerate(self._vectors) if self._firsts[i] == i and one.any()]
        self._pairs = np.triu_indices(len(self._used))
        self._panels: list[_Panel] = []
        self._made: dict[int, tuple[GaussianPopulation, Array]] = {}
        columns = population.size - population.intercept
        order, ends = _sorted_into_panels(self._base[:columns])
        kept = []
        for members in np.split(order, ends[:-1]):
            if members.size <= LEVELS[0] * (len(self._used) + 1):
                kept.append(members)
            else:
                self._panels.append(self._reduce(members))
        self._kept = np.concatenate([*kept, np.arange(columns, population.size)])

    def at(self, nodes: int) -> tuple["GaussianPopulation", Array]:
        """The population with this many nodes in each panel, and the goal in its coordinates."""
        if nodes not in self._made:
            self._made[nodes] = self._make(nodes)
        return self._made[nodes]

    def _make(self, nodes: int) -> tuple["GaussianPopulation", Array]:
        population = self._population
        parts = [self._coordinates(panel, nodes) for panel in self._panels]
        whole = self._base, population.signs, population.shares, *self._vectors
        parts.append(np.array([row[self._kept] for row in whole]))
        spectrum, signs, shares, offset, teacher, goal, *means = np.ascontiguousarray(np.concatenate(parts, axis=1))
        small = dataclasses.replace(
            population,
            covariances=np.outer(self._totals / (self._totals.max() or 1.0), spectrum),
            class_means=np.array(means),
            offset=offset,
            teacher=teacher,
            signs=signs,
            shares=shares,
        )
        return small, goal

    def _reduce(self, members: NDArray[np.int64]) -> _Panel:
        low, high = _extremes(self._base, members)
        degrees = LEVELS[-1] if high > low else 1
        products = np.empty((1 + self._pairs[0].size, _BLOCK))
        moments = np.zeros((degrees, len(products)))
        for start in range(0, members.size, _BLOCK):
            block = members[start : start + _BLOCK]
            entries = [self._vectors[i][block] for i in self._used]
            products[0, : block.size] = self._population.shares[block]
            for row, first, second in zip(products[1:], *self._pairs, strict=True):
                np.multiply(entries[first], entries[second], out=row[: block.size])
            x = (2 * self._base[block] - (low + high)) / (high - low or 1.0)
            _add_chebyshev_moments(x, products, moments)
        return _Panel(low, high, moments)

    def _coordinates(self, panel: _Panel, nodes: int) -> Array:
        """A panel's new coordinates as columns: eigenvalue, sign, share, and the entry of each vector."""
        nodes = min(nodes, len(panel.moments))
        x, interpolation = _interpolation(nodes)
        at_nodes = interpolation @ panel.moments[:nodes]
        size = max(len(self._used), 1)
        grams = np.zeros((nodes + 1, size, size))  # The last is that of the whole panel.
        rows, columns = self._pairs
        grams[:, rows, columns] = grams[:, columns, rows] = np.vstack([at_nodes[:, 1:], panel.moments[0, 1:]])
        # Scaling each vector by its length in the panel keeps a short one's digits beside a long one.
        lengths = np.sqrt(grams[-1].diagonal())
        divisors = np.where(lengths > 0, lengths, 1.0)
        values, vectors = np.linalg.eigh(grams[:-1] / np.outer(divisors, divisors))
        needed = np.abs(values) > 1e-14 * np.abs(values).max()
        carrier = np.arange(size) == np.abs(values).argmax(axis=1)[:, None]  # It takes the node's share.
        node, which = np.nonzero(needed | carrier)
        entries = (vectors[node, :, which] * np.sqrt(np.abs(values[node, which]))[:, None] * lengths).T
        by_vector = [entries[self._used.index(i)] if i in self._used else 0 * x[node] for i in self._firsts]
        spectrum = panel.low + (panel.high - panel.low) * (x[node] + 1) / 2
        signs = np.where(values[node, which] < 0, -1.0, 1.0)
        shares = at_nodes[node, 0] * carrier[node, which]
        return np.array([spectrum, signs, shares, *by_vector])


def proportional(spectra: Array) -> bool:
    """Whether every class's spectrum is a multiple of one, which compression needs."""
    if len(spectra) == 1:
        return True
    totals = spectra.sum(axis=1)
    base = totals.argmax()
    return all(
        i == base or np.allclose(spectrum * totals[base], spectra[base] * totals[i], rtol=1e-12, atol=0)
        for i, spectrum in enumerate(spectra)
    )


@functools.cache
def _interpolation(nodes: int) -> tuple[Array, Array]:
    """Chebyshev nodes, and the matrix that takes the sums of each Tₖ against some weights to weights on the nodes."""
    x = chebyshev.chebpts1(nodes)
    return x, chebyshev.chebvander(x, nodes - 1) * np.append(1, np.full(nodes - 1, 2)) / nodes


@kernel
def _sorted_into_panels(spectrum: Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The indices, one panel after another, and where each panel ends.

    Panels narrow by fours towards the least eigenvalue, whose part decays last. That one has a panel to itself.
    """
    least = spectrum.min()
    width = (spectrum.max() - least) / 0.99
    depths = np.empty(spectrum.size, np.int8)
    counts = np.zeros(_DEEPEST_PANEL + 2, np.int64)
    for j in range(spectrum.size):
        above = spectrum[j] - least
        depth = 0 if above else _DEEPEST_PANEL + 1
        edge = width / 4
        while above < edge and depth < _DEEPEST_PANEL:
            depth += 1
            edge /= 4
        depths[j] = depth
        counts[depth] += 1
    ends = np.cumsum(counts)
    places = ends - counts
    order = np.empty(spectrum.size, np.int64)
    for j in range(spectrum.size):
        order[places[depths[j]]] = j
        places[depths[j]] += 1
    return order, ends


@kernel
def _extremes(values: Array, members: NDArray[np.int64]) -> tuple[float, float]:
    low = high = values[members[0]]
    for j in members:
        low = min(low, values[j])
        high = max(high, values[j])
    return low, high


@kernel
def _add_chebyshev_moments(x: Array, products: Array, moments: Array) -> None:
    """Add Σⱼ Tₖ(xⱼ)·products[p, j] to moments[k, p], by the recurrence Tₖ₊₁ = 2x·Tₖ − Tₖ₋₁."""
    current = np.empty(_TILE)
    previous = np.empty(_TILE)
    for first in range(0, x.size, _TILE):
        tile = x[first : first + _TILE]
        for j in range(tile.size):
            current[j] = 1.0
            previous[j] = tile[j]  # T₋₁ = T₁
        for k in range(len(moments)):
            for p in range(len(products)):
                row = products[p, first:]
                total = 0.0
                for j in range(tile.size):
                    total += current[j] * row[j]
                moments[k, p] += total
            for j in range(tile.size):
                previous[j], current[j] = current[j], 2 * tile[j] * current[j] - previous[j]
