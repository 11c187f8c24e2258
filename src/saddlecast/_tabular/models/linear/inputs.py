"""Users' row weights, radii, threats and exempt columns in their working form."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, finite_array, real
from saddlecast._core.phrases import suggestion
from saddlecast._solvers.design.matrix import Mask
from saddlecast._tabular.threats import EncodedThreat, OneHot, Scaled, Threat, encode

TableLike = Any
"""Rows as a user gives them: an array, a nested list, a DataFrame or a sparse matrix."""

Columns = Sequence[int] | Sequence[str] | Sequence[bool] | np.ndarray
"""Columns by position, by name, or as a mask."""


def row_weights(sample_weight: ArrayLike | None, rows: int) -> Array:
    """One weight a row: none negative, and not all zero."""
    if sample_weight is None:
        return np.ones(rows)
    weights = finite_array("sample_weight", np.asarray(sample_weight), ndim=(0, 1))
    if weights.ndim == 1 and len(weights) != rows:
        raise ValueError(f"sample_weight has {len(weights)} entries, but X has {rows} rows.")
    weights = weights * np.ones(rows)
    if weights.min() < 0:
        raise ValueError(f"sample_weight[{weights.argmin()}] is {weights.min():g}; weights cannot be negative.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be above zero.")
    return weights


def class_factors(class_weight: object, classes: Sequence[object], totals: np.ndarray) -> Array:
    """The factor on the rows of each class, whose weights sum to `totals`."""
    given = {} if class_weight is None else class_weight
    if isinstance(given, str) and given == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1.0)
    if not isinstance(given, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dictionary, not {given!r}.")
    # A fold may lack a class, so a spare key is a mistake only if some class goes without.
    spare = [key for key in given if key not in classes]
    if spare and any(label not in given for label in classes):
        raise ValueError(f"class_weight names {spare[0]!r}, which is not in y. {suggestion(spare[0], classes)}")
    return np.array([real(f"class_weight[{label!r}]", given.get(label, 1.0), low=0) for label in classes])


def refuse_by_column(name: str, radius: object, X: TableLike) -> None:
    """Refuse amounts labelled by column, which would pass for a list of radii."""
    labelled = isinstance(radius, Mapping)
    if isinstance(radius, pd.Series):
        labelled = radius.index.dtype.kind not in "iuf" or radius.index.equals(getattr(X, "columns", None))
    if labelled:
        raise TypeError(
            f"{name} is labelled by column, but a radius is one size for the whole row. To give each column its own "
            "amount, pass them as threat=saddlecast.Threat(amounts)."
        )


def on_features(
    threat: Threat | EncodedThreat, X: TableLike, width: int, encoded: Sequence[Scaled | OneHot] | None = None
) -> EncodedThreat:
    """The threat on the `width` features of X: its own columns, unless they have been `encoded`."""
    if isinstance(threat, EncodedThreat):
        if threat.width != width:
            raise ValueError(f"The threat is encoded for {threat.width} features, but X has {width}.")
        return threat
    if hasattr(X, "columns"):
        names = list(X.columns)
        types = list(X.dtypes) if isinstance(X, pd.DataFrame) else [np.asarray(X[name]).dtype for name in names]
    else:
        names = list(range(width if encoded is None else len(encoded)))
        types = [X.dtype if hasattr(X, "dtype") else np.asarray(X).dtype] * len(names)
    columns = [
        column._replace(integers=dtype.kind in "biu", flag=dtype.kind == "b") if isinstance(column, Scaled) else column
        for column, dtype in zip(encoded or map(Scaled, names), types, strict=True)
    ]
    return encode(threat, columns, named=hasattr(X, "columns") or encoded is not None)


def attacked_columns(exempt: Columns | None, count: int, names: Collection[object] | None) -> Mask:
    """Which of `count` columns, perhaps named, the attacker may change."""
    attacked = np.ones(count, dtype=bool)
    if exempt is None:
        return attacked
    exempt = pd.Series(exempt) if isinstance(exempt, Mapping) else exempt
    if (
        isinstance(exempt, pd.Series)
        and exempt.dtype.kind == "b"
        and names is not None
        and exempt.index.dtype.kind == "O"
    ):
        attacked_columns(exempt.index.tolist(), count, names)  # A mask labelled by column is read by its labels.
        exempt = exempt.index[exempt].tolist()
    listed = np.atleast_1d(np.asarray(exempt, dtype=object)).tolist()
    if listed and all(isinstance(column, bool | np.bool_) for column in listed):
        if len(listed) != count:
            raise ValueError(f"As a mask, exempt needs one entry for each of the {count} columns, not {len(listed)}.")
        return ~np.array(listed)
    positions = {} if names is None else {name: position for position, name in enumerate(names)}
    for column in listed:
        if isinstance(column, str):
            if names is None:
                raise ValueError(f"exempt names {column!r}, but X has no column names. Pass a DataFrame, or positions.")
            if column not in positions:
                raise ValueError(f"exempt names {column!r}, which is not a column of X. {suggestion(column, names)}")
            column = positions[column]
        elif isinstance(column, bool) or not isinstance(column, int | np.integer):
            raise TypeError(f"exempt must list column positions or names, or be a mask, but it holds {column!r}.")
        elif not -count <= column < count:
            raise ValueError(f"exempt holds the position {column}, but X has only {count} columns.")
        attacked[column] = False
    return attacked
