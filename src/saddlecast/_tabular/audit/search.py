"""The attack on any other model: an iterated local search, which asks the model about many points at once.

Every row first goes to the corner that its one-column changes point to, and climbs from there by coordinate ascent.
Then come rounds of restarts. Each redraws some cells of a row's worst point and climbs again, and the rows nearest to
being misclassified get the most. It needs no gradient, and takes level steps, since a tree's score is flat in pieces.
The constants are heuristic, and are checked by `benchmarks/audit_search.py`.
"""

import math

import numpy as np
from scipy.stats import rankdata

from saddlecast._core.checks import Array, Indices
from saddlecast._core.progress import progress_bar
from saddlecast._tabular.threats.region import batches

from .case import Case, Method, Outcome
from .splits import knots
from .surrogate import attack_through_surrogate
from .worst import Worst

_DRAWS = 6  # Values tried for a cell in one step, beside the two ends of its range.
_SWEEPS = 2
_ROUNDS, _PATIENCE = 12, 6  # The most rounds of restarts, and how many in a row may find nothing.
_ROUND_POINTS, _ROUND_POINTS_A_ROW = 120_000, 25  # A round's budget is the greater of these two,
_MOST_RESTARTS = 30  # unless that would give the average row more restarts than this.
_FEW_LABELS = 32  # A category with up to this many labels tries them all in each step.


def _attack(case: Case) -> Outcome:
    worst = Worst(case.subject, case.region)
    if case.subject.only_labels:
        attack_through_surrogate(worst)
    _Search(case, worst).run()
    return case.outcome(worst.cells)


SEARCH = Method("search", lambda subject: True, _attack, proof=None)


class _Search:
    """Raises the losses in `worst`."""

    def __init__(self, case: Case, worst: Worst) -> None:
        self._case, self._worst = case, worst
        self._subject, self._region = case.subject, case.region
        self._rng = case.rng
        self._knots = knots(case.subject, case.region)

    def run(self) -> None:
        """Search until the rounds or the time run out, or the rounds stop finding anything."""
        case, worst = self._case, self._worst
        rounds = math.ceil(_ROUNDS * case.effort)
        idle = 0
        with progress_bar(rounds + 1, "Attacking", unit="round", show=case.progress) as bar:
            for goals in np.argsort(-worst.by_goal, axis=1, kind="stable").T[: min(2, self._subject.goals)]:
                rows = self._open_rows()
                for part in batches(len(rows), 2 * len(self._region.moving)):
                    self._from_corner(rows[part], goals[rows[part]])
            for _ in range(rounds):
                bar.update()
                rows = self._open_rows()
                if idle >= _PATIENCE * case.effort or case.seconds_left <= 0 or not len(rows):
                    break
                wrong, rise = self._damage()
                self._restart(rows)
                new_wrong, new_rise = self._damage()
                idle = 0 if new_wrong > wrong or new_rise > rise * (1 + 1e-3) else idle + 1
        self._simplify()

    def _open_rows(self) -> Indices:
        return np.flatnonzero(self._worst.is_open(np.arange(len(self._region.start))))

    def _damage(self) -> tuple[int, float]:
        """How many rows are wrong, and how far the losses have risen in all."""
        worst = self._worst
        return int(worst.wrong.sum()), float((worst.value - worst.clean_value).sum())

    def _project(self, rows: Indices, cells: Array, kept: int | None = None) -> Array:
        """An allowed point. If too many cells change, a random few of them do, with cell `kept` among them."""
        if self._region.max_changes is None:
            return self._region.project(rows, cells, cells)
        priority = self._rng.random(cells.shape)
        if kept is not None:
            priority[:, kept] = 1
        return self._region.project(rows, cells, priority)

    def _from_corner(self, rows: Indices, goals: Indices) -> None:
        """Try each cell alone, offer the best such change, and climb from the combination of them all."""
        region, start = self._region, self._region.start[rows]
        slopes = np.zeros_like(start)
        losses = np.full(start.shape, -np.inf)
        each_best = start.copy()
        for k in region.moving:
            live = np.flatnonzero(region.movable[rows, k])
            ends = np.column_stack([region.lower[rows[live], k], region.upper[rows[live], k]])
            tried = self._candidates(rows[live], k, start[live, k], 0) if k in region.labels else ends
            trials, values = self._try(rows[live], goals[live], start[live], k, tried)
            losses[live, k] = values.max(axis=1)
            each_best[live, k] = trials[np.arange(len(live)), values.argmax(axis=1), k]
            if k in region.grids:
                slopes[live, k] = values[:, 1] - values[:, 0]
        is_best = np.arange(start.shape[1]) == losses.argmax(axis=1, keepdims=True)
        self._worst.offer(rows, np.where(is_best, each_best, start))
        corner = region.extreme(rows, slopes)
        corner[:, list(region.labels)] = each_best[:, list(region.labels)]
        self._climb(rows, goals, region.project(rows, corner, losses), draws=_DRAWS // 3)

    def _restart(self, rows: Indices) -> None:
        worst, rng = self._worst, self._rng
        points = max(_ROUND_POINTS, _ROUND_POINTS_A_ROW * len(worst.cells))
        points_a_climb = _SWEEPS * len(self._region.moving) * (_DRAWS + 2)
        count = min(math.ceil(points / points_a_climb), _MOST_RESTARTS * len(rows))
        weights = np.cumsum(self._priorities(rows))
        rows = rows[np.searchsorted(weights, (np.arange(count) + rng.random()) / count * weights[-1])]  # Systematic.
        ranks = np.minimum(rng.geometric(0.6, count), self._subject.goals) - 1
        goals = np.argsort(-worst.by_goal[rows], axis=1)[np.arange(count), ranks]
        cells = worst.cells[rows]
        shares = rng.uniform(0.2, 1.2, count)
        for k in self._region.moving:
            live = np.flatnonzero(self._region.movable[rows, k] & (rng.random(count) < shares))
            values = self._candidates(rows[live], k, cells[live, k], _DRAWS)
            cells[live, k] = values[np.arange(len(live)), rng.integers(values.shape[1], size=len(live))]
        self._climb(rows, goals, self._project(rows, cells), draws=_DRAWS)

    def _priorities(self, rows: Indices) -> Array:
        """Weights that fall as 1/rank, by how far each row is from being misclassified, against how far it has come.

        A row that is misclassified already ranks last, since its score can still get worse.
        """
        worst, subject = self._worst, self._subject
        is_right = ~worst.wrong[rows]
        if subject.classes is None or not is_right.any():
            return np.ones(len(rows))
        # A threshold may have been moved, so each class's boundary is taken to be at the nearest of its right rows.
        right = rows[is_right]
        boundary = np.full(len(subject.classes), -np.inf)
        np.maximum.at(boundary, subject.truth[right], worst.value[right])
        gains = worst.value[right] - worst.clean_value[right]
        distances = (boundary[subject.truth[right]] - worst.value[right]) / (gains + np.median(gains) + 1e-12)
        ranks = np.full(len(rows), float(len(rows)))
        ranks[is_right] = rankdata(distances)
        return 1 / (ranks + len(right) / 20)

    def _climb(self, rows: Indices, goals: Indices, cells: Array, *, draws: int) -> None:
        """Coordinate ascent from each point."""
        worst = self._worst
        worst.offer(rows, cells)
        for _ in range(_SWEEPS):
            is_open = worst.is_open(rows)
            if not is_open.any() or self._case.seconds_left <= 0:
                return
            rows, goals = rows[is_open], goals[is_open]
            cells = cells[is_open]
            current = self._subject.losses(self._region, rows, cells)[np.arange(len(rows)), goals]
            for k in self._rng.permutation(self._region.moving):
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
        trials = self._project(rows[repeated], trials, kept=k)
        losses = np.empty(0)
        if len(rows):
            losses = self._subject.losses(self._region, rows[repeated], trials)[np.arange(len(trials)), goals[repeated]]
        return trials.reshape(*values.shape, cells.shape[1]), losses.reshape(values.shape)

    def _candidates(self, rows: Indices, k: int, current: Array, draws: int) -> Array:
        """Values for cell k: anywhere in its range, near its current value, and the two ends. Ties go to the first."""
        region, rng = self._region, self._rng
        if k in region.labels:
            allowed = region.labels[k].allowed
            labels = (rng.integers(allowed, size=(len(rows), 1)) + rng.permutation(allowed)[:_FEW_LABELS]) % allowed
            return rng.permuted(np.column_stack([region.start[rows, k], labels]), axis=1)
        # Draws are uniform in the number of knots passed, so a narrow leaf is as likely as a wide one.
        lower, upper = region.lower[rows, k, None], region.upper[rows, k, None]
        scale = np.arange(len(self._knots[k]))
        low, high = (np.interp(values, self._knots[k], scale) for values in (lower, upper))
        here = np.interp(current[:, None], self._knots[k], scale)
        half = draws // 2
        anywhere = low + (high - low) * (np.arange(half) + rng.random((len(rows), half))) / half
        near = here + (high - low) * rng.normal(size=anywhere.shape) * 10 ** rng.uniform(-1.5, -0.5, anywhere.shape)
        drawn = np.interp(rng.permuted(np.hstack([anywhere, near]), axis=1), scale, self._knots[k])
        return np.hstack([np.clip(drawn.round() if region.grids[k].whole else drawn, lower, upper), lower, upper])

    def _simplify(self) -> None:
        """Put back each cell, or else round it, where the loss stays as high. A worst row then shows what matters."""
        worst, region = self._worst, self._region
        for k in region.moving:
            start = region.start[:, k]
            for simpler in (start, worst.cells[:, k].round()):
                differs = region.movable[:, k] & (worst.cells[:, k] != start) & (worst.cells[:, k] != simpler)
                is_allowed = (simpler == start) | (region.lower[:, k] <= simpler) & (simpler <= region.upper[:, k])
                if len(rows := np.flatnonzero(differs & is_allowed)):
                    cells = worst.cells[rows]
                    cells[:, k] = simpler[rows]
                    worst.offer(rows, self._project(rows, cells), ties=True)
