"""The learning rate that SGD takes when it is given none."""

import numpy as np

from ..._checks import Array
from ...schedules import InverseTime, Piecewise, Schedule

CURVATURES = {"squared": 1.0, "logistic": 0.25}
"""The largest second derivative of each loss in the score."""


def open_ended(loss: str) -> Schedule:
    """For standardised columns and a stream of unknown length."""
    return InverseTime(0.5 / CURVATURES[loss], timescale=1.0, power=0.6)


def annealed(loss: str, horizon: float) -> Schedule:
    """For standardised columns: a slow decay, brought down to zero at the horizon."""
    times = np.append(0, np.geomspace(1e-5, 1, 60)) * horizon
    rates = 0.5 / CURVATURES[loss] * (1 - times / horizon) / np.sqrt(1 + times)
    return Piecewise(times=times.tolist(), rates=rates.tolist())


def planned(features: Array, targets: Array, *, loss: str, radius: float, intercept: bool, horizon: float) -> Schedule:
    return annealed(loss, horizon)
