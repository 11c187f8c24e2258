"""Robust boosting against LightGBM's plain fit: the same rows, trees, depth, bins and share of columns, on one thread.

`python benchmarks/boosting_speed.py [ROWS ...]`. Each fit runs in a process of its own, after a small one has loaded
the compiled code. The time is CPU time, and includes binning. The memory is the peak above that of the loaded rows.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import lightgbm
import numpy as np
from _timing import timed
from sklearn.metrics import roc_auc_score

import saddlecast as sc

COLUMNS, TREES, DEPTH, RADIUS, TARGET = 50, 100, 4, 0.1, 3


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, COLUMNS))
    score = X[:, :6].sum(axis=1) + 2 * X[:, 6] * (X[:, 7] > 0) + 2 * np.abs(X[:, 8]) - 1.6
    return X, score + rng.logistic(size=rows) > 0


def estimator(name):
    size = {"n_estimators": TREES, "max_depth": DEPTH, "learning_rate": 0.08, "n_jobs": 1}
    if name == "LightGBM":
        return lightgbm.LGBMClassifier(num_leaves=2**DEPTH, max_bin=63, colsample_bytree=0.5, verbose=-1, **size)
    moving = COLUMNS if name == "all columns move" else 10
    return sc.AdversarialBoostingClassifier(threat=sc.Threat(dict.fromkeys(range(moving), RADIUS)), **size)


def measure(name, rows):
    estimator(name).fit(*draw(300, 1))
    X, y = draw(rows, 0)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    repeats = 3 if rows <= 100_000 else 1
    seconds, model = timed(lambda: estimator(name).fit(X, y), repeats=repeats, clock=time.process_time)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    X, y = draw(10_000, 1)
    return seconds, megabytes, roc_auc_score(y, model.predict_proba(X)[:, 1])


def main():
    for rows in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        baseline = None
        for name in "LightGBM", "10 columns move", "all columns move":
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, megabytes, auc = process.submit(measure, name, rows).result()
            baseline = baseline or seconds
            ratio = f"{seconds / baseline:.2f} times LightGBM's (target: at most {TARGET})"
            print(f"{rows:,} × {COLUMNS}, {name}: {seconds:.2f} s, {ratio}, {megabytes:.0f} MB, clean AUC {auc:.3f}")


if __name__ == "__main__":
    main()
