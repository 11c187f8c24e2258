"""Plans, and the samples that a risk takes."""

import math
import warnings

import numpy as np
import pytest
from examples_of import breast_cancer, isotropic, not_commuting, ode_forecast, power_law, two_classes
from scipy.optimize import minimize_scalar

import saddlecast as sc
from saddlecast._forecasting.studies.planning.planning import Planner

pytestmark = pytest.mark.filterwarnings("error::saddlecast.SaddlecastWarning")


def final(problem, learning_rate, horizon):
    return ode_forecast(problem, learning_rate=learning_rate, times=[horizon]).objective[-1]


def rival_final(problem, learning_rate, horizon):
    """A rival's rate may be too large for its forecast. A plan's may not."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(diverged|without bound|rate is large)")
        return final(problem, learning_rate, horizon)


def real_final(problem, learning_rate, horizon, runs=60, **settings):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(diverged|without bound)")
        curves = sc.simulate(problem, learning_rate=learning_rate, times=[horizon], runs=runs, seed=0, **settings)
    return (curves.validation or curves).objective.mean()


def best_linear_decay(problem, rates, horizon, **settings):
    """The least mean objective in real runs, on a grid that brackets it."""
    ends = [real_final(problem, sc.schedules.Linear(rate, horizon=horizon), horizon, **settings) for rate in rates]
    assert 0 < np.argmin(ends) < len(ends) - 1
    return min(ends)


def at_best_scale(problem, shape, horizon):
    def value(log_rate):
        return min(rival_final(problem, shape(math.exp(log_rate)), horizon), 1e3)

    return shape(math.exp(minimize_scalar(value, bounds=(-6, 1.2), options={"xatol": 0.02}).x))


@pytest.mark.parametrize(("radius", "noise_std", "horizon"), [(0.3, 0, 10), (0.3, 0, 100), (0.1, 0.5, 30)])
@pytest.mark.slow
def test_the_plan_beats_every_rival_and_real_sgd_confirms_it(radius, noise_std, horizon):
    problem = power_law(200, radius=radius, noise_std=noise_std)
    floor, planned = sc.optimum(problem).objective, sc.plan(problem, horizon=horizon)
    constant = at_best_scale(problem, float, horizon)
    decays = [
        lambda rate, kind=kind: kind(rate, horizon=horizon) for kind in (sc.schedules.Linear, sc.schedules.Cosine)
    ]
    rivals = ["polyak", "line-search", *(at_best_scale(problem, shape, horizon) for shape in decays)]
    excess = final(problem, planned, horizon) - floor
    assert rival_final(problem, constant, horizon) - floor > 1.9 * excess
    assert min(rival_final(problem, rival, horizon) for rival in rivals) - floor > 1.15 * excess
    real = sc.simulate(problem, learning_rate=planned, times=[horizon], runs=60, seed=0).objective.mean() - floor
    assert real == pytest.approx(excess, rel=0.06)


@pytest.mark.slow
def test_the_plan_finds_the_known_best_rate():
    planned = sc.plan(isotropic(100, radius=0), horizon=10)  # The risk falls at the rate 2γ − γ².
    np.testing.assert_allclose(planned(np.linspace(0, 10, 30)), 1, atol=0.02)


@pytest.mark.slow
def test_a_very_long_plan_nears_the_statistical_limit():
    problem = sc.Problem(sc.Gaussian([1.0]), radius=0, teacher=[1.0], noise_std=0.5)
    excess = final(problem, sc.plan(problem, horizon=1e7), 1e7) - sc.optimum(problem).objective
    assert 1 < excess / (0.5**2 / 2e7) < 1.2  # Least squares on n samples leaves σ²/2n.


@pytest.mark.parametrize("problem", [two_classes(100, start=None), not_commuting(30), power_law(math.inf)], ids=repr)
@pytest.mark.slow
def test_other_problems(problem):
    best_constant = rival_final(problem, at_best_scale(problem, float, 20), 20)
    floor = sc.optimum(problem).objective
    assert final(problem, sc.plan(problem, horizon=20), 20) - floor < 0.92 * (best_constant - floor)


def cancer(loss, unit=1.0, target_unit=1.0):
    data = breast_cancer()
    samples = sc.Samples(unit * data.features, target_unit * (2 * data.targets - 1))
    return sc.Problem(samples, radius=0.3 * unit, loss=loss)


@pytest.mark.parametrize(
    ("loss", "batch_size"), [("logistic", 1), ("logistic", 32), ("squared", 1), ("hinge", 1), ("huber", 8)]
)
@pytest.mark.slow
def test_a_plan_for_samples_matches_a_grid_that_has_many_more_runs(loss, batch_size):
    problem, horizon = cancer(loss), 60 / batch_size
    floor, planned = sc.optimum(problem).objective, sc.plan(problem, horizon=horizon, batch_size=batch_size)
    best = best_linear_decay(problem, batch_size * np.geomspace(0.03, 16, 10), horizon, batch_size=batch_size)
    assert real_final(problem, planned, horizon, batch_size=batch_size) - floor < 1.1 * (best - floor)


@pytest.mark.parametrize("kind", ["constant", "duplicate", "gaussian"])
@pytest.mark.slow
def test_one_sharp_direction_does_not_hold_a_plan_under_a_constant_rate(kind):
    features = np.random.default_rng(0).normal(size=(150, 24))
    teacher = np.append(np.full(3, 3**-0.5), np.zeros(21))
    features[:, 3:] = features[:, [3]] if kind == "duplicate" else 1
    problem = sc.Problem(sc.Samples(features, features @ teacher), radius=0.1)
    if kind == "gaussian":
        problem = sc.Problem(sc.Gaussian([1, 1, 1, 21] + [0] * 20), radius=0.1, teacher=teacher)
    constant = min(real_final(problem, rate, 3, runs=300) for rate in (0.25, 0.5, 0.7, 1.0))
    assert real_final(problem, sc.plan(problem, horizon=3), 3, runs=300) < constant


@pytest.mark.parametrize(("loss", "unit", "target_unit"), [("logistic", 1e15, 1), ("absolute", 1e-9, 1e12)])
def test_a_plan_is_repeatable_in_any_units(loss, unit, target_unit):
    plain, scaled = sc.plan(cancer(loss), epochs=1), sc.plan(cancer(loss, unit, target_unit), epochs=1)
    assert plain == sc.plan(cancer(loss), epochs=1)
    np.testing.assert_allclose(np.array(scaled.rates) * unit**2 / target_unit, plain.rates, rtol=1e-3)


@pytest.mark.parametrize("epochs", [30, 1e6], ids=["runs", "forecasts"])
@pytest.mark.slow
def test_with_validation_a_plan_stops_before_it_overfits(epochs):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 20))
    targets = features.mean(axis=1) * 3 + rng.normal(size=500)
    blind = sc.Problem(sc.Samples(features[:25], targets[:25]), radius=0.01)
    problem = blind.replace(validation=sc.Samples(features[25:], targets[25:]))
    aimed, overfitted = (
        ode_forecast(problem, learning_rate=sc.plan(problem, epochs=epochs), epochs=[epochs]).validation.objective[-1],
        ode_forecast(problem, learning_rate=0.1, times=[1000]).validation.objective[-1],
    )
    assert aimed < 0.7 * overfitted
    assert max(sc.plan(problem, epochs=epochs).rates) < 0.5 * max(sc.plan(blind, epochs=epochs).rates)


@pytest.mark.slow
def test_a_horizon_too_long_to_run_is_planned_by_forecasts():
    problem = cancer("squared")
    assert final(problem, sc.plan(problem, horizon=1e9), 1e9) == pytest.approx(sc.optimum(problem).objective, rel=1e-4)


@pytest.mark.slow
def test_a_plan_that_is_held_back_says_so():
    d = 10**4
    problem = sc.Problem(sc.Gaussian(np.append(d, np.ones(d - 1))), radius=0, teacher=np.full(d, d**-0.5))
    with pytest.warns(sc.SaddlecastWarning, match="held under the rates"):
        planned = sc.plan(problem, horizon=3)
    assert rival_final(problem, lambda t: 1.5 * planned(t), 3) < 0.9 * final(problem, planned, 3)


@pytest.mark.slow
def test_samples_needed_counts_the_training_risk_of_samples():
    problem, held_out = cancer("logistic"), sc.Samples(np.ones((2, 30)), [-1, 1])
    budget = sc.samples_needed(problem.replace(validation=held_out), adversarial_risk=0.12)
    assert real_final(problem, budget.learning_rate, budget.horizon) == pytest.approx(0.12, rel=0.02)


def test_samples_needed_at_a_given_rate_match_the_closed_form():
    problem = isotropic(100, radius=0)
    first = ode_forecast(problem, learning_rate=0, times=[0]).risk[0]
    budget = sc.samples_needed(problem, adversarial_risk=1e-6, learning_rate=0.5, batch_size=2, method="ode")
    assert budget.steps == pytest.approx(100 * math.log(first / 1e-6) / (2 * 0.5 - 0.5**2 / 2), abs=1)
    assert budget.samples == 2 * budget.steps
    assert budget.adversarial_risk <= 1e-6


@pytest.mark.slow
def test_samples_needed_is_the_reverse_of_plan():
    problem = power_law(100)
    budget = sc.samples_needed(problem, adversarial_risk=final(problem, sc.plan(problem, horizon=15), 15), method="ode")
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


@pytest.mark.parametrize(("epochs", "bold"), [(3, False), (0.1, True)])
@pytest.mark.slow
def test_a_plan_on_rows_passes_the_stable_rate_only_where_that_pays(epochs, bold):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 20))
    targets = rows[:, 0] + 0.3 * rng.normal(size=3000)
    rows[7] *= 30
    problem = sc.Problem(sc.Samples(rows, targets), radius=0.1)
    stable = sc.max_learning_rate(problem)
    planned = sc.plan(problem, epochs=epochs)
    assert (max(planned.rates) > stable) == bold
    ends = [
        sc.simulate(problem, learning_rate=rate, epochs=[epochs], runs=300, seed=1).objective.mean()
        for rate in (planned, stable)
    ]
    assert ends[0] < (0.9 if bold else 1.02) * ends[1]  # Held under it, no shape gains on the stable rate itself.


def test_the_commands_plan_owes_nothing_to_the_held_out_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 5))
    samples = sc.Samples(rows, rows[:, 0] + rng.normal(size=60))
    problems = [sc.Problem(samples, radius=0.1, validation=sc.Samples(rows, sign * rows[:, 0])) for sign in (1, -1)]
    first, second = (Planner(problem, 1, cross_validate=True).schedule(10) for problem in problems)
    assert first.rates == second.rates
