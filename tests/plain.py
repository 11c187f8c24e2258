"""Adversarial SGD in plain NumPy, sharing no code with the package. The tests judge the package against it."""

import numpy as np
from scipy.special import expit

import saddlecast as sc

VALUES = {
    "squared": lambda u, y: (u - y) ** 2 / 2,
    "huber": lambda u, y: np.where(abs(u - y) < 1, (u - y) ** 2 / 2, abs(u - y) - 0.5),
    "absolute": lambda u, y: abs(u - y),
    "logistic": lambda u, y: np.logaddexp(0, -y * u),
    "hinge": lambda u, y: np.maximum(1 - y * u, 0),
}
SLOPES = {
    "squared": lambda u, y: u - y,
    "huber": lambda u, y: np.clip(u - y, -1, 1),
    "absolute": lambda u, y: np.sign(u - y),
    "logistic": lambda u, y: -y * expit(-y * u),
    "hinge": lambda u, y: -y * (y * u < 1),
}


def draw(problem, count, rng):
    """Fresh samples and their targets."""
    if isinstance(problem.data, sc.Samples):
        rows = rng.integers(len(problem.data), size=count)
        return problem.data.features[rows], numeric_targets(problem)[rows]
    classes = [problem.data] if isinstance(problem.data, sc.Gaussian) else problem.data
    weights = np.array([one.weight for one in classes])
    which = rng.choice(len(classes), size=count, p=weights / weights.sum())
    features, targets = rng.standard_normal((count, problem.dimension)), np.zeros(count)
    for i, one in enumerate(classes):
        own = features[which == i]
        own = own * np.sqrt(one.covariance) if one.covariance.ndim == 1 else own @ np.linalg.cholesky(one.covariance).T
        features[which == i], targets[which == i] = own + (0 if one.mean is None else one.mean), one.label or 0
    if problem.teacher is not None:
        targets = (problem.link or np.add)(features @ problem.teacher, problem.noise_std * rng.standard_normal(count))
    return features, targets


def numeric_targets(problem):
    targets = problem.data.targets
    return np.where(targets == targets.max(), 1.0, -1.0) if problem.loss.name in ("logistic", "hinge") else targets


def worst_side(loss, scores, targets, reach):
    return np.where(VALUES[loss](scores + reach, targets) >= VALUES[loss](scores - reach, targets), 1.0, -1.0)


def figures(problem, weights, features, targets, intercepts=0.0):
    """Mean figures. `features` has the shape (samples, d), or (samples, runs, d) to give each run its own."""
    shared = features.ndim == 2
    loss, scores = problem.loss.name, (features @ weights.T if shared else np.vecdot(features, weights)) + intercepts
    reach, y = problem.radius * np.linalg.norm(weights, axis=1), targets[:, None] if shared else targets
    return {
        "adversarial_risk": VALUES[loss](scores + worst_side(loss, scores, y, reach) * reach, y).mean(),
        "risk": VALUES[loss](scores, y).mean(),
        "squared_norm": np.mean(np.sum(weights**2, axis=1)),
        "accuracy": np.mean(y * scores > 0),
        "robust_accuracy": np.mean(y * scores > reach),
    }


def training_radius(problem, step):
    radius = problem.radius if problem.training_radius is None else problem.training_radius
    if isinstance(radius, sc.schedules.PerStep):
        return radius(step)
    return radius(step / problem.dimension) if callable(radius) else radius


def sgd(problem, *, learning_rate, times, runs, batch_size=1):
    """Curves that are the means over runs, measured on the rows or on fresh samples."""
    rng, d, loss = np.random.default_rng(0), problem.dimension, problem.loss.name
    if isinstance(problem.data, sc.Samples):
        judged_on = problem.data.features, numeric_targets(problem)
    else:
        features, targets = draw(problem, min(200_000, 8_000_000 // d) // runs * runs, rng)
        judged_on = features.reshape(-1, runs, d), targets.reshape(-1, runs)
    x = np.tile(np.zeros(d) if problem.start is None else problem.start, (runs, 1))
    bias, found, step = np.zeros(runs), [], 0
    for time in times:
        while step < round(time * d):
            rate = (learning_rate(step / d) if callable(learning_rate) else learning_rate) / d
            norm = np.linalg.norm(x, axis=1)
            unit, gradient, bias_gradient = x / np.maximum(norm, 1e-300)[:, None], problem.ridge * x, 0.0
            radius, clean = training_radius(problem, step), problem.clean_share
            for _ in range(batch_size):
                a, y = draw(problem, runs, rng)
                score = np.sum(a * x, axis=1) + bias
                side = worst_side(loss, score, y, radius * norm)
                attacked = (1 - clean) * SLOPES[loss](score + side * radius * norm, y) / batch_size
                slope = attacked + clean * SLOPES[loss](score, y) / batch_size
                gradient += slope[:, None] * a + (attacked * radius * side)[:, None] * unit
                bias_gradient += slope * problem.fit_intercept
            x, bias, step = x - rate * gradient, bias - rate * bias_gradient, step + 1
        found.append(figures(problem, x, *judged_on, bias))
    return {name: np.array([one[name] for one in found]) for name in found[0]}
