"""One row's half of the state equations, for any convex loss.

A row that is left out has a normal score u. Putting it back moves the score to the proximal point

    u′ = argmin (u′ − u)²/(2V) + F(u′),        so that        u = u′ + V·g,  where g = F′(u′)

and F is the loss that is trained on. The second form needs no root: it traces g against u as u′ rises. Where F has a
kink, u′ rests while g crosses the jump. The trace is followed by chords, and each chord is integrated against the
normal density. So a kink costs no accuracy, and nobody has to say where it is.
"""

import math
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel
from saddlecast.losses import CompiledLoss, worst

_TAIL = 8.0  # In standard deviations. Nothing further out is counted.
_TOLERANCE = 1e-7  # Of each chord's share of E g, relative to a typical g.
_WIDEST_PANEL = 0.5  # In standard deviations. The rule below then integrates the density to about 1e-8.
_RULE = ((0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18))  # Gauss–Legendre on [0, 1].


class AttackedLoss(NamedTuple):
    """F = c·f(u′) + (1 − c)·(the worst f within `training_reach`), and the reach at which rows are measured."""

    loss: CompiledLoss
    clean_share: float
    training_reach: float
    reach: float


class RowLaw(NamedTuple):
    """A row with a fixed target, whose left-out score is N(mean, std²)."""

    target: float
    mean: float
    std: float
    response: float  # V


class _Node(NamedTuple):
    fitted: float  # u′
    left_out: float  # u
    slope: float  # g
    reach_slope: float  # ∂F/∂reach


@kernel
def slope_moments(trained: AttackedLoss, laws: Array, shares: Array) -> Array:
    """E g, E ∂g/∂u, E g² and E ∂F/∂reach as four rows, for each row of `laws`. One of small share is done roughly."""
    table = np.zeros((4, shares.size))
    for k in range(shares.size):
        law = RowLaw(laws[k, 0], laws[k, 1], laws[k, 2], laws[k, 3])
        _integrate(trained, law, _TOLERANCE / shares[k], table[:, k], False)
    return table


@kernel
def training_figures(trained: AttackedLoss, laws: Array, shares: Array) -> Array:
    """At the fitted score u′: the attacked loss, the clean loss, the accuracy and the robust accuracy, as four rows."""
    table = np.zeros((4, shares.size))
    for k in range(shares.size):
        law = RowLaw(laws[k, 0], laws[k, 1], laws[k, 2], laws[k, 3])
        _integrate(trained, law, _TOLERANCE / shares[k], table[:, k], True)
        table[2, k] = _probability_right(trained, law, 0.0)
        table[3, k] = _probability_right(trained, law, trained.reach)
    return table


@kernel
def _node(trained: AttackedLoss, law: RowLaw, fitted: float) -> _Node:
    attacked = (1 - trained.clean_share) * worst(trained.loss, fitted, law.target, trained.training_reach)[1]
    slope = attacked
    if trained.clean_share:
        slope += trained.clean_share * worst(trained.loss, fitted, law.target, 0.0)[1]
    return _Node(fitted, fitted + law.response * slope, slope, abs(attacked))


@kernel
def _probability_right(trained: AttackedLoss, law: RowLaw, reach: float) -> float:
    """u′ rises with u, so the fitted margin exceeds the reach wherever u is past one point."""
    boundary = _node(trained, law, law.target * reach).left_out
    return 0.5 * math.erfc(law.target * (boundary - law.mean) / (law.std * math.sqrt(2)))


@kernel
def _integrate(trained: AttackedLoss, law: RowLaw, tolerance: float, totals: Array, losses: bool) -> None:
    """March along the trace. A step is halved until its middle lies close to its chord, and is doubled afterwards."""
    lowest = law.mean - _TAIL * law.std
    highest = law.mean + _TAIL * law.std
    allowed = tolerance * _typical_slope(trained, law)
    step = law.std / math.e  # Irrational, so that no kink or centre of symmetry falls on the middle of a step.
    first = _node(trained, law, lowest)
    while first.left_out > lowest:
        first = _node(trained, law, first.fitted - step)
        step *= 2
    while first.left_out < highest:
        middle = _node(trained, law, first.fitted + step / 2)
        last = _node(trained, law, first.fitted + step)
        error = _chord_error(law, first, middle, last)
        if error > allowed and step > 1e-14 * (abs(first.fitted) + law.std):
            step /= 2
            continue
        _add_chord(trained, law, first, middle, totals, losses)
        _add_chord(trained, law, middle, last, totals, losses)
        first = last
        if not error > allowed / 8:
            step *= 2


@kernel
def _typical_slope(trained: AttackedLoss, law: RowLaw) -> float:
    size = 0.0
    for deviations in (-_TAIL, -2.0, 2.0, _TAIL):
        weight = 1e-3 if abs(deviations) == _TAIL else 1.0
        size = max(size, weight * abs(_node(trained, law, law.mean + deviations * law.std).slope))
    return min(size, law.std / law.response)  # Being put back moves a score by V·g, which is seldom more than its std.


@kernel
def _chord_error(law: RowLaw, first: _Node, middle: _Node, last: _Node) -> float:
    """The middle's distance from the chord beyond rounding, times about the probability that the chord spans."""
    low = max((first.left_out - law.mean) / law.std, -_TAIL)
    high = min((last.left_out - law.mean) / law.std, _TAIL)
    if high <= low:
        return 0.0
    if last.left_out - first.left_out > 1e4 * law.std:  # The part that counts would lose its digits.
        return math.inf
    nearest = max(low, min(high, 0.0))
    probability = min(high - low, 1.0) * math.exp(-0.5 * nearest * nearest)
    along = (middle.left_out - first.left_out) / (last.left_out - first.left_out)
    distance = abs(first.slope + along * (last.slope - first.slope) - middle.slope)
    return probability * (distance - 1e-14 * (abs(first.slope) + abs(last.slope)))


@kernel
def _add_chord(trained: AttackedLoss, law: RowLaw, first: _Node, last: _Node, totals: Array, losses: bool) -> None:
    start = (first.left_out - law.mean) / law.std
    end = (last.left_out - law.mean) / law.std
    low = max(start, -_TAIL)
    high = min(end, _TAIL)
    if not high > low:
        return
    panels = math.ceil((high - low) / _WIDEST_PANEL)
    width = (high - low) / panels
    curvature = (last.slope - first.slope) / (last.left_out - first.left_out)
    for panel in range(panels):
        for place, weight in _RULE:
            z = low + (panel + place) * width
            probability = weight * width * math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
            along = (z - start) / (end - start)
            if losses:
                fitted = first.fitted + along * (last.fitted - first.fitted)
                totals[0] += probability * worst(trained.loss, fitted, law.target, trained.reach)[0]
                totals[1] += probability * worst(trained.loss, fitted, law.target, 0.0)[0]
            else:
                slope = first.slope + along * (last.slope - first.slope)
                totals[0] += probability * slope
                totals[1] += probability * curvature
                totals[2] += probability * slope * slope
                totals[3] += probability * (first.reach_slope + along * (last.reach_slope - first.reach_slope))
