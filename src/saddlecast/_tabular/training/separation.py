"""Finds features to which a classifier has given all but infinite log-odds.

If every row with some label lacks a class, the logistic loss falls for ever as that label's coefficient grows: the rows
are quasi-separated. The objective still comes within any tolerance of its infimum, so the duality gap does not show it,
yet whoever claims that label gets the class of their choice. A rare flag among the numbers, a missing value's indicator
or a combination of labels does the same. So this looks at the fitted coefficients, and not for any one cause.
"""

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._io.tables.encoding import Categories, feature_slices
from saddlecast._tabular.models.linear.automatic import FEWEST_ROWS
from saddlecast._tabular.models.linear.stored import LinearModel
from saddlecast._tabular.threats.tables import TrainingTable

# Heuristic: odds of 150 to 1. A Newton step adds about 1 to a coefficient that has no optimum, and a fit takes over 10.
_LARGE_LOG_ODDS = 5.0


def decisive_features(table: TrainingTable, model: LinearModel, features: Array) -> list[str]:
    """The labels and other features whose least change moves the log-odds between two classes by a large amount.

    Numbers that a norm's attack covers are passed over, since that attack bounds their coefficients.
    """
    scores = model.coef_ if len(model.coef_) > 1 else np.vstack([0 * model.coef_, model.coef_])
    effects = np.ptp(scores, axis=0)
    for j in np.flatnonzero(table.attackable):
        effects[j] *= 0 if model.radius_ and table.threat is None else _least_change(features[:, j])
    decisive = effects > _LARGE_LOG_ODDS
    names = table.feature_names
    for column, place in zip(table.columns, feature_slices(table.columns).values(), strict=True):
        if isinstance(column, Categories) and len(column.levels) > 2 and decisive[place].all():
            decisive[place.start + 1 : place.stop] = False  # It is the first level that differs from all the others.
            names[place.start] = f"{column.name} = {column.levels[0]}"
    return [names[j] for j in np.flatnonzero(decisive)]


def rare_labels(table: TrainingTable) -> list[str]:
    """The labels that are on too few rows to determine a coefficient, whatever the target."""
    return [
        f"{column.name} = {level}"
        for column in table.columns
        if isinstance(column, Categories)
        for level, share in zip(column.levels, column.shares, strict=True)
        if round(share * table.row_count) < FEWEST_ROWS
    ]


def _least_change(values: Array) -> float:
    """From the median to the nearest other value: the step of a flag or a count, and near 0 for a measurement."""
    distances = np.abs(values - np.quantile(values, 0.5, method="lower"))
    return float(distances[distances > 0].min()) if distances.any() else 0.0
