"""The linear models on the real data sets that ship with scikit-learn.

OMP_NUM_THREADS=1 python benchmarks/linear_quality.py [errors] [defaults] [rates]
"""

import sys
import warnings
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, RepeatedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from saddlecast import AdversarialClassifier, AdversarialRegressor, ComputationError, SaddlecastWarning
from saddlecast.linear import robust_error
from saddlecast.schedules import Linear

ATTACKS = {"l2": 0.5, "linf": 0.1}
SEEDS = range(10)


def data_sets():
    yield "diabetes", AdversarialRegressor, *datasets.load_diabetes(return_X_y=True)
    yield "breast cancer", AdversarialClassifier, *datasets.load_breast_cancer(return_X_y=True)
    X, digits = datasets.load_digits(return_X_y=True)
    yield "digits, 0–4 or 5–9", AdversarialClassifier, X, digits > 4


def ordinary(kind):
    if kind is AdversarialRegressor:
        return RidgeCV(np.logspace(-3, 4, 29))
    model, folds = LogisticRegression(solver="newton-cholesky"), KFold(5, shuffle=True, random_state=0)
    return GridSearchCV(model, {"C": np.logspace(-3, 3, 13)}, scoring="neg_log_loss", cv=folds)


def held_out_errors():
    """Clean and attacked error, over five folds repeated four times."""
    print('| data | attack | ordinary | `radius="auto"` | trained at the attack\'s radius | folds won |')
    for name, kind, X, y in data_sets():
        errors = {norm: [] for norm in ATTACKS}
        for train, test in RepeatedKFold(n_splits=5, n_repeats=4, random_state=0).split(X):
            scaled = StandardScaler().fit(X[train]).transform(X)
            plain = ordinary(kind).fit(scaled[train], y[train])
            for norm, radius in ATTACKS.items():
                ours = [kind(own, norm=norm).fit(scaled[train], y[train]) for own in ("auto", radius)]
                threat = {"radius": [0, radius], "norm": norm}
                errors[norm].append([robust_error(one, scaled[test], y[test], **threat) for one in (plain, *ours)])
        form = ",.0f" if kind is AdversarialRegressor else ".1%"
        for norm, found in errors.items():
            cells = [f"{clean:{form}} / {attacked:{form}}" for clean, attacked in np.mean(found, axis=0)]
            wins = sum(robust[1] < plain[1] for plain, _, robust in found)
            print(f"| {name} | {norm}, {ATTACKS[norm]} | {' | '.join(cells)} | {wins} of {len(found)} |")


def defaults():
    """With no option and no scaler, in five folds. Run it with a release's `src` as PYTHONPATH to compare."""
    warnings.simplefilter("ignore", SaddlecastWarning)
    folds = KFold(5, shuffle=True, random_state=0)
    print("| data | ours, on raw columns | logistic regression, on standardised columns |")
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        cells = []
        for model in (AdversarialClassifier(), make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))):
            found = cross_validate(model, X, y, cv=folds, scoring=["accuracy", "neg_log_loss"])
            cells.append(f"{1 - found['test_accuracy'].mean():.1%} / {-found['test_neg_log_loss'].mean():.3f}")
        print(f"| {name} | {' | '.join(cells)} |")


def excess(exact, X, y, epochs, rate, seeds=SEEDS):
    """The mean of SGD's objective over the optimum, less one."""
    settings = {"solver": "sgd", "epochs": epochs, "learning_rate": rate}
    try:
        models = [type(exact)(exact.radius, **settings, random_state=seed).fit(X, y) for seed in seeds]
    except ComputationError:
        return np.inf
    return np.mean([model.objective_ for model in models]) / exact.objective_ - 1


def tuned(left, shape):
    """The least excess of a schedule of this shape, and its rate: from powers of 4, and then of √2 around the best."""
    rough = min(4.0 ** np.arange(-6, 4), key=lambda rate: left(shape(rate), seeds=SEEDS[:2]))
    return min((left(shape(rate)), rate) for rate in rough * 2 ** np.arange(-2, 2.1, 0.5))


def learning_rates():
    """The default schedule against the best constant rate, and the best linear decay."""
    warnings.simplefilter("ignore", SaddlecastWarning)  # Most rates of a grid are poor, and say so.
    print("| data | epochs | default | best constant rate | ratio | best linear decay |")
    for name, kind, X, y in data_sets():
        X, y = scale(X), scale(y) if kind is AdversarialRegressor else y
        exact = kind(0.2, tol=1e-9).fit(X, y)
        for epochs in (1, 10, 100):
            left = partial(excess, exact, X, y, epochs)
            default, (constant, rate) = left("auto"), tuned(left, float)
            decay, _ = tuned(left, partial(Linear, horizon=epochs * len(X) / X.shape[1]))
            cells = f"{default:.1e} | {constant:.1e} (at {rate:.2g}) | {constant / default:.1f} | {decay:.1e}"
            print(f"| {name} | {epochs} | {cells} |", flush=True)


if __name__ == "__main__":
    parts = {"errors": held_out_errors, "defaults": defaults, "rates": learning_rates}
    for part in sys.argv[1:] or parts:
        parts[part]()
