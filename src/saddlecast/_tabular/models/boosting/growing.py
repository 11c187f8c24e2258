"""Grows one tree against a threat, level by level, and writes it in its columns' own terms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import aligned
from saddlecast._tabular.models.ensemble import LEAF, Tree

from . import kernels
from .bins import Boxes, Feature
from .inputs import Mask
from .kernels import NO_FEATURE, Candidates, Integers, Nodes, Slots
from .leaves import settle_leaves, worst_leaves

_FEWEST_COLUMNS = 3  # Heuristic: a tree that is offered fewer seldom has a useful one.
_CELLS_A_THREAD = 200_000  # Heuristic: a share of a histogram that takes longer than waking a thread does.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How each tree is grown."""

    depth: int
    learning_rate: float
    least_weight: float
    """Of the rows in a leaf."""
    ridge: float = 3.0
    column_share: float = 0.5


@dataclass(frozen=True)
class Threads:
    """A pool's `map`, and its size."""

    map: Callable[[Callable[[tuple[int, int]], None], Iterable[tuple[int, int]]], Iterable[None]]
    count: int


class Grower:
    """Grows trees on one set of boxes, each tree from a random share of the columns."""

    def __init__(self, boxes: Boxes, recipe: Recipe, threads: Threads, rng: np.random.Generator) -> None:
        self._boxes = boxes
        self._recipe = recipe
        self._threads = threads
        self._rng = rng
        # Every slot that a tree may draw: one for each feature, and then a step down for each that can move.
        moves = boxes.ends[:, 0] != boxes.ends[:, 1]
        self._feature = np.r_[np.arange(len(moves)), np.flatnonzero(moves)]
        self._step = np.r_[moves.astype(np.int64), np.full(moves.sum(), -1)]
        ends = boxes.ends[self._feature].T
        self._cell = np.where(self._step < 0, ends[::-1], ends)
        features = [boxes.features[f] for f in self._feature]
        self._column = np.array([feature.column for feature in features])
        self._ordered = np.array([feature.ordered for feature in features])
        self._bins = np.array([feature.count for feature in features])
        shape = 2**recipe.depth, len(features)
        self._histograms = aligned(np.zeros((shape[0], self._bins.sum(), kernels.SUMS)))
        pairs = *shape, 2
        self._found = Candidates(np.zeros(shape), np.zeros(pairs, np.int64), np.zeros(pairs), np.zeros(pairs))

    def grow(self, terms: Array, wants_high: Mask) -> Nodes:
        """A tree for these rows of gradients, curvatures and weights. Its values include the learning rate.

        After each level, every row moves to its worst leaf within reach, which may lie in another branch.
        """
        recipe, boxes = self._recipe, self._boxes
        slots = self._draw_slots()
        nodes = _root(terms[kernels.WEIGHT].sum(), recipe.depth)
        parts = min(self._threads.count, 1 + len(wants_high) * len(slots.feature) // _CELLS_A_THREAD)
        shares = list(pairwise(len(slots.feature) * part // parts for part in range(parts + 1)))
        before = now = np.ones(len(wants_high), np.uint8)

        def search(share: tuple[int, int]) -> None:
            place = self._histograms, nodes, level, slots, *share
            kernels.update_histograms(*place, boxes.by_row, wants_high, terms, before, now)
            kernels.find_cuts(*place, recipe.ridge, recipe.least_weight, self._found)

        for level in range(recipe.depth):
            if level > 0:
                before, now = now, worst_leaves(nodes, boxes.by_cell, boxes.ends, wants_high)
            list((map if parts == 1 else self._threads.map)(search, shares))
            if not kernels.make_cuts(nodes, level, slots, self._found):
                break
        settle_leaves(nodes, boxes.by_cell, boxes.ends, wants_high, terms, recipe.ridge)
        nodes.value[:] *= recipe.learning_rate
        return nodes

    def _draw_slots(self) -> Slots:
        columns = self._column.max() + 1
        wanted = max(np.ceil(self._recipe.column_share * columns), _FEWEST_COLUMNS)
        drawn: Integers = np.flatnonzero(self._rng.permutation(columns)[self._column] < wanted)
        start = np.zeros(len(drawn) + 1, np.int64)
        np.cumsum(self._bins[drawn], out=start[1:])
        return Slots(self._feature[drawn], self._step[drawn], self._ordered[drawn], self._cell.take(drawn, 1), start)


def _root(weight: float, depth: int) -> Nodes:
    size = 2 ** (depth + 1)
    nodes = Nodes(np.full(size, NO_FEATURE), *np.zeros((2, size), np.int64), *np.zeros((3, size)))
    nodes.weight[1] = weight
    return nodes


def as_tree(nodes: Nodes, features: Sequence[Feature], *, output: int, scale: float) -> Tree:
    """The tree on raw columns, with its values multiplied by `scale`."""
    present = np.flatnonzero(nodes.weight)
    column = np.full(len(present), LEAF)
    threshold = np.zeros(len(present))
    missing_left = np.zeros(len(present), bool)
    categories = {}
    for place, node in enumerate(present):
        if nodes.feature[node] == NO_FEATURE:
            continue
        feature = features[nodes.feature[node]]
        split = feature.split(nodes.first[node], nodes.last[node])
        column[place] = feature.column
        threshold[place] = split.threshold
        missing_left[place] = split.missing_left
        if split.codes is not None:
            categories[place] = split.codes
    left = np.searchsorted(present, 2 * present)
    return Tree(
        feature=column,
        threshold=threshold,
        left=left,
        right=left + 1,
        missing_left=missing_left,
        value=np.where(column == LEAF, scale * nodes.value[present], 0.0),
        output=output,
        categories=categories,
    )
