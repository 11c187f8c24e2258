"""The state equations of `sample_size_curve` against exact fits: accuracy at d = 400, and speed at d = 1,000.

`python benchmarks/sample_size_gaussian.py [accuracy|speed|law]`. This script draws its own rows, fits them with the
estimators or with `optimum`, and measures each fit on 100,000 fresh scores. "Beyond" is the distance from the fits'
mean less two standard errors, relative to that mean. It is the worst over the risks and the accuracies, on new rows
and on the training rows.
"""

import math
import sys
import time
import warnings

import numpy as np
from _timing import compare, timed

import saddlecast as sc

QUANTITIES = ("adversarial_risk", "risk", "accuracy", "robust_accuracy")
ESTIMATORS = {"squared": sc.AdversarialRegressor, "logistic": sc.AdversarialClassifier}
LOG_COSH = sc.losses.Custom(
    value=lambda u, y: abs(u - y) + math.log1p(math.exp(-2 * abs(u - y))) - math.log(2),
    slope=lambda u, y: math.tanh(u - y),
    convex=True,
)


def noisy_sign(score, noise):
    return 1.0 if score + noise > 0 else -1.0


def models(d):
    """Problems with no attack yet, by name."""
    k = sc.spectra.power_law(d, 1.25)
    teacher = sc.spectra.power_law_teacher(d, 1.25, 0.75)
    mean = np.sqrt((np.arange(1, d + 1) / d) ** 0.75 / d)
    uneven = [sc.Gaussian(k, mean=mean, label=1, weight=3), sc.Gaussian(0.6 * k[::-1], mean=-0.4 * mean, label=-1)]
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(10 * d) < 0.25, 1, -1)
    rows = sc.Samples(np.sqrt(k) * rng.standard_normal((10 * d, d)) + 0.8 * labels[:, None] * mean + 0.3, labels)
    taught = {"radius": 0, "teacher": teacher, "noise_std": 0.5}
    return {
        "teacher": sc.Problem(sc.Gaussian(k), **taught),
        "teacher on a mixture": sc.Problem([sc.Gaussian(k, mean=3 * mean), sc.Gaussian(0.3 * k[::-1])], **taught),
        "teacher's noisy sign": sc.Problem(sc.Gaussian(k), link=noisy_sign, loss="logistic", **taught),
        "classes ±μ": sc.Problem([sc.Gaussian(k, mean=y * mean, label=y) for y in (1, -1)], radius=0, loss="logistic"),
        "uneven classes": sc.Problem(uneven, radius=0, loss="logistic"),
        "with an intercept": sc.fit_gaussian(sc.Problem(rows, radius=0, loss="logistic", fit_intercept=True)),
    }


CASES = [  # The model, n/d, and what to change.
    ("teacher", 0.5, {"radius": 0.1}),
    ("teacher", 2, {"radius": 0.1}),
    ("teacher", 20, {"radius": 0.3}),
    ("teacher", 1, {"ridge": 0.05}),
    ("teacher", 0.5, {"radius": 0.02, "norm": "linf"}),
    ("teacher", 5, {"radius": 0.01, "norm": "linf"}),
    ("teacher", 3, {"radius": 0.2, "training_radius": 0.05}),
    ("teacher", 2, {"radius": 0.1, "loss": sc.losses.Huber(0.5)}),
    ("teacher", 2, {"radius": 0.1, "loss": "absolute"}),
    ("teacher", 1.5, {"radius": 0.1, "loss": LOG_COSH, "ridge": 0.02}),
    ("teacher on a mixture", 1, {"radius": 0.15, "ridge": 0.01}),
    ("teacher on a mixture", 10, {"radius": 0.01, "norm": "linf"}),
    ("teacher's noisy sign", 6, {"radius": 0.1}),
    ("teacher's noisy sign", 1, {"radius": 0.005, "norm": "linf", "ridge": 0.02}),
    ("classes ±μ", 5, {"radius": 0.3}),
    ("classes ±μ", 20, {"radius": 0.2}),
    ("classes ±μ", 0.5, {"radius": 0.2, "ridge": 0.05}),
    ("classes ±μ", 8, {"radius": 0.015, "norm": "linf"}),
    ("classes ±μ", 1.5, {"radius": 0.2, "loss": "hinge", "ridge": 0.1}),
    ("classes ±μ", 3, {"radius": 0.3, "clean_share": 0.5, "ridge": 0.01}),
    ("uneven classes", 10, {"radius": 0.15}),
    ("uneven classes", 2, {"radius": 0.01, "norm": "linf", "ridge": 0.02}),
    ("uneven classes", 3, {"radius": 0.1, "loss": "squared"}),
    ("with an intercept", 10, {"radius": 0.2}),
    ("with an intercept", 1, {"radius": 0.1, "ridge": 0.03}),
]


def classes_of(problem):
    """Each class's share, label and mean, and S with SᵀS equal to its covariance."""
    gaussians = problem.data if isinstance(problem.data, tuple) else (problem.data,)
    total = sum(one.weight for one in gaussians)
    for one in gaussians:
        root = np.diag(np.sqrt(one.covariance)) if one.covariance.ndim == 1 else np.linalg.cholesky(one.covariance).T
        yield one.weight / total, one.label, np.zeros(len(root)) if one.mean is None else one.mean, root


def draw(problem, rows, rng, view=None):
    """Rows and their targets; or, given a matrix with the teacher as its last column, their products with it."""
    classes = list(classes_of(problem))
    features, labels = [], []
    for count, (_, label, mean, root) in zip(rng.multinomial(rows, [c[0] for c in classes]), classes, strict=True):
        if view is not None:
            mean, root = mean @ view, np.linalg.qr(root @ view, "r")
        features.append(mean + rng.standard_normal((count, len(root))) @ root)
        labels.append(np.full(count, label or 0.0))
    features = np.vstack(features)
    if problem.teacher is None:
        return features, np.concatenate(labels)
    scores = features @ problem.teacher if view is None else features[:, -1]
    targets = scores + problem.noise_std * rng.standard_normal(rows)
    return features, np.sign(targets) if problem.link else targets


def fit(problem, features, targets):
    radius = problem.radius if problem.training_radius is None else problem.training_radius
    shared = {"radius": radius, "norm": problem.norm, "ridge": problem.ridge, "fit_intercept": problem.fit_intercept}
    if problem.loss.name in ESTIMATORS and not problem.clean_share:
        model = ESTIMATORS[problem.loss.name](**shared).fit(features, targets)
        return model.coef_.ravel(), np.ravel(model.intercept_)[0]
    best = sc.optimum(
        sc.Problem(sc.Samples(features, targets), loss=problem.loss, clean_share=problem.clean_share, **shared)
    )
    return best.weights, best.intercept


def figures_of_a_fit(problem, rows, rng):
    """The four quantities on new rows, and then on the training rows."""
    features, targets = draw(problem, rows, rng)
    weights, intercept = fit(problem, features, targets)
    reach = problem.radius * np.linalg.norm(weights, 2 if problem.norm == "l2" else 1)
    view = np.column_stack([weights] if problem.teacher is None else [weights, problem.teacher])
    fresh, fresh_targets = draw(problem, 100_000, rng, view)
    figures = []
    for scores, y in ((fresh[:, 0] + intercept, fresh_targets), (features @ weights + intercept, targets)):
        risks = [problem.loss.value(scores, y, reach=one).mean() for one in (reach, 0.0)]
        figures.append([*risks, np.mean(y * scores > 0), np.mean(y * scores > reach)])
    return figures


def accuracy(d=400):
    bases, worst = models(d), 0.0
    print("| model | loss | n/d | settings | equations | exact fits | beyond |")
    for seed, (name, ratio, changes) in enumerate(CASES):
        problem, rows, rng = bases[name].replace(**changes), round(ratio * d), np.random.default_rng(seed)
        curve = sc.sample_size_curve(problem, [rows], method="equations")
        quantities = [one for one in QUANTITIES if getattr(curve, one) is not None]
        ours = np.array([[getattr(part, one)[0] for one in quantities] for part in (curve, curve.training)])
        count = 16 if problem.loss.name in ESTIMATORS and ratio < 10 and not problem.clean_share else 6
        fits = np.array([figures_of_a_fit(problem, rows, rng) for _ in range(count)])[..., : len(quantities)]
        mean, error = fits.mean(axis=0), fits.std(axis=0, ddof=1) / np.sqrt(count)
        # A clean training risk can be zero, so each risk is measured against the adversarial one on the same rows.
        beyond = np.max(
            (np.abs(ours - mean) - 2 * error) / np.where(mean < 0.01 * mean[:, :1], mean[:, :1], mean), initial=0
        )
        worst = max(worst, beyond)
        settings = ", ".join(f"{key}={value}" for key, value in changes.items() if key != "loss")
        print(
            f"| {name} | {problem.loss.name} | {ratio:g} | {settings} | {ours[0, 0]:.4f} / {ours[1, 0]:.4f} | "
            f"{mean[0, 0]:.4f} ± {error[0, 0]:.4f} / {mean[1, 0]:.4f} ± {error[1, 0]:.4f} | {beyond:.1%} |",
            flush=True,
        )
    print(f"The worst of {len(CASES)} cases is {worst:.1%} beyond its sampling error (target 2%).")


def speed(d=1000):
    """One fit is timed at each of the 20 sizes, and counted 20 times. Drawing its rows is not counted."""
    bases, rng = models(d), np.random.default_rng(0)
    sizes = np.geomspace(d / 2, 20 * d, 20).round().astype(int)
    for name, changes in (
        ("teacher", {"radius": 0.1}),
        ("classes ±μ", {"radius": 0.01, "norm": "linf", "ridge": 0.01}),
    ):
        problem = bases[name].replace(**changes)
        sc.sample_size_curve(problem, [10 * d])  # Compiles.
        ours, curve = timed(lambda: sc.sample_size_curve(problem, sizes), repeats=3, clock=time.process_time)  # noqa: B023
        baseline = 0.0
        for rows in sizes:
            sample = draw(problem, rows, rng)
            baseline += 20 * timed(lambda: fit(problem, *sample), clock=time.process_time)[0]  # noqa: B023
        compare(
            f"{name}, {changes}", ours=ours, baseline=baseline, target=1000, note=f"By {set(curve.method.tolist())}."
        )


def law(d=80):
    """The law for real rows where the fit is close to its rows, on Gaussian samples whose true curve is known."""
    bases, rng = models(d), np.random.default_rng(0)
    found = {"leave-one-out": [], "folds": []}
    for k in range(120):
        norm = rng.choice(["l2", "linf"])
        radius = 10 ** rng.uniform(-1.5, -0.5) * (1 if norm == "l2" else d**-0.5)
        problem = bases[("teacher", "uneven classes")[k % 2]].replace(
            radius=radius, norm=norm, ridge=10 ** rng.uniform(-3, -1)
        )
        rows = round(d * rng.uniform(1, 4))
        settings = {"radius": radius, "norm": norm, "ridge": problem.ridge, "loss": problem.loss}
        try:
            curve = sc.sample_size_curve(sc.Problem(sc.Samples(*draw(problem, rows, rng)), **settings), [16 * rows])
        except ValueError:  # The fit has memorised its rows.
            continue
        with warnings.catch_warnings(action="ignore"):
            before, after = sc.sample_size_curve(problem, [rows, 16 * rows], method="equations").adversarial_risk
        error = curve.gain.adversarial_risk[0] - (before - after)
        found[curve.method[0]].append(
            (error / (before - after), abs(error) <= 2 * curve.gain_error.adversarial_risk[0])
        )
    for method, results in found.items():
        errors, covered = np.transpose(results)
        print(
            f"{method}, {len(errors)} samples of 120: the gain from 16 times the rows is off by "
            f"{np.sqrt(np.mean(errors**2)):.0%} (RMS), and two standard errors cover {covered.mean():.0%}."
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("accuracy", "speed", "law"):
        {"accuracy": accuracy, "speed": speed, "law": law}[part]()
