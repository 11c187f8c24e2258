"""Forecasts, plans and optima outside the plain case, against real runs and CVXPY."""

import math

import cvxpy as cp
import numpy as np
import pytest
import torch
import torch_loop
from examples_of import ode_forecast, power_law
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from optimizer_forecasts import problem as named

import saddlecast as sc
from saddlecast._norms import NORMS
from saddlecast._solvers.sgd.rates import rates_by_step, rates_of_steps
from saddlecast.optimizers import SGD, Adam, AdamW

CASES = [
    (("diagonal", "squared", "l2", 0.3), SGD(0.05, 0.9, nesterov=True), 32),
    (("rotated", "squared", "linf", 0.03, True), SGD(0.02, 0.5, weight_decay=0.01), 8),
    (("diagonal", "softmax", "linf", 0.03), Adam(0.003), 16),
    (("diagonal", "hinge", "l2", 0.3), SGD(0.01, 0.9), 32),
    (("rotated", "logistic", "l2", 0.3), AdamW(0.003), 32),
]


@pytest.mark.parametrize(("case", "optimizer", "batch_size"), CASES, ids=lambda one: str(one)[:40])
@pytest.mark.slow
def test_forecasts_are_silent_and_near_real_runs(case, optimizer, batch_size):
    settings = {"optimizer": optimizer, "batch_size": batch_size, "steps": [0, 3, 30, 200]}
    curves, runs = ode_forecast(problem := named(*case), **settings), sc.simulate(problem, runs=40, seed=0, **settings)
    assert_allclose(curves.adversarial_risk, runs.adversarial_risk.mean(axis=0), rtol=0.025)
    assert_allclose(curves.squared_norm[-1], runs.squared_norm[:, -1].mean(), rtol=0.06)
    if case[1] != "squared":
        assert_allclose(curves.robust_accuracy[-1], runs.robust_accuracy[:, -1].mean(), atol=0.025)


def test_shuffling_is_forecast_to_remove_noise():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 50))
    problem = sc.Problem(sc.Samples(features, features[:, 0] + rng.normal(size=200)), radius=0.0)
    settings = {"optimizer": SGD(0.0028), "epochs": [1, 5]}
    real, found, independent = (
        question(problem, shuffle=shuffle, **settings, **more).risk.reshape(-1, 2).mean(axis=0)
        for question, shuffle, more in (
            (sc.simulate, True, {"runs": 200, "seed": 0}),
            (sc.forecast, True, {}),
            (sc.forecast, False, {}),
        )
    )
    assert np.all(np.abs(found / real - 1) < 0.03)
    assert np.all(independent / real > 1.04)


def test_at_a_small_rate_the_recursion_is_the_ode():
    problem, times = power_law(200), [0.5, 3]
    ode = ode_forecast(problem, learning_rate=0.1, times=times)
    recursion = ode_forecast(problem, optimizer=SGD(0.1 / 200, weight_decay=1e-12), times=times, tolerance=1e-5)
    assert_allclose([recursion.risk, recursion.squared_norm], [ode.risk, ode.squared_norm], rtol=1e-3)
    assert_allclose(ode_forecast(problem, optimizer=SGD(0.1 / 200), times=times).risk, ode.risk, rtol=1e-12)


def test_two_classes_under_softmax_are_the_logistic_loss_at_twice_the_rate():
    logistic, softmax = (named("cancer", loss, "linf", 0.1) for loss in ("logistic", "softmax"))
    settings = {"steps": [5, 100], "batch_size": 8}
    for question, more, rtol in ((sc.simulate, {"seed": 0}, 1e-6), (sc.forecast, {}, 0.03)):
        expected = question(logistic, optimizer=SGD(0.004, 0.9), **settings, **more).adversarial_risk
        assert_allclose(
            question(softmax, optimizer=SGD(0.002, 0.9), **settings, **more).adversarial_risk, expected, rtol=rtol
        )


@given(st.sampled_from(list(NORMS)), st.floats(-3, 3), st.floats(0.01, 2))
def test_a_norms_moments_are_those_of_draws(name, mean, std):
    norm, rng = NORMS[name], np.random.default_rng(0)
    means, variances, budgets = np.linspace(-1, mean, 400), np.full(400, std**2), np.linspace(0, 2, 400)
    weights = means + std * rng.normal(size=(500, 400))
    gradients = budgets * norm.subgradient(budgets * weights)
    reach, gradient, curvature = norm.smoothed(means, variances, budgets)
    found = np.empty((3, 400))
    norm.linearise(means, variances, budgets, *found)
    assert_allclose(found[:2], [gradient, curvature], atol=1e-5 / std)
    assert_allclose(reach, norm.dual(budgets * weights).mean(), rtol=0.01)
    assert_allclose(np.sum(curvature**2 * variances + found[2]), gradients.var(axis=0).sum(), rtol=0.1, atol=0.02)


def test_a_long_step_warns():
    with pytest.warns(sc.SaddlecastWarning, match="sharpest direction"):
        ode_forecast(named("diagonal", "squared", "linf", 0.03), optimizer=SGD(0.6), batch_size=256, steps=[30])


@pytest.mark.parametrize(
    ("function", "most_pieces"),
    [
        (lambda k: 1 + math.cos(math.pi * k / 20_000), 10),
        (lambda k: 0.5 ** (k // 2000), 10),
        (lambda k: min(k / 700, 1) * (1 - k / 20_000), 100),
    ],
)
def test_a_function_of_the_step_is_tabulated_exactly_in_few_pieces(function, most_pieces):
    table = rates_by_step(sc.schedules.PerStep(function), np.array([2000.0]), 10).table
    assert len(table.coefficients) <= most_pieces
    assert_allclose(rates_of_steps(table, 0, 20_000, 10) / 10, list(map(function, range(20_000))), atol=1e-11)


def test_full_batches_follow_a_kinked_loss_exactly():
    rng = np.random.default_rng(0)
    problem = sc.Problem(sc.Samples(rng.normal(size=(30, 60)), rng.normal(size=30)), radius=0.0, loss="absolute")
    settings = {"optimizer": SGD(0.05), "batch_size": 30, "shuffle": True, "steps": np.arange(150, 200)}
    assert sc.forecast(problem, **settings).risk.mean() == pytest.approx(
        sc.simulate(problem, **settings).risk.mean(), rel=0.1
    )


def test_divergence_is_forecast():
    problem, settings = named("diagonal", "squared", "linf", 0.03), {"optimizer": SGD(0.05, 0.9), "steps": [1, 2000]}
    for question in (ode_forecast, sc.simulate):
        with pytest.warns(sc.SaddlecastWarning) as caught:
            curves = question(problem, **settings)
        assert (curves.status, curves.risk.ravel()[-1]) == ("diverged", math.inf)
        assert any("diverged" in str(one.message) for one in caught)


def small_table(loss, **settings):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(150, 10)) + 0.3
    scores = features[:, :3] + rng.normal(size=(150, 3))
    targets = {"softmax": scores.argmax(axis=1), "squared": scores[:, 0]}.get(loss, np.sign(scores[:, 0]))
    return sc.Problem(sc.Samples(features, targets), radius=0.1, loss=loss, fit_intercept=True, **settings)


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "softmax"])
@pytest.mark.parametrize(("norm", "uneven"), [("linf", False), ("linf", True), ("l2", True)])
@pytest.mark.slow
def test_the_optimum_is_cvxpys(loss, norm, uneven):
    budgets = np.arange(10.0) / 4 if uneven else np.ones(10)
    problem = small_table(loss, norm=norm, budgets=budgets, ridge=0.01 * uneven)
    features, targets, outputs = problem.data.features, problem.data.targets, 3 if loss == "softmax" else 1
    w, b = cp.Variable((10, outputs)), cp.Variable(outputs)

    def reach(vector):
        return 0.1 * cp.norm(cp.multiply(budgets, vector), 1 if norm == "linf" else 2)

    if loss == "softmax":
        margins = [
            [features[targets == c] @ (w[:, j] - w[:, c]) + b[j] - b[c] + reach(w[:, j] - w[:, c]) for j in range(3)]
            for c in range(3)
        ]
        total = sum(cp.sum(cp.log_sum_exp(cp.vstack(one), axis=0)) for one in margins)
    else:
        scores, rho = features @ w[:, 0] + b[0], reach(w[:, 0])
        total = {
            "squared": cp.sum_squares(cp.pos(cp.abs(scores - targets) + rho)) / 2,
            "logistic": cp.sum(cp.logistic(rho - cp.multiply(targets, scores))),
            "hinge": cp.sum(cp.pos(1 + rho - cp.multiply(targets, scores))),
        }[loss]
    expected = cp.Problem(cp.Minimize(total / 150 + problem.ridge / 2 * cp.sum_squares(w))).solve(cp.CLARABEL)
    found = sc.optimum(problem)
    assert_allclose(found.objective, expected, rtol=2e-6)
    assert found.weights.shape == ((10, 3) if loss == "softmax" else (10,))
    assert norm == "l2" or loss == "softmax" or (found.weights == 0).any()


@pytest.mark.parametrize(("data", "loss"), [("rotated", "squared"), ("diagonal", "logistic"), ("rotated", "softmax")])
@pytest.mark.slow
def test_on_gaussian_data_a_long_run_ends_just_above_the_optimum(data, loss):
    problem = named(data, loss, "linf", 0.02, True).replace(ridge=0.02)
    run = sc.simulate(
        problem, optimizer=Adam(sc.schedules.Linear(0.01, horizon=1500)), steps=[1500], batch_size=128, seed=0
    )
    assert 0 < run.excess[0, 0] < 0.01 * sc.optimum(problem).objective


@pytest.mark.slow
def test_a_plan_goes_into_a_pytorch_scheduler_and_beats_constant_rates(tmp_path):
    problem, settings = small_table("softmax", norm="linf"), {"epochs": 6, "batch_size": 16}
    schedule = sc.plan(problem, optimizer=AdamW(), shuffle=True, **settings)
    schedule.save(tmp_path / "plan.json")
    assert sc.schedules.load(tmp_path / "plan.json") == schedule
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=1.0)
    assert torch.optim.lr_scheduler.LambdaLR(optimizer, schedule).get_last_lr() == [schedule(0)]

    def end(lr):
        runs = sc.simulate(problem, optimizer=AdamW(lr), shuffle=True, runs=30, seed=0, **settings)
        return runs.adversarial_risk[:, -1].mean()

    assert end(schedule) < min(map(end, np.geomspace(0.003, 0.3, 7)))
    assert_allclose(torch_loop.train(problem, AdamW(schedule), **settings)[0, -1], end(schedule), rtol=0.01)


TABLE, RUN = small_table("softmax"), {"optimizer": Adam(), "steps": 5}
LINF = power_law(20).replace(norm="linf")
REFUSALS = {
    "not both": lambda: ode_forecast(TABLE, learning_rate=0.1, **RUN),
    "either learning_rate or optimizer": lambda: sc.simulate(TABLE, steps=5),
    "must come from saddlecast.optimizers": lambda: sc.plan(TABLE, optimizer="adam", steps=5),
    "budgets has 3 entries": lambda: TABLE.replace(budgets=[1, 1, 1]),
    r"budgets\[2\] is -1": lambda: TABLE.replace(budgets=[1, 1, -1] + [1] * 7),
    "only 150 rows": lambda: ode_forecast(TABLE, batch_size=151, shuffle=True, **RUN),
    "validation has the label 7": lambda: TABLE.replace(validation=sc.Samples(np.ones((1, 10)), [7])),
    "Gaussian data never repeats": lambda: sc.simulate(LINF, shuffle=True, **RUN),
    "limit exists only for plain SGD": lambda: sc.limit(LINF, learning_rate=0.1),
    "largest stable rate exists only": lambda: sc.max_learning_rate(TABLE),
    "'polyak' exists only": lambda: ode_forecast(LINF, learning_rate="polyak", times=1),
    "'sde' exists only": lambda: sc.simulate(power_law(20), method="sde", **RUN),
    "'volterra' exists only": lambda: sc.forecast(power_law(20), method="volterra", **RUN),
    "the attack is ℓ∞": lambda: sc.volterra(LINF, learning_rate=0.1, times=1),
    "ideal_rates exists only": lambda: sc.ideal_rates(LINF, learning_rate=0.1, times=1),
    "steps are too many": lambda: ode_forecast(LINF, learning_rate=0.1, times=1e12),
    "The ODE on Samples exists only": lambda: ode_forecast(TABLE, **RUN),
    "Only real runs can forecast this": lambda: sc.forecast(LINF, learning_rate=0.1, times=1e12),
    "has fractions": lambda: small_table("squared").replace(loss="softmax"),
    "a column for each class": lambda: TABLE.replace(start=np.zeros(10)),
    "nesterov needs a momentum": lambda: SGD(nesterov=True),
    r"betas\[1\] must be under 1": lambda: Adam(betas=(0.9, 1)),
    "is -1 at step 3": lambda: sc.simulate(TABLE, optimizer=SGD(lambda step: 2 - step), steps=5),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSALS[message]()
