"""A small credit-like table, and attacks on it by enumeration, written without the package's own code."""

import itertools

import numpy as np
import pandas as pd

import saddlecast as sc

HOMES = ["own", "rent", "parents"]
RULES = {"income": {"up": 15, "max": 70}, "debt": {"down": "40%", "up": 1, "min": 4}, "home": "any"}


def table(rows=120, classes=2, seed=0):
    """With `classes=0`, a regression."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 70, rows),
            "income": rng.normal(50, 15, rows),
            "home": rng.choice(HOMES, rows),
            "debt": rng.gamma(3, 4, rows),
        },
        index=rng.permutation(rows) + 100,
    )
    risk = (X.debt / 4 - X.income / 8 + (X.home == "rent") + X.age / 40 + rng.normal(0, 0.6, rows)).to_numpy()
    if not classes:
        return X, risk
    return X, np.array(["good", "bad", "worse", "worst"])[pd.qcut(risk, classes, labels=False)]


def ranges(X):
    """What `RULES` allows the two numbers."""
    return {
        "income": (X.income, np.maximum(X.income, np.minimum(X.income + 15, 70))),
        "debt": (np.minimum(X.debt, np.maximum(X.debt - 0.4 * X.debt, 4)), X.debt + 1),
    }


def corners(X):
    allowed = ranges(X)
    for income, debt, home in itertools.product(allowed["income"], allowed["debt"], [X.home, *HOMES]):
        yield X.assign(income=income, debt=debt, home=home)


def assert_allowed(X, attacked, attacking=True):
    assert list(attacked.columns) == list(X.columns)
    pd.testing.assert_series_equal(attacked.age, X.age)
    for name, (low, high) in ranges(X).items():
        assert ((low - 1e-12 <= attacked[name]) & (attacked[name] <= high + 1e-12) | X[name].isna()).all()
        assert attacked[name].isna().equals(X[name].isna())
    assert (attacked.home.isin(HOMES) | X.home.isna()).all()
    honest = ~np.broadcast_to(attacking, len(X))
    pd.testing.assert_frame_equal(attacked[honest], X[honest])


def threat(attackers=None):
    return sc.Threat(RULES, attackers=attackers)
