"""Separable classes, columns in wild units, and targets that are not what the default loss takes them for."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import scale

import saddlecast as sc
from saddlecast.linear import AdversarialRegressor

SOFTPLUS = sc.losses.Custom(
    value=lambda u, y: np.logaddexp(0.0, -y * u), slope=lambda u, y: -y * (1 - math.tanh(y * u / 2)) / 2, convex=True
)


@pytest.mark.filterwarnings("ignore::saddlecast.SaddlecastWarning")
@pytest.mark.parametrize("radius", [0.0, 0.05, 0.1])
@pytest.mark.parametrize("loss", ["logistic", SOFTPLUS, "hinge"], ids=["logistic", "custom", "hinge"])
@pytest.mark.slow
def test_separable_classes(loss, radius):
    features, cultivars = load_wine(return_X_y=True)
    samples = sc.Samples(scale(features), np.where(cultivars == 0, 1, -1))
    problem = sc.Problem(samples, radius=radius, loss=loss, fit_intercept=True)
    best = sc.optimum(problem)
    if loss == "hinge":
        assert best.objective < 1e-9
    else:
        assert best.status == sc.limit(problem, learning_rate=0.3).status == "unbounded"
        assert sc.simulate(problem, learning_rate=0.3, times=5, runs=2, seed=0).squared_distance_to_optimum is None
    start, early, late = sc.forecast(problem, learning_rate=0.3, times=[0, 1, 5]).to_frame().adversarial_risk
    assert start > early > late > 0


@pytest.mark.parametrize("unit", [1e-9, 1e6, 1.7e15])
@pytest.mark.parametrize("radius", [0.0, 0.1])
def test_a_column_in_wild_units_hides_no_other(unit, radius):
    rng = np.random.default_rng(0)
    plain, column = rng.normal(size=(200, 20)), 1 + rng.random(200) / 50
    targets = plain @ rng.normal(size=20) / 4.5 + 0.3 * rng.normal(size=200) + column
    found = sc.optimum(sc.Problem(sc.Samples(np.column_stack([plain, unit * column]), targets), radius=radius))
    # An attack cannot touch a huge column, and makes a tiny one useless.
    same = np.column_stack([plain, column * (1 if not radius else 1e6 if unit > 1 else 0)])
    if radius:
        expected = AdversarialRegressor(radius, fit_intercept=False, tol=1e-8).fit(same, targets).objective_
    else:
        expected = np.linalg.lstsq(same, targets)[1][0] / 400
    assert found.success
    assert_allclose(found.objective, expected, rtol=1e-6)


@pytest.mark.parametrize("classes", [2, 10])
def test_class_ids_under_the_default_loss_are_doubted(classes):
    features, digits = load_digits(return_X_y=True)
    samples = sc.Samples(features, digits % classes)
    with pytest.warns(sc.SaddlecastWarning, match="class ids.*loss='(logistic|softmax)'"):
        problem = sc.Problem(samples, radius=0.1)
    assert problem.replace(start=np.zeros(64)).loss == sc.Problem(samples, radius=0.1, loss="squared").loss


def test_a_users_subclass_of_loss_leaves_the_named_ones_alone():
    class Mine(sc.losses.Loss):
        pass

    assert sc.Problem(sc.Gaussian([1.0]), radius=0.1, teacher=[1.0], loss="huber").loss == sc.losses.Huber()
