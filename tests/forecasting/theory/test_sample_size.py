"""The state equations, against closed forms, published figures, the optimum and exact fits."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import minimize_scalar

import saddlecast as sc
from saddlecast._forecasting.theory.sample_size.one_row import AttackedLoss, slope_moments

QUANTITIES = ("adversarial_risk", "risk", "accuracy", "robust_accuracy")


def taught(d=200, **settings):
    data, teacher = sc.Gaussian(sc.spectra.power_law(d, 1.25)), sc.spectra.power_law_teacher(d, 1.25, 0.75)
    return sc.Problem(data, teacher=teacher, **{"noise_std": 0.5} | settings)


def two_classes(d=200, **settings):
    k, mean = sc.spectra.power_law(d, 1.25), np.sqrt(sc.spectra.power_law(d, 0.75) / d)
    return sc.Problem([sc.Gaussian(k, mean=y * mean, label=y) for y in (1, -1)], **{"loss": "logistic"} | settings)


def uneven_classes(d=60, **settings):
    k, mean = sc.spectra.power_law(d, 1.0), np.sqrt(sc.spectra.power_law(d, 0.75) / d)
    classes = [sc.Gaussian(k, mean=mean, label=1, weight=3), sc.Gaussian(0.5 * k[::-1], mean=-0.4 * mean, label=-1)]
    return sc.Problem(classes, **{"loss": "logistic"} | settings)


def with_intercept(d=60, **settings):
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(20 * d) < 0.25, 1, -1)
    rows = sc.Samples(rng.standard_normal((20 * d, d)) + labels[:, None] / np.sqrt(d) + 0.5, labels)
    return sc.fit_gaussian(sc.Problem(rows, loss="logistic", fit_intercept=True, **settings))


def noisy_sign(score, noise):
    return 1.0 if score + noise > 0 else -1.0


def table_of(figures):
    return np.array([getattr(figures, name) for name in QUANTITIES if getattr(figures, name) is not None])


@pytest.mark.parametrize(
    ("model", "norm", "radius", "rows", "new", "training"),
    [
        (taught, "l2", 0.3, 2000, 0.3585, 0.3269),
        (taught, "l2", 0.1, 400, 0.3117, 0.1299),
        (taught, "l2", 0.1, 100, 0.6453, 0.0090),
        (taught, "l2", 0.02, 200, 1.5243, 0.0124),
        (taught, "linf", 0.01, 400, 0.3608, 0.1414),
        (two_classes, "l2", 0.3, 3000, 0.5350, 0.4961),
        (two_classes, "l2", 0.3, 800, 0.6350, 0.4379),
        (two_classes, "linf", 0.02, 1500, 0.5789, 0.4242),
    ],
)
@pytest.mark.filterwarnings("ignore:.*varies so much")
def test_equations_give_the_figures_of_a_plain_implementation(model, norm, radius, rows, new, training):
    curve = sc.sample_size_curve(model(radius=radius, norm=norm), rows, method="equations")
    assert curve.adversarial_risk == pytest.approx([new], abs=1e-4)
    assert curve.training.adversarial_risk == pytest.approx([training], abs=1e-4)
    assert curve.standard_error is curve.gain is None


def test_least_squares_has_its_closed_form_on_both_sides_of_the_peak():
    d, rows = 1000, np.array([4000, 250, 1500, 500])
    problem = sc.Problem(sc.Gaussian(np.ones(d)), radius=0, teacher=np.full(d, d**-0.5), noise_std=0.5)
    curve, ratio = sc.sample_size_curve(problem, rows), d / rows
    expected = np.where(ratio < 1, 0.25 / (1 - ratio), 1 - 1 / ratio + 0.25 * ratio / (ratio - 1)) / 2
    assert curve.risk == pytest.approx(expected, rel=1e-5)
    assert curve.training.risk == pytest.approx(np.maximum(0.125 * (1 - ratio), 0), abs=1e-7)
    assert set(curve.method) == {"equations"}


@pytest.mark.parametrize("name", ["squared", "huber", "absolute", "logistic", "hinge"])
def test_one_row_agrees_with_proximal_points_found_by_search(name):
    loss, rng = sc.losses.as_loss(name), np.random.default_rng(len(name))
    mean, std, response, reach, share = rng.normal(), *rng.uniform(0.3, 1.5, 3), 0.3
    z = np.linspace(-5.5, 5.5, 111)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()

    def proximal(u):
        def total(score):
            trained = share * loss.value(score, 1.0) + (1 - share) * loss.value(score, 1.0, reach=reach)
            return (score - u) ** 2 / (2 * response) + trained

        return minimize_scalar(total, bounds=(-15, 15), method="bounded", options={"xatol": 1e-4}).x

    slopes = np.array([(u - proximal(u)) / response for u in mean + std * z])
    trained = AttackedLoss(loss._compiled(), share, reach, reach)
    found = slope_moments(trained, np.array([[1.0, mean, std, response]]), np.ones(1))[:3, 0]
    assert found == pytest.approx([weights @ slopes, weights @ (slopes * z) / std, weights @ slopes**2], abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: taught(radius=0.3),
        lambda: taught(5000, radius=0.2, ridge=0.1),
        lambda: taught(40, radius=0.05, norm="linf", loss="huber", budgets=np.arange(40) % 3),
        lambda: taught(40, radius=0.3, training_radius=0.1, clean_share=0.4, loss="absolute"),
        lambda: uneven_classes(radius=0.2, loss="hinge"),
        lambda: uneven_classes(radius=0.03, norm="linf"),
        lambda: with_intercept(radius=0.2),
    ],
)
def test_equations_meet_the_optimum_as_the_rows_grow(make):
    problem = make()
    curve = sc.sample_size_curve(problem, [10**12])
    best = table_of(sc.optimum(problem))
    assert table_of(curve)[:, 0] == pytest.approx(best, rel=2e-4)
    assert table_of(curve.training)[:, 0] == pytest.approx(best, rel=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*varies so much")
@given(
    loss=st.sampled_from(["squared", "huber", "absolute", "logistic", "hinge"]),
    norm=st.sampled_from(["l2", "linf"]),
    radius=st.floats(0, 0.6),
    ridge=st.floats(1e-3, 1),
    rows=st.integers(20, 3000),
)
def test_any_problem_is_solved_and_does_best_on_its_own_rows(loss, norm, radius, ridge, rows):
    model = uneven_classes if loss in ("logistic", "hinge") else taught
    problem = model(100, radius=radius if norm == "l2" else radius / 10, loss=loss, norm=norm, ridge=ridge)
    curve = sc.sample_size_curve(problem, [rows, 10**12], method="equations")
    slack = 1e-4 * curve.adversarial_risk[1]
    assert curve.training.adversarial_risk[0] - slack <= curve.adversarial_risk[0]
    assert curve.training.adversarial_risk[1] == pytest.approx(curve.adversarial_risk[1], abs=slack)
    assert np.all(curve.risk <= curve.adversarial_risk + slack)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda: uneven_classes(radius=0.02, norm="linf", ridge=0.03), 240),
        (lambda: with_intercept(radius=0.2, ridge=0.02), 240),
        (lambda: taught(60, radius=0.1, loss="logistic", link=noisy_sign, ridge=0.02), 240),
        (lambda: taught(60, radius=0.1, link=lambda score, noise: math.tanh(2 * score) + noise), 240),
    ],
)
@pytest.mark.filterwarnings("ignore:.*varies so much")
def test_equations_agree_with_the_mean_of_exact_fits(make, rows):
    problem = make()
    theory, fits = (sc.sample_size_curve(problem, rows, method=method) for method in ("equations", "fits"))
    assert np.all(np.abs(table_of(theory) - table_of(fits)) < 0.01 * table_of(fits) + 3 * table_of(fits.standard_error))
    assert table_of(theory.training) == pytest.approx(table_of(fits.training), rel=0.08)
    assert theory.adversarial_risk > 1.25 * theory.training.adversarial_risk


@pytest.mark.slow
def test_a_custom_loss_gives_the_curve_of_its_built_in_twin():
    squared = sc.losses.Custom(value=lambda u, y: (u - y) ** 2 / 2, slope=lambda u, y: u - y, convex=True)
    ours, built_in = (sc.sample_size_curve(taught(radius=0.1, loss=one), [400, 4000]) for one in (squared, "squared"))
    assert table_of(ours) == pytest.approx(table_of(built_in), rel=1e-4)
    assert table_of(ours.training) == pytest.approx(table_of(built_in.training), rel=1e-4)


@pytest.mark.slow
def test_exact_fits_answer_at_the_peak_and_repeat_with_their_seed(monkeypatch):
    monkeypatch.setattr("saddlecast._forecasting.theory.sample_size.drawn_fits._MOST_FITS", 30)
    problem = taught(12, radius=0.05)
    curve = sc.sample_size_curve(problem, [24, 2000])
    assert list(curve.method) == ["fits", "equations"]
    assert curve.standard_error.adversarial_risk[0] > 0 == curve.standard_error.adversarial_risk[1]
    first, again, other = (sc.sample_size_curve(problem, 2000, method="fits", seed=seed).risk for seed in (0, 0, 1))
    assert first == again != other
    with pytest.warns(sc.SaddlecastWarning, match="At 24 rows .* more than 2% off"):
        sc.sample_size_curve(problem, [24, 2000], method="equations")


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["softmax", "logistic"])
def test_exact_fits_answer_where_the_equations_do_not_apply(loss):
    covariance = np.array([[1, 0.6, 0], [0.6, 1, 0.3], [0, 0.3, 1]])
    classes = [sc.Gaussian(covariance, mean=y * np.array([0.8, 0, 0.4]), label=y) for y in (1, -1)]
    problem = sc.Problem(classes, radius=0.1, norm="linf", loss=loss)
    curve = sc.sample_size_curve(problem, 1500)
    assert list(curve.method) == ["fits"]
    assert table_of(curve)[:, 0] == pytest.approx(table_of(sc.optimum(problem)), rel=0.02)
    with pytest.raises(ValueError, match=r"The state equations .* Leave out method"):
        sc.sample_size_curve(problem, 1500, method="equations")


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_rows_are_separable_below_covers_threshold(loss):
    d = 20_000  # Random labels can be separated while there are fewer than two rows for each dimension.
    problem = sc.Problem([sc.Gaussian(np.ones(d), label=y) for y in (1, -1)], radius=0, loss=loss)
    with pytest.warns(sc.SaddlecastWarning, match="can be separated .* Add a ridge"):
        curve = sc.sample_size_curve(problem, [1.9 * d, 2.1 * d])
    assert list(curve.regime) == ["separable", "fitted"]
    assert curve.status == "unbounded"
    assert list(np.isinf(curve.risk)) == [True, False]
    assert curve.training.risk[0] == 0 < curve.training.risk[1]


@pytest.mark.parametrize(("norm", "radius"), [("l2", 2.0), ("linf", 0.5)])
def test_a_strong_attack_gives_the_zero_fit(norm, radius):
    curve = sc.sample_size_curve(two_classes(radius=radius, norm=norm), [1000, 10_000])
    assert list(curve.regime) == ["zero", "zero"]
    assert "More rows cannot change that" in curve.message
    assert pytest.approx(np.tile([math.log(2), math.log(2), 0.5, 0.5], (2, 1)), abs=1e-4) == table_of(curve).T


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": []}, "rows is empty"),
        ({"rows": [0.5, 100]}, "from 2 to"),
        ({"rows": [np.inf]}, "finite"),
        ({"rows": range(2, 2000)}, "limit is 1,000"),
        ({"method": "ode"}, "Unknown method"),
        ({"rows": 10**10, "method": "fits"}, "would take too long"),
        ({"problem": taught(math.inf, radius=0.1)}, "finite d"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        sc.sample_size_curve(**{"problem": taught(radius=0.1), "rows": [100]} | arguments)


def test_a_loss_that_may_not_be_convex_is_refused():
    loss = sc.losses.Custom(value=lambda u, y: (u - y) ** 2 / 2, slope=lambda u, y: u - y)
    with pytest.raises(ValueError, match="convex=True"):
        sc.sample_size_curve(taught(radius=0.1, loss=loss), [100])


@pytest.mark.slow
def test_the_result_is_tabulated_drawn_and_saved(tmp_path):
    curve = sc.sample_size_curve(two_classes(radius=0.3), [30_000, 3000])
    new, training = curve.plot(quantity="robust_accuracy").lines
    assert list(new.get_xdata()) == [3000, 30_000]
    assert list(training.get_ydata()) == list(curve.training.robust_accuracy[::-1])
    curve.save(tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "sample-size.csv"), curve.to_frame())
    assert "0.535 after a fit to 3,000 rows" in (tmp_path / "sample-size.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="not class labels"):
        sc.sample_size_curve(taught(radius=0.3), 3000).plot(quantity="accuracy")
