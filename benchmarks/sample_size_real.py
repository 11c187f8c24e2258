"""What `sample_size_curve` predicts from 1,000 real rows, against what more rows really give.

`python benchmarks/sample_size_real.py MNIST_FOLDER FASHION_FOLDER [FACTOR]`, where the folders hold the IDX files and
the factor on the rows is 10 by default. Each task is drawn several times. A draw fits 1,000 rows, and then those and
more, and measures both fits on rows that neither has seen. The true gain is the mean over the draws, which is what the
curve predicts. One draw's own gain scatters about it, by the share in the column "luck".

A clean figure may gain nothing, so the error of its gain is given as a share of its attacked twin's gain.

The rival fits a + b·n^(−c) to the held-out risks of subsamples of 125, 250, 500 and 800 of the same 1,000 rows.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from _real_tasks import real_tasks
from scipy.optimize import nnls
from scipy.special import logsumexp

import saddlecast as sc

ROWS = 1000
SUBSAMPLES = np.array([125, 250, 500, 800])
QUANTITIES = ("adversarial_risk", "risk", "accuracy", "robust_accuracy")


def fit(task, rows):
    """None if the rows can be separated."""
    settings = {"radius": task.radius, "norm": task.norm, "ridge": task.ridge}
    if task.loss == "squared":
        return sc.AdversarialRegressor(**settings).fit(task.features[rows], task.targets[rows])
    model = sc.AdversarialClassifier(multi_class="multinomial", **settings).fit(task.features[rows], task.targets[rows])
    return None if model.status_ == "unbounded" else model


def figures(task, model, rows):
    """The four quantities, in plain NumPy."""
    features, targets, order = task.features[rows], task.targets[rows], 2 if task.norm == "l2" else 1
    if task.loss == "squared":
        errors = np.abs(model.predict(features) - targets)
        return [np.mean((errors + one * np.linalg.norm(model.coef_, order)) ** 2) / 2 for one in (task.radius, 0)]
    weights, scores = model.coef_, features @ model.coef_.T + model.intercept_
    if len(weights) == 1:
        weights, scores = np.vstack([0 * weights, weights]), np.hstack([0 * scores, scores])
    labels = np.searchsorted(model.classes_, targets)
    clean = scores - np.take_along_axis(scores, labels[:, None], axis=1)
    attacked = clean + task.radius * np.linalg.norm(weights[:, None] - weights, order, axis=2)[labels]
    risks = [logsumexp(one, axis=1).mean() for one in (attacked, clean)]
    return risks + [np.mean(one.argmax(axis=1) == labels) for one in (clean, attacked)]


def power_law_gain(task, rows, factor, rng):
    """Sizes at which the rows can be separated are left out. With fewer than three left, the exponent is 1."""
    sizes, risks = [], []
    for size in SUBSAMPLES:
        orders = [rng.permutation(rows) for _ in range(3)]
        models = [fit(task, order[:size]) for order in orders]
        if all(model is not None for model in models):
            sizes.append(size)
            risks.append(np.mean([figures(task, m, order[size:])[0] for m, order in zip(models, orders, strict=True)]))
    if len(sizes) < 2:
        return np.nan
    fits = []
    for exponent in np.linspace(0.1, 3, 59) if len(sizes) > 2 else [1.0]:
        (_, scale), residual = nnls(
            np.column_stack([np.ones(len(sizes)), (np.array(sizes) / ROWS) ** -exponent]), risks
        )
        fits.append((residual, scale * (1 - factor**-exponent)))
    return min(fits)[1]


def one_draw(task, factor, rng):
    """The curve, the rival's gain, and the true figures before and after. None if the rows can be separated."""
    order = rng.permutation(len(task.targets))
    few, many, unseen = order[:ROWS], order[: factor * ROWS], order[factor * ROWS :][:20_000]
    settings = {"loss": task.loss, "norm": task.norm, "radius": task.radius, "ridge": task.ridge, "fit_intercept": True}
    curve = sc.sample_size_curve(
        sc.Problem(sc.Samples(task.features[few], task.targets[few]), **settings), [factor * ROWS]
    )
    if not curve.success:
        return None
    truth = [figures(task, fit(task, rows), unseen) for rows in (few, many)]
    return curve, power_law_gain(task, few, factor, rng) if factor == 10 else np.nan, truth


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def main(mnist, fashion, factor):
    pooled = {name: [] for name in ("own", *QUANTITIES, "level", "gain")}
    print("| task | loss | attack | draws | true gain | predicted | RMS error | power law's | luck |")
    for name, task in real_tasks(mnist, fashion).items():
        if len(task.targets) < (factor + 10) * ROWS:
            continue
        draws = [
            one_draw(task, factor, np.random.default_rng([1, k])) for k in range(6 if task.loss == "softmax" else 16)
        ]
        curves, rivals, truths = zip(*filter(None, draws), strict=True)
        before, after = np.transpose(truths, (1, 2, 0))
        gains = np.mean(before - after, axis=1) * [1, 1, -1, -1][: len(before)]
        for quantity, first, last, gain, twin in zip(QUANTITIES, before, after, gains, (0, 0, 3, 3), strict=False):
            predicted, gain_error, level, error = (
                np.array([getattr(part, quantity)[0] for part in parts])
                for parts in zip(*((one.gain, one.gain_error, one, one.standard_error) for one in curves), strict=True)
            )
            pooled[quantity] += list((predicted - gain) / gains[twin])
            pooled["level"] += list(np.abs(level - last.mean()) <= 2 * error)
            pooled["gain"] += list(np.abs(predicted - gain) <= 2 * gain_error)
            if quantity == "adversarial_risk":
                pooled["own"] += list((predicted - (first - last)) / gain)
                rival = np.array(rivals)[np.isfinite(rivals)] / gain - 1
                print(
                    f"| {name} | {task.loss} | {task.norm} {task.radius:g} | {len(curves)} | {gain:.3g} | "
                    f"{predicted.mean():.3g} | {rms(predicted / gain - 1):.0%} | "
                    f"{rms(rival) if rival.size else np.nan:.0%} | {np.std(first - last, ddof=1) / gain:.0%} |",
                    flush=True,
                )
    print("RMS error of the gain over all draws:", ", ".join(f"{one} {rms(pooled[one]):.0%}" for one in QUANTITIES))
    levels, gains = np.mean(pooled["level"]), np.mean(pooled["gain"])
    print(f"Against each draw's own gain in adversarial risk: {rms(pooled['own']):.0%}.")
    print(f"Two standard errors cover {levels:.0%} of the figures and {gains:.0%} of the gains.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 10)
