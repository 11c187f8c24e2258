"""A spectrum of any length, reduced to a few hundred coordinates that give the same curves.

Given the scalars that couple them, the equations of each eigenvalue λ are linear and smooth in λ. So mⱼ is a blend of
the j-th entries of a few fixed vectors (the start, the teacher and the means), with coefficients that are smooth in
λⱼ. Every statistic is then a sum of smooth functions of λ against products of those entries. Interpolating on
Chebyshev nodes moves these products onto the nodes, as a small symmetric matrix at each. That matrix's eigenvectors
act as the entries of a few new coordinates, which count negatively where their eigenvalue is negative.
"""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from saddlecast._core.checks import Array

if TYPE_CHECKING:
    from .population import GaussianPopulation

LEVELS = (14, 20, 32)
"""The nodes in each panel, from coarse to fine. The error falls by a factor of 3 with each node."""

_DEEPEST_PANEL = 32
_BLOCK = 4096


class _Panel(NamedTuple):
    low: float
    high: float
    moments: Array  # Σⱼ Tₖ(λⱼ)·(share, then each product of two entries), one row for each degree k.


class Compression:
    """One pass over a `GaussianPopulation`, from which `at` makes compressed populations in no time."""

    def __init__(self, population: "GaussianPopulation", goal: Array | None = None) -> None:
        self._population = population
        self._vectors = [
            population.offset,
            population.teacher,
            population.teacher if goal is None else goal,
            *population.class_means,
        ]
        self._base = population.covariances[population.covariances.sum(axis=1).argmax()]
        # Vectors that are zero, or the same as an earlier one, need no products of their own.
        firsts = [next(i for i, other in enumerate(self._vectors) if other is one) for one in self._vectors]
        self._used = [i for i, one in enumerate(self._vectors) if firsts[i] == i and one.any()]
        self._firsts = firsts
        self._pairs = np.triu_indices(len(self._used))
        self._panels: list[_Panel] = []
        kept = []
        for members in _panels(self._base[: population.size - population.intercept]):
            if members.size <= LEVELS[0] * (len(self._used) + 1):
                kept.append(members)
            else:
                self._panels.append(self._reduce(members))
        self._kept = np.concatenate([*kept, np.arange(population.size - population.intercept, population.size)])
        self._made: dict[int, tuple[GaussianPopulation, Array]] = {}

    def at(self, nodes: int) -> tuple["GaussianPopulation", Array]:
        """The population with this many nodes in each panel, and the goal in its coordinates."""
        if nodes not in self._made:
            population, kept = self._population, self._kept
            parts = [self._coordinates(panel, nodes) for panel in self._panels]
            parts.append(
                np.array(
                    [
                        self._base[kept],
                        population.signs[kept],
                        population.shares[kept],
                        *(v[kept] for v in self._vectors),
                    ]
                )
            )
            spectrum, signs, shares, offset, teacher, goal, *means = np.ascontiguousarray(np.concatenate(parts, axis=1))
            scales = population.covariances.sum(axis=1) / (self._base.sum() or 1.0)
            vectors = {"offset": offset, "teacher": teacher, "signs": signs, "shares": shares}
            small = dataclasses.replace(
                population, covariances=np.outer(scales, spectrum), class_means=np.array(means), **vectors
            )
            self._made[nodes] = small, goal
        return self._made[nodes]

    def _reduce(self, members: NDArray[np.intp]) -> _Panel:
        spectrum = self._base[members]
        low, high = spectrum.min(), spectrum.max()
        degree = LEVELS[-1] - 1 if high > low else 0
        moments = np.zeros((degree + 1, 1 + self._pairs[0].size))
        for first in range(0, members.size, _BLOCK):
            block = members[first : first + _BLOCK]
            entries = np.array([self._vectors[i][block] for i in self._used]).reshape(-1, block.size)
            products = np.vstack([self._population.shares[block], entries[self._pairs[0]] * entries[self._pairs[1]]])
            x = (2 * spectrum[first : first + _BLOCK] - low - high) / (high - low or 1.0)
            moments += chebyshev.chebvander(x, degree).T @ products.T
        return _Panel(low, high, moments)

    def _coordinates(self, panel: _Panel, nodes: int) -> Array:
        """A panel's new coordinates as columns: eigenvalue, sign, share, and the entry of each vector."""
        nodes, used = min(nodes, len(panel.moments)), len(self._used)
        x = chebyshev.chebpts1(nodes)
        at_nodes = (chebyshev.chebvander(x, nodes - 1) * np.append(1, np.full(nodes - 1, 2)) / nodes) @ panel.moments[
            :nodes
        ]
        grams = np.zeros((nodes + 1, max(used, 1), max(used, 1)))
        rows, columns = self._pairs
        grams[:, rows, columns] = grams[:, columns, rows] = np.vstack([at_nodes[:, 1:], panel.moments[0, 1:]])
        # Scaling each vector by its length in the panel keeps a short one's digits beside a long one.
        lengths = np.sqrt(grams[-1].diagonal())
        divisors = np.where(lengths > 0, lengths, 1.0)
        values, vectors = np.linalg.eigh(grams[:-1] / np.outer(divisors, divisors))
        needed = np.abs(values) > 1e-14 * np.abs(values).max()
        carrier = np.arange(values.shape[1]) == np.abs(values).argmax(axis=1)[:, None]  # It takes the node's share.
        node, which = np.nonzero(needed | carrier)
        entries = (vectors[node, :, which] * np.sqrt(np.abs(values[node, which]))[:, None] * lengths).T
        by_vector = [entries[self._used.index(i)] if i in self._used else 0 * x[node] for i in self._firsts]
        spectrum = panel.low + (panel.high - panel.low) * (x[node] + 1) / 2
        signs, shares = np.where(values[node, which] < 0, -1.0, 1.0), at_nodes[node, 0] * carrier[node, which]
        return np.array([spectrum, signs, shares, *by_vector])


def proportional(spectra: Array) -> bool:
    """Whether every class's spectrum is a multiple of one, which compression needs."""
    totals = spectra.sum(axis=1)
    base = totals.argmax()
    return all(
        i == base or np.allclose(spectrum * totals[base], spectra[base] * totals[i], rtol=1e-12, atol=0)
        for i, spectrum in enumerate(spectra)
    )


def _panels(spectrum: Array) -> Iterator[NDArray[np.intp]]:
    """The indices in each panel. Panels narrow by fours towards the least eigenvalue, whose part decays last."""
    above = spectrum - spectrum.min()
    depths = np.minimum(-np.frexp(above / (above.max() or 1.0) * 0.99)[1] // 2, _DEEPEST_PANEL).astype(np.int8)
    depths[above == 0] = _DEEPEST_PANEL + 1
    yield from np.split(np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths))[:-1])
