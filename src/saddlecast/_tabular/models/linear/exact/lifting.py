"""A threat's worst case, written as a linear function of variables z that satisfy A z ≥ 0.

A cell that can reach an interval with centre c and half-width r moves the score to c·w ± r·|w|. Splitting the
coefficient as w = w⁺ − w⁻, with both parts ≥ 0, makes that linear. A switchable category with the present features p
raises the score by g⁺ = max(0, m − p·w), where m ≥ l·w for each allowed label's features l, and lowers it by g⁻
likewise. So the row's scores have the centre c·w + (g⁺ − g⁻)/2 and the reach r·(w⁺ + w⁻) + (g⁺ + g⁻)/2.

z holds the coefficients, with w⁺ in the place of each split one; then w⁻; then m and g for each category and side.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import DesignMatrix, Indices, Mask, Matrix, dense
from saddlecast._tabular.threats import EncodedThreat
from saddlecast._tabular.threats.encoded import Group

from .boxes import Boxes

Patterns = tuple[Array, Matrix]


class _Gains(NamedTuple):
    """One side of one category: z[start] is m, and each pattern's g follows. Both matrices carry the side's sign."""

    start: int
    choices: Matrix
    patterns: Matrix


class Lifting:
    """The rows' scores `centres @ score_map @ z`, their reaches `widths @ reach_map @ z`, and the constraints.

    Args:
        design: The columns to be fitted, which may be shifted copies of the table's.
        places: For each of the table's attacked columns, its position in the design.
        table: The rows in the threat's own units.
        threat: The threat.
        sides: Which rows would have their score raised, and which lowered.
        radius: The factor on the threat's amounts.
    """

    def __init__(
        self,
        design: DesignMatrix,
        places: Indices,
        table: Matrix,
        threat: EncodedThreat,
        sides: tuple[Mask, Mask],
        radius: float,
    ) -> None:
        attacking, width = sides[0] | sides[1], design.width
        boxes, moving = Boxes(table, threat, attacking, radius), places[threat.moving]
        patterns = [_patterns(table, group, attacking) for group in threat.groups]
        marks = [np.ones((design.height, 1)), attacking[:, None] * 1.0, *(indicator for _, indicator in patterns)]
        centres, widths = boxes.tables(design.matrix, moving, marks)
        self.centres, self.widths = DesignMatrix(centres, False), DesignMatrix(widths, False)

        mobile = boxes.shared_widths > 0
        mobile[boxes.varying] |= self.widths.squares(np.ones(design.height))[: len(boxes.varying)] > 0
        self.split, self.size = moving[mobile], width + int(mobile.sum())
        self.negative = np.arange(width, self.size)
        self._gains: list[_Gains] = []
        gains = self._add_gains(threat, places, patterns, sides, width)

        positive = sparse.eye_array(width, self.size, format="csr")
        negative = _selection(self.split, width).T @ _selection(self.negative, self.size)
        self.coefficient_map = coefficients = (positive - negative).tocsr()
        magnitudes = sparse.diags_array(mobile * 1.0) @ abs(coefficients)[moving]
        shift = sparse.csr_array(boxes.shared_shifts[None]) @ coefficients[moving]
        reach = sparse.csr_array(boxes.shared_widths[None]) @ magnitudes
        zero = sparse.csr_array((1, self.size))
        self.score_map = sparse.vstack([coefficients, *[zero] * (not design.intercept), shift, gains], format="csr")
        self.reach_map = sparse.vstack([magnitudes[boxes.varying], zero, reach, abs(gains)], format="csr")

        self.categorical = np.arange(self.size) >= width + len(self.split)
        for group in threat.groups:
            self.categorical[places[group.features]] = True
        self.bounded = np.concatenate([self.split, self.negative, gains.indices])
        constraints = [_selection(self.bounded, self.size)]  # The simple bounds come first.
        for start, choices, present in self._gains:
            gain = _selection(start + 1 + np.arange(present.shape[0]), self.size)
            constraints.append(_selection(np.full(choices.shape[0], start), self.size) - choices @ positive)
            constraints.append(gain - _selection(np.full(present.shape[0], start), self.size) + present @ positive)
        self.constraints = sparse.vstack(constraints, format="csr")

    def _add_gains(
        self, threat: EncodedThreat, places: Indices, patterns: list[Patterns], sides: tuple[Mask, Mask], width: int
    ) -> Matrix:
        """Give variables to each side of each category that some row uses, and map them to (g⁺ − g⁻)/2 by pattern."""
        entries, count = [], 0
        for group, (values, indicator) in zip(threat.groups, patterns, strict=True):
            embed = _selection(places[group.features], width)
            for sign, rows in zip((1, -1), sides, strict=True):
                if (used := np.flatnonzero(indicator.T @ rows.astype(float))).size:
                    choices, present = (sign * sparse.csr_array(m) @ embed for m in (group.choices, values[used]))
                    self._gains.append(_Gains(self.size, choices, present))
                    entries += [(count + pattern, self.size + 1 + k, sign) for k, pattern in enumerate(used)]
                    self.size += 1 + len(used)
            count += len(values)
        pattern, variable, signs = np.array(entries, dtype=int).reshape(-1, 3).T
        return sparse.csr_array((signs / 2, (pattern, variable)), (count, self.size))

    def lift(self, coefficients: Array, slack: Array | None = None) -> Array:
        """The least z that stands for these coefficients; or one inside it by a `slack` for each bounded entry."""
        z, raised = np.zeros((2, self.size))
        raised[self.bounded] = 0.0 if slack is None else slack
        raised[self.negative] = raised[self.split]
        z[: len(coefficients)] = coefficients
        z[self.split], z[self.negative] = np.maximum(z[self.split], 0), np.maximum(-z[self.split], 0)
        for start, choices, patterns in self._gains:
            gains = slice(start + 1, start + 1 + patterns.shape[0])
            z[start] = (choices @ coefficients).max()
            z[gains], raised[start] = np.maximum(z[start] - patterns @ coefficients, 0), raised[gains].min() / 2
        return z + raised

    def rows(self, z: Array) -> tuple[Array, Array]:
        """Each row's score and reach."""
        return self.centres.scores(self.score_map @ z), self.widths.scores(self.reach_map @ z)

    def correlate(self, slopes: Array, reach_slopes: Array) -> Array:
        """The transpose of `rows`."""
        return self.centres.correlate(slopes) @ self.score_map + self.widths.correlate(reach_slopes) @ self.reach_map


def _patterns(table: Matrix, group: Group, attacking: Mask) -> Patterns:
    """The distinct values that a category's features have in attacking rows, and an indicator column for each."""
    rows = np.flatnonzero(attacking)
    cells = table[:, group.features][rows]
    hashes = cells @ np.random.default_rng(0).random(cells.shape[1])
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return dense(cells[first]), sparse.csr_array((np.ones(len(rows)), (rows, codes)), (len(attacking), len(first)))


def _selection(columns: Indices, width: int) -> Matrix:
    """The matrix that picks these entries of a vector."""
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), width))
