"""Seeded tables on which a forecast is likely to go wrong, each with a loss and a learning rate."""

import math
import warnings
from typing import NamedTuple

import numpy as np

import saddlecast as sc


def one_hot(rng, rows, d):
    """One to three categorical columns with equal or Zipf frequencies, standardised or not."""
    blocks = []
    for levels in map(len, np.array_split(range(d), rng.integers(1, min(3, d // 2) + 1))):
        chances = np.arange(1.0, levels + 1) ** -rng.choice([0, 1])
        blocks.append(np.eye(levels)[rng.choice(levels, rows, p=chances / chances.sum())])
    features = np.hstack(blocks)
    return standardised(features) if rng.random() < 0.7 else features


def heavy_tails(rng, rows, d):
    if rng.random() < 0.5:
        return standardised(rng.standard_t(rng.uniform(1.5, 4), (rows, d)))
    return standardised(np.exp(rng.uniform(0.7, 2) * correlated(rng, rows, d)))


def long_rows(rng, rows, d):
    features = correlated(rng, rows, d)
    features[: rng.integers(1, 5)] *= log_uniform(rng, 3, 30)
    return features


def constant_columns(rng, rows, d):
    features = correlated(rng, rows, d)
    features[:, : 1 + d // 5] = rng.choice([0, 1, 3], 1 + d // 5)
    return features


def duplicate_columns(rng, rows, d):
    return correlated(rng, rows, d)[:, rng.integers(max(2, d // rng.integers(2, 6)), size=d)]


def mixed_units(rng, rows, d):
    """A few columns in units of their own."""
    return correlated(rng, rows, d) * np.where(rng.random(d) < 0.2, 10.0 ** rng.integers(-9, 16, d), 1)


def imbalance(rng, rows, d):
    """Plain features. `targets_for` makes one class, or one large target, rare."""
    return correlated(rng, rows, d)


KINDS = one_hot, heavy_tails, long_rows, imbalance, constant_columns, duplicate_columns, mixed_units
LOG_COSH = sc.losses.Custom(
    value=lambda u, y: abs(u - y) + math.log1p(math.exp(-2 * abs(u - y))) - math.log(2),
    slope=lambda u, y: math.tanh(u - y),
    convex=True,
)
LOSSES = {name: name for name in ("squared", "huber", "absolute", "logistic", "hinge")} | {"log-cosh": LOG_COSH}


class Case(NamedTuple):
    name: str
    problem: sc.Problem
    settings: dict


def case(seed):
    """Any 42 seeds in a row pair every kind of table with every loss."""
    rng = np.random.default_rng(seed)
    kind, loss = KINDS[seed % len(KINDS)], list(LOSSES)[seed % len(LOSSES)]
    rows, d, labels = round(log_uniform(rng, 30, 400)), round(log_uniform(rng, 5, 100)), loss in ("logistic", "hinge")
    features = kind(rng, rows, d)
    targets = targets_for(rng, features, labels, rare=kind is imbalance)
    if kind is not mixed_units and rng.random() < 0.3:
        features = features * 10.0 ** rng.integers(-9, 16)
    intercept, batch_size = rng.random() < 0.3, int(rng.choice([1, 1, 1, 4, 16]))
    variance = np.mean(features**2)
    problem = sc.Problem(
        sc.Samples(features, targets),
        radius=rng.choice([0, 0.03, 0.1, 0.3]) * math.sqrt(variance),
        ridge=rng.choice([0, 0, 0.05]) * variance,
        loss=LOSSES[loss],
        fit_intercept=intercept,
    )
    # Least squares on Gaussian rows diverges at a boldness of 2, and the logistic loss has a quarter of its curvature.
    boldness = log_uniform(rng, 0.02, 2)
    rate = boldness * math.sqrt(batch_size) * (4 if loss == "logistic" else 1) / (variance + intercept / d)
    steps = int(np.clip(log_uniform(rng, 2, 20) * d / boldness / math.sqrt(batch_size), 30, 8000 // batch_size))
    decay = sc.schedules.Linear(rate, horizon=steps / d)
    schedule = [rate, rate, rate, decay, sc.schedules.Warmup(rate, duration=0.2 * steps / d)][rng.integers(5)]
    stops = np.unique(np.geomspace(1, steps, 25).round())
    name = f"{seed}: {kind.__name__.replace('_', ' ')}, {rows} × {d}, {loss}, boldness {boldness:.2g}"
    return Case(name, problem, {"learning_rate": schedule, "steps": stops, "batch_size": batch_size})


def targets_for(rng, features, labels, *, rare):
    signal = standardised(standardised(features) @ rng.normal(size=features.shape[1]))
    noisy = signal + log_uniform(rng, 0.1, 1) * rng.normal(size=len(signal))
    above = noisy > np.quantile(noisy, 1 - log_uniform(rng, 0.01, 0.1) if rare else 0.5)
    if labels:
        return np.where(above, 1.0, -1.0)
    return (standardised(1.0 * above) if rare else noisy) * log_uniform(rng, 0.3, 3)


def correlated(rng, rows, d):
    """Normal columns of mean variance 1, with a power-law spectrum in a random basis."""
    spectrum = np.arange(1.0, d + 1) ** -rng.uniform(0, 1.2)
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]
    return (rng.normal(size=(rows, d)) * np.sqrt(spectrum / spectrum.mean())) @ basis


def standardised(values):
    std = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(std > 0, std, 1)


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


class Verdict(NamedTuple):
    gap: float  # The largest relative difference from the mean of real runs.
    beyond_noise: float  # The same, less three standard errors of that mean.
    warned: bool


def judge(predict, problem, *, runs, seed, **settings):
    """Compare `predict()`, a forecast or a limit, with real runs at these settings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        expected = predict().adversarial_risk
    with warnings.catch_warnings(action="ignore"):
        real = sc.simulate(problem, runs=runs, seed=seed, workers=1, progress=False, **settings).adversarial_risk
        mean, error = real.mean(axis=0), real.std(axis=0, ddof=1) / math.sqrt(runs)
        gaps = np.nan_to_num([abs(expected - mean) / mean, (abs(expected - mean) - 3 * error) / mean], nan=math.inf)
    return Verdict(*gaps.max(axis=1), any(one.category is sc.SaddlecastWarning for one in caught))


def judge_forecast(seed, runs):
    _, problem, settings = case(seed)
    return judge(
        lambda: sc.forecast(problem, method="ode", progress=False, **settings),
        problem,
        runs=runs,
        seed=seed,
        **settings,
    )
