"""Each loss against brute force, and users' own losses and links."""

import math
import pickle

import numpy as np
import plain
import pytest
from examples_of import LOSSES, ode_forecast, power_law, two_classes
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import saddlecast as sc
from saddlecast.losses._loss import moments
from saddlecast.losses._names import as_loss

PHASE_RETRIEVAL = sc.losses.Custom(value=lambda u, y: (u * u - y) ** 2 / 4, slope=lambda u, y: u * (u * u - y))
CROSS_ENTROPY = sc.losses.Custom(
    value=lambda u, p: np.logaddexp(0.0, u) - p * u, slope=lambda u, p: 1 / (1 + math.exp(-u)) - p, convex=True
)
SETTINGS = {"learning_rate": 0.5, "times": [0.5, 2, 5]}


@pytest.mark.parametrize("name", LOSSES)
@given(mean=st.floats(-4, 4), spread=st.floats(0.05, 6), target=st.sampled_from([-1.0, 1.0]), reach=st.floats(0, 2))
@pytest.mark.slow
def test_the_moments_are_those_of_brute_force(name, mean, spread, target, reach):
    z = np.linspace(-9, 9, 100_000)
    weights, scores = stats.norm.pdf(z) * (z[1] - z[0]), mean + spread * z
    attacked = scores + reach * plain.worst_side(name, scores, target, reach)
    value, slope = plain.VALUES[name](attacked, target), plain.SLOPES[name](attacked, target)
    expected = [weights @ each for each in (value, slope, slope * z / spread, abs(slope), slope**2)]
    loss = as_loss(name)
    assert_allclose(
        moments(loss._compiled(), mean, spread**2, target, reach), expected, rtol=1e-4, atol=4e-4 / min(spread, 1)
    )
    assert_allclose(loss.value(scores[::999], target, reach=reach), value[::999], atol=1e-12)
    assert_allclose(loss.slope(scores[::999], target, reach=reach), slope[::999], atol=1e-12)


@pytest.mark.parametrize("name", LOSSES)
@given(
    mean=st.floats(-4, 4),
    spread=st.floats(0.05, 12),
    target=st.sampled_from([-1.0, 1.0]),
    reach=st.floats(0, 2),
    share=st.floats(0, 1),
)
@settings(max_examples=30)
@pytest.mark.slow
def test_the_moments_with_a_clean_share_are_those_of_brute_force(name, mean, spread, target, reach, share):
    z = np.linspace(-9, 9, 100_000)
    weights, scores = stats.norm.pdf(z) * (z[1] - z[0]), mean + spread * z
    attacked = scores + reach * plain.worst_side(name, scores, target, reach)
    value = share * plain.VALUES[name](scores, target) + (1 - share) * plain.VALUES[name](attacked, target)
    pull = (1 - share) * plain.SLOPES[name](attacked, target)
    slope = share * plain.SLOPES[name](scores, target) + pull
    expected = [weights @ each for each in (value, slope, slope * z / spread, abs(pull), slope**2)]
    loss = as_loss(name)
    one = moments(loss._compiled(clean_share=share), mean, spread**2, target, reach)
    each = loss._blended_expectations(*np.array([[mean], [spread], [target]]), reach, 1e-6, share)
    assert_allclose([one, each[:, 0]], [expected] * 2, rtol=1e-4, atol=4e-4 / min(spread, 1))


@given(score=st.floats(-2, 2), target=st.floats(0, 3), reach=st.floats(0, 2))
def test_the_worst_attack_may_be_interior(score, target, reach):
    within = np.linspace(score - reach, score + reach, 20_001)
    assert PHASE_RETRIEVAL.value(score, target, reach=reach) == pytest.approx(
        np.max((within**2 - target) ** 2 / 4), abs=1e-6
    )


@pytest.mark.slow
def test_a_custom_copy_gives_the_built_in_curves():
    logistic = sc.losses.Custom(
        value=lambda u, y: np.logaddexp(0.0, -y * u), slope=lambda u, y: -y / (1 + math.exp(y * u))
    )
    squared = sc.losses.Custom(value=lambda u, y: (u - y) ** 2 / 2, slope=lambda u, y: u - y, convex=True)
    for problem, copy in ((two_classes(60), logistic), (power_law(60, noise_std=0.2, clean_share=0.4), squared)):
        for job, extra in ((ode_forecast, {}), (sc.simulate, {"seed": 0})):
            built_in, custom = (job(one, **SETTINGS, **extra) for one in (problem, problem.replace(loss=copy)))
            assert_allclose(custom.adversarial_risk, built_in.adversarial_risk, rtol=1e-6)
            assert_allclose(custom.squared_norm, built_in.squared_norm, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "link", "rate"),
    [(CROSS_ENTROPY, lambda u, noise: 1 / (1 + math.exp(-u)), 2.0), (PHASE_RETRIEVAL, lambda u, noise: u * u, 0.05)],
    ids=["logistic teacher", "phase retrieval"],
)
@pytest.mark.slow
def test_the_worked_examples_agree_with_real_runs(loss, link, rate):
    problem, settings = power_law(400, radius=0.1, loss=loss, link=link), SETTINGS | {"learning_rate": rate}
    runs = sc.simulate(problem, runs=30, seed=0, **settings).adversarial_risk
    gaps = np.abs(ode_forecast(problem, **settings).adversarial_risk - runs.mean(axis=0))
    assert np.all(gaps < 3 * runs.std(axis=0) / 30**0.5)
    assert runs[:, -1].mean() < 0.95 * runs[:, 0].mean()


@pytest.mark.slow
def test_noisy_sign_labels_follow_plain_sgd():
    problem = power_law(150, radius=0.1, loss="logistic", link=lambda u, noise: np.sign(u + noise), noise_std=0.5)
    curves = ode_forecast(problem, **SETTINGS)
    for name, expected in plain.sgd(problem, runs=30, **SETTINGS).items():
        assert_allclose(getattr(curves, name), expected, rtol=0.025, err_msg=name)


def huber_value(score, target):
    return float(plain.VALUES["huber"](score, target))


def huber_slope(score, target):
    return float(plain.SLOPES["huber"](score, target))


def test_a_loss_that_numba_refuses_still_runs_and_pickles():
    loss = pickle.loads(pickle.dumps(sc.losses.Custom(value=huber_value, slope=huber_slope, convex=True)))
    assert_allclose(loss.value([-3, 0.2], 0.1, reach=0.3), sc.losses.Huber().value([-3, 0.2], 0.1, reach=0.3))
