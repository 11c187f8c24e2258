"""One-hot encoding inside an estimator, so that a threat can name a DataFrame's categories as they stand."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from sklearn.utils.validation import check_array

from saddlecast._core.checks import Array, require_memory
from saddlecast._tabular.threats import EncodedThreat, OneHot, Scaled, Switch, Threat
from saddlecast._tabular.threats.resolved import positions

from .inputs import TableLike


@dataclass(frozen=True)
class CategoryEncoder:
    """Gives each label a feature, in its column's place. An unseen label gets the average effect of the known ones."""

    columns: tuple[Scaled | OneHot, ...]
    shares: dict[int, Array]
    """For each category by position, its labels' shares of the training rows."""

    @classmethod
    def fit(cls, X: TableLike, threat: object) -> Self | None:
        """The encoder of a DataFrame that has categories and meets a threat; otherwise None."""
        if not (isinstance(X, pd.DataFrame) and isinstance(threat, Threat)):
            return None
        rules = {position: threat._rules[key] for position, key in positions(threat, list(X.columns)).items()}
        columns: list[Scaled | OneHot] = []
        shares = {}
        for position, (name, cells) in enumerate(X.infer_objects().items()):
            switched = is_bool_dtype(cells) and isinstance(rules.get(position), Switch)
            if (is_numeric_dtype(cells) and not switched) or cells.dtype.kind in "mM":
                columns.append(Scaled(name))
                continue
            counts = cells.astype(object).value_counts(normalize=True).sort_index(key=lambda index: index.map(str))
            columns.append(OneHot(name, counts.index.tolist()))
            shares[position] = counts.to_numpy()
        return cls(tuple(columns), shares) if shares else None

    def transform(self, X: TableLike) -> Array:
        frame, parts = pd.DataFrame(X), []
        width = len(self.columns) + sum(map(len, self.shares.values()))
        require_memory("Encoding the categories of X", 16.0 * len(frame) * width, "Drop columns with very many labels.")
        for position, column in enumerate(self.columns):
            cells = frame.iloc[:, position]
            if cells.isna().any():
                raise ValueError(f"Column {column.name!r} of X has a missing value. Fill it in, or drop its row.")
            if isinstance(column, Scaled):
                parts.append(check_array(cells.to_frame(), dtype=np.float64, input_name="X"))
                continue
            codes = pd.Index(column.labels, dtype=object).get_indexer(cells.astype(object))
            parts.append(
                np.where(codes[:, None] < 0, self.shares[position], codes[:, None] == np.arange(len(column.labels)))
            )
        return np.hstack(parts)

    def decode(self, X: TableLike, features: Array, threat: EncodedThreat) -> pd.DataFrame:
        """X, with the cells that the threat names read back from their attacked features."""
        frame = pd.DataFrame(X).copy()
        starts = np.cumsum([0] + [len(c.labels) if isinstance(c, OneHot) else 1 for c in self.columns])
        for position in threat.raw.moves:
            frame.isetitem(position, features[:, starts[position]])
        for group in threat.groups:
            matches, cells = features[:, group.features] @ group.choices.T == 1, frame.iloc[:, group.column]
            taken = np.array(group.labels, dtype=object)[matches.argmax(axis=1)]
            labels = pd.Series(np.where(matches.any(axis=1), taken, cells.astype(object)), index=frame.index)
            fits = not isinstance(cells.dtype, pd.CategoricalDtype) or labels.isin(cells.cat.categories).all()
            frame.isetitem(group.column, labels.astype(cells.dtype if fits else "category"))
        return frame
