"""Leave-one-out against refits, and the law for more rows against the state equations."""

import numpy as np
import pytest

import saddlecast as sc
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast._forecasting.theory.sample_size.exact_fit import Objective, exact_fit, task_of
from saddlecast._solvers.leave_one_out.newton_step import Linearisation
from saddlecast._solvers.leave_one_out.task import Contrasts


def rows_for(loss, n, d, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((n, d))
    scores = features @ rng.standard_normal((d, 3)) * 1.5 / np.sqrt(d) + rng.logistic(size=(n, 3))
    targets = {"softmax": scores.argmax(axis=1), "logistic": scores[:, 0] > 0, "hinge": scores[:, 0] > 0}
    return sc.Samples(features, targets.get(loss, scores[:, 0]))


def test_least_squares_has_the_press_residuals():
    rows = rows_for("squared", 80, 10)
    design = np.column_stack([rows.features, np.ones(80)])
    hat = design @ np.linalg.pinv(design)
    residuals = rows.targets - hat @ rows.targets
    curve = sc.sample_size_curve(sc.Problem(rows, radius=0, fit_intercept=True), [80])
    left_out = (residuals / (1 - hat.diagonal())) ** 2 / 2
    assert curve.risk == pytest.approx([left_out.mean()], rel=1e-6)
    assert 1 < curve.standard_error.risk[0] / (left_out.std(ddof=1) / np.sqrt(80)) < 1.15
    assert curve.training.risk == pytest.approx([np.mean(residuals**2) / 2])
    assert (curve.gain.risk[0], curve.method[0]) == (0, "leave-one-out")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "squared", "radius": 0.15},
        {"loss": "squared", "radius": 0.04, "norm": "linf", "budgets": np.arange(16) % 3},
        {"loss": "logistic", "radius": 0.2, "training_radius": 0.1, "ridge": 0.01},
        {"loss": "logistic", "radius": 0.04, "norm": "linf"},
        {"loss": "logistic", "radius": 0.2, "clean_share": 0.5},
        {"loss": "softmax", "radius": 0.1},
        {"loss": "softmax", "radius": 0.03, "norm": "linf", "ridge": 0.01},
    ],
)
def test_one_newton_step_moves_the_rows_as_refits_do(settings):
    rows, some = rows_for(settings["loss"], 200, 16), np.arange(12)
    problem = sc.Problem(rows, fit_intercept=True, **settings)
    objective, targets = Objective.of(problem), numeric_targets(problem, rows)
    task = task_of(objective, rows.features, targets)
    fit = Linearisation(task, exact_fit(objective, rows.features, targets))
    refits = [task.refit(np.delete(np.arange(200), i), task.ridge * 200 / 199) for i in some]
    exact = Contrasts(*task.contrasts(some, np.array(refits)))
    for fitted, ours, truth in zip(fit.fitted, fit.left_out().contrasts, exact, strict=True):
        assert np.linalg.norm(ours[some] - truth) < 0.25 * np.linalg.norm(truth - fitted[some])


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "squared", "radius": 0.1},
        {"loss": "squared", "radius": 0.02, "norm": "linf"},
        {"loss": "logistic", "radius": 0.2},
        {"loss": "logistic", "radius": 0.02, "norm": "linf"},
        {"loss": "logistic", "radius": 0.1, "ridge": 0.2},
        {"loss": "logistic", "radius": 0.3, "training_radius": 0.0},
        pytest.param({"loss": "hinge", "radius": 0.2}, marks=pytest.mark.slow),
    ],
)
def test_gains_from_one_sample_are_those_of_the_distribution(settings):
    n, d, rng = 1000, 60, np.random.default_rng(0)
    features, direction = rng.standard_normal((n, d)), np.full(d, d**-0.5)
    if settings["loss"] == "squared":
        model = sc.Problem(sc.Gaussian(np.ones(d)), teacher=direction, noise_std=1.0, **settings)
        targets = features @ direction + rng.standard_normal(n)
    else:
        model = sc.Problem([sc.Gaussian(np.ones(d), mean=y * direction, label=y) for y in (1, -1)], **settings)
        targets = rng.choice([-1, 1], n)
        features += targets[:, None] * direction
    truth = sc.sample_size_curve(model, [n, 2 * n, 10 * n])
    curve = sc.sample_size_curve(sc.Problem(sc.Samples(features, targets), **settings), truth.rows)
    gains = truth.adversarial_risk[0] - truth.adversarial_risk
    assert curve.gain.adversarial_risk == pytest.approx(gains, rel=0.25)
    assert curve.gain.risk == pytest.approx(truth.risk[0] - truth.risk, abs=0.3 * gains[-1])
    assert np.all(np.abs(curve.adversarial_risk - truth.adversarial_risk) < 3 * curve.standard_error.adversarial_risk)
    assert np.all(curve.training.adversarial_risk < curve.adversarial_risk)
    if truth.accuracy is not None:
        gains = truth.robust_accuracy - truth.robust_accuracy[0]
        assert np.all(np.abs(curve.gain.robust_accuracy - gains) <= 2 * curve.gain_error.robust_accuracy)


def test_fewer_rows_are_refitted():
    n, d = 400, 20
    curve = sc.sample_size_curve(sc.Problem(rows_for("squared", n, d), radius=0), [50, 100, n])
    assert list(curve.method) == ["fits", "fits", "leave-one-out"]
    inflation = 1 + d / (curve.rows - d - 1)  # The mean of an inverse Wishart matrix.
    assert curve.risk / curve.risk[-1] == pytest.approx(inflation / inflation[-1], rel=0.1)
    assert np.all(curve.gain.risk[:2] < 0)


def test_folds_take_over_when_the_fit_is_close_to_its_rows():
    problem = sc.Problem(rows_for("squared", 120, 65), radius=0)
    curve = sc.sample_size_curve(problem, [120, 1200])
    assert set(curve.method) == {"folds"}
    noise = curve.training.risk[0] / (1 - 65 / 120)
    assert np.all(np.abs(curve.risk - noise / (1 - 65 / curve.rows)) < 2 * curve.standard_error.risk)
    assert curve.gain_error.risk[1] > 0.4 * curve.gain.risk[1]
    with pytest.raises(ValueError, match="to look past 1,920"):
        sc.sample_size_curve(problem, [2000])


def test_it_refuses_to_look_too_far():
    with pytest.raises(ValueError, match="Ask for 5,000 or fewer"):
        sc.sample_size_curve(sc.Problem(rows_for("squared", 100, 3), radius=0.1), [5001])
    with pytest.raises(ValueError, match="it takes 30 rows"):
        sc.sample_size_curve(sc.Problem(rows_for("squared", 20, 3), radius=0.1), [40])
    memorised = sc.Problem(rows_for("squared", 30, 60), radius=0.01)
    with pytest.raises(ValueError, match="to look past 30"):
        sc.sample_size_curve(memorised, [60])
    assert sc.sample_size_curve(memorised, [30]).risk > 1


def test_separable_rows_tell_nothing_of_more():
    with pytest.warns(sc.SaddlecastWarning, match="tell nothing of a fit to 300 rows"):
        curve = sc.sample_size_curve(sc.Problem(rows_for("logistic", 30, 40), radius=0.01, loss="logistic"), [30, 300])
    assert list(curve.regime) == ["separable", "unknown"]
    assert np.isnan(curve.risk[1])
    assert not curve.success


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_zero_fit_gains_next_to_nothing(loss, norm, intercept):
    problem = sc.Problem(rows_for(loss, 300, 4), radius=5, loss=loss, norm=norm, fit_intercept=intercept)
    curve = sc.sample_size_curve(problem, [3000])
    assert list(curve.regime) == ["zero"]
    assert 0 <= curve.gain.adversarial_risk[0] < 0.01 * curve.adversarial_risk[0]


def test_repeated_constant_and_rescaled_columns_change_nothing():
    rows = rows_for("logistic", 300, 5)
    awkward = np.column_stack(
        [1e4 * rows.features[:, :1] + 1e5, rows.features[:, 1:], rows.features[:, 1], np.ones(300)]
    )
    plain, other = (
        sc.sample_size_curve(
            sc.Problem(sc.Samples(one, rows.targets), radius=0, loss="logistic", fit_intercept=True), 900
        )
        for one in (rows.features, awkward)
    )
    assert other.gain.risk == pytest.approx(plain.gain.risk, rel=1e-3)


def test_copies_are_refused():
    rows = rows_for("squared", 80, 10)
    doubled = sc.Samples(np.tile(rows.features, (2, 1)), np.tile(rows.targets, 2))
    with pytest.raises(ValueError, match="Many rows are copies"):
        sc.sample_size_curve(sc.Problem(doubled, radius=0), [1600])
