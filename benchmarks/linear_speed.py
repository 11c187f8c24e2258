"""The exact solver's speed against CVXPY, as the rows grow, on other shapes and under a threat.

OMP_NUM_THREADS=1 python benchmarks/linear_speed.py [cvxpy] [rows] [shapes] [threat] [coupled] [ours]
"""

import sys
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from _timing import compare, timed
from scipy import sparse
from sklearn.base import is_classifier

import saddlecast
from saddlecast import AdversarialClassifier, AdversarialRegressor

CASES = [(kind, norm) for kind in (AdversarialRegressor, AdversarialClassifier) for norm in ("l2", "linf")]
cpu_timed = partial(timed, clock=time.process_time)


def gaussian(rows, columns):
    return np.random.default_rng(0).standard_normal((rows, columns))


def words(rows, columns, length=50):
    """Log counts of words drawn by Zipf's law."""
    frequencies = 1 / np.arange(1, columns + 1)
    drawn = np.random.default_rng(0).choice(columns, rows * length, p=frequencies / frequencies.sum())
    counts = sparse.csr_array((np.ones(len(drawn)), (np.repeat(np.arange(rows), length), drawn)), (rows, columns))
    return counts.log1p()


def task(kind, norm, X):
    """A model and its target: a noisy score of the first 100 columns, and a tenth of the radius that zeroes w."""
    rng = np.random.default_rng(1)
    scores = X[:, :100] @ rng.standard_normal(100)
    y = (scores - scores.mean()) / scores.std() + 0.5 * rng.standard_normal(len(scores))
    y = np.sign(y) if kind is AdversarialClassifier else y
    slopes = y - y.mean()
    threshold = np.linalg.norm(X.T @ slopes, 2 if norm == "l2" else np.inf) / np.abs(slopes).sum()
    return kind(threshold / 10, norm=norm), y


def with_cvxpy(model, X, y):
    """The objective at CVXPY's solution, with Clarabel's default settings."""
    import cvxpy as cp

    w, b = cp.Variable(X.shape[1]), cp.Variable()
    scores, reach = X @ w + b, model.radius * cp.norm(w, 2 if model.norm == "l2" else 1)
    if is_classifier(model):
        total = cp.sum(cp.logistic(reach - cp.multiply(y, scores)))
    else:
        total = cp.sum_squares(cp.pos(cp.abs(scores - y) + reach)) / 2
    problem = cp.Problem(cp.Minimize(total / len(y)))
    problem.solve(solver=cp.CLARABEL)
    return problem.objective.value


def against_cvxpy():
    X = gaussian(10_000, 100)
    for kind, norm in CASES:
        model, y = task(kind, norm, X)
        ours, _ = cpu_timed(partial(model.fit, X, y), repeats=5)
        baseline, objective = cpu_timed(partial(with_cvxpy, model, X, y))
        note = f"Gap {model.duality_gap_:.0e}; CVXPY's objective is {objective / model.objective_ - 1:+.0e} from ours."
        compare(f"{kind.__name__}, {norm}", ours=ours, baseline=baseline, target=50, note=note)


def as_rows_grow():
    X = gaussian(1_000_000, 100)
    for kind, norm in CASES:
        report = []
        for rows, repeats in ((10_000, 5), (100_000, 3), (1_000_000, 1)):
            model, y = task(kind, norm, X[:rows])
            if rows == len(X):
                tracemalloc.start()
            seconds, _ = cpu_timed(partial(model.fit, X[:rows], y), repeats=repeats)
            report.append(f"{rows:,} rows {seconds:.3g} s ({model.n_iter_} iterations, gap {model.duality_gap_:.0e})")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{kind.__name__}, {norm}: {'; '.join(report)}; peak {1 + peak / X.nbytes:.2f}x the table (target 3x).")


def other_shapes():
    for X in (gaussian(2000, 1000), gaussian(200, 20_000), words(2000, 50_000), words(5000, 20_000)):
        for norm in ("l2", "linf"):
            model, y = task(AdversarialRegressor, norm, X)
            seconds, _ = cpu_timed(partial(model.fit, X, y))
            form = "sparse" if sparse.issparse(X) else "dense"
            print(f"Regression, {X.shape}, {form}, {norm}: {seconds:.2g} s, gap {model.duality_gap_:.0e}.")


def under_a_threat():
    """Every column moves: first by one amount in all rows, and then by limits and percentages that differ by cell."""
    X = gaussian(100_000, 100)
    for kind in (AdversarialRegressor, AdversarialClassifier):
        model, y = task(kind, "linf", X)
        plain, size = cpu_timed(partial(model.fit, X, y), repeats=2)[0], model.radius
        fixed = [{"up": 2 * size}, {"down": 2 * size}, size]
        varying = [{"up": 2 * size, "max": 2}, {"down": 2 * size, "min": -1}, f"{100 * size}%"]
        for name, rules in (("fixed amounts", fixed), ("limits and percentages", varying)):
            model = kind(threat=saddlecast.Threat({j: rules[j % 3] for j in range(100)}))
            seconds, _ = cpu_timed(partial(model.fit, X, y), repeats=2)
            print(
                f"{kind.__name__}, {name}: {seconds:.3g} s, {seconds / plain:.2f}x the plain fit's {plain:.3g} s "
                f"(target 3x); {model.n_iter_} iterations, gap {model.duality_gap_:.0e}."
            )


def coupled():
    """Under `max_changes`, beside training as if every cell could change; and switched labels among four classes."""
    rng = np.random.default_rng(1)
    X = gaussian(20_000, 20)
    scores = X @ rng.standard_normal(20) + rng.logistic(size=len(X))
    rules, seen, new = dict.fromkeys(range(20), 0.7), slice(10_000), slice(10_000, None)
    threat = saddlecast.Threat(rules, max_changes=2)
    for trained in (threat, saddlecast.Threat(rules)):
        model = AdversarialClassifier(threat=trained)
        seconds, _ = cpu_timed(partial(model.fit, X[seen], scores[seen] > 0))
        accuracy = saddlecast.linear.robust_score(model, X[new], scores[new] > 0, threat=threat)
        print(f"Trained with max_changes={trained.max_changes}: {seconds:.2g} s, {accuracy:.1%} robust on new rows.")
    towns = rng.integers(40, size=5000)
    frame = pd.DataFrame(X[:5000]).rename(columns=str).assign(town=towns.astype(str))
    grades = pd.qcut(scores[:5000] + rng.standard_normal(40)[towns], 4, labels=False)
    model = AdversarialClassifier(threat=saddlecast.Threat({"0": "10%", "town": "any"}, attackers=[0, 1]))
    seconds, _ = cpu_timed(partial(model.fit, frame, grades))
    print(f"Four classes and 40 labels that switch: {seconds:.2g} s, gap {model.duality_gap_:.0e}.")


def ours_alone():
    """To compare with a release, run this again with that release's `src` as PYTHONPATH."""
    X = gaussian(10_000, 100)
    for kind, norm in CASES:
        model, y = task(kind, norm, X)
        seconds, _ = cpu_timed(partial(model.fit, X, y), repeats=7)
        print(f"{kind.__name__}, {norm}: {seconds:.3g} s, gap {model.duality_gap_:.0e}.")
        if norm == "linf":
            rules = [model.radius, {"up": 2 * model.radius, "max": 2}]
            model = kind(threat=saddlecast.Threat({j: rules[j % 2] for j in range(100)}))
            seconds, _ = cpu_timed(partial(model.fit, X, y), repeats=4)
            print(f"{kind.__name__}, threat: {seconds:.3g} s, gap {model.duality_gap_:.0e}.")


if __name__ == "__main__":
    parts = {
        "cvxpy": against_cvxpy,
        "rows": as_rows_grow,
        "shapes": other_shapes,
        "threat": under_a_threat,
        "coupled": coupled,
        "ours": ours_alone,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
