"""The ordinary models that a user would otherwise fit: ridge or logistic regression, with a cross-validated penalty."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator, is_classifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit

from saddlecast._core.checks import Array
from saddlecast._io.tables.sources.base import Mask
from saddlecast._io.tables.table import Examples

ClassWeights = dict[Any, float]

_FOLDS = 5  # scikit-learn's default.


def ordinary_model(
    robust: BaseEstimator, training: Examples, sample: Examples, rng: np.random.Generator
) -> BaseEstimator:
    """Tuned on `sample` and fitted to `training`, with the class weights and the threshold that `robust` has."""
    variance = float(np.median(sample.features.var(axis=0))) or 1.0
    if not is_classifier(robust):
        return Ridge(RidgeCV(variance * np.logspace(-3, 6, 28)).fit(*sample).alpha_).fit(*training)
    model = _tuned_logistic(sample, robust.class_weight, np.logspace(-3, 3, 10) / variance, rng).fit(*training)
    model.intercept_ -= logit(getattr(robust, "threshold", 0.5))
    return model


def model_without(
    dropped: Mask, robust: BaseEstimator, training: Examples, sample: Examples, rng: np.random.Generator
) -> BaseEstimator:
    """The ordinary model of the other features. It takes them all, and has zero coefficients for those `dropped`."""
    training, sample = (Examples(features[:, ~dropped], targets) for features, targets in (training, sample))
    model = ordinary_model(robust, training, sample, rng)
    coefficients = np.zeros((*model.coef_.shape[:-1], len(dropped)))
    coefficients[..., ~dropped] = model.coef_
    model.coef_, model.n_features_in_ = coefficients, len(dropped)
    return model


def stratified_ranks(targets: np.ndarray, classify: bool, rng: np.random.Generator) -> Array:
    """Each row's random rank within its class, as a fraction in [0, 1). Any threshold gives a stratified split."""
    shuffled = pd.Series(targets if classify else np.zeros(len(targets))).take(rng.permutation(len(targets)))
    classes = shuffled.groupby(shuffled)
    return (classes.cumcount() / classes.transform("size")).sort_index().to_numpy()


def row_weights(labels: np.ndarray, by_class: ClassWeights | None) -> Array | None:
    """The weight of each row's class."""
    return None if by_class is None else pd.Series(labels).map(by_class).to_numpy(float)


def _tuned_logistic(
    sample: Examples, weights: ClassWeights | None, grid: Array, rng: np.random.Generator
) -> LogisticRegression:
    """An unfitted model with the C of `grid` that has the least validation loss."""
    classes, codes = np.unique(sample.targets, return_inverse=True)
    unknowns = sample.features.shape[1] * (len(classes) if len(classes) > 2 else 1)
    solver = "newton-cholesky" if unknowns <= 200 else "lbfgs"
    by_code = weights and {code: weights[label] for code, label in enumerate(classes.tolist())}

    def score(model: LogisticRegression, features: Array, targets: Array) -> float:
        probabilities, each = model.predict_proba(features), row_weights(targets, by_code)
        return -log_loss(targets, probabilities, labels=range(len(classes)), sample_weight=each, normalize=False)

    # Rank 0 falls in fold -1, which is never tested, so every fit sees every class.
    folds = PredefinedSplit(np.ceil(stratified_ranks(codes, True, rng) * _FOLDS) - 1)
    best = grid[0]
    if folds.get_n_splits():
        search = LogisticRegressionCV(Cs=grid, cv=folds, scoring=score, solver=solver, max_iter=200)
        best = np.ravel(search.set_params(class_weight=by_code).fit(sample.features, codes).C_)[0]
    return LogisticRegression(C=best, solver=solver, max_iter=1000, class_weight=weights)
