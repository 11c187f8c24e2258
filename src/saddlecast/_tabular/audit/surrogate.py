"""A first attack on a classifier that gives only labels, and so leaves a local search nothing to climb."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from .worst import Worst

_FITS, _RIVALS = 5, 3  # Heuristic.


def attack_through_surrogate(worst: Worst) -> None:
    """Fit a logistic model to the predictions, offer its worst points, and fit it again with the answers at those."""
    subject, region = worst.subject, worst.region
    points = [region.start]
    labels = [subject.positions(subject.clean.predicted)]
    if not region.numbers or len(np.unique(labels[0])) < 2:
        return
    scaler = StandardScaler().fit(region.start[:, region.numbers])
    for _ in range(_FITS):
        features = np.nan_to_num(scaler.transform(np.vstack(points)[:, region.numbers]))
        surrogate = LogisticRegression(C=100).fit(features, np.concatenate(labels))
        weights, intercepts = surrogate.coef_, surrogate.intercept_
        if len(weights) == 1:
            weights, intercepts = np.vstack([-weights, weights]), np.hstack([-intercepts, intercepts])
        rows = np.flatnonzero(region.movable.any(axis=1) & ~worst.wrong)
        if not len(rows):
            return
        own = np.searchsorted(surrogate.classes_, subject.truth[rows])  # They are predicted rightly, so it is there.
        scores = features[rows] @ weights.T + intercepts
        scores[np.arange(len(rows)), own] = -np.inf
        for rivals in np.argsort(-scores, axis=1).T[: min(_RIVALS, len(weights) - 1)]:
            slopes = np.zeros((len(rows), len(region.columns)))
            slopes[:, region.numbers] = (weights[rivals] - weights[own]) / scaler.scale_
            corner = region.extreme(rows, slopes)
            points.append(region.project(rows, corner, slopes * (corner - region.start[rows])))
            labels.append(subject.positions(region.evaluate(subject.predict, rows, points[-1])))
            worst.offer(rows, points[-1])
