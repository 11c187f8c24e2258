"""Seeded problems on which a forecast is likely to go wrong: Gaussians and tables, and any loss, norm and optimizer.

Even seeds are tables, and odd ones Gaussians. The estimates of the theory's errors were tuned on seeds under 1,000.
"""

import dataclasses
import math

import awkward_tables
import numpy as np
from awkward_tables import Case, log_uniform, standardised

import saddlecast as sc
from saddlecast.optimizers import SGD, Adam, AdamW

PHASE_RETRIEVAL = sc.losses.Custom(value=lambda u, y: (u * u - y) ** 2 / 4, slope=lambda u, y: u * (u * u - y))
GAUSSIAN_LOSSES = ("squared", "logistic", "huber", "hinge", "squared", "absolute", "softmax", "logistic", "squared")
WORK = 1e6  # The most samples times columns in a run, so that 400 runs of a problem take under a second.


def squared_score(score, noise):
    return score * score


def case(seed):
    rng = np.random.default_rng([seed, 1])
    name, problem, settings = gaussian_case(rng, seed // 2) if seed % 2 else table_case(rng, seed // 2)
    if rng.random() < 0.45 and problem.link is None:
        problem, settings = as_in_pytorch(rng, problem, settings)
    # Most cases are measured from the first step. The others leave the theory a chance.
    steps = settings["steps"]
    settings["steps"] = steps[[-1]] if rng.random() < 0.1 else steps[steps >= rng.choice([1, 1, steps[-1] / 10])]
    optimizer = type(settings.get("optimizer", SGD())).__name__
    return Case(f"{seed}: {name}, {problem.norm}, {optimizer}, batch {settings['batch_size']}", problem, settings)


def table_case(rng, number):
    name, problem, settings = awkward_tables.case(number)
    features, targets = problem.data.features, problem.data.targets
    if problem.loss.name == "logistic" and rng.random() < 0.6:
        scores = standardised(features) @ rng.normal(size=(features.shape[1], rng.integers(3, 6)))
        targets = scores.argmax(axis=1)
        problem = problem.replace(data=sc.Samples(features, targets), loss="softmax")
    elif rng.random() < 0.3 and len(targets) > 100:
        held_out = sc.Samples(features[-30:], targets[-30:])
        problem = problem.replace(data=sc.Samples(features[:-30], targets[:-30]), validation=held_out)
    settings["steps"] = np.unique(np.geomspace(1, settings["steps"][-1], 10).round())
    return Case(name.partition(": ")[2], problem, settings)


def gaussian_case(rng, number):
    d = round(log_uniform(rng, 10, 600))
    if number % 25 == 0:
        return saddle_case(rng, min(d, 100))
    loss = GAUSSIAN_LOSSES[number % len(GAUSSIAN_LOSSES)]
    variances = spectrum(rng, d)
    radius = rng.choice([0, 0.03, 0.1, 0.3, 1])
    if loss in ("logistic", "hinge", "softmax"):
        data, targets = classes(rng, variances, loss), {}
    else:
        mean = rng.normal(size=d) * log_uniform(rng, 0.03, 1) if rng.random() < 0.2 else None
        data = [sc.Gaussian(variances, mean=mean)]
        teacher = rng.normal(size=d) * variances ** rng.choice([0, 0.5])
        targets = {"teacher": teacher / math.sqrt(variances @ teacher**2), "noise_std": rng.choice([0, 0.1, 0.5])}
    start = rng.normal(size=d) / math.sqrt(d) if loss != "softmax" and rng.random() < 0.4 else None
    problem = sc.Problem(data, radius=radius, loss=loss, ridge=rng.choice([0, 0, 0.05]), start=start, **targets)

    # Least squares diverges at a boldness of 2, and the logistic loss has a quarter of its curvature.
    batch_size = int(rng.choice([1, 1, 1, 4, 32, 128]))
    boldness = log_uniform(rng, 0.03, 2)
    squared_mean = np.mean([0 if one.mean is None else one.mean @ one.mean for one in data])
    length = variances.sum() + squared_mean + (batch_size - 1) * (variances.max() + squared_mean)
    rate = boldness * d * batch_size / length * (3 if loss in ("logistic", "softmax") else 1)
    steps = int(np.clip(log_uniform(rng, 1, 20) * d / rate, 10, max(WORK / ((d + 40) * batch_size), 10)))
    decay = sc.schedules.Linear(rate, horizon=steps / d)
    schedule = [rate, rate, rate, decay, sc.schedules.Warmup(rate, duration=0.2 * steps / d)][rng.integers(5)]
    stops = np.unique(np.geomspace(1, steps, 4 if loss == "softmax" else 10).round())
    settings = {"learning_rate": schedule, "steps": stops, "batch_size": batch_size}
    return Case(f"Gaussian, d = {d}, {loss}, boldness {boldness:.2g}", problem, settings)


def spectrum(rng, d):
    """Flat, bounded, a falling power law or spiked, with a mean of 1."""
    places = np.arange(1.0, d + 1)
    spike = np.append(log_uniform(rng, 3, 100), np.ones(d - 1))
    variances = [np.ones(d), places ** rng.uniform(0.5, 2), places ** -rng.uniform(0.3, 1.5), spike][rng.integers(4)]
    return variances / variances.mean()


def classes(rng, variances, loss):
    """Some share a long mean, some are lopsided, and some have spreads of their own."""
    d = variances.size
    shared = rng.normal(size=d) * log_uniform(rng, 0.03, 2) * (rng.random() < 0.25)
    separation = log_uniform(rng, 0.3, 3.5)
    if loss == "softmax":
        means = rng.normal(size=(rng.integers(3, 5), d)) * separation / math.sqrt(d)
        return [sc.Gaussian(variances, mean=shared + mean) for mean in means]
    mean = rng.normal(size=d) * separation / math.sqrt(d)
    other = variances[::-1] if rng.random() < 0.2 else variances
    weight = rng.choice([1, 1, 0.1])
    return [
        sc.Gaussian(variances, mean=shared + mean, label=1, weight=weight),
        sc.Gaussian(other, mean=shared - mean, label=-1),
    ]


def saddle_case(rng, d):
    teacher = np.full(d, d**-0.5)
    start = rng.normal(size=d) * 0.5 / math.sqrt(d)
    start += (log_uniform(rng, 0.001, 0.3) - start @ teacher) * teacher
    data = sc.Gaussian(np.ones(d))
    problem = sc.Problem(data, radius=0, teacher=teacher, loss=PHASE_RETRIEVAL, link=squared_score, start=start)
    settings = {"learning_rate": 0.02, "steps": np.array([rng.integers(20, 100) * d]), "batch_size": 1}
    return Case(f"phase retrieval, d = {d}", problem, settings)


def as_in_pytorch(rng, problem, settings):
    """The same case under another norm, optimizer or way of sampling."""
    on_rows = isinstance(problem.data, sc.Samples)
    d = problem.dimension
    if rng.random() < 0.5:
        problem = problem.replace(norm="linf", radius=problem.radius / math.sqrt(d))
    rate = settings.pop("learning_rate")
    lr = (np.max(rate(settings["steps"] / d)) if callable(rate) else rate) / d
    scale = np.abs(problem.data.features).mean() if on_rows else 1.0
    adaptive = log_uniform(rng, 0.02, 1) * math.sqrt(settings["batch_size"]) / (d * scale)
    optimizer = [SGD(lr), SGD(lr / 10, 0.9), SGD(lr / 2, 0.5, nesterov=True), Adam(adaptive), AdamW(adaptive)]
    chosen = optimizer[rng.integers(5)]
    if callable(rate):
        chosen = dataclasses.replace(chosen, lr=sc.schedules.Cosine(chosen.lr, horizon=settings["steps"][-1]))
    return problem, settings | {"optimizer": chosen, "shuffle": on_rows and rng.random() < 0.5}
