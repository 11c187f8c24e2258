"""Polyak's rule and exact line search."""

import numpy as np
import pytest
from examples_of import LOSSES, breast_cancer, isotropic, not_commuting, ode_forecast, power_law, with_loss
from numpy.testing import assert_allclose

import saddlecast as sc

REGIMES = {"teacher": 0.4, "ridge": 1.0, "zero": 1.8}


def spread_out(d, radius):
    return isotropic(d, radius=radius).replace(data=sc.Gaussian(sc.spectra.spread(d, 7.5)))


@pytest.mark.parametrize("rule", ["polyak", "line-search"])
@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.slow
def test_each_regime_runs_to_ten_thousand_and_sgd_follows(rule, regime):
    problem = spread_out(400, REGIMES[regime])
    best, curves = sc.optimum(problem), ode_forecast(problem, learning_rate=rule, times=1e4)
    assert (best.regime, curves.success) == (regime, True)
    assert np.isfinite([curves.adversarial_risk, curves.risk, curves.squared_norm, curves.learning_rate]).all()
    assert curves.adversarial_risk[-1] == pytest.approx(best.adversarial_risk, rel=1e-3)
    settings = {"learning_rate": rule, "times": [0.5, 2, 6]}
    early, runs = ode_forecast(problem, **settings), sc.simulate(problem, runs=60, seed=0, **settings)
    assert_allclose(runs.adversarial_risk.mean(axis=0), early.adversarial_risk, rtol=0.03)
    assert_allclose(runs.learning_rate.mean(axis=0), early.learning_rate, rtol=0.1)


@pytest.mark.parametrize(
    ("rule", "loss"),
    [(rule, loss) for rule in ("polyak", "line-search") for loss in LOSSES[1:]] + [("polyak-teacher", "huber")],
)
@pytest.mark.slow
def test_sgd_follows_for_every_loss(rule, loss):
    problem, settings = with_loss(loss, 200), {"learning_rate": rule, "times": [0.5, 2, 6]}
    runs = sc.simulate(problem, runs=24, seed=0, **settings)
    assert_allclose(runs.adversarial_risk.mean(axis=0), ode_forecast(problem, **settings).adversarial_risk, rtol=0.03)


@pytest.mark.parametrize("problem", [power_law(100, noise_std=0.2), not_commuting(30)], ids=["regression", "mixture"])
def test_twice_each_rate_is_its_threshold(problem):
    thresholds = sc.ideal_rates(problem, learning_rate=0.3, times=[1], batch_size=2).thresholds
    lowers = {
        "polyak": "squared_distance_to_optimum",
        "polyak-teacher": "squared_distance_to_teacher",
        "line-search": "objective",
    }
    for rule, threshold in thresholds.items():
        for factor in (0.98, 1.02):
            schedule = sc.schedules.Step(0.3, milestones=[1], factor=factor * threshold[0] / 0.3)
            curves = ode_forecast(problem, learning_rate=schedule, times=[1, 1.0001], batch_size=2)
            assert np.sign(np.diff(getattr(curves, lowers[rule]))) == np.sign(factor - 1)


def test_the_parts_add_up_and_the_factors_multiply():
    found = sc.ideal_rates(power_law(5000, noise_std=0.2, ridge=0.02), learning_rate="polyak", times=20)
    assert_allclose(found.polyak, found.curves.learning_rate, rtol=1e-9)
    assert_allclose(found.descent + found.shift + found.attack, found.polyak, rtol=1e-7)
    assert_allclose(found.spectral_factor * found.ridge_factor, found.line_search / found.polyak, rtol=1e-7)


def test_the_ridge_factor_is_the_papers_ratio_of_gaps():
    problem = power_law(100)
    found, best = sc.ideal_rates(problem, learning_rate=0.3, times=[0]), sc.optimum(problem).effective_ridge
    k, teacher, x, ridge = problem.data.covariance, problem.teacher, problem.start, found.curves.effective_ridge[0]

    def gap(own, least):
        return found.curves.risk[0] + own * (x @ x) / 2 - np.sum(k * least * teacher**2 / (k + least)) / 2

    polyaks = ridge + np.sum(x * teacher * k * (best - ridge) / (k + best)) / (x @ x)
    assert found.ridge_factor[0] == pytest.approx(gap(ridge, ridge) / gap(polyaks, best))
    assert_allclose(sc.ideal_rates(isotropic(50, radius=0.9), learning_rate=0.3, times=5).spectral_factor, 1)


@pytest.mark.slow
def test_polyak_on_samples():
    problem = sc.Problem(breast_cancer(), radius=0.3, loss="logistic")
    with pytest.warns(sc.SaddlecastWarning, match="rate is large"):  # Rightly so, for the first steps.
        curves = ode_forecast(problem, learning_rate="polyak", times=[1, 10, 30])
    runs = sc.simulate(problem, learning_rate="polyak", times=[1, 10, 30], runs=5, seed=0)
    assert np.all(np.diff(curves.squared_distance_to_optimum) < 0)
    assert runs.adversarial_risk[:, -1].mean() == pytest.approx(curves.adversarial_risk[-1], rel=0.03)
