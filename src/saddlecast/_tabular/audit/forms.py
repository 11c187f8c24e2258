"""The user's rows as a DataFrame or an array, and the way back to the form in which the model takes them."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from saddlecast._core.checks import require_memory
from saddlecast._tabular.threats.region import Rows

from .foreign import Inputs, library_of

Form = Callable[[Rows], Inputs]
"""Makes a new copy of some rows for a model, which may then overwrite it."""

_COPIES = 12  # An estimate of the arrays of the table's size that an audit holds at once.


def as_table(X: Inputs) -> tuple[Rows, Form]:
    """X with its columns' own types, and the form in which it came."""
    form: Form = _copy
    if sparse.issparse(X):
        require_memory("An audit", 8 * _COPIES * X.shape[0] * X.shape[1], "It makes X dense, so use fewer rows.")
        table = X.toarray()
        form = sparse.csr_array if isinstance(X, sparse.sparray) else sparse.csr_matrix
    elif isinstance(X, pd.DataFrame):
        table = X
    elif library_of(X) == "polars":
        table = _from_polars(X)
        form = partial(_to_polars, X.clear(), table.dtypes)
    elif hasattr(X, "to_pandas"):
        table = X.to_pandas()
    else:
        table = np.asarray(X)
        if table.dtype.kind not in "biuf":
            table = np.asarray(X, dtype=object)
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(f"X must be a table with at least one row and one column, but its shape is {table.shape}.")
    require_memory("An audit", 8 * _COPIES * table.size, "Audit a sample of the rows.")
    return table, form


def column_names(table: Rows) -> list[Hashable]:
    """An array's are its positions."""
    return list(table.columns) if isinstance(table, pd.DataFrame) else list(range(table.shape[1]))


def has_fractions(values: np.ndarray) -> bool:
    """Whether any of these values is a number that is not whole."""
    return values.dtype.kind == "f" and bool(np.any(np.floor(values) < values))


def _copy(rows: Rows) -> Rows:
    if isinstance(rows, pd.DataFrame) and not rows.index.is_unique:
        return rows.reset_index(drop=True).copy()
    return rows.copy()


def _from_polars(X: Inputs) -> pd.DataFrame:
    """Integers with gaps stay integers."""
    gapped = [name for name, dtype in X.schema.items() if dtype.is_integer() and X[name].null_count()]
    return X.to_pandas().astype(dict.fromkeys(gapped, "Int64"))


def _to_polars(empty: Inputs, types: pd.Series, rows: Inputs) -> Inputs:
    """In the schema of `empty`, but for the columns that the attack has had to widen."""
    kept = {name: dtype for name, dtype in empty.schema.items() if rows[name].dtype == types[name]}
    return type(empty)(pa.Table.from_pandas(rows, preserve_index=False)).cast(kept)
