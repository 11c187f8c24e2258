"""Attacks a model's raw inputs by the strongest method that applies to it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from saddlecast._core.checks import Array, positive, real
from saddlecast._norms import as_norm
from saddlecast._tabular.threats import EncodedThreat, Threat, attacking_rows, refuse_norm
from saddlecast._tabular.threats.region import Mask

from .exact import attack_exactly, why_not_exact
from .inputs import as_table, ball_region, resolve_threat, threat_region
from .loss import Loss, Worst
from .metrics import ClassificationMetrics, Metrics, RegressionMetrics
from .search import Search
from .splits import knots
from .structure import Structure, split
from .surrogate import attack_through_surrogate

_RELIANCE_POINTS = 100_000  # The budget for `reliance`: 5,000 rows of 20 columns, for shares within about 0.01.


@dataclass(frozen=True, kw_only=True)
class Attack:
    """The worst point that was found for each row."""

    worst: Worst
    names: list[Any]
    """Of the table's columns."""
    threat: Threat | None
    radius: float
    norm: str | None
    rows: Any
    """The attacked table."""
    predicted: np.ndarray
    """The model's predictions for it."""
    inexact: str | None
    """Why a search was needed, or None if no worse attack exists."""

    def metrics(self, predicted: np.ndarray, weights: Array | None) -> Metrics:
        """Measure the clean or the attacked predictions."""
        loss = self.worst.loss
        if loss.classes is None:
            return RegressionMetrics.of(loss.true, predicted, weights)
        return ClassificationMetrics.of(loss.true, predicted, weights, classes=loss.classes)

    @property
    def harmed(self) -> Mask:
        """The rows that the attack turns from right to wrong or, in a regression, whose error it raises."""
        worst, everyone = self.worst, np.arange(len(self.predicted))
        if worst.loss.classes is None:
            return worst.value > worst.clean_value
        return worst.loss.is_wrong(everyone, self.predicted) & ~worst.loss.is_wrong(everyone, worst.loss.clean)

    def reliance(self, weights: Array) -> pd.Series:
        """For each column, how much of a harmed row's loss goes when it alone is put back, as a mean share."""
        worst, region = self.worst, self.worst.region
        harmed = np.flatnonzero(self.harmed & (weights > 0))
        harmed = np.random.default_rng(0).permutation(harmed)[: max(_RELIANCE_POINTS // len(region.columns), 100)]
        changed = region.movable[harmed] & (worst.cells[harmed] != region.start[harmed])
        drops = np.zeros(changed.shape)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for k in np.flatnonzero(changed.any(axis=0)):
                rows = harmed[changed[:, k]]
                cells = worst.cells[rows]
                cells[:, k] = region.start[rows, k]
                drops[changed[:, k], k] = np.maximum(worst.value[rows] - worst.loss(region, rows, cells).max(axis=1), 0)
        totals = drops.sum(axis=1, keepdims=True)
        shares = weights[harmed] @ (drops / np.where(totals > 0, totals, 1))
        names = pd.Index([self.names[j] for j in region.columns], name="column")
        return pd.Series(shares / (shares.sum() or 1), names, name="share").sort_values(ascending=False, kind="stable")


def attack_model(
    model: Any,
    X: Any,
    y: Any,
    *,
    threat: Threat | None,
    radius: float | None,
    norm: str | None = None,
    attacked: Mask | None = None,
    task: str | None = None,
    effort: float = 1.0,
    seed: int | None = 0,
    progress: bool = False,
) -> Attack:
    """The arguments are those of `audit`, except that `attacked` marks the columns that a radius may move."""
    table, effort, rng = as_table(X), positive("effort", effort), np.random.default_rng(seed)
    loss = Loss(model, table, y, task)
    if sparse.issparse(X) and np.mean(loss.predict(X) != loss.clean) > 0 and loss.classes is not None:
        raise ValueError("An audit makes X dense, but this model predicts differently for dense rows.")
    names = list(table.columns) if isinstance(table, pd.DataFrame) else list(range(table.shape[1]))
    structure = Structure(model, names)
    if threat is None and norm is None and attacked is None and (threat := _own_threat(model)):
        radius = structure.final.radius_ if radius is None else radius
    if threat is None and radius is None:
        raise ValueError("Give a threat, or a radius in the columns' own units.")
    if threat is None and not structure.steps and hasattr(own := structure.final, "attacked_") and own.threat is None:
        norm, attacked = norm or own.norm_, own.attacked_ if attacked is None else attacked  # As in `robust_error`.
    radius = real("radius", 1.0 if radius is None else radius, low=0)
    if threat is None:
        columns = np.ones(len(names), dtype=bool) if attacked is None else attacked
        region = ball_region(table, as_norm(norm or "l2"), radius, columns, structure.labels)
    else:
        refuse_norm(norm, attacked)
        resolved = resolve_threat(threat, table, structure.labels)
        attacking = attacking_rows(threat.attackers, loss.true, loss.classes)
        region = threat_region(table, resolved, radius, attacking)

    inexact = why_not_exact(structure, region, names)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The clean rows gave each one already.
            worst = Worst(loss, region)
            if inexact is None:
                attack_exactly(structure, worst)
            else:
                if loss.only_labels:
                    attack_through_surrogate(worst)
                Search(worst, knots(structure, region), rng, effort).run(progress=progress)
            rows = region.inputs(np.arange(len(table)), worst.cells)
            predicted = loss.predict(rows)
    except ValueError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"The model failed on a row that the attack allows: {cause}. "
            "Keep the attack to valid rows, with a threat's 'min', 'max' and lists of labels."
        ) from error
    return Attack(
        worst=worst,
        names=names,
        threat=threat,
        radius=radius,
        norm=None if threat else norm or "l2",
        rows=rows,
        predicted=predicted,
        inexact=inexact,
    )


def _own_threat(model: Any) -> Threat | None:
    """The threat that the model was trained against, if it is stated in the raw columns' units."""
    steps, final = split(model)
    own = getattr(final, "threat", None)
    if isinstance(own, EncodedThreat):
        return own.raw.threat
    return own if isinstance(own, Threat) and not steps else None
