"""Applies a trained model's encoding to new rows: batch by batch, or as the first step of a scikit-learn pipeline."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from saddlecast._core.checks import Array, choice
from saddlecast._core.outcome import warn
from saddlecast._core.phrases import listing, plural
from saddlecast._io.tables.encoding import Categories, Role, encode, feature_names, is_uncentred
from saddlecast._io.tables.reader import Batch, read_batches
from saddlecast._io.tables.sources import open_source
from saddlecast._io.tables.sources.base import FileOptions, Mask, Source
from saddlecast._io.tables.sparse import is_sparse, sparse_features
from saddlecast._io.tables.validation import MISSING_POLICIES, Validator


def encode_new_rows(
    source: Source, columns: Sequence[Role], missing: str, hint: str, *, copy: Sequence[str] = ()
) -> Iterator[tuple[Batch, Array, Mask]]:
    """One pass, giving some rows, their features, and which of them to predict for. It adds to the source's notes.

    `hint` ends the message about a missing value. `copy` names columns that each batch carries as they are.
    """
    choice("missing", missing, MISSING_POLICIES)
    names = [role.name for role in columns]
    found = dict(zip(names, source.find(names, "which the model needs"), strict=True))
    if is_sparse(source, columns) and is_uncentred(columns) and list(found.values()) == names:
        matrix = sparse_features(source, columns)
        for batch in read_batches(source, {"label": "label"}, copy=source.find(copy, "which --copy names")):
            yield batch, matrix[np.searchsorted(source.rows, batch.rows)], np.ones(len(batch.rows), dtype=bool)
        return
    unseen = "They get the average effect of the known labels."
    for batch, kept in check_new_rows(source, columns, missing, hint, copy=copy, unseen_effect=unseen):
        for part, features in encode(columns, batch):
            yield batch.where(part), features, kept[part]


def check_new_rows(
    source: Source, columns: Sequence[Role], missing: str, hint: str, *, copy: Sequence[str], unseen_effect: str
) -> Iterator[tuple[Batch, Mask]]:
    """As `encode_new_rows`, without the features. `unseen_effect` ends the note on labels that are new."""
    choice("missing", missing, MISSING_POLICIES)
    names = [role.name for role in columns]
    found = dict(zip(names, source.find(names, "which the model needs"), strict=True))
    required = () if missing == "mean" else columns
    validator = Validator(source.name, columns, required, hint if missing == "error" else None, training=False)
    unseen: dict[str, tuple[int, int, list[str]]] = {}  # For a column: the first row, the count, and some labels.
    for batch in read_batches(source, found, copy=source.find(copy, "which --copy names")):
        kept = validator.check(batch)
        for role in columns:
            column = batch.columns[role.name]
            if isinstance(role, Categories) and (new := (role.positions(column) < 0) & ~role.missing(column)).any():
                labels, codes = column.labels(role.marks)
                first, count, examples = unseen.get(role.name, (batch.rows[new.argmax()], 0, []))
                examples += [labels[code] for code in np.unique(codes[new])]
                unseen[role.name] = first, count + int(new.sum()), list(dict.fromkeys(examples))[:8]
        yield batch, kept
    source.notes += validator.notes(
        dropped="No prediction, for a missing value", filled="Filled in with the training mean"
    )
    for name, (first, count, examples) in unseen.items():
        source.note(
            f"Column {name!r} has labels that training did not see, in {plural(count, 'row')} from row {first}: "
            f"{listing(examples)}. {unseen_effect}"
        )


class TableEncoder(TransformerMixin, BaseEstimator):
    """Scales and encodes a table's columns as they were at training. Fitting it changes nothing.

    Args:
        columns: The stored role of each column.
        missing: `"error"`, or `"mean"` to put the training mean in place of a missing value.
    """

    def __init__(self, columns: tuple[Role, ...], *, missing: str = "error") -> None:
        self.columns = columns
        self.missing = missing

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns that the model needs."""
        return np.array([column.name for column in self.columns], dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.columns)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the stored encoding."""
        return self

    def transform(self, X: Any) -> Array:
        """Features from a DataFrame with the model's columns, or from an array of just those columns, in order."""
        choice("missing", self.missing, ("error", "mean"))
        if not isinstance(X, pd.DataFrame):
            if np.ndim(X) != 2 or np.shape(X)[1] != len(self.columns):
                raise ValueError(
                    f"X must be a DataFrame, or an array with the model's {len(self.columns)} columns, "
                    f"but its shape is {np.shape(X)}."
                )
            X = pd.DataFrame(X, columns=self.feature_names_in_)
        source = open_source(X, FileOptions(expected=()))
        hint = "Fill it in, or call set_params(table__missing='mean')."
        features = self._joined([part for _, part, _ in self.batches(source, self.missing, hint)])
        for note in source.notes:
            warn(note)
        return features

    def batches(
        self, source: Source, missing: str, hint: str, *, copy: Sequence[str] = ()
    ) -> Iterator[tuple[Batch, Any, Mask]]:
        """`encode_new_rows`, giving what the model that follows this step takes."""
        return encode_new_rows(source, self.columns, missing, hint, copy=copy)

    def _joined(self, parts: list[Any]) -> Any:
        return np.concatenate(parts)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each feature, in the order of the model's coefficients."""
        return np.array(feature_names(self.columns), dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{type(self).__name__}(<{len(self.columns)} columns>, missing={self.missing!r})"
