"""The step before boosted trees in a stored model's pipeline."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from saddlecast._io.tables.encoding import Categories, Role
from saddlecast._io.tables.reader import Batch
from saddlecast._io.tables.sources.base import Mask, Source
from saddlecast._tabular.models.encoder import TableEncoder, check_new_rows


class TableColumns(TableEncoder):
    """Finds and checks a table's columns, and leaves their values as they are: trees need no scaling or encoding.

    A gap stays a gap, and a label that training did not see becomes one. The trees know which way to send it.
    """

    def batches(
        self, source: Source, missing: str, hint: str, *, copy: Sequence[str] = ()
    ) -> Iterator[tuple[Batch, pd.DataFrame, Mask]]:
        unseen = "They are treated as missing."
        for batch, kept in check_new_rows(source, self.columns, missing, hint, copy=copy, unseen_effect=unseen):
            yield batch, pd.DataFrame({role.name: _cells(role, batch) for role in self.columns}), kept

    def _joined(self, parts: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(parts, ignore_index=True)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The columns' own names."""
        return self.feature_names_in_


def _cells(role: Role, batch: Batch) -> np.ndarray | pd.Categorical:
    column = batch.columns[role.name]
    if isinstance(role, Categories):
        return pd.Categorical.from_codes(role.positions(column), role.levels)
    return column.numbers
