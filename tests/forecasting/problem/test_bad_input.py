"""Every refusal names its cause."""

import math

import numpy as np
import pytest
from examples_of import breast_cancer, power_law, two_classes

import saddlecast as sc

DATA, ONES, RUN = sc.Gaussian([1.0, 2.0]), [1.0, 1.0], {"learning_rate": 0.1, "times": 1}
LEAST_SQUARES, MIXTURE = power_law(20), two_classes(20)
ROWS = sc.Problem(breast_cancer(), radius=0.1, loss="hinge", start=np.ones(30))
WRONG_SLOPE = sc.losses.Custom(value=lambda u, y: (u - y) ** 2, slope=lambda u, y: u - y)

REFUSALS = {
    "teacher has 3 entries": lambda: sc.Problem(DATA, radius=0, teacher=[1, 2, 3]),
    "one dimension": lambda: sc.Problem([DATA, sc.Gaussian([1.0])], radius=0, teacher=ONES),
    "2 rows but targets has 3": lambda: sc.Samples(np.eye(2), [1, 2, 3]),
    r"features\[1, 0\] is nan": lambda: sc.Samples([[1.0], [math.nan]], ONES),
    r"start\[0\] is inf": lambda: sc.Problem(DATA, radius=0, teacher=ONES, start=[math.inf, 0]),
    "not symmetric": lambda: sc.Gaussian([[1, 0.5], [0, 1]]),
    "not positive semi-definite": lambda: sc.Gaussian([[1, 2], [2, 1]]),
    "radius must be at least 0": lambda: LEAST_SQUARES.replace(radius=-1),
    "Did you mean 'logistic'": lambda: MIXTURE.replace(loss="logistc"),
    "needs targets of": lambda: LEAST_SQUARES.replace(loss="hinge"),
    "needs two class labels": lambda: sc.Problem(sc.Samples(np.eye(3), [0, 1, 2]), radius=0, loss="logistic"),
    "targets are not defined": lambda: sc.Problem(DATA, radius=0),
    "must be the derivative": lambda: LEAST_SQUARES.replace(loss=WRONG_SLOPE),
    "learning_rate must be at least 0": lambda: sc.forecast(LEAST_SQUARES, learning_rate=-1, times=1),
    "but is -.* at t =": lambda: sc.forecast(LEAST_SQUARES, learning_rate=lambda t: 1 - t, times=2),
    "Did you mean 'polyak'": lambda: sc.forecast(LEAST_SQUARES, learning_rate="poliak", times=1),
    "sorted and increasing": lambda: sc.forecast(LEAST_SQUARES, learning_rate=1, times=[2, 1]),
    "exactly one of times": lambda: sc.simulate(LEAST_SQUARES, steps=5, **RUN),
    "epochs is for Samples": lambda: sc.forecast(LEAST_SQUARES, learning_rate=1, epochs=1),
    "would take about .* days": lambda: sc.simulate(LEAST_SQUARES, runs=10**11, **RUN),
    "GB of memory": lambda: sc.simulate(LEAST_SQUARES, runs=10**10, **RUN),
    "Volterra form .* loss is logistic": lambda: sc.forecast(MIXTURE, method="volterra", **RUN),
    "mixture of 2 classes": lambda: sc.volterra(MIXTURE.replace(loss="squared"), **RUN),
    "ridge twin holds for": lambda: sc.simulate(MIXTURE, method="ridge-twin", **RUN),
    "hard labels and Samples have none": lambda: sc.forecast(MIXTURE, learning_rate="polyak-teacher", times=1),
    "never leaves a zero start": lambda: sc.forecast(power_law(9, start=None), learning_rate="line-search", times=1),
    "needs curvature": lambda: sc.simulate(ROWS, learning_rate="line-search", times=1),
    "SDE needs Gaussian data": lambda: sc.simulate(ROWS, method="sde", **RUN),
    "alpha·beta < 1": lambda: sc.spectra.power_law_teacher(math.inf, 2, 0.5),
    "no samples to draw": lambda: sc.simulate(power_law(math.inf), **RUN),
    "needs a constant learning_rate": lambda: sc.limit(LEAST_SQUARES, learning_rate=lambda t: 1),
    "not proved where the labels are noisy": lambda: sc.bounds(power_law(9, noise_std=1), learning_rate=0.1),
    "horizon must be above 0": lambda: sc.plan(LEAST_SQUARES, horizon=0),
    "Gaussian already": lambda: sc.fit_gaussian(LEAST_SQUARES),
    "radius is empty": lambda: sc.sweep(LEAST_SQUARES, radius=[], **RUN),
    "ridge must be at least 0": lambda: sc.sweep(LEAST_SQUARES, ridge=[0, -1], **RUN),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSALS[message]()
