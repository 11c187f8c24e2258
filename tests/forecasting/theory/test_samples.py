"""Forecasts on real rows, their Gaussian fit, and the warnings that go with them."""

import numpy as np
import pandas as pd
import plain
import pytest
from examples_of import breast_cancer, digits, ode_forecast, standardised
from numpy.testing import assert_allclose

import saddlecast as sc
from saddlecast._forecasting.theory.gaussian_fit import GaussianFit


def regression(rows=3000, d=60, shift=0.0):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, d)) * np.linspace(0.3, 1.3, d) + shift
    return features, features @ rng.normal(size=d) / d**0.5 + 1 + 0.3 * rng.normal(size=rows)


@pytest.mark.parametrize("data", [breast_cancer, digits])
@pytest.mark.slow
def test_within_two_percent_of_200_real_runs_and_silent(data):
    problem, settings = sc.Problem(data(), radius=0.3, loss="logistic"), {"learning_rate": 0.3, "times": 30}
    runs = sc.simulate(problem, runs=200, seed=0, **settings)
    assert_allclose(ode_forecast(problem, **settings).adversarial_risk, runs.adversarial_risk.mean(axis=0), rtol=0.02)


def test_an_intercept_and_a_ridge_follow_plain_sgd():
    problem = sc.Problem(sc.Samples(*regression(500)), radius=0.2, ridge=0.1, fit_intercept=True)
    settings = {"learning_rate": 0.3, "times": [1, 3, 8]}
    curves, runs = ode_forecast(problem, **settings), sc.simulate(problem, runs=600, seed=0, **settings)
    expected = plain.sgd(problem, runs=600, **settings)
    for name in ("adversarial_risk", "risk", "squared_norm"):
        assert_allclose(getattr(curves, name), expected[name], rtol=0.04)
        assert_allclose(getattr(runs, name).mean(axis=0), expected[name], rtol=0.04)


def test_held_out_rows_show_overfitting_as_real_runs_do():
    features, targets = regression(600)
    held_out = sc.Samples(features[80:], targets[80:])
    problem = sc.Problem(sc.Samples(features[:80], targets[:80]), radius=0.05, fit_intercept=True, validation=held_out)
    settings = {"learning_rate": 0.3, "epochs": [2, 20]}
    curves, runs = ode_forecast(problem, **settings), sc.simulate(problem, runs=100, seed=0, **settings)
    assert (curves.measured_on, curves.validation.measured_on) == ("training rows", "held-out rows")
    assert curves.validation.risk[-1] > 2 * curves.risk[-1]
    assert_allclose(curves.validation.risk, runs.validation.risk.mean(axis=0), rtol=0.04)


def test_any_two_values_are_labels():
    data = breast_cancer()

    def risks(targets):
        problem = sc.Problem(sc.Samples(data.features, targets), radius=0.3, loss="logistic")
        return ode_forecast(problem, learning_rate=0.3, times=[1]).adversarial_risk

    assert_allclose(risks(np.where(data.targets, "benign", "malignant")), risks(data.targets), rtol=1e-9)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_regression_fit_is_least_squares(fit_intercept):
    features, targets = regression(shift=0.1)
    fitted = sc.fit_gaussian(sc.Problem(sc.Samples(features, targets), radius=0.1, fit_intercept=fit_intercept))
    design = np.column_stack([features, np.ones(len(targets))]) if fit_intercept else features
    solution = np.linalg.lstsq(design, targets)[0]
    assert_allclose(fitted.teacher, solution[:60], rtol=1e-8)
    assert_allclose(fitted.noise_std, np.sqrt(np.mean((design @ solution - targets) ** 2)))
    assert_allclose(fitted.data.covariance, np.cov(features.T, bias=True), atol=1e-12)
    assert fitted.radius == 0.1


def test_the_fit_of_normal_rows_has_their_curves():
    problem = sc.Problem(sc.Samples(*regression(20_000, shift=0.1)), radius=0.1, fit_intercept=True)
    on_rows, on_fit = (
        ode_forecast(one, learning_rate=0.3, times=[1, 5]) for one in (problem, sc.fit_gaussian(problem))
    )
    assert_allclose(on_fit.adversarial_risk, on_rows.adversarial_risk, rtol=0.02)


@pytest.mark.parametrize("pooled", [True, False])
def test_the_classification_fit_has_each_class(pooled):
    data = breast_cancer()
    positive, negative = sc.fit_gaussian(sc.Problem(data, radius=0.1, loss="logistic"), pooled=pooled).data
    rows, others = data.features[data.targets == 1], data.features[data.targets == 0]
    own = np.cov(rows.T, bias=True)
    shared = (len(rows) * own + len(others) * np.cov(others.T, bias=True)) / len(data)
    assert (positive.label, positive.weight / negative.weight) == (1, pytest.approx(len(rows) / len(others)))
    assert_allclose(positive.mean, rows.mean(axis=0))
    assert_allclose(positive.covariance, shared if pooled else own, atol=1e-12)


def test_chunks_far_from_zero_give_the_same_fit():
    features, targets = regression(shift=1e6)
    fit = GaussianFit(classifies=False)
    for rows in np.array_split(np.arange(len(targets)), 7):
        fit.add(features[rows], targets[rows])
    assert_allclose(fit.problem(fit_intercept=True).data.covariance, np.cov(features.T, bias=True), atol=1e-9)


def test_heavy_rows_are_named():
    features, targets = regression()
    features[17, 4] = 400
    table = pd.DataFrame(standardised(features)).rename(columns={4: "income"})
    problem = sc.Problem(sc.Samples(table, targets), radius=0.1)
    for one in (problem, sc.fit_gaussian(problem)):
        with pytest.warns(sc.SaddlecastWarning, match=r"1 heavy row \(17\).*'income'"):
            ode_forecast(one, learning_rate=0.3, times=2)


def test_a_large_rate_is_doubted():
    data = breast_cancer()
    with pytest.warns(sc.SaddlecastWarning, match="rate is large"):
        ode_forecast(sc.Problem(data, radius=0.3, loss="logistic"), learning_rate=3, times=30)
