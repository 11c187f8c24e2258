"""The checks that a problem's arguments, each sound by itself, also fit together."""

import math
from typing import TYPE_CHECKING

import numpy as np

from saddlecast._norms import as_norm
from saddlecast.spectra import InfiniteSpectrum, InfiniteTeacher

from .data import Gaussian, Samples, gaussians_in, names_of
from .targets import numeric_targets

if TYPE_CHECKING:
    from .problem import Problem


def check_parts_fit(problem: "Problem") -> None:
    if np.any(problem.start_intercept) and not problem.fit_intercept:
        raise ValueError("start_intercept is for a model with an intercept. Give fit_intercept=True, or leave it out.")
    if isinstance(problem.data, Samples):
        _check_samples(problem, problem.data)
    else:
        _check_gaussians(problem, gaussians_in(problem.data))


def refuse_unused_noise(problem: "Problem") -> None:
    if problem.teacher is None and (problem.link is not None or problem.noise_std):
        name = "link" if problem.link is not None else "noise_std"
        raise ValueError(
            f"{name} acts on a teacher's score, and this problem has no teacher. "
            "To flip hard labels, add a copy of each class with the other label and a small weight."
        )


def _check_samples(problem: "Problem", samples: Samples) -> None:
    if problem.teacher is not None:
        raise ValueError("teacher is for Gaussian data. Samples bring their own targets, so leave it out.")
    refuse_unused_noise(problem)
    if not samples.features.any():
        raise ValueError("features is zero everywhere, so there is nothing to learn from.")
    held_out = problem.validation
    if held_out is None:
        return
    if not isinstance(held_out, Samples):
        raise TypeError(f"validation must be Samples(features, targets), not {type(held_out).__name__}.")
    if held_out.dimension != samples.dimension:
        raise ValueError(f"validation has {held_out.dimension} columns, but the data has {problem.dimension}.")
    columns = names_of(samples).columns
    held_out_columns = names_of(held_out).columns
    if columns and held_out_columns and held_out_columns != columns:
        raise ValueError("validation must have the data's columns, with the same names and in the same order.")
    numeric_targets(problem, held_out)  # It refuses a label that the training rows lack.


def _check_gaussians(problem: "Problem", gaussians: tuple[Gaussian, ...]) -> None:
    if problem.fit_intercept or problem.validation is not None:
        name = "fit_intercept" if problem.fit_intercept else "validation"
        raise ValueError(f"{name} is for Samples, and this data is Gaussian. Leave it out.")
    labelled = [one.label is not None or bool(problem.classes) for one in gaussians]
    if problem.teacher is None and not all(labelled):
        raise ValueError("The targets are not defined. Give the problem a teacher, or every Gaussian a label.")
    if problem.teacher is not None and any(labelled):
        raise ValueError("The targets are defined twice. Give either a teacher, or Gaussians that are classes.")
    refuse_unused_noise(problem)
    if problem.dimension == math.inf:
        _check_infinite_dimension(problem, gaussians)
    elif all(map(_is_zero, gaussians)):
        raise ValueError("Every covariance and mean is zero, so there is nothing to learn from.")


def _check_infinite_dimension(problem: "Problem", gaussians: tuple[Gaussian, ...]) -> None:
    if not as_norm(problem.norm).rotation_invariant:
        raise ValueError("At d = ∞ the attack must be ℓ2. Use a finite d.")
    if len(gaussians) > 1 or not isinstance(problem.teacher, InfiniteTeacher):
        raise ValueError("At d = ∞ the data must be one class with a teacher. Use a large finite d instead.")
    if gaussians[0].covariance != InfiniteSpectrum(problem.teacher.alpha):
        raise ValueError("At d = ∞ the teacher and the spectrum must have the same alpha.")


def _is_zero(gaussian: Gaussian) -> bool:
    varies = np.asarray(gaussian.covariance).any()
    return not varies and (gaussian.mean is None or not gaussian.mean.any())
