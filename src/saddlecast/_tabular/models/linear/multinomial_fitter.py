"""Exact fits of all of a classifier's scores together."""

from typing import Any

import numpy as np
from scipy import sparse

from saddlecast._solvers.design.matrix import Matrix
from saddlecast._solvers.multinomial import fit_multinomial
from saddlecast._tabular.threats import EncodedThreat

from .fitters import ExactFitter
from .training import LinearFit
from .under_threat.boxes import Boxes

_PASSES_PER_ITERATION = 25  # A pass over the rows costs far less than an iteration of the interior-point method.


class MultinomialFitter(ExactFitter):
    """Each radius is fitted afresh. A path spans the radii of the fits of each class against the rest."""

    def fit(self, radius: float) -> LinearFit:
        training, stopping = self._training, self._stopping_rule
        table, radii = training.table, radius * training.attacked
        if training.threat is not None:
            table, radii = self._intervals(training.threat, radius)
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

    def _intervals(self, threat: EncodedThreat, radius: float) -> tuple[Matrix, Any]:
        """The centres of the cells' intervals, and their half-widths: one a column if all rows share them."""
        if threat.groups:
            name = threat.raw.names[threat.groups[0].column]
            raise ValueError(
                f"A multinomial model of three or more classes cannot be trained against switches of {name!r}. "
                "Leave that column out of the threat, or fit each class against the rest (multi_class 'ovr')."
            )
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
