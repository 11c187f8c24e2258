"""Chooses the trees' depth and number by the loss at the bound on held-out folds, and then fits all of the rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from saddlecast._core.checks import Array, Indices
from saddlecast._core.progress import progress_bar
from saddlecast._tabular.models.ensemble import TreeEnsemble, join
from saddlecast._tabular.models.folds import held_out_folds

from .bins import Feature
from .boosting import Bounds, Rows, Run
from .growing import Recipe, Threads, as_tree
from .kernels import NO_FEATURE, Nodes

# All are heuristics, chosen on the first ten tables of benchmarks/boosting_quality.py.
_DEPTHS = 2, 4
_FOLDS = 3
_MOST_ROUNDS = 1_000
_PATIENCE = 15
_LEAF_ROWS = 15
_FEWEST_ROWS = 50  # With fewer, folds say too little, and the trees are shallow and `_UNTUNED_ROUNDS` in number.
_UNTUNED_ROUNDS = 50


@dataclass(frozen=True, kw_only=True)
class Request:
    """An estimator's checked parameters. None leaves the choice to the folds."""

    rounds: int | None
    depth: int | None
    learning_rate: float
    threads: int
    progress: bool
    seed: int


class Trial(NamedTuple):
    """The least held-out loss at one depth, and the number of rounds that reached it."""

    loss: float
    depth: int
    rounds: int


@dataclass(frozen=True)
class Boosted:
    """Rounds of trees on bins, and the scores from which they start."""

    features: Sequence[Feature]
    start: Array
    rounds: list[list[Nodes]]
    depth: int

    def ensemble(self, scale: float) -> TreeEnsemble:
        """The same trees on raw columns, with every score multiplied by `scale`."""
        trees = [
            as_tree(nodes, self.features, output=score, scale=scale)
            for one_round in self.rounds
            for score, nodes in enumerate(one_round)
        ]
        return join(trees, scale * self.start)

    def importances(self, width: int) -> Array:
        """Each column's share of the gain of all splits."""
        feature = np.concatenate([nodes.feature for one_round in self.rounds for nodes in one_round])
        gain = np.concatenate([nodes.gain for one_round in self.rounds for nodes in one_round])
        columns = np.array([one.column for one in self.features])
        totals = np.bincount(columns[feature[feature != NO_FEATURE]], gain[feature != NO_FEATURE], width)
        return totals / (totals.sum() or 1.0)


def boost(rows: Rows, strata: np.ndarray, originals: Indices, request: Request) -> Boosted:
    """Fit the rows, after choosing whatever the request leaves open."""
    bar = progress_bar(None, "Choosing the trees' size", unit=" rounds", show=request.progress)
    with bar, ThreadPoolExecutor(request.threads) as pool:
        threads = Threads(pool.map, request.threads)
        depths = [request.depth] if request.depth else _DEPTHS
        depth, rounds = depths[0], request.rounds or _UNTUNED_ROUNDS
        if len(np.unique(originals)) >= _FEWEST_ROWS and not (request.depth and request.rounds):
            held = held_out_folds(strata, originals, _FOLDS, np.random.default_rng(request.seed))
            folds = [(rows.take(~fold), rows.take(fold)) for fold in held]
            _, depth, rounds = min(_trial(folds, one, request, threads, bar) for one in depths)
        bar.set_description("Boosting", refresh=False)
        bar.total = bar.n + rounds
        run = _new_run(rows, depth, request, threads)
        for _ in range(rounds):
            run.advance()
            bar.update()
    return Boosted(rows.boxes.features, run.start, run.rounds, depth)


def _new_run(rows: Rows, depth: int, request: Request, threads: Threads) -> Run:
    least_weight = min(_LEAF_ROWS, rows.weights.sum() / 10)
    recipe = Recipe(depth=depth, learning_rate=request.learning_rate, least_weight=least_weight)
    return Run(rows, recipe, threads, np.random.default_rng(request.seed))


def _trial(folds: list[tuple[Rows, Rows]], depth: int, request: Request, threads: Threads, bar: tqdm) -> Trial:
    """Boost on all folds in step, until their total loss stops falling or the rounds that were asked for are done."""
    runs = [_new_run(seen, depth, request, threads) for seen, _ in folds]
    held = [Bounds(rows, run.start) for run, (_, rows) in zip(runs, folds, strict=True)]
    best = Trial(np.inf, depth, 0)
    for rounds in range(1, (request.rounds or _MOST_ROUNDS) + 1):
        for run, bounds in zip(runs, held, strict=True):
            bounds.add(run.advance())
        bar.update()
        loss = sum(bounds.loss() for bounds in held)
        if loss < best.loss or request.rounds:
            best = Trial(loss, depth, rounds)
        elif rounds == best.rounds + _PATIENCE:
            break
    return best
