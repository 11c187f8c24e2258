"""The optimum, the limit at a constant rate, the edge of stability and the proved bounds."""

import math

import cvxpy as cp
import numpy as np
import plain
import pytest
from examples_of import LOSSES, breast_cancer, isotropic, not_commuting, ode_forecast, power_law, two_classes, with_loss
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import saddlecast as sc


def few_cancer_rows():
    data = breast_cancer()
    return sc.Samples(data.features[::5, :10], data.targets[::5])


FIGURES = ("adversarial_risk", "risk", "squared_norm")
SETTLING = {
    "least squares": lambda: power_law(100),
    "noise and ridge": lambda: power_law(100, noise_std=0.4, ridge=0.05),
    "no attack": lambda: isotropic(100, radius=0, noise_std=0.4),
    "regime teacher": lambda: isotropic(100, radius=0.4),
    "regime zero": lambda: isotropic(100, radius=1.5),
    "zero teacher": lambda: power_law(100, noise_std=0.4).replace(teacher=np.zeros(100)),
    "unmoved start": lambda: isotropic(40, radius=0, noise_std=0.4).replace(data=sc.Gaussian(np.arange(40) % 2)),
    "unmoved start, huber": lambda: SETTLING["unmoved start"]().replace(loss="huber"),
    "compressed": lambda: power_law(20_000),
    "squared mixture": lambda: two_classes(50, loss="squared"),
    "not commuting": lambda: not_commuting(20),
    "samples": lambda: sc.Problem(few_cancer_rows(), radius=0.3, loss="logistic", fit_intercept=True),
} | {loss: lambda loss=loss: with_loss(loss, 50) for loss in LOSSES[1:]}


@pytest.mark.parametrize("case", SETTLING)
@pytest.mark.slow
def test_the_limit_is_where_a_long_forecast_ends(case):
    problem, settings = SETTLING[case](), {"learning_rate": 0.4, "batch_size": 2}
    found = sc.limit(problem, **settings)
    curves = ode_forecast(
        problem, times=[1e12 if case == "samples" else 1e4], tolerance=2e-7 if case == "samples" else None, **settings
    )
    assert found.success
    for name in FIGURES:
        assert getattr(found, name) == pytest.approx(getattr(curves, name)[-1], rel=1e-6)


def test_the_limiting_iterate_is_the_ridge_solution():
    problem = power_law(100)
    found, spectrum = sc.limit(problem, learning_rate=0.3), problem.data.covariance
    assert_allclose(found.weights, spectrum * problem.teacher / (spectrum + found.effective_ridge), rtol=1e-9)
    assert 0 < found.noise_gain < 1


@pytest.mark.parametrize("problem", [power_law(100), isotropic(100, radius=0.4), two_classes(50)], ids=repr)
def test_the_limit_tends_to_the_optimum_as_the_rate_falls(problem):
    best = sc.optimum(problem)
    limits = [sc.limit(problem, learning_rate=rate) for rate in (1e-1, 1e-2, 1e-3, 1e-4)]
    excess = np.array([one.adversarial_risk for one in limits]) - best.adversarial_risk
    assert np.all((excess[1:] > 0) & (excess[1:] < 0.15 * excess[:-1]))
    assert_allclose(limits[-1].weights, best.weights, atol=1e-4)


@pytest.mark.parametrize(
    "problem", [power_law(300), isotropic(300, radius=0), two_classes(300, loss="squared")], ids=repr
)
def test_the_edge_of_stability(problem):
    edge = sc.max_learning_rate(problem, method="ode")
    assert sc.limit(problem, learning_rate=0.98 * edge).success
    assert ode_forecast(problem, learning_rate=0.98 * edge, times=[3000]).success
    with pytest.warns(sc.SaddlecastWarning, match="diverges"):
        assert sc.limit(problem, learning_rate=1.02 * edge).adversarial_risk == math.inf
    with pytest.warns(sc.SaddlecastWarning, match="diverged by"):
        ode_forecast(problem, learning_rate=1.02 * edge, times=[3000])


def test_the_edge_in_closed_form():
    problem = power_law(100, radius=0)
    assert sc.max_learning_rate(problem, batch_size=3, method="ode") == pytest.approx(
        6 / problem.data.covariance.mean()
    )
    assert sc.max_learning_rate(two_classes(20)) == math.inf


@given(radius=st.floats(0.05, 2), rate=st.floats(0.02, 0.9), alpha=st.floats(0, 2), norm=st.floats(0, 4))
def test_the_forecast_stays_within_the_bounds(radius, rate, alpha, norm):
    problem = power_law(60, radius=radius, alpha=alpha, beta=0.3, start=sc.spectra.random_vector(60, norm=norm, seed=1))
    curves, limits = (
        ode_forecast(problem, learning_rate=rate / 4, times=200),
        sc.bounds(problem, learning_rate=rate / 4),
    )
    for name in ("norm_ratio", *FIGURES):
        low, high = getattr(limits, name)
        assert (
            low * (1 - 1e-9)
            <= getattr(curves, name).min()
            <= getattr(curves, name).max()
            <= high * (1 + 1e-9)
            < math.inf
        )


@pytest.mark.parametrize(
    ("problem", "proved"),
    [
        (power_law(800), True),
        (power_law(800, alpha=3, beta=0.2), True),  # Only by the sharper test.
        (power_law(math.inf), True),
        (power_law(math.inf, alpha=104, beta=0.001), False),
        (power_law(800, noise_std=0.1), False),
    ],
)
def test_uniqueness(problem, proved):
    assert sc.limit(problem, learning_rate=0.3).proved_unique is proved


@pytest.mark.parametrize("loss", LOSSES)
def test_the_optimum_on_samples_matches_cvxpy(loss):
    data = breast_cancer()
    features, signs = data.features[:150, :8], 2 * data.targets[:150] - 1
    found = sc.optimum(sc.Problem(sc.Samples(features, signs), radius=0.2, loss=loss, ridge=0.01, fit_intercept=True))
    w, b = cp.Variable(8), cp.Variable()
    reach = 0.2 * cp.norm(w)
    size, margin = cp.abs(features @ w + b - signs) + reach, cp.multiply(signs, features @ w + b) - reach
    each = {
        "squared": cp.square(cp.pos(size)) / 2,
        "huber": cp.huber(cp.pos(size)) / 2,
        "absolute": size,
        "logistic": cp.logistic(-margin),
        "hinge": cp.pos(1 - margin),
    }[loss]
    assert found.objective == pytest.approx(
        cp.Problem(cp.Minimize(cp.mean(each) + 0.005 * cp.sum_squares(w))).solve(), rel=1e-6
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_nothing_near_a_gaussian_optimum_is_better(loss):
    problem, rng = with_loss(loss, 8), np.random.default_rng(0)
    found = sc.optimum(problem)
    sampled = plain.figures(problem, found.weights[None], *plain.draw(problem, 200_000, rng))
    assert found.adversarial_risk == pytest.approx(sampled["adversarial_risk"], rel=0.01)
    for nudge in rng.normal(size=(8, 8)) * 1e-4:
        moved = ode_forecast(problem.replace(start=found.weights + nudge), learning_rate=0.0, times=[0])
        assert moved.objective[0] > found.objective
        assert moved.squared_distance_to_optimum[0] == pytest.approx(nudge @ nudge, rel=1e-4)


def test_separable_classes_have_no_optimum_and_no_limit():
    problem = sc.Problem(sc.Samples(np.tile([[1.0], [-1.0]], 20), [1, 0]), radius=0.1, loss="logistic")
    with pytest.warns(sc.SaddlecastWarning, match="separated"):
        assert sc.optimum(problem).status == "unbounded"
    with pytest.warns(sc.SaddlecastWarning, match="no limit"):
        assert not sc.limit(problem, learning_rate=0.1).success
