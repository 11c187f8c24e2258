"""The attack on any other model: an iterated local search, which asks the model about many points at once.

Every row first goes to the corner that its one-column changes point to, and climbs from there by coordinate ascent.
Then come rounds of restarts. Each redraws some cells of a row's worst point and climbs again, and the rows nearest to
being misclassified get the most. It needs no gradient, and takes level steps, since a tree's score is flat in pieces.
The constants are heuristic, and are checked by `benchmarks/audit_search.py`.
"""

import math

import numpy as np
from scipy.stats import rankdata

from saddlecast._core.checks import Array
from saddlecast._core.progress import progress_bar
from saddlecast._tabular.threats.region import OWN_LABEL, Indices, batches

from .loss import Worst

_DRAWS = 6  # Values tried for a cell in one step, beside the two ends of its range.
_SWEEPS = 2
_ROUNDS, _PATIENCE = 12, 6  # The most rounds of restarts, and how many in a row may find nothing.
_ROUND_POINTS, _ROUND_POINTS_A_ROW = 120_000, 25  # A round's budget is the greater of these two,
_MOST_RESTARTS = 30  # unless that would give the average row more restarts than this.
_FEW_LABELS = 32  # A category with up to this many labels tries them all in each step.


class Search:
    """Raises the losses in `worst`. `knots` are those of `splits.knots`, and `effort` multiplies the rounds."""

    def __init__(self, worst: Worst, knots: dict[int, Array], rng: np.random.Generator, effort: float) -> None:
        self._worst, self._region, self._knots, self._rng, self._effort = worst, worst.region, knots, rng, effort
        self._cells: list[int] = np.flatnonzero(self._region.movable.any(axis=0)).tolist()

    def run(self, *, progress: bool) -> None:
        """Search until the rounds run out, or stop finding anything."""
        worst, rounds, idle = self._worst, math.ceil(_ROUNDS * self._effort), 0
        with progress_bar(rounds + 1, "Attacking", unit="round", show=progress) as bar:
            for goals in np.argsort(-worst.by_goal, axis=1, kind="stable").T[: min(2, worst.loss.goals)]:
                rows = self._open_rows()
                for part in batches(len(rows), 2 * len(self._cells)):
                    self._from_corner(rows[part], goals[rows[part]])
            for _ in range(rounds):
                bar.update()
                if idle >= _PATIENCE * self._effort or not len(rows := self._open_rows()):
                    break
                before = self._damage()
                self._restart(rows)
                idle = 0 if self._damage() > before * (1 + 1e-4) else idle + 1
        self._simplify()

    def _open_rows(self) -> Indices:
        return np.flatnonzero(self._region.movable.any(axis=1) & ~self._worst.wrong)

    def _damage(self) -> float:
        worst = self._worst
        return float(worst.value @ worst.value if worst.loss.classes is None else worst.wrong.sum())

    def _from_corner(self, rows: Indices, goals: Indices) -> None:
        """Try each cell alone at its two ends, offer the best of those and their combination, and climb."""
        region, start = self._region, self._region.start[rows]
        slopes, single, greatest = np.zeros_like(start), start.copy(), np.full(len(rows), -np.inf)
        for k in np.intersect1d(self._cells, region.numeric):
            live = np.flatnonzero(region.movable[rows, k])
            ends = np.column_stack([region.lower[rows[live], k], region.upper[rows[live], k]])
            trials, values = self._try(rows[live], goals[live], start[live], k, ends)
            slopes[live, k] = values[:, 1] - values[:, 0]
            better = np.flatnonzero(values.max(axis=1) > greatest[live])
            single[live[better]] = trials[better, values[better].argmax(axis=1)]
            greatest[live[better]] = values[better].max(axis=1)
        self._worst.offer(rows, single)
        self._climb(rows, goals, region.extreme(rows, slopes), draws=_DRAWS // 3)

    def _restart(self, rows: Indices) -> None:
        worst, rng = self._worst, self._rng
        points = max(_ROUND_POINTS, _ROUND_POINTS_A_ROW * len(worst.cells))
        count = min(math.ceil(points / (_SWEEPS * len(self._cells) * (_DRAWS + 2))), _MOST_RESTARTS * len(rows))
        weights = np.cumsum(self._priorities(rows))
        rows = rows[np.searchsorted(weights, (np.arange(count) + rng.random()) / count * weights[-1])]  # Systematic.
        ranks = np.minimum(rng.geometric(0.6, count), worst.loss.goals) - 1
        goals = np.argsort(-worst.by_goal[rows], axis=1)[np.arange(count), ranks]
        cells, shares = worst.cells[rows], rng.uniform(0.2, 1.2, count)
        for k in self._cells:
            live = np.flatnonzero(self._region.movable[rows, k] & (rng.random(count) < shares))
            values = self._candidates(rows[live], k, cells[live, k], _DRAWS)
            cells[live, k] = values[np.arange(len(live)), rng.integers(values.shape[1], size=len(live))]
        self._climb(rows, goals, self._region.project(rows, cells), draws=_DRAWS)

    def _priorities(self, rows: Indices) -> Array:
        """Weights that fall as 1/rank, by how far each row is from being misclassified, against how far it has come."""
        worst = self._worst
        if worst.loss.classes is None:
            return np.ones(len(rows))
        # A threshold may have been moved, so each class's boundary is taken to be at the nearest of its rows.
        values, truth, boundary = worst.value[rows], worst.loss.truth[rows], np.full(len(worst.loss.classes), -np.inf)
        np.maximum.at(boundary, truth, values)
        gains = values - worst.clean_value[rows]
        distances = (boundary[truth] - values) / (gains + np.median(gains) + 1e-12)
        return 1 / (rankdata(distances) + len(rows) / 20)

    def _climb(self, rows: Indices, goals: Indices, cells: Array, *, draws: int) -> None:
        """Coordinate ascent from each point, until its row is misclassified."""
        worst = self._worst
        worst.offer(rows, cells)
        for _ in range(_SWEEPS):
            still_right = ~worst.wrong[rows]
            rows, goals, cells = rows[still_right], goals[still_right], cells[still_right]
            if not len(rows):
                return
            current = worst.loss(self._region, rows, cells)[np.arange(len(rows)), goals]
            for k in self._rng.permutation(self._cells):
                live = np.flatnonzero(self._region.movable[rows, k])
                candidates = self._candidates(rows[live], k, cells[live, k], draws)
                trials, values = self._try(rows[live], goals[live], cells[live], k, candidates)
                taken = np.flatnonzero(values.max(axis=1) >= current[live])
                cells[live[taken]] = trials[taken, values[taken].argmax(axis=1)]
                current[live[taken]] = values[taken].max(axis=1)
            worst.offer(rows, cells)

    def _try(self, rows: Indices, goals: Indices, cells: Array, k: int, values: Array) -> tuple[Array, Array]:
        """The points with cell k at each of `values`, and their losses, with axes for the row and the value."""
        repeated = np.repeat(np.arange(len(rows)), values.shape[1])
        trials = cells[repeated]
        trials[:, k] = values.ravel()
        trials, losses = self._region.project(rows[repeated], trials), np.empty(0)
        if len(rows):
            losses = self._worst.loss(self._region, rows[repeated], trials)[np.arange(len(trials)), goals[repeated]]
        return trials.reshape(*values.shape, cells.shape[1]), losses.reshape(values.shape)

    def _candidates(self, rows: Indices, k: int, current: Array, draws: int) -> Array:
        """Values for cell k: anywhere in its range, near its current value, and the two ends. Ties go to the first."""
        rng, count = self._rng, len(rows)
        if k in self._region.labels:
            labels = np.tile(np.arange(OWN_LABEL, len(self._region.labels[k]), dtype=float), (count, 1))
            return rng.permuted(labels, axis=1)[:, : _FEW_LABELS + 1]
        # Draws are uniform in the number of knots passed, so a narrow leaf is as likely as a wide one.
        knots, lower, upper = self._knots[k], self._region.lower[rows, k, None], self._region.upper[rows, k, None]
        scale = np.arange(len(knots))
        low, high, here = (np.interp(values, knots, scale) for values in (lower, upper, current[:, None]))
        anywhere = low + (high - low) * (np.arange(draws // 2) + rng.random((count, draws // 2))) / (draws // 2)
        near = here + (high - low) * rng.normal(size=anywhere.shape) * 10 ** rng.uniform(-1.5, -0.5, anywhere.shape)
        drawn = np.interp(rng.permuted(np.hstack([anywhere, near]), axis=1), scale, knots)
        return np.hstack([np.clip(drawn, lower, upper), lower, upper])

    def _simplify(self) -> None:
        """Put back each cell, or else round it, where the loss stays as high. A worst row then shows what matters."""
        worst, region = self._worst, self._region
        for k in self._cells:
            for simpler in (region.start[:, k], worst.cells[:, k].round()):
                changed = (worst.cells[:, k] != region.start[:, k]) & (worst.cells[:, k] != simpler)
                rows = np.flatnonzero(changed & (region.lower[:, k] <= simpler) & (simpler <= region.upper[:, k]))
                if len(rows):
                    cells = worst.cells[rows]
                    cells[:, k] = simpler[rows]
                    worst.offer(rows, region.project(rows, cells), ties=True)
