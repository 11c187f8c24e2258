"""Training at a radius of its own, and with a share of the clean loss."""

import math

import cvxpy as cp
import numpy as np
import plain
import pytest
from examples_of import LOSSES, breast_cancer, not_commuting, ode_forecast, power_law, two_classes, with_loss
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp

import saddlecast as sc
from saddlecast.schedules import Cosine, Linear, PerStep, Step

RAMP = Linear(0, horizon=2, final=0.6)
TRAINING = {"training_radius": RAMP, "clean_share": 0.3}
SETTINGS = {"learning_rate": 1.0, "times": [0.5, 2, 4]}
CURVES = ("adversarial_risk", "risk", "squared_norm")


def ode(problem, **settings):
    return ode_forecast(problem, method="ode", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_ode_and_the_simulator_follow_a_plain_loop(loss):
    problem = with_loss(loss, 200, **TRAINING)
    expected = plain.sgd(problem, runs=100, **SETTINGS)
    curves, runs = ode(problem, **SETTINGS), sc.simulate(problem, runs=200, seed=0, **SETTINGS)
    usual = ode(with_loss(loss, 200), **SETTINGS)
    for name in CURVES:
        assert_allclose(getattr(curves, name), expected[name], rtol=0.025, err_msg=name)
        assert_allclose(getattr(runs, name).mean(axis=0), expected[name], rtol=0.025, err_msg=name)
    assert abs(usual.squared_norm[-1] / expected["squared_norm"][-1] - 1) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sgd", "sde"])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_ode_follows_real_runs_under_every_loss(loss, method):
    problem = with_loss(loss, 300, **TRAINING)
    curves, runs = ode(problem, **SETTINGS), sc.simulate(problem, runs=40, seed=0, method=method, **SETTINGS)
    for name in CURVES:
        values = getattr(runs, name)
        allowed = 3 * values.std(axis=0) / math.sqrt(40) + 0.005 * values.mean(axis=0)
        assert np.all(np.abs(getattr(curves, name) - values.mean(axis=0)) < allowed), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        not_commuting(60, **TRAINING),
        sc.Problem(breast_cancer(), radius=0.2, loss="logistic", fit_intercept=True, **TRAINING),
        power_law(200, loss="logistic", link=lambda u, noise: np.sign(u), **TRAINING),
        power_law(200, noise_std=0.3, norm="linf", radius=0.01, training_radius=0.04, clean_share=0.5),
    ],
    ids=["matrices", "rows", "link", "linf"],
)
def test_the_ode_follows_real_runs_on_other_data(problem):
    settings = SETTINGS | {"learning_rate": 0.3}
    curves, runs = ode(problem, **settings), sc.simulate(problem, runs=200, seed=0, **settings)
    for name in CURVES:
        assert_allclose(getattr(curves, name), getattr(runs, name).mean(axis=0), rtol=0.025, err_msg=name)


def test_training_does_not_depend_on_where_it_is_measured():
    trained = two_classes(100, radius=0.3)
    elsewhere = trained.replace(radius=0.0, training_radius=0.3)
    assert_allclose(ode(elsewhere, **SETTINGS).adversarial_risk, ode(trained, **SETTINGS).risk, rtol=1e-8)
    assert_allclose(sc.optimum(elsewhere).adversarial_risk, sc.optimum(trained).risk, rtol=1e-8)
    assert elsewhere.replace(radius=1.0).training_radius == 0.3


def test_a_jump_in_the_radius_is_two_runs_end_to_end():
    row = sc.Problem(sc.Samples([[0.5, -1.0, 2.0]], [1.5]), radius=0.2, start=[0.3, 0.1, -0.2])
    first = sc.simulate(row.replace(training_radius=0.5), learning_rate=0.1, steps=[7])
    second = sc.simulate(row.replace(training_radius=0.05, start=first.weights[0]), learning_rate=0.1, steps=[5])
    for schedule in (PerStep(Step(0.5, milestones=[7])), lambda t: 0.5 if t < 7 / 3 else 0.05):
        whole = sc.simulate(row.replace(training_radius=schedule), learning_rate=0.1, steps=[12])
        assert_allclose(whole.weights, second.weights, rtol=1e-10)


def test_two_schedules_keep_their_own_corners():
    problem = power_law(400, training_radius=Step(0.6, milestones=[0.7, 3], factor=0.3))
    settings = SETTINGS | {"learning_rate": Cosine(1.0, horizon=1.5, final=0.3)}
    runs = sc.simulate(problem, runs=60, seed=0, **settings)
    assert_allclose(ode(problem, **settings).squared_norm, runs.squared_norm.mean(axis=0), rtol=0.01)


@pytest.mark.parametrize("share", [0.0, 0.4, 1.0])
def test_the_closed_forms_are_the_general_ones(share):
    """A wide Huber loss is the squared loss, without its closed forms."""
    problem = power_law(80, noise_std=0.2, ridge=0.01, training_radius=RAMP, clean_share=share)
    general = problem.replace(loss=sc.losses.Huber(1e3))
    assert_allclose(sc.optimum(problem).weights, sc.optimum(general).weights, rtol=1e-6)
    settled, late = sc.limit(problem, learning_rate=0.3), ode(problem, learning_rate=0.3, times=[4000])
    for name in CURVES:
        assert getattr(settled, name) == pytest.approx(getattr(late, name)[0], rel=1e-6)
        assert getattr(settled, name) == pytest.approx(getattr(sc.limit(general, learning_rate=0.3), name), rel=1e-6)
    assert late.effective_ridge[0] == pytest.approx(settled.effective_ridge, rel=1e-6)


def test_the_thresholds_are_training_radii():
    problem = power_law(80, alpha=0.5, clean_share=0.4)
    general = problem.replace(loss=sc.losses.Huber(1e3))
    lower, upper = sc.optimum(problem).thresholds
    risks = [sc.optimum(general.replace(training_radius=factor * lower)).risk for factor in (0.98, 1.02)]
    norms = [sc.optimum(general.replace(training_radius=factor * upper)).squared_norm for factor in (1.02, 0.98)]
    assert risks[0] < 1e-12 < 1e-7 < risks[1]
    assert norms[0] < 1e-12 < 1e-7 < norms[1]


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "dual"), [("l2", 2), ("linf", 1)])
def test_the_optimum_on_rows_is_cvxpys(norm, dual):
    samples = breast_cancer()
    problem = sc.Problem(samples, radius=0.1, loss="logistic", norm=norm, fit_intercept=True, **TRAINING)
    weights, bias = cp.Variable(30), cp.Variable()
    margins = cp.multiply(2 * samples.targets - 1, samples.features @ weights + bias)
    losses = 0.3 * cp.logistic(-margins) + 0.7 * cp.logistic(0.6 * cp.norm(weights, dual) - margins)
    cp.Problem(cp.Minimize(cp.sum(losses))).solve(solver="CLARABEL")
    assert_allclose(sc.optimum(problem).weights, weights.value, atol=2e-3)


def test_the_softmax_optimum_with_a_clean_share_is_scipys():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(90, 5))
    labels = (features[:, :3] + 0.7 * rng.normal(size=(90, 3))).argmax(axis=1)

    def objective(flat):
        weights = flat.reshape(5, 3)
        scores = features @ weights
        reaches = 0.3 * np.linalg.norm(weights[:, :, None] - weights[:, None], axis=0)[labels]
        losses = 0.4 * logsumexp(scores, axis=1) + 0.6 * logsumexp(scores + reaches, axis=1)
        return np.mean(losses - scores[np.arange(90), labels])

    problem = sc.Problem(sc.Samples(features, labels), radius=0.1, loss="softmax", training_radius=0.3, clean_share=0.4)
    least = minimize(objective, rng.normal(size=15)).fun
    assert objective(sc.optimum(problem).weights.ravel()) == pytest.approx(least, rel=1e-6)


def test_polyaks_rule_reaches_the_optimum_of_training():
    problem = power_law(100, alpha=0.3, noise_std=0.2, training_radius=0.6, clean_share=0.5)
    found = sc.ideal_rates(problem, learning_rate="polyak", times=[1, 300])
    assert found.curves.adversarial_risk[-1] == pytest.approx(sc.optimum(problem).adversarial_risk, rel=0.01)
    assert_allclose(found.descent + found.shift + found.attack, found.polyak, rtol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "final"),
    [(sc.schedules.InverseTime(0.5, power=0.1), 0), (lambda t: 0.4 * t / (1 + t), 0.4), (PerStep(RAMP), 0.6)],
)
def test_the_optimum_is_at_the_radius_where_a_schedule_settles(schedule, final):
    scheduled, constant = (power_law(50, noise_std=0.2, training_radius=radius) for radius in (schedule, final))
    assert_allclose(sc.optimum(scheduled).weights, sc.optimum(constant).weights, rtol=1e-9)


@pytest.mark.slow
def test_a_plan_is_made_for_the_training_that_it_will_drive():
    usual = power_law(200, noise_std=0.3)
    problem = usual.replace(training_radius=Linear(0, horizon=5, final=1.5), clean_share=0.3)
    own, other = (ode(problem, learning_rate=sc.plan(one, horizon=10), times=[10]) for one in (problem, usual))
    assert own.objective[0] < 0.98 * other.objective[0]


@pytest.mark.parametrize("schedule", [lambda t: 0.1 * t, lambda t: 0.3 * (t % 4 < 2)], ids=["growing", "cyclic"])
def test_a_radius_that_never_settles_has_curves_and_no_optimum(schedule):
    problem = power_law(400, training_radius=schedule)
    for curves in (ode(problem, **SETTINGS), sc.simulate(problem, **SETTINGS)):
        assert curves.success
        assert curves.excess is None
        assert curves.squared_distance_to_optimum is None
    with pytest.raises(ValueError, match="does not settle"):
        sc.optimum(problem)


@pytest.mark.parametrize(
    ("changes", "call", "message"),
    [
        ({"clean_share": 1.5}, {}, "clean_share must be at most 1"),
        ({"training_radius": -1}, {}, "training_radius must be at least 0"),
        ({"training_radius": lambda t: 1 - t}, {}, "training_radius must be finite and at least 0"),
        ({"training_radius": lambda t: 1 / t}, {}, "training_radius must give a number"),
        ({"training_radius": RAMP}, {"learning_rate": "polyak"}, "constant training_radius"),
        ({"clean_share": 0.5}, {"method": "volterra"}, "no clean share"),
        ({"training_radius": 0.1}, {"method": "ridge-twin"}, "at the radius itself"),
        ({"start_intercept": 1.0}, {}, "fit_intercept=True"),
    ],
)
def test_what_cannot_be_done_is_refused(changes, call, message):
    with pytest.raises(ValueError, match=message):
        ode_forecast(power_law(50).replace(**changes), **SETTINGS | call)
