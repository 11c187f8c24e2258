"""The user's rows and attack, checked and turned into a `Region`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from saddlecast._core.checks import Array, require_memory
from saddlecast._norms import Norm
from saddlecast._tabular.threats import ResolvedThreat, Switch, Threat, require_threat, resolve
from saddlecast._tabular.threats.region import OWN_LABEL, Mask, Region
from saddlecast._tabular.threats.resolved import positions

Table: TypeAlias = pd.DataFrame | np.ndarray
KnownLabels = Mapping[int, Sequence[Any]]

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_MOST_CODES = 256  # A column with more different whole numbers is taken for a quantity. Histogram boosting's limit.
_COPIES = 12  # An estimate of the arrays of the table's size that an audit holds at once.


def as_table(X: Any) -> Table:
    """A DataFrame, or a matrix of float64 or of objects."""
    if sparse.issparse(X):
        require_memory("An audit", 8 * _COPIES * X.shape[0] * X.shape[1], "It makes X dense, so use fewer rows.")
        X = X.toarray()
    table = X.to_pandas() if not isinstance(X, pd.DataFrame) and hasattr(X, "to_pandas") else X
    if not isinstance(table, pd.DataFrame):
        table = np.asarray(X)
        table = np.asarray(X, dtype=np.float64 if table.dtype.kind in "biuf" else object)
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(f"X must be a table with at least one row and one column, but its shape is {table.shape}.")
    require_memory("An audit", 8 * _COPIES * table.size, "Audit a sample of the rows.")
    return table


def resolve_threat(threat: Threat, table: Table, known: KnownLabels) -> ResolvedThreat:
    """Check a threat against a table, given the labels that the model knows for its categories."""
    require_threat(threat)
    frame, categories = pd.DataFrame(table), {}
    names = list(table.columns) if isinstance(table, pd.DataFrame) else table.shape[1]
    for j, name in positions(threat, names).items():
        column, rule = frame.iloc[:, j], threat._rules[name]
        moved_flag = pd.api.types.is_bool_dtype(column) and not isinstance(rule, Switch)
        if j in known or not (_holds_numbers(column) or moved_flag):
            categories[j] = _labels(column, known.get(j, ()))
        elif isinstance(rule, Switch) and column.nunique() <= _MOST_CODES and not np.any(_values(column) % 1 > 0):
            categories[j] = _labels(column, [label for label in rule.labels or () if not isinstance(label, str)])
    return resolve(threat, names, categories)


def threat_region(table: Table, threat: ResolvedThreat, radius: float, attacking: Mask) -> Region:
    """The box, and the labels, that each row can reach. Only the `attacking` rows may change."""
    frame, columns = pd.DataFrame(table), sorted([*threat.moves, *threat.switches])
    start, lower, upper = np.full((3, len(table), len(columns)), float(OWN_LABEL))
    for k, j in enumerate(columns):
        if j in threat.moves:
            start[:, k] = values = _values(frame.iloc[:, j])
            lower[:, k], upper[:, k] = threat.moves[j].interval(np.where(np.isinf(values), np.nan, values), radius)
        elif radius > 0:
            upper[:, k] = len(threat.switches[j]) - 1
    fixed = ~attacking[:, None] | ~np.isfinite(start)
    lower[fixed] = upper[fixed] = start[fixed]
    labels = {k: threat.switches[j] for k, j in enumerate(columns) if j in threat.switches}
    return Region(table=table, columns=columns, start=start, lower=lower, upper=upper, labels=labels)


def ball_region(table: Table, norm: Norm, radius: float, attacked: Mask, known: KnownLabels) -> Region:
    """A ball around each row, in those of the `attacked` columns that hold numbers."""
    frame = pd.DataFrame(table)
    columns = [j for j in np.flatnonzero(attacked).tolist() if j not in known and _holds_numbers(frame.iloc[:, j])]
    if not columns:
        raise ValueError("X has no numeric column for a radius to move. To switch categories, give a threat.")
    start = np.column_stack([_values(frame.iloc[:, j]) for j in columns])
    lower, upper = start - radius, start + radius
    return Region(table=table, columns=columns, start=start, lower=lower, upper=upper, labels={}, ball=(norm, radius))


def _holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in _NUMBERS


def _values(column: pd.Series) -> Array:
    return column.to_numpy(np.float64, na_value=np.nan)


def _labels(column: pd.Series, known: Sequence[Any]) -> list[Any]:
    """The column's labels, and then the model's others. A model file holds them as text, whatever the column does."""
    found = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column.dropna().unique()
    labels = pd.Index(found).tolist()
    if pd.api.types.is_bool_dtype(column) and len(known) != 1:
        return [False, True]
    if labels and _holds_numbers(pd.Series(labels)):
        numbers = pd.to_numeric(pd.Series(known, dtype=object), errors="coerce")
        known = numbers.tolist() if numbers.notna().all() else known
    return list(dict.fromkeys([*labels, *known]))
