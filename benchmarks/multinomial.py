"""The multinomial fit of MNIST: its time against scikit-learn's, and its accuracy against one-against-the-rest.

OMP_NUM_THREADS=1 python benchmarks/multinomial.py FOLDER_OF_IDX_FILES [speed] [accuracy]
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from _timing import compare, timed
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from saddlecast import AdversarialClassifier
from saddlecast._norms import L2, Linf
from saddlecast._solvers.multinomial import fit_multinomial

cpu_timed = partial(timed, clock=time.process_time)


def load(folder, split):
    images = np.fromfile(folder / f"{split}-images-idx3-ubyte", np.uint8, offset=16)
    return images.reshape(-1, 784) / 255, np.fromfile(folder / f"{split}-labels-idx1-ubyte", np.uint8, offset=8)


def accuracies(coefficients, intercepts, X, y, norm, radius):
    """Clean and robust, in percent. A row is robust if no other class's score can reach its own."""
    scores = X @ coefficients.T + intercepts
    reached = scores + radius * norm.dual(coefficients - coefficients[:, None])[y]
    robust = (reached >= scores[np.arange(len(y)), y][:, None]).sum(axis=1) == 1
    return f"{100 * np.mean(scores.argmax(axis=1) == y):.1f} clean, {100 * robust.mean():.1f} robust"


def speed(train, test):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # It stops at 100 iterations.
        baseline, _ = cpu_timed(lambda: LogisticRegression().fit(*train))
    for norm, radius, target in ((L2(), 1.0, 3), (Linf(), 0.1, 1)):
        seconds, fit = cpu_timed(partial(fit_multinomial, *train, norm=norm, radii=radius, tol=1e-4))
        held_out = accuracies(fit.coefficients, fit.intercepts, *test, norm, radius)
        note = f"Gap {fit.gap:.1e} in {fit.passes} passes; {held_out}."
        compare(f"60,000 images, {norm.symbol} {radius:g}", ours=seconds, baseline=baseline, target=target, note=note)


def accuracy(train, test):
    X, y = train[0][:5000], train[1][:5000]
    fit = fit_multinomial(X, y, norm=Linf(), radii=0.1, tol=1e-4)
    rest = AdversarialClassifier(radius=0.1, norm="linf", tol=1e-4).fit(X, y)
    for name, model in (("multinomial", fit[:2]), ("one against the rest", (rest.coef_, rest.intercept_))):
        print(f"{len(y):,} images, ℓ∞ 0.1, {name}: {accuracies(*model, *test, Linf(), 0.1)}")


if __name__ == "__main__":
    cases = {"speed": speed, "accuracy": accuracy}
    splits = [load(Path(sys.argv[1]), split) for split in ("train", "t10k")]
    for case in sys.argv[2:] or cases:
        cases[case](*splits)
