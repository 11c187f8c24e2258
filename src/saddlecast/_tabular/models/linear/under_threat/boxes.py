"""The interval that each numeric cell can reach under a threat, as the shift of its centre and its half-width."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array, Indices, require_memory
from saddlecast._solvers.design.matrix import BLOCK_CELLS, Mask, Matrix, dense
from saddlecast._tabular.threats import EncodedThreat


class Boxes:
    """The intervals of the features `threat.moving`. What all attacking rows share is kept apart from the rest.

    So a sparse table stays sparse, and a column with one amount for every row needs no storage.

    Attributes:
        varying: The moving features whose intervals differ from row to row.
        shared_shifts: For each moving feature, the part of its centre's shift that all attacking rows share.
        shared_widths: The same of its half-width.
    """

    def __init__(self, table: Matrix, threat: EncodedThreat, attacking: Mask, radius: float) -> None:
        self._table = table
        self._threat = threat
        self._radius = radius
        self._halves = np.where(attacking, 0.5, 0.0)
        self.varying: Indices = np.flatnonzero(~threat.uniform)
        # Any whole number stands for a uniform column, and the cells that a sparse table leaves out for the others.
        down, up = threat.distances(np.where(threat.uniform, threat.origin, 0.0), radius)
        if not sparse.issparse(table):
            down[self.varying] = 0
            up[self.varying] = 0
        self._shared_down = down
        self._shared_up = up
        self.shared_shifts = (up - down) / 2
        self.shared_widths = (up + down) / 2

    def tables(self, base: Matrix, places: Indices, marks: Sequence[Matrix] = ()) -> tuple[Matrix, Matrix]:
        """`base` plus the rest of the shifts, and the rest of the half-widths of the `varying` features.

        `places` gives each moving feature's column in `base`. The columns of `marks` are appended to both tables.
        """
        if sparse.issparse(base):
            return self._sparse_tables(base, places, marks)
        return self._dense_tables(base, places, marks)

    def _sparse_tables(self, base: Matrix, places: Indices, marks: Sequence[Matrix]) -> tuple[Matrix, Matrix]:
        cells = self._table[:, self._threat.moving[self.varying]].tocoo()
        features = self.varying[cells.col]
        halves = self._halves[cells.row]
        down, up = self._threat.distances(cells.data, self._radius, features)
        down -= self._shared_down[features]
        up -= self._shared_up[features]
        shifts = sparse.csr_array((halves * (up - down), (cells.row, places[features])), base.shape)
        widths = sparse.csr_array((halves * (up + down), cells.coords), cells.shape)
        return _sparse_beside(base + shifts, marks), _sparse_beside(widths, marks)

    def _dense_tables(self, base: Array, places: Indices, marks: Sequence[Matrix]) -> tuple[Array, Array]:
        varying = self.varying
        height, width = base.shape
        extra = sum(mark.shape[1] for mark in marks)
        size = 8.0 * height * (width + len(varying) + 3 * extra)
        require_memory("Training under this threat", size, "Use fewer rows or columns.")
        centres = np.empty((height, width + extra))
        widths = np.empty((height, len(varying) + extra))
        if marks:
            centres[:, -extra:] = widths[:, -extra:] = np.hstack([dense(mark) for mark in marks])
        block_rows = max(BLOCK_CELLS // 8 // width, 16)  # The arithmetic has about eight arrays alive at once.
        for start in range(0, height, block_rows):
            rows = slice(start, start + block_rows)
            cells = np.take(self._table[rows], self._threat.moving[varying], axis=1)
            down, up = self._threat.distances(cells, self._radius, varying)
            down *= self._halves[rows, None]
            up *= self._halves[rows, None]
            centres[rows, :width] = base[rows]
            centres[rows, places[varying]] += up - down
            np.add(up, down, out=widths[rows, : len(varying)])
        return centres, widths


def _sparse_beside(table: Matrix, marks: Sequence[Matrix]) -> Matrix:
    return sparse.hstack([table, *map(sparse.csr_array, marks)], format="csr")
