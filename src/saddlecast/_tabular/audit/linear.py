"""The worst attack on a linear model behind affine steps and encoders, in closed form.

Each score is then a sum of one term for each column that may change: a slope times a number, or the effect of a label.
So the columns can be chosen one by one, and under `max_changes` the greatest gains are kept. The prediction is monotone
in a single score, whatever the threshold or link, so the worst point is where that score is least or greatest. With a
score for each class it is where some rival's score most exceeds that of the true class.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.multiclass import OneVsRestClassifier

from saddlecast._core.checks import Array, Indices
from saddlecast._tabular.threats.region import Rows, batches, take_rows

from .case import MISREAD, Case, Method, Outcome, UnprovedError
from .foreign import Inputs, Model
from .subject import Subject

_LINEAR_MODULES = ("sklearn.linear_model.", "sklearn.svm.", "sklearn.discriminant_analysis", "saddlecast.")
_CANDIDATES = 256  # Rows among which a typical one is sought, and on which the terms are checked.


def _suits(subject: Subject) -> bool:
    parts = _parts(subject.structure.final)
    return all(type(part).__module__.startswith(_LINEAR_MODULES) and hasattr(part, "coef_") for part in parts)


def _attack(case: Case) -> Outcome:
    _require_affine(case)
    subject, region = case.subject, case.region
    model = _Terms(case)
    clean, sizes = model.scores(subject.table)
    cells, expected = region.start.copy(), clean.copy()
    if subject.classes is None:
        groups = [(np.arange(len(clean)), np.array([[1.0], [-1.0]]))]
    else:
        groups = [
            (np.flatnonzero(subject.truth == own), _directions(own, clean.shape[1])) for own in range(subject.known)
        ]
    for rows, directions in groups:
        greatest = np.full(len(rows), -np.inf)
        for direction in directions:
            points = model.extreme(rows, direction)
            scores = clean[rows] + model.change(rows, points)
            harm = scores @ direction if subject.classes is not None else np.abs(model.link(scores) - subject.true)
            worse = harm > greatest
            greatest[worse] = harm[worse]
            cells[rows[worse]] = points[worse]
            expected[rows[worse]] = scores[worse]

    outcome = case.outcome(cells)
    sizes += model.scores(outcome.rows)[1]
    model.confirm(clean, sizes, subject.table)
    model.confirm(expected, sizes, outcome.rows)
    model.confirm_elsewhere(clean, case.rng)
    case.confirm_labels(outcome.answers)
    return replace(outcome, bounds=outcome.answers.scores)


LINEAR = Method("linear", _suits, _attack, "the model is linear in the attacked columns")


class _Terms:
    """What each moving cell adds to the scores: `slopes` for numbers, and `effects` for each label of a category."""

    def __init__(self, case: Case) -> None:
        self._subject, self._region = case.subject, case.region
        final = case.subject.structure.final
        parts = _parts(final)
        self._weights = np.vstack([p.coef_.toarray() if sparse.issparse(p.coef_) else p.coef_ for p in parts])
        self._intercepts = np.concatenate([np.ravel(part.intercept_) for part in parts])
        self._link = getattr(getattr(final, "_base_loss", None), "link", None)  # That of a generalised linear model.
        self._rounding = 1e-4 if self._weights.dtype == np.float32 else 1e-9

        # Terms are measured on one row. A huge cell in it could drown them, once a projection has mixed it in.
        candidates = np.unique(np.linspace(0, len(self._region.start) - 1, _CANDIDATES).astype(np.intp))
        self._typical = candidates[self.scores(take_rows(self._subject.table, candidates))[1].max(axis=1).argmin()]
        self._slopes = self._measure_slopes()
        self._effects = {k: self._measure_effects(k) for k in self._region.moving if k in self._region.labels}

    def scores(self, table: Rows) -> tuple[Array, Array]:
        """The scores, and the sums of the sizes of their terms."""
        scores, sizes = [], []
        for part in batches(len(table), self._subject.width):
            features = self._features(take_rows(table, part))
            scores.append(features @ self._weights.T + self._intercepts)
            sizes.append(abs(features) @ np.abs(self._weights.T) + np.abs(self._intercepts))
        return np.vstack(scores), np.vstack(sizes)

    def link(self, scores: Array) -> Array:
        """A regressor's predictions, or a calibrated classifier's probabilities."""
        own = scores[:, 0] if self._link is None else self._link.inverse(scores[:, 0])
        rescaling = self._subject.structure.rescaling
        return own if rescaling is None else rescaling.function(own)

    def extreme(self, rows: Indices, direction: Array) -> Array:
        """The points that raise scores·direction most."""
        region, start = self._region, self._region.start[rows]
        slopes = np.broadcast_to(self._slopes @ direction, start.shape)
        cells = region.extreme(rows, slopes)
        gains = slopes * self._moves(rows, cells)
        for k, effects in self._effects.items():
            worth = effects @ direction
            best = worth[: region.labels[k].allowed].argmax()
            gains[:, k] = worth[best] - worth[np.nan_to_num(start[:, k]).astype(np.intp)]
            cells[:, k] = np.where(gains[:, k] > 0, best, start[:, k])
        return region.project(rows, cells, gains)

    def change(self, rows: Indices, cells: Array) -> Array:
        """What the scores gain at these points."""
        change = self._moves(rows, cells) @ self._slopes
        for k, effects in self._effects.items():
            before, after = np.nan_to_num([self._region.start[rows, k], cells[:, k]]).astype(np.intp)
            change += effects[after] - effects[before]
        return change

    def confirm(self, scores: Array, sizes: Array, table: Rows) -> None:
        """Raise unless the model's own answers for a table are these scores, up to rounding."""
        subject, slack = self._subject, self._rounding * sizes
        if subject.classes is None or subject.structure.rescaling is not None:
            low, high = self.link(scores - slack), self.link(scores + slack)
            theirs = subject.outputs(table)[:, -1]
        else:
            low, high = scores - slack, scores + slack
            theirs = subject.outputs(table)[:, -scores.shape[1] :]
        if not np.all((low <= theirs) & (theirs <= high)):
            raise UnprovedError(MISREAD)

    def confirm_elsewhere(self, clean: Array, rng: np.random.Generator) -> None:
        """The same at random points. A term that was wrongly measured as nil would not show at the worst ones."""
        region = self._region
        rows = np.unique(rng.integers(len(clean), size=min(_CANDIDATES, len(clean))))
        cells = region.extreme(rows, rng.normal(size=region.start[rows].shape))
        for k in self._effects:
            cells[:, k] = rng.integers(region.labels[k].allowed, size=len(rows))
        cells = region.project(rows, cells, rng.random(cells.shape))
        table = region.inputs(rows, cells)
        sizes = self.scores(table)[1] + np.abs(clean[rows])
        self.confirm(clean[rows] + self.change(rows, cells), sizes, table)

    def _moves(self, rows: Indices, cells: Array) -> Array:
        changed = self._region.changed(rows, cells)
        return np.subtract(cells, self._region.start[rows], out=np.zeros_like(cells), where=changed)

    def _features(self, rows: Rows) -> Inputs:
        features = self._subject.features(rows)
        if np.float32 in (features.dtypes.tolist() if hasattr(features, "dtypes") else [features.dtype]):
            self._rounding = 1e-4
        return features.astype(np.float64) if sparse.issparse(features) else np.asarray(features, dtype=np.float64)

    def _differences(self, probes: Array, origins: Array) -> Array:
        """The change in the scores from each origin to its probe. Features that stay the same cancel exactly."""
        region, changes = self._region, []
        for part in batches(len(probes), self._subject.width):
            rows = np.full(len(probes[part]), self._typical)
            after, before = (region.evaluate(self._dense, rows, cells[part]) for cells in (probes, origins))
            changes.append((after - before) @ self._weights.T)
        return np.vstack(changes)

    def _dense(self, rows: Rows) -> Array:
        features = self._features(rows)
        return features.toarray() if sparse.issparse(features) else features

    def _measure_slopes(self) -> Array:
        """A category's are 0. A narrow range is widened, so that the difference across it keeps its digits."""
        region, numbers = self._region, self._region.numbers
        slopes = np.zeros((len(region.columns), len(self._weights)))
        if numbers:
            origins, probes = np.tile(region.start[self._typical], (2, len(numbers), 1))
            for probe, k in enumerate(numbers):
                low, high = region.span(k)
                origins[probe, k], probes[probe, k] = min(low, 0), max(high, 0)
            lengths = probes[:, numbers].diagonal() - origins[:, numbers].diagonal()
            slopes[numbers] = self._differences(probes, origins) / lengths[:, None]
        return slopes

    def _measure_effects(self, k: int) -> Array:
        """Against the first label."""
        count = len(self._region.labels[k].values)
        origins, probes = np.tile(self._region.start[self._typical], (2, count, 1))
        origins[:, k], probes[:, k] = 0, np.arange(count)
        return self._differences(probes, origins)


def _require_affine(case: Case) -> None:
    structure, region = case.subject.structure, case.region
    if hasattr(structure.final, "decision_function_shape") and len(structure.final.classes_) > 2:
        raise UnprovedError(f"{structure.name} votes on pairs of classes")
    has_decisions = structure.rescaling is not None or hasattr(case.subject.model, "decision_function")
    if case.subject.classes is not None and not has_decisions:
        raise UnprovedError(f"{structure.name} has no decision function to check its coefficients against")
    for k in region.moving:
        if region.columns[k] in (structure.interacting if k in region.labels else structure.nonlinear):
            raise UnprovedError(f"{case.name(k)} passes through a step that is not known to be affine")


def _parts(final: Model) -> list[Model]:
    """The estimators whose scores decide the prediction."""
    return final.estimators_ if type(final) is OneVsRestClassifier and hasattr(final, "decision_function") else [final]


def _directions(own: int, scores: int) -> Array:
    """For each rival of a class, the combination of the scores that is its margin."""
    if scores == 1:
        return np.array([[1.0 - 2 * own]])
    unit = np.eye(scores)
    return np.delete(unit, own, axis=0) - unit[own]
