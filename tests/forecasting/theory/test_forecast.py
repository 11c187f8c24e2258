"""The forecast against plain SGD and a plain ODE solver, on every kind of problem."""

import math

import numpy as np
import plain
import pytest
from examples_of import LOSSES, isotropic, not_commuting, ode_forecast, power_law, two_classes, with_loss
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import ortho_group

import saddlecast as sc
from saddlecast._forecasting.population import population_of

TIMES = [0.5, 2, 5]
RISKS = ("adversarial_risk", "risk", "squared_norm")


def assert_same_curves(first, second, rtol=1e-6, names=RISKS):
    for name in names:
        assert_allclose(getattr(first, name), getattr(second, name), rtol=rtol, err_msg=name)


def assert_follows_plain_sgd(problem, learning_rate=0.5, rtol=0.03, **settings):
    curves = ode_forecast(problem, learning_rate=learning_rate, times=TIMES, **settings)
    for name, values in plain.sgd(problem, learning_rate=learning_rate, times=TIMES, runs=40, **settings).items():
        if getattr(curves, name) is not None:
            assert_allclose(getattr(curves, name), values, rtol=rtol, err_msg=name)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.slow
def test_follows_plain_sgd(loss):
    assert_follows_plain_sgd(with_loss(loss, 200))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.slow
def test_the_gap_to_single_runs_falls_as_the_root_of_d(loss):
    """A bias in the forecast would flatten the slope. At these small d it is -0.42 to -0.46."""

    def gap(d):
        problem, settings = with_loss(loss, d), {"learning_rate": 0.5, "times": TIMES}
        runs = sc.simulate(problem, runs=96, seed=0, **settings).adversarial_risk
        return np.sqrt(np.mean((runs / ode_forecast(problem, **settings).adversarial_risk - 1) ** 2))

    dimensions = [50, 200, 800]
    slope, _ = np.polyfit(np.log(dimensions), np.log([gap(d) for d in dimensions]), 1)
    assert slope == pytest.approx(-0.5, abs=0.1)


@pytest.mark.slow
def test_zero_start_ridge_batches_and_a_schedule():
    problem = power_law(200, start=None, ridge=0.1, noise_std=0.5)
    assert_follows_plain_sgd(problem, sc.schedules.Step(1.5, milestones=[1], factor=0.3), rtol=0.05, batch_size=3)


def test_covariances_that_do_not_commute():
    assert_follows_plain_sgd(not_commuting(80), rtol=0.04)


def test_a_mixture_of_three_classes_with_soft_labels():
    d, rng = 200, np.random.default_rng(1)
    classes = [sc.Gaussian(rng.uniform(0, 2, d), mean=rng.normal(size=d) / d**0.5, weight=w) for w in (1, 2, 4)]
    assert_follows_plain_sgd(sc.Problem(classes, radius=0.2, teacher=rng.normal(size=d) / d**0.5, noise_std=0.2))


def test_a_zero_start_is_the_limit_of_a_tiny_one():
    def curves(start):
        return ode_forecast(two_classes(100, start=start), learning_rate=0.5, times=TIMES)

    assert_same_curves(curves(None), curves(sc.spectra.random_vector(100, norm=1e-8, seed=0)))


@given(seed=st.integers(0, 10**6), loss=st.sampled_from(["squared", "huber", "absolute"]))
def test_rotating_a_singular_problem_changes_nothing(seed, loss):
    rng, d = np.random.default_rng(seed), 12
    spectrum, (teacher, start, mean) = rng.uniform(size=d) * (np.arange(d) > 2), rng.normal(size=(3, d)) / 4

    def curves(turn, covariance):
        data = sc.Gaussian(covariance, mean=turn @ mean)
        problem = sc.Problem(data, radius=0.2, loss=loss, teacher=turn @ teacher, start=turn @ start, noise_std=0.3)
        return ode_forecast(problem, learning_rate=0.2, times=TIMES)

    turn = ortho_group.rvs(d, random_state=rng)
    assert_same_curves(curves(np.eye(d), spectrum), curves(turn, (turn * spectrum) @ turn.T))


def test_the_matrix_equations_reduce_to_the_diagonal_ones():
    problem = two_classes(20)
    first, second = problem.data
    nudged = sc.Gaussian(np.diag(second.covariance**2) + 1e-7, mean=second.mean, label=-1)
    exact = sc.Gaussian(second.covariance**2, mean=second.mean, label=-1)
    both = (ode_forecast(problem.replace(data=[first, one]), learning_rate=0.5, times=TIMES) for one in (nudged, exact))
    assert_same_curves(*both, rtol=1e-5)


SPECTRA = {
    "power law": lambda rng, d: sc.spectra.power_law(d, 2.0),
    "log-normal": lambda rng, d: rng.lognormal(-1.5, 1.5, d),
    "spiked": lambda rng, d: np.append([60.0, 25.0, 9.0], rng.uniform(0.4, 0.6, d - 3)),
    "singular": lambda rng, d: rng.uniform(size=d) * (rng.uniform(size=d) < 0.6),
}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("case", ["attacked", "unattacked", "mixture"])
@pytest.mark.slow
def test_compression_changes_nothing(spectrum, case, monkeypatch):
    rng, d = np.random.default_rng(0), 8000
    eigenvalues, (start, vector) = SPECTRA[spectrum](rng, d), rng.normal(size=(2, d)) / d**0.5
    if case == "mixture":
        classes = [sc.Gaussian(eigenvalues * (1.5 + y), mean=y * vector, label=y) for y in (1, -1)]
        problem = sc.Problem(classes, radius=0.1, loss="logistic", start=start)
    else:
        problem = sc.Problem(sc.Gaussian(eigenvalues), radius=0.3 * (case == "attacked"), teacher=vector, start=start)
    assert next(population_of(problem).resolutions())[0].size < d / 4
    compressed = ode_forecast(problem, learning_rate=0.3, times=50)
    monkeypatch.setattr("saddlecast._forecasting.population.gaussian.population._FEWEST_COMPRESSED", math.inf)
    assert_same_curves(compressed, ode_forecast(problem, learning_rate=0.3, times=50))


SCHEDULES = [
    sc.schedules.Linear(1.2, horizon=6),
    sc.schedules.Cosine(1.2, horizon=6, final=0.1),
    sc.schedules.Step(1.5, milestones=[1, 3.3]),
    sc.schedules.InverseTime(1.5, timescale=0.5),
    sc.schedules.Warmup(sc.schedules.Cosine(1.0, horizon=6), duration=1),
    lambda t: 1.5 if 1 <= t < 3.3 else 0.2,
    lambda t: 1 + 0.9 * math.sin(3 * t),
]


@pytest.mark.parametrize("schedule", SCHEDULES, ids=range(len(SCHEDULES)))
def test_schedules_match_the_isotropic_closed_form_across_their_jumps(schedule):
    curves = ode_forecast(isotropic(50, radius=0), learning_rate=schedule, times=[0, 0.9, 1, 3.4, 8])
    exponents = [
        quad(lambda t: 2 * schedule(t) - schedule(t) ** 2, 0, end, points=[1, 3.3, 6])[0] for end in curves.time
    ]
    assert_allclose(curves.risk, curves.risk[0] * np.exp(-np.array(exponents)), rtol=1e-7)


def test_practitioners_units():
    problem = power_law(100)
    curves = ode_forecast(problem, learning_rate=sc.schedules.PerStep(0.004), steps=[50, 200, 500])
    assert_same_curves(curves, ode_forecast(problem, learning_rate=0.4, times=TIMES), rtol=1e-9)
    assert curves.step.tolist() == [50, 200, 500]


def test_a_large_d_nears_the_infinite_one():
    def curves(d):
        return ode_forecast(power_law(d, beta=0.2, start=None), learning_rate=0.3, times=TIMES)

    assert_same_curves(curves(200_000), curves(math.inf), rtol=3e-4)


@pytest.mark.parametrize("rate", [2.05, 50.0])
def test_divergence_is_a_status(rate):
    with pytest.warns(sc.SaddlecastWarning, match="diverged|without bound"):
        curves = ode_forecast(isotropic(500, radius=0), learning_rate=rate, times=30)
    assert (curves.status, curves.success) == ("diverged", False)
    assert not np.isnan(curves.adversarial_risk).any()
    assert curves.adversarial_risk[-1] > 10 * curves.adversarial_risk[0]


def test_curves_make_a_table_and_a_plot():
    curves = ode_forecast(two_classes(50), learning_rate=0.5, times=10)
    table = curves.to_frame()
    assert_allclose(table["robust_accuracy"], curves.robust_accuracy)
    assert "norm_ratio" not in table
    assert_allclose(curves.plot().lines[0].get_ydata()[-1], curves.adversarial_risk[-1])
    assert len(repr(curves)) < 120


@pytest.mark.parametrize("stiff", [{"ridge": 500.0}, {"radius": 8.0}], ids=str)
def test_a_step_that_the_ridge_or_the_attack_makes_large_is_flagged(stiff):
    with pytest.warns(sc.SaddlecastWarning, match="rate is large"):
        ode_forecast(power_law(100, **stiff), learning_rate=0.5, times=0.1)
