"""A threat's worst case, written as a linear function of variables z that satisfy A z ≥ 0.

A cell that can reach an interval with centre c and half-width r moves the score to c·w ± r·|w|. Splitting the
coefficient as w = w⁺ − w⁻, with both parts ≥ 0, makes that linear. A switchable category with the present features p
raises the score by g⁺ = max(0, m − p·w), where m ≥ l·w for each allowed label's features l, and lowers it by g⁻
likewise. So the row's scores have the centre c·w + (g⁺ − g⁻)/2 and the reach r·(w⁺ + w⁻) + (g⁺ + g⁻)/2.

z holds the coefficients, with w⁺ in the place of each split one; then w⁻; then m and g for each category and side.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array, Indices
from saddlecast._solvers.design.matrix import DesignMatrix, Mask, Matrix, dense
from saddlecast._tabular.threats import EncodedThreat
from saddlecast._tabular.threats.encoded import Group

from .boxes import Boxes


@dataclass(frozen=True)
class AttackSides:
    """The rows whose score the attacker may want to raise, and those whose score it may want to lower."""

    raising: Mask
    lowering: Mask


@dataclass(frozen=True)
class _Patterns:
    """The distinct values that a category's features have in attacking rows, and a mark on each one's rows."""

    values: Array
    indicator: Matrix


@dataclass(frozen=True)
class _Gains:
    """One side of one category: z[start] is m, and each pattern's g follows. Both matrices carry the side's sign."""

    start: int
    choices: Matrix
    patterns: Matrix

    @property
    def variables(self) -> Indices:
        """The places of g in z."""
        return self.start + 1 + np.arange(self.patterns.shape[0])


class Lifting:
    """The rows' scores `centres @ score_map @ z`, their reaches `widths @ reach_map @ z`, and the constraints.

    Args:
        design: The columns to be fitted, which may be shifted copies of the table's.
        places: For each of the table's attacked columns, its position in the design.
        table: The rows in the threat's own units.
        threat: The threat.
        sides: Which rows attack, and in which direction.
        radius: The factor on the threat's amounts.

    Attributes:
        size: The length of z.
        split: The places in z of w⁺.
        negative: Those of w⁻.
        bounded: Those of every variable that is at least 0. These bounds are the first rows of `constraints`.
        categorical: Which variables belong to a category.
        coefficient_map: The matrix that takes z to the coefficients.
        constraints: A.
    """

    def __init__(
        self,
        design: DesignMatrix,
        places: Indices,
        table: Matrix,
        threat: EncodedThreat,
        sides: AttackSides,
        radius: float,
    ) -> None:
        attacking = sides.raising | sides.lowering
        boxes = Boxes(table, threat, attacking, radius)
        moving = places[threat.moving]
        patterns = [_patterns(table, group, attacking) for group in threat.groups]
        marks = [np.ones((design.height, 1)), attacking[:, None].astype(float), *(one.indicator for one in patterns)]
        centres, widths = boxes.tables(design.matrix, moving, marks)
        self.centres = DesignMatrix(centres, intercept=False)
        self.widths = DesignMatrix(widths, intercept=False)

        mobile = boxes.shared_widths > 0  # Limits may leave a moving feature no room in any row.
        mobile[boxes.varying] |= self.widths.squares(np.ones(design.height))[: len(boxes.varying)] > 0
        self.split = moving[mobile]
        self.size = design.width + len(self.split)
        self.negative = np.arange(design.width, self.size)
        self._gains: list[_Gains] = []
        gain_map = self._add_gains(threat, places, patterns, sides, design.width)

        # The rows of the two maps follow the columns of `centres` and `widths`: the table's, and then the marks.
        positive_part = sparse.eye_array(design.width, self.size, format="csr")
        negative_part = _selection(self.split, design.width).T @ _selection(self.negative, self.size)
        self.coefficient_map = (positive_part - negative_part).tocsr()
        magnitudes = sparse.diags_array(mobile.astype(float)) @ abs(self.coefficient_map)[moving]
        shared_shift = sparse.csr_array(boxes.shared_shifts[None]) @ self.coefficient_map[moving]
        shared_reach = sparse.csr_array(boxes.shared_widths[None]) @ magnitudes
        zero = sparse.csr_array((1, self.size))
        with_intercept = [self.coefficient_map] if design.intercept else [self.coefficient_map, zero]
        self.score_map = sparse.vstack([*with_intercept, shared_shift, gain_map], format="csr")
        self.reach_map = sparse.vstack([magnitudes[boxes.varying], zero, shared_reach, abs(gain_map)], format="csr")

        self.categorical = np.arange(self.size) >= design.width + len(self.split)
        for group in threat.groups:
            self.categorical[places[group.features]] = True
        self.bounded = np.concatenate([self.split, self.negative, gain_map.indices])
        self.constraints = self._constraints(positive_part)

    def _add_gains(
        self, threat: EncodedThreat, places: Indices, patterns: list[_Patterns], sides: AttackSides, width: int
    ) -> Matrix:
        """Give variables to each side of each category that some row uses, and map them to (g⁺ − g⁻)/2 by pattern."""
        entries = []
        first_pattern = 0
        for group, found in zip(threat.groups, patterns, strict=True):
            embed = _selection(places[group.features], width)
            for sign, rows in ((1, sides.raising), (-1, sides.lowering)):
                used = np.flatnonzero(found.indicator.T @ rows.astype(float))
                if used.size == 0:
                    continue
                choices = sign * sparse.csr_array(group.choices) @ embed
                present = sign * sparse.csr_array(found.values[used]) @ embed
                self._gains.append(_Gains(self.size, choices, present))
                entries += [(first_pattern + pattern, self.size + 1 + k, sign) for k, pattern in enumerate(used)]
                self.size += 1 + len(used)
            first_pattern += len(found.values)
        pattern_rows, variables, signs = np.array(entries, dtype=int).reshape(-1, 3).T
        return sparse.csr_array((signs / 2, (pattern_rows, variables)), (first_pattern, self.size))

    def _constraints(self, positive_part: Matrix) -> Matrix:
        """The simple bounds; and then m − l·w ≥ 0 and g − m + p·w ≥ 0, for each side of each category."""
        blocks = [_selection(self.bounded, self.size)]
        for gains in self._gains:
            best_by_choice = _selection(np.full(gains.choices.shape[0], gains.start), self.size)
            best_by_pattern = _selection(np.full(gains.patterns.shape[0], gains.start), self.size)
            blocks.append(best_by_choice - gains.choices @ positive_part)
            blocks.append(_selection(gains.variables, self.size) - best_by_pattern + gains.patterns @ positive_part)
        return sparse.vstack(blocks, format="csr")

    def lift(self, coefficients: Array, slack: Array | float = 0.0) -> Array:
        """The least z that stands for these coefficients; or one inside it by a `slack` for each bounded entry."""
        z = np.zeros(self.size)
        z[: len(coefficients)] = coefficients
        z[self.split] = np.maximum(coefficients[self.split], 0)
        z[self.negative] = np.maximum(-coefficients[self.split], 0)
        raised = np.zeros(self.size)
        raised[self.bounded] = slack
        raised[self.negative] = raised[self.split]
        for gains in self._gains:
            z[gains.start] = (gains.choices @ coefficients).max()
            z[gains.variables] = np.maximum(z[gains.start] - gains.patterns @ coefficients, 0)
            raised[gains.start] = raised[gains.variables].min() / 2
        return z + raised

    def rows(self, z: Array) -> tuple[Array, Array]:
        """Each row's score and reach."""
        return self.centres.scores(self.score_map @ z), self.widths.scores(self.reach_map @ z)

    def correlate(self, slopes: Array, reach_slopes: Array) -> Array:
        """The transpose of `rows`."""
        return self.centres.correlate(slopes) @ self.score_map + self.widths.correlate(reach_slopes) @ self.reach_map


def _patterns(table: Matrix, group: Group, attacking: Mask) -> _Patterns:
    rows = np.flatnonzero(attacking)
    cells = table[:, group.features][rows]
    hashes = cells @ np.random.default_rng(0).random(cells.shape[1])
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    indicator = sparse.csr_array((np.ones(len(rows)), (rows, codes)), (len(attacking), len(first)))
    return _Patterns(dense(cells[first]), indicator)


def _selection(columns: Indices, width: int) -> Matrix:
    """The matrix that picks these entries of a vector."""
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), width))
