"""Stored solutions of a plain, independent solver, and closed forms."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from examples_of import isotropic, ode_forecast, power_law

import saddlecast as sc

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text(encoding="utf-8"))
C = math.sqrt(2 / math.pi)


@pytest.mark.parametrize("case", REFERENCE["curves"], ids=lambda case: case["name"])
def test_curves(case):
    classes = [
        sc.Gaussian(one["covariance"], mean=one["mean"], weight=one["weight"], label=one["label"])
        for one in case["classes"]
    ]
    problem = sc.Problem(
        classes, **{key: case[key] for key in ("radius", "loss", "teacher", "noise_std", "ridge", "start")}
    )
    curves = ode_forecast(problem, learning_rate=case["learning_rate"], times=case["times"])
    for name, expected in case["expected"].items():
        np.testing.assert_allclose(getattr(curves, name), expected, rtol=1e-6)


@pytest.mark.parametrize("case", REFERENCE["limits"])
def test_limits(case):
    problem = power_law(800, radius=case["radius"], noise_std=case["noise_std"])
    found = sc.limit(problem, learning_rate=case["learning_rate"])
    for name, expected in case["expected"].items():
        assert getattr(found, name) == pytest.approx(expected, rel=1e-6)


def test_thresholds():
    assert sc.optimum(power_law(800)).thresholds == pytest.approx(REFERENCE["thresholds"], rel=1e-9)


def test_limit_and_curve_at_infinite_dimension():
    problem = power_law(math.inf)
    found, curves = sc.limit(problem, learning_rate=0.3), ode_forecast(problem, learning_rate=0.3, times=3000)
    for name, expected in {"norm_ratio": 6.0670571, "risk": 0.020896115, "adversarial_risk": 0.15081380}.items():
        assert getattr(found, name) == pytest.approx(expected, rel=1e-7)
        assert getattr(curves, name)[-1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("rate", [0.3, 1.0, 1.7])
def test_isotropic_risk_decays_exponentially_down_to_1e_minus_20(rate):
    decay = 2 * rate - rate**2
    curves = ode_forecast(isotropic(50, radius=0), learning_rate=rate, times=np.linspace(0, 48 / decay, 60))
    assert curves.risk[-1] < 1e-20
    np.testing.assert_allclose(curves.risk, curves.risk[0] * np.exp(-decay * curves.time), rtol=1e-6)


@pytest.mark.parametrize(("radius", "regime"), [(0.7, "teacher"), (0.9, "ridge"), (1.2, "ridge"), (1.3, "zero")])
def test_isotropic_optimum(radius, regime):
    problem = isotropic(50, radius=radius)
    found = sc.optimum(problem)
    ridge = {"teacher": 0, "zero": math.inf, "ridge": radius * (radius - C) / (1 - radius * C)}[regime]
    assert found.regime == regime
    assert found.thresholds == pytest.approx((C, 1 / C))
    assert found.effective_ridge == pytest.approx(ridge, rel=1e-9)
    np.testing.assert_allclose(found.weights, problem.teacher / (1 + ridge), rtol=1e-9)
