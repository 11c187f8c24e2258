"""Small random problems, and the objective written out plainly."""

import numpy as np
from sklearn.base import is_classifier

from saddlecast import AdversarialClassifier, AdversarialRegressor

KINDS = (AdversarialRegressor, AdversarialClassifier)
NORMS = ("l2", "linf")


def table(kind, rows, columns, *, seed=0):
    """Correlated columns, and a noisy target that depends on the first five. Labels are ±1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + 0.4 * rng.normal(size=(rows, 1))
    y = X[:, :5] @ np.array([1.0, -0.8, 0.5, 0.3, -0.1])[:columns] + 0.7 * rng.normal(size=rows) + 0.3
    return X, np.where(y > np.quantile(y, 0.4), 1.0, -1.0) if kind is AdversarialClassifier else y


def objective(model, X, y, weights=None):
    w = model.coef_.ravel()
    scores = X @ w + model.intercept_
    reach = model.radius_ * np.linalg.norm(w * model.attacked_, 2 if model.norm_ == "l2" else 1)
    losses = np.logaddexp(0, reach - y * scores) if is_classifier(model) else (np.abs(scores - y) + reach) ** 2 / 2
    return np.average(losses, weights=weights) + model.ridge_ / 2 * w @ w
