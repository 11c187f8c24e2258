"""The problems that many tests share."""

import functools

import numpy as np
from sklearn import datasets

import saddlecast as sc

LOSSES = ("squared", "huber", "absolute", "logistic", "hinge")
ode_forecast = functools.partial(sc.forecast, method="ode")


def power_law(d, *, radius=0.3, alpha=1.25, beta=0.75, **settings):
    settings.setdefault("start", sc.spectra.random_vector(d, seed=0))
    teacher = sc.spectra.power_law_teacher(d, alpha, beta)
    return sc.Problem(sc.Gaussian(sc.spectra.power_law(d, alpha)), radius=radius, teacher=teacher, **settings)


def isotropic(d, **settings):
    settings.setdefault("start", sc.spectra.random_vector(d, norm=2, seed=0))
    return sc.Problem(sc.Gaussian(np.ones(d)), teacher=np.full(d, d**-0.5), **settings)


def two_classes(d, *, radius=0.1, loss="logistic", **settings):
    settings.setdefault("start", sc.spectra.random_vector(d, seed=0))
    spectrum, mean = sc.spectra.power_law(d, 1.25), np.sqrt(sc.spectra.power_law(d, 0.75) / d)
    classes = [sc.Gaussian(spectrum, mean=label * mean, label=label) for label in (1, -1)]
    return sc.Problem(classes, radius=radius, loss=loss, **settings)


def with_loss(loss, d, **settings):
    if loss in ("logistic", "hinge"):
        return two_classes(d, loss=loss, **settings)
    return power_law(d, loss=loss, noise_std=0.3, **settings)


def not_commuting(d, **settings):
    banded = 0.6 ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    first, second = two_classes(d).data
    classes = [first, sc.Gaussian(banded, mean=second.mean, label=-1, weight=1.5)]
    return sc.Problem(classes, radius=0.1, loss="logistic", start=sc.spectra.random_vector(d, seed=0), **settings)


def standardised(features):
    spread = features.std(axis=0)
    return (features - features.mean(axis=0)) / np.where(spread > 0, spread, 1)


def breast_cancer():
    features, targets = datasets.load_breast_cancer(return_X_y=True)
    return sc.Samples(standardised(features), targets)


def digits():
    features, targets = datasets.load_digits(return_X_y=True)
    return sc.Samples(standardised(features), targets % 2)
