"""The stiff integrator and the passes over rows, against SciPy on the equations written out plainly."""

import math

import numpy as np
import pytest
from examples_of import breast_cancer, ode_forecast
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import saddlecast as sc
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.rows.basis import eigenbasis
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast.losses._loss import Loss

pytestmark = pytest.mark.filterwarnings("ignore:.*real runs:saddlecast.SaddlecastWarning")

SOFTPLUS = sc.losses.Custom(
    value=lambda u, y: np.logaddexp(0.0, -y * u), slope=lambda u, y: -y / (1 + math.exp(y * u)), convex=True
)
KINKED = sc.losses.Custom(value=lambda u, y: abs(u - y), slope=lambda u, y: 1.0 if u >= y else -1.0, convex=True)


def table(rows=200, d=30):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, d)) * np.geomspace(1.5, 0.2, d)
    return features, features @ rng.normal(size=d) / 4 + 0.2 * rng.normal(size=rows)


def plain_forecast(problem, rate, times):
    """The adversarial risk and the squared norm, with the loss's scalar moments and SciPy's solver."""
    rows, targets, d = problem.data.features, numeric_targets(problem, problem.data), problem.dimension
    rows = rows @ np.linalg.eigh(rows.T @ rows)[1]

    def moments(y):
        norm = np.sqrt(y[:d] @ y[:d] + y[d:].sum())
        stds = np.sqrt(np.abs(rows**2 @ y[d:]))
        return norm, Loss._expectations(problem.loss, rows @ y[:d], stds, targets, problem.radius * norm, 0.0)

    def slope(t, y):
        norm, (_, omega, alpha, sigma, second) = moments(y)
        kappa = problem.radius * sigma.mean() / norm
        gradient, curvature = omega @ rows / len(rows) + kappa * y[:d], alpha @ rows**2 / len(rows) + kappa
        return rate(t) * np.append(-gradient, rate(t) * second @ rows**2 / len(rows) / d - 2 * curvature * y[d:])

    start = np.append(np.zeros(d), np.full(d, 1e-14))
    states = solve_ivp(slope, (0, times[-1]), start, t_eval=times, rtol=1e-7, atol=1e-11).y.T
    return np.array([(found[0].mean(), norm**2) for norm, found in map(moments, states)]).T


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute", "logistic", "hinge"])
@pytest.mark.parametrize("rate", [lambda t: 0.2, sc.schedules.Step(0.3, milestones=[4, 11])], ids=["level", "jumps"])
@pytest.mark.slow
def test_rows_are_solved_to_the_tolerance(loss, rate):
    features, targets = table()
    samples = sc.Samples(features, targets > 0 if loss in ("logistic", "hinge") else targets)
    problem, times = sc.Problem(samples, radius=0.1, loss=loss), [0.1, 1, 4, 4.2, 12, 40]
    expected = plain_forecast(problem, rate, times)
    for tolerance, allowed in ((None, 8e-3), (1e-5, 1e-4)):
        curves = ode_forecast(problem, learning_rate=rate, times=times, tolerance=tolerance)
        assert_allclose([curves.adversarial_risk, curves.squared_norm], expected, rtol=allowed)


@pytest.mark.parametrize(("custom", "name"), [(SOFTPLUS, "logistic"), (KINKED, "absolute")])
def test_a_custom_loss_on_rows_gives_the_built_in_curve(custom, name):
    features, targets = table()
    samples = sc.Samples(features, np.sign(targets) if name == "logistic" else targets)
    found, expected = (
        ode_forecast(sc.Problem(samples, radius=0.1, loss=loss), learning_rate=0.2, times=[1, 10]).adversarial_risk
        for loss in (custom, name)
    )
    assert_allclose(found, expected, rtol=1e-3)


@given(st.floats(-30, 30), st.floats(-6, 1.3), st.sampled_from([1e-3, 1e-6, 1e-10]))
def test_the_logistic_rules_over_arrays_meet_their_tolerance(mean, log_std, tolerance):
    arguments = np.array([mean, 0.3]), np.array([10**log_std, 0.01]), np.array([1.0, -1.0]), 0.2, tolerance
    loss = sc.losses.Logistic()
    assert_allclose(
        loss._expectations(*arguments), Loss._expectations(loss, *arguments), rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize(("unit", "noise"), [(1.0, 1.0), (1e15, 1.0), (1e-9, 1.0), (1.0, 0.0)])
def test_single_precision_changes_nothing(unit, noise, monkeypatch):
    """Without noise the risk falls far below what float32 could resolve."""
    features, targets = table(201)
    samples = sc.Samples(unit * features, noise * targets + features.sum(axis=1))
    problem, settings = sc.Problem(samples, radius=0.0), {"learning_rate": 0.5 / unit**2, "times": [1, 30, 1200]}
    double = ode_forecast(problem, **settings).risk
    for module in ("design",):
        monkeypatch.setattr(f"saddlecast._forecasting.population.rows.{module}.LARGE", 0)
    assert_allclose(ode_forecast(problem, **settings).risk, double, rtol=1e-4 if noise else 0.05)
    assert "single" in vars(population_of(problem).training)
    assert noise or double[-1] < 1e-16


@given(st.lists(st.integers(-9, 15), min_size=6, max_size=6), st.sampled_from([4, 40]))
def test_the_eigenbasis_keeps_every_column_whatever_its_unit(exponents, rows):
    plain = np.random.default_rng(0).normal(size=(rows, 6))
    features = np.column_stack(
        [plain * 10.0 ** np.array(exponents), np.zeros(rows), plain[:, 0] * 10.0 ** exponents[0]]
    )
    basis, moments = eigenbasis(features, np.zeros(8))
    assert_allclose(basis.T @ basis, np.eye(min(rows, 6)), atol=1e-12)
    whitened = features @ basis / np.sqrt(moments * rows)
    assert_allclose(whitened.T @ whitened, np.eye(min(rows, 6)), atol=1e-2)


def _gaussian(radius):
    data = sc.Gaussian(np.geomspace(1, 1e-12, 200))
    return sc.Problem(data, teacher=np.ones(200) / 14, radius=radius, noise_std=0.1)


def _two_classes(full):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(2, 20, 40)) / 6
    covariances = roots @ roots.mT if full else np.sum(roots**2, axis=2)
    classes = [
        sc.Gaussian(one, mean=np.full(20, 0.2 * y), label=y) for one, y in zip(covariances, (1, -1), strict=True)
    ]
    return sc.Problem(classes, radius=0.1, loss="logistic")


@pytest.mark.parametrize(
    ("problem", "rtol"),
    [
        (_gaussian(0.01), 1e-6),
        (_gaussian(0.0), 1e-6),
        (_two_classes(full=False), 1e-6),
        (_two_classes(full=True), 1e-6),
        (sc.Problem(breast_cancer(), radius=0.3, loss="logistic"), 1e-3),
    ],
)
@pytest.mark.slow
def test_a_horizon_of_a_trillion_ends_at_the_limit(problem, rtol):
    curves = ode_forecast(problem, learning_rate=0.3, times=1e12)
    assert_allclose(curves.adversarial_risk[-1], sc.limit(problem, learning_rate=0.3).adversarial_risk, rtol=rtol)


@pytest.mark.slow
def test_handing_over_to_the_stiff_method_keeps_the_accuracy(monkeypatch):
    settings = {"learning_rate": sc.schedules.Cosine(1.0, horizon=2e5, final=0.1), "times": 2e5}
    found = [ode_forecast(_gaussian(radius), **settings) for radius in (0.0, 0.01)]
    monkeypatch.setattr("saddlecast._forecasting.engine.ode._FIRST_STIFFNESS_TEST", 2**60)
    for radius, curves in zip((0.0, 0.01), found, strict=True):
        explicit = ode_forecast(_gaussian(radius), **settings)
        assert_allclose([curves.risk, curves.squared_norm], [explicit.risk, explicit.squared_norm], rtol=1e-6)


@pytest.mark.parametrize("tolerance", [0, 0.5, math.nan, "tight"])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises((TypeError, ValueError), match="tolerance"):
        ode_forecast(_gaussian(0.1), learning_rate=0.3, times=1, tolerance=tolerance)
