"""The Volterra form, the ridge twin and general statistics."""

import math

import numpy as np
import pytest
from examples_of import isotropic, ode_forecast, power_law, two_classes
from numpy.testing import assert_allclose
from scipy.integrate import simpson

import saddlecast as sc

CASES = {
    "standard": (power_law(200), 0.3),
    "zero start": (power_law(200, start=None, noise_std=0.3, ridge=0.05), sc.schedules.Step(1.0, milestones=[2])),
    "no attack": (isotropic(50, radius=0), 0.7),
    "compressed": (power_law(20_000), sc.schedules.Cosine(1.0, horizon=30)),
    "endless": (power_law(math.inf), 0.3),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_volterra_agrees_with_the_ode(case):
    problem, rate = CASES[case]
    ode, integral = (
        sc.forecast(problem, learning_rate=rate, times=30, method=m, batch_size=2) for m in ("ode", "volterra")
    )
    for name in ("adversarial_risk", "risk", "squared_norm", "squared_distance_to_optimum"):
        assert_allclose(getattr(integral, name), getattr(ode, name), rtol=1e-5)


def test_the_forcing_terms_and_kernels_satisfy_the_equations():
    found = sc.volterra(power_law(100), learning_rate=lambda t: 1 / (1 + t), times=np.linspace(0, 5, 201), batch_size=2)
    curves = found.curves
    for solution, forcing, kernel in (
        (curves.risk, found.risk_forcing, found.risk_kernel),
        (curves.squared_norm, found.norm_forcing, found.norm_kernel),
    ):
        assert solution[0] == pytest.approx(forcing[0], rel=1e-14)
        assert np.all(solution[1:] > forcing[1:])
        assert simpson(kernel[-1] * curves.adversarial_risk, x=curves.time) == pytest.approx(
            (solution - forcing)[-1], rel=1e-5
        )
    assert found.integrated_rate[-1] == pytest.approx(simpson(curves.effective_learning_rate, x=curves.time), rel=1e-6)


def test_the_twins_largest_gap_scales_as_the_squared_radius():
    def gap(radius):
        problem = isotropic(50, radius=radius, noise_std=0.5)
        real, twin = (sc.forecast(problem, learning_rate=0.5, times=30, method=m) for m in ("ode", "ridge-twin"))
        return np.abs(real.adversarial_risk - twin.adversarial_risk).max()

    assert_allclose(np.diff(np.log2([gap(0.002), gap(0.004), gap(0.008)])), 2, atol=0.05)


def test_under_attack_no_constant_rate_descends_to_the_optimum_from_every_start():
    problem = power_law(100)
    at_optimum = problem.replace(start=sc.optimum(problem).weights)
    for rate in (1e-3, 0.1, 1.0):
        curves = ode_forecast(at_optimum, learning_rate=rate, times=[0, 1, 10])
        assert np.all(np.diff(curves.squared_distance_to_optimum) > 0)
    without = ode_forecast(problem.replace(radius=0), learning_rate=1.0, times=10)
    assert np.all(np.diff(without.squared_distance_to_optimum) < 0)


def test_statistics_give_the_built_in_curves():
    problem = power_law(100)
    statistics = {
        "own": sc.Statistic(lambda k: k),
        "cross": sc.Statistic(lambda k: k, against="teacher"),
        "norm": sc.Statistic(),
        "towards": sc.Statistic(against="optimum"),
    }
    curves, best = ode_forecast(problem, learning_rate=0.5, times=10, statistics=statistics), sc.optimum(problem)
    found, constant = curves.statistics, problem.data.covariance @ problem.teacher**2
    assert_allclose((found["own"] - 2 * found["cross"] + constant) / 2, curves.risk, rtol=1e-9)
    assert_allclose(
        found["norm"] - 2 * found["towards"] + best.squared_norm, curves.squared_distance_to_optimum, rtol=1e-9
    )


def test_resolvents_and_overlaps_with_the_means_match_real_runs():
    problem = two_classes(400)
    statistics = {
        "resolvent": sc.Statistic(lambda a, b: 1 / ((a - 1j) * (b + 2))),
        "means": sc.Statistic(against="mean"),
    }
    settings = {"learning_rate": 1.0, "times": [0, 2, 8], "statistics": statistics}
    curves, runs = ode_forecast(problem, **settings), sc.simulate(problem, runs=40, seed=0, **settings)
    spectrum = problem.data[0].covariance
    assert curves.statistics["resolvent"][0] == pytest.approx(
        np.sum(problem.start**2 / ((spectrum - 1j) * (spectrum + 2)))
    )
    for name in statistics:
        assert_allclose(runs.statistics[name].mean(axis=0), curves.statistics[name], rtol=0.02)
    assert {"resolvent", "means_0", "means_1"} < set(runs.to_frame())
