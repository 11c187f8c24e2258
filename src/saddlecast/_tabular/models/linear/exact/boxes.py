"""The interval that each numeric cell can reach under a threat, as the shift of its centre and its half-width."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from saddlecast._core.checks import require_memory
from saddlecast._solvers.design.matrix import BLOCK_CELLS, Indices, Mask, Matrix, dense
from saddlecast._tabular.threats import EncodedThreat


class Boxes:
    """The intervals of the features `threat.moving`. What all attacking rows share is kept apart from the rest.

    So a sparse table stays sparse, and a column with one amount for every row needs no storage.
    """

    def __init__(self, table: Matrix, threat: EncodedThreat, attacking: Mask, radius: float) -> None:
        self._table, self._threat, self._halves, self._radius = table, threat, attacking / 2, radius
        self.varying: Indices = np.flatnonzero(~threat.uniform)
        self._shared = down, up = threat.distances(np.zeros(len(threat.moving)), radius)
        if not sparse.issparse(table):
            down[self.varying] = up[self.varying] = 0
        self.shared_shifts, self.shared_widths = (up - down) / 2, (up + down) / 2

    def tables(self, base: Matrix, places: Indices, marks: Sequence[Matrix] = ()) -> tuple[Matrix, Matrix]:
        """`base` plus the rest of the shifts, and the rest of the half-widths of the `varying` features.

        `places` gives each moving feature's column in `base`. The columns of `marks` are appended to both tables.
        """
        threat, varying, height = self._threat, self.varying, base.shape[0]
        if sparse.issparse(base):
            cells = self._table[:, threat.moving[varying]].tocoo()
            which, halves = varying[cells.col], self._halves[cells.row]
            down, up = np.array(threat.distances(cells.data, self._radius, which)) - np.array(self._shared)[:, which]
            shifts = sparse.csr_array((halves * (up - down), (cells.row, places[which])), base.shape)
            rest = sparse.csr_array((halves * (up + down), cells.coords), cells.shape)
            return _sparse_beside(base + shifts, marks), _sparse_beside(rest, marks)

        extra = sum(mark.shape[1] for mark in marks)
        size = 8.0 * height * (base.shape[1] + len(varying) + 3 * extra)
        require_memory("Training under this threat", size, "Use fewer rows or columns.")
        centres, widths = np.empty((height, base.shape[1] + extra)), np.empty((height, len(varying) + extra))
        if marks:
            centres[:, -extra:] = widths[:, -extra:] = np.hstack([dense(mark) for mark in marks])
        step = max(BLOCK_CELLS // 8 // base.shape[1], 16)  # The arithmetic has about eight arrays alive at once.
        for start in range(0, height, step):
            rows = slice(start, start + step)
            cells = np.take(self._table[rows], threat.moving[varying], axis=1)
            down, up = (self._halves[rows, None] * part for part in threat.distances(cells, self._radius, varying))
            centres[rows, : base.shape[1]] = base[rows]
            centres[rows, places[varying]] += up - down
            np.add(up, down, out=widths[rows, : len(varying)])
        return centres, widths


def _sparse_beside(table: Matrix, marks: Sequence[Matrix]) -> Matrix:
    return sparse.hstack([table, *map(sparse.csr_array, marks)], format="csr")
