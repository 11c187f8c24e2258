"""Plans, and the samples that a risk takes."""

import math

import numpy as np
import pytest
from examples_of import breast_cancer, isotropic, not_commuting, power_law, two_classes
from scipy.optimize import minimize_scalar

import saddlecast as sc

pytestmark = pytest.mark.filterwarnings("ignore:.*(diverged|without bound|rate is large)")


def final(problem, learning_rate, horizon):
    return sc.forecast(problem, learning_rate=learning_rate, times=[horizon]).objective[-1]


def at_best_scale(problem, shape, horizon):
    def value(log_rate):
        return min(final(problem, shape(math.exp(log_rate)), horizon), 1e3)

    return shape(math.exp(minimize_scalar(value, bounds=(-6, 1.2), options={"xatol": 0.02}).x))


@pytest.mark.parametrize(("radius", "noise_std", "horizon"), [(0.3, 0, 10), (0.3, 0, 100), (0.1, 0.5, 30)])
def test_the_plan_beats_every_rival_and_real_sgd_confirms_it(radius, noise_std, horizon):
    problem = power_law(200, radius=radius, noise_std=noise_std)
    floor, planned = sc.optimum(problem).objective, sc.plan(problem, horizon=horizon)
    constant = at_best_scale(problem, float, horizon)
    decays = [
        lambda rate, kind=kind: kind(rate, horizon=horizon) for kind in (sc.schedules.Linear, sc.schedules.Cosine)
    ]
    rivals = ["polyak", "line-search", *(at_best_scale(problem, shape, horizon) for shape in decays)]
    excess = final(problem, planned, horizon) - floor
    assert final(problem, constant, horizon) - floor > 1.9 * excess
    assert min(final(problem, rival, horizon) for rival in rivals) - floor > 1.15 * excess
    real = sc.simulate(problem, learning_rate=planned, times=[horizon], runs=60, seed=0).objective.mean() - floor
    assert real == pytest.approx(excess, rel=0.06)


def test_the_plan_finds_the_known_best_rate():
    planned = sc.plan(isotropic(100, radius=0), horizon=10)  # The risk falls at the rate 2γ − γ².
    np.testing.assert_allclose(planned(np.linspace(0, 10, 30)), 1, atol=0.02)


def test_a_very_long_plan_nears_the_statistical_limit():
    problem = sc.Problem(sc.Gaussian([1.0]), radius=0, teacher=[1.0], noise_std=0.5)
    excess = final(problem, sc.plan(problem, horizon=1e7), 1e7) - sc.optimum(problem).objective
    assert 1 < excess / (0.5**2 / 2e7) < 1.2  # Least squares on n samples leaves σ²/2n.


@pytest.mark.parametrize("problem", [two_classes(100, start=None), not_commuting(30), power_law(math.inf)], ids=repr)
def test_other_problems(problem):
    best_constant = final(problem, at_best_scale(problem, float, 20), 20)
    floor = sc.optimum(problem).objective
    assert final(problem, sc.plan(problem, horizon=20), 20) - floor < 0.92 * (best_constant - floor)


@pytest.mark.filterwarnings("error::saddlecast.SaddlecastWarning")
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_plan_for_samples_can_be_trusted(loss):
    data = breast_cancer()
    problem = sc.Problem(sc.Samples(data.features, 2 * data.targets - 1), radius=0.3, loss=loss, fit_intercept=True)
    settings = {"learning_rate": sc.plan(problem, epochs=3), "epochs": 3}
    curves, runs = sc.forecast(problem, **settings), sc.simulate(problem, runs=50, seed=0, **settings)
    assert runs.objective[:, -1].mean() == pytest.approx(curves.objective[-1], rel=0.01)
    assert all(curves.objective[-1] < final(problem, rate, curves.time[-1]) for rate in (0.01, 0.03, 0.1))


def test_samples_needed_at_a_given_rate_match_the_closed_form():
    problem = isotropic(100, radius=0)
    first = sc.forecast(problem, learning_rate=0, times=[0]).risk[0]
    budget = sc.samples_needed(problem, adversarial_risk=1e-6, learning_rate=0.5, batch_size=2)
    assert budget.steps == pytest.approx(100 * math.log(first / 1e-6) / (2 * 0.5 - 0.5**2 / 2), abs=1)
    assert budget.samples == 2 * budget.steps
    assert budget.adversarial_risk <= 1e-6


def test_samples_needed_is_the_reverse_of_plan():
    problem = power_law(100)
    budget = sc.samples_needed(problem, adversarial_risk=final(problem, sc.plan(problem, horizon=15), 15))
    assert budget.horizon == pytest.approx(15, rel=0.02)
    assert final(problem, budget.learning_rate, budget.horizon) == pytest.approx(budget.adversarial_risk)


def test_a_risk_that_is_never_reached():
    problem = power_law(100)
    floor = sc.optimum(problem).adversarial_risk
    with pytest.raises(ValueError, match="at the optimum it is"):
        sc.samples_needed(problem, adversarial_risk=0.99 * floor)
    with pytest.raises(ValueError, match="levels off"):
        sc.samples_needed(problem, adversarial_risk=1.01 * floor, learning_rate=1.0)
    assert sc.samples_needed(problem, adversarial_risk=100).samples == 0
