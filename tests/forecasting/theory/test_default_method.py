"""The default forecast is the mean of real training, by whichever route is trusted and cheaper."""

import math
import pickle
import warnings

import numpy as np
import pytest
from awkward_problems import case
from default_forecast import checked, miss
from examples_of import breast_cancer, isotropic, ode_forecast, power_law
from numpy.testing import assert_allclose, assert_array_equal

import saddlecast as sc
from saddlecast._forecasting.theory.answer import answer


def noisy(d, **settings):
    return isotropic(d, **{"radius": 0, "noise_std": 0.5, "start": None} | settings)


def exact_risk(d, rate, steps, batch_size=1):
    """Of `noisy(d)`. The mean squared error follows a linear recursion, by the fourth moments of a normal vector."""
    step = rate / d
    factor = 1 - 2 * step + step**2 * (d + batch_size + 1) / batch_size
    floor = step**2 * d * 0.25 / batch_size / (1 - factor)
    return 0.5 * (floor + (1 - floor) * factor ** np.asarray(steps)) + 0.125


def test_the_standard_case_is_the_papers_curve():
    problem, settings = power_law(800), {"learning_rate": 0.3, "times": 100}
    curves = sc.forecast(problem, **settings)
    assert (curves.method, curves.standard_error) == ("ode", None)
    assert_array_equal(curves.adversarial_risk, ode_forecast(problem, **settings).adversarial_risk)


def test_infinite_dimension_is_the_ode():
    assert sc.forecast(power_law(math.inf), learning_rate=1.0, times=10).method == "ode"


@pytest.mark.parametrize(("d", "rate", "batch_size"), [(8, 0.75, 1), (30, 1.3, 1), (20, 8.0, 16), (2000, 0.5, 1)])
def test_least_squares_against_its_closed_form(d, rate, batch_size):
    steps = [1, 3, d, 4 * d]
    curves = sc.forecast(noisy(d), learning_rate=rate, steps=steps, batch_size=batch_size)
    assert_allclose(curves.risk, exact_risk(d, rate, steps, batch_size), rtol=0.03)
    assert curves.method == ("ode" if d > 1000 else "runs")


@pytest.mark.slow
def test_a_long_noiseless_decay_is_not_left_to_the_ode():
    problem = isotropic(100, radius=0, start=None)
    expected = 0.5 * (1 - 2 * 0.01 + 0.01**2 * 102) ** 1200
    assert ode_forecast(problem, learning_rate=1, steps=[1200]).risk[0] < 0.85 * expected
    assert_allclose(sc.forecast(problem, learning_rate=1, steps=[1200]).risk, expected, rtol=0.03)


@pytest.mark.slow
def test_the_standard_error_is_the_scatter_between_seeds():
    problem = noisy(10)
    found = [sc.forecast(problem, learning_rate=0.7, steps=[10], seed=seed) for seed in range(25)]
    errors = np.array([one.standard_error.risk[0] for one in found])
    misses = np.array([one.risk[0] for one in found]) - exact_risk(10, 0.7, 10)
    assert 0.6 < np.sqrt(np.mean((misses / errors) ** 2)) < 1.4
    assert 0.005 < errors.min() / exact_risk(10, 0.7, 10) < errors.max() / exact_risk(10, 0.7, 10) < 0.0105


def test_the_same_call_gives_the_same_numbers_on_any_threads_and_they_pickle():
    run = checked(noisy(10, ridge=0.1), {"learning_rate": 0.3, "times": 5})
    first, second = answer(run), pickle.loads(pickle.dumps(answer(run, workers=3)))
    assert_array_equal([first.objective, first.standard_error.risk], [second.objective, second.standard_error.risk])
    assert first.risk.shape == first.standard_error.excess.shape == first.time.shape


def test_the_distance_to_the_optimum_is_found_on_demand():
    curves = sc.forecast(noisy(10), learning_rate=0.5, steps=[0, 30])
    assert_allclose(curves.squared_distance_to_optimum, 2 * exact_risk(10, 0.5, [0, 30]) - 0.25, rtol=0.08)
    assert 0 < curves.standard_error.squared_distance_to_optimum[1] < 0.03 * curves.squared_distance_to_optimum[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2002, 2018))
def test_awkward_problems(seed):
    _, problem, settings = case(seed)
    with warnings.catch_warnings(action="ignore", category=sc.SaddlecastWarning):
        found = miss(sc.forecast(problem, **settings), sc.simulate(problem, runs=200, seed=0, **settings))
    assert found.beyond_both < 0.03


def long_mean(d):
    signal = np.repeat([0.3, -0.3], d // 2) / np.sqrt(d)
    classes = [sc.Gaussian(np.full(d, 0.1), mean=1 + label * signal, label=label) for label in (1, -1)]
    return sc.Problem(classes, radius=0.05, loss="logistic")


def test_a_long_class_mean_goes_to_runs():
    problem, settings = long_mean(100), {"learning_rate": 0.5, "times": [5]}
    real = sc.simulate(problem, runs=400, seed=0, **settings).accuracy.mean()
    with pytest.warns(sc.SaddlecastWarning, match="mean is long"):
        assert ode_forecast(problem, **settings).accuracy[0] > real + 0.06
    assert sc.forecast(problem, **settings).accuracy[0] == pytest.approx(real, abs=0.03)


def test_a_warm_up_has_not_moved_after_its_first_step():
    classes = [sc.Gaussian(np.ones(4000), mean=np.full(4000, label * 0.05), label=label) for label in (1, -1)]
    problem = sc.Problem(classes, radius=0.1, loss="logistic")
    assert (
        sc.forecast(problem, learning_rate=sc.schedules.Piecewise(times=[0, 0.01], rates=[0, 1]), steps=[1]).accuracy[0]
        == 0.5
    )


def test_large_batches_of_gaussians_take_the_recursion():
    problem = noisy(200)
    curves = sc.forecast(problem, learning_rate=40, batch_size=100_000, steps=[2, 10])
    assert curves.method == "ode"
    assert_allclose(curves.risk, exact_risk(200, 40, [2, 10], 100_000), rtol=2e-3)


def test_the_recursion_is_not_tried_on_single_samples_after_a_doubted_ode(monkeypatch):
    monkeypatch.delattr("saddlecast._forecasting.engine.solver.solve_recursion")
    assert sc.forecast(noisy(10), learning_rate=1.0, steps=[30]).method == "runs"


def test_a_gaussian_fit_is_forecast_on_its_rows_and_its_own_curve_warns():
    problem = sc.Problem(breast_cancer(), radius=0.3, loss="logistic")
    settings = {"learning_rate": 0.1, "times": [10]}
    fit = sc.fit_gaussian(problem).replace(radius=0.2)
    assert_array_equal(sc.forecast(fit, **settings).risk, sc.forecast(problem.replace(radius=0.2), **settings).risk)
    with pytest.warns(sc.SaddlecastWarning, match="curves of a Gaussian fit"):
        ode_forecast(fit, **settings)


def test_a_rare_heavy_row_is_not_missed_by_a_few_quiet_runs():
    features = np.full((300, 1), 0.01)
    features[7] = 3.0
    problem = sc.Problem(sc.Samples(features, np.ones(300)), radius=0)
    after_each_row = 0.5 * np.mean((6 * features * features.T - 1) ** 2)
    with warnings.catch_warnings(action="ignore", category=sc.SaddlecastWarning):
        assert_allclose(sc.forecast(problem, learning_rate=6, steps=[1]).risk, after_each_row, rtol=0.02)


@pytest.mark.slow
def test_runs_that_measure_parts_of_a_long_table_give_the_mean_over_all():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 2))
    targets = features[:, 0] + 0.02 * rng.standard_t(1.5, size=20_000)
    curves = sc.forecast(sc.Problem(sc.Samples(features, targets), radius=0), learning_rate=0.6, steps=[1])
    weights = 0.3 * targets[:, None] * features  # After a step on each row.
    moments = features.T @ features / 20_000
    risks = np.mean(targets**2) - 2 * weights @ (targets @ features) / 20_000 + np.sum(weights @ moments * weights, 1)
    assert_allclose(curves.risk, 0.5 * risks.mean(), rtol=0.03)


def test_a_binding_cap_is_told_with_the_wider_error():
    with pytest.warns(sc.SaddlecastWarning, match="standard error is still"):
        curves = sc.forecast(noisy(10), learning_rate=1.2, steps=[300], time_limit=0.01)
    assert curves.standard_error.risk[0] > 0.02 * curves.risk[0]


@pytest.mark.slow
def test_where_runs_are_too_long_the_ode_takes_over_once_it_is_trusted():
    problem = sc.Problem(breast_cancer(), radius=0.3, loss="logistic", ridge=0.05)
    curves = sc.forecast(problem, learning_rate=0.02, steps=[1, 10**12])
    first = sc.simulate(problem, learning_rate=0.02, steps=[1], runs=1000, seed=0).accuracy.mean()
    assert "after that the ODE" in curves.message
    assert curves.accuracy[0] == pytest.approx(first, abs=0.03)
    assert curves.adversarial_risk[1] == pytest.approx(sc.limit(problem, learning_rate=0.02).adversarial_risk, rel=3e-3)


@pytest.mark.slow
def test_a_doubted_ode_is_never_passed_off_as_training(monkeypatch):
    monkeypatch.setattr("saddlecast._forecasting.theory.answer.PATIENCE", 0.5)
    with pytest.warns(sc.SaddlecastWarning, match="NaN from t = .* because single steps are too long"):
        curves = sc.forecast(noisy(8), learning_rate=0.75, steps=[10, 10**13])
    assert curves.status == "exhausted"
    assert np.isnan(curves.risk[1])
    assert curves.risk[0] == pytest.approx(exact_risk(8, 0.75, 10), rel=0.03)


def test_divergence_is_found_without_running_to_the_horizon(monkeypatch):
    monkeypatch.setattr("saddlecast._forecasting.theory.answer.PATIENCE", 0.5)
    with pytest.warns(sc.SaddlecastWarning, match="diverged"):
        curves = sc.forecast(noisy(8), learning_rate=20, steps=[1, 10**13])
    assert np.isfinite(curves.risk).tolist() == [True, False]


@pytest.mark.parametrize(("d", "batch_size"), [(10, 1), (30, 8), (5, 1000)])
def test_the_stable_rate_is_the_exact_edge_of_isotropic_least_squares(d, batch_size):
    step = sc.max_learning_rate(noisy(d), batch_size=batch_size) / d
    assert 1 - 2 * step + step**2 * (d + batch_size + 1) / batch_size == pytest.approx(1)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_the_stable_rate_on_rows_is_near_their_exact_edge_and_under_it(batch_size):
    features = np.random.default_rng(0).standard_t(3, size=(60, 4))
    rate = sc.max_learning_rate(sc.Problem(sc.Samples(features, features[:, 0]), radius=0), batch_size=batch_size)

    def growth(step):
        """The largest factor by which a step multiplies the second moments of the error."""
        maps = np.eye(4) - step * features[:, :, None] * features[:, None, :]
        of_one = np.mean([np.kron(one, one) for one in maps], axis=0)
        of_mean = np.kron(maps.mean(axis=0), maps.mean(axis=0))
        return np.linalg.eigvalsh(of_mean + (of_one - of_mean) / batch_size)[-1]

    assert growth(rate / 4) < 1 < growth(1.7 * rate / 4)


@pytest.mark.parametrize("batch_size", [1, 32])
def test_real_runs_under_attack_stay_bounded_at_the_stable_rate(batch_size):
    problem = power_law(10, radius=0.7, noise_std=0.5, ridge=0.1)
    rate = sc.max_learning_rate(problem, batch_size=batch_size)
    runs = sc.simulate(problem, learning_rate=rate, batch_size=batch_size, steps=[1000, 3000], runs=50, seed=0)
    assert np.median(runs.risk[:, 1]) < 2 * np.median(runs.risk[:, 0])


def test_a_ridge_bounds_the_rate_of_any_loss():
    assert sc.max_learning_rate(noisy(10, loss="huber", ridge=0.5)) == pytest.approx(2 * 10 / 0.5)


def test_samples_needed_counts_real_training():
    budget = sc.samples_needed(noisy(8), adversarial_risk=0.3, learning_rate=0.75)
    assert exact_risk(8, 0.75, budget.steps) == pytest.approx(0.3, rel=0.04)
