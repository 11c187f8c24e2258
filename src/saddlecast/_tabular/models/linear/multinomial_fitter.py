"""Exact fits of all of a classifier's scores together."""

import numpy as np
from scipy import sparse

from saddlecast._core.outcome import Status
from saddlecast._solvers.design.matrix import Matrix
from saddlecast._solvers.multinomial import fit_multinomial
from saddlecast._tabular.threats import EncodedThreat

from .fitters import ExactFitter
from .mixed_attack.solver import solve_mixed
from .training import LinearFit, TrainingSet
from .under_threat.boxes import Boxes

_PASSES_PER_ITERATION = 25  # A pass over the rows costs far less than an iteration of the interior-point method.
_MOST_PAIR_WEIGHTS = 1e7  # Classes² × columns. A fit of more takes about a gigabyte.
_MOST_MIXED_WORK = 5e10  # The operations of one Newton step against mixed attacks. A fit of more takes minutes.


def is_affordable(training: TrainingSet) -> bool:
    """Whether a multinomial fit is cheap enough to be the default."""
    rows, columns = training.table.shape
    classes = len(training.targets)
    threat = training.threat
    if threat is not None and (threat.groups or threat.max_changes is not None):
        coefficients = classes * columns
        return coefficients**2 * (rows + coefficients) <= _MOST_MIXED_WORK
    return classes**2 * columns <= _MOST_PAIR_WEIGHTS


class MultinomialFitter(ExactFitter):
    """Each radius is fitted afresh. A path spans the radii of the fits of each class against the rest."""

    def fit(self, radius: float) -> LinearFit:
        training = self._training
        stopping = self._stopping_rule
        threat = training.threat
        if threat is None or radius == 0:
            table, radii = training.table, radius * training.attacked
        elif threat.groups or threat.max_changes is not None:
            return self._fit_mixed(radius)
        else:
            table, radii = self._intervals(threat, radius)
        fit = fit_multinomial(
            table,
            np.argmax(training.targets, axis=0),
            norm=training.norm,
            radii=radii,
            weights=training.weights,
            intercept=training.intercept,
            ridge=training.ridge,
            tol=stopping.tol,
            max_passes=_PASSES_PER_ITERATION * stopping.max_iter,
            names=training.labels,
        )
        iterations = max(-(-fit.passes // _PASSES_PER_ITERATION), 1)
        return LinearFit(
            training,
            fit.coefficients,
            fit.intercepts,
            radius,
            fit.objective,
            fit.gap,
            iterations,
            fit.status,
            fit.message,
        )

    def _fit_mixed(self, radius: float) -> LinearFit:
        training = self._training
        found = solve_mixed(self._solvers[0], training, radius, self._stopping_rule, multinomial=True)
        rows = np.array([self._unshift(row) for row in found.coefficients])
        rows -= rows.mean(axis=0)
        coefficients = rows[:, : len(training.attacked)]
        intercepts = rows[:, -1] if training.intercept else np.zeros(len(rows))
        if found.separable:
            status = Status.UNBOUNDED
            message = (
                "A class is separable from the rest even under the attack, so the loss has no minimiser, and the size "
                "of some coefficients is arbitrary. A ridge gives a finite optimum, and so may a larger radius."
            )
        else:
            status, message = self._certified(found.gap, found.gap, found.rounds, radius)
        return LinearFit(
            training, coefficients, intercepts, radius, found.objective, found.gap, found.rounds, status, message
        )

    def _intervals(self, threat: EncodedThreat, radius: float) -> tuple[Matrix, Matrix]:
        """The centres of the cells' intervals, and their half-widths: one a column if all rows share them."""
        table, attacking = self._training.table, self._training.attacking
        boxes = Boxes(table, threat, attacking, radius)
        place = sparse.eye_array(threat.width, format="csr")[threat.moving]
        centres, widths = boxes.tables(table, threat.moving)
        form = sparse.csr_array if sparse.issparse(table) else np.asarray
        marks = form(attacking[:, None] * 1.0)
        centres += marks @ form(boxes.shared_shifts[None] @ place)
        if attacking.all() and boxes.varying.size == 0:
            return centres, boxes.shared_widths @ place
        return centres, marks @ form(boxes.shared_widths[None] @ place) + widths @ place[boxes.varying]
