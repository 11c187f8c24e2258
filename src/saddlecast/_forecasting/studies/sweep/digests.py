"""Digests by which a folder knows its problem. Folders store them, so a problem's digests must never change."""

import hashlib
import itertools

import numpy as np

from saddlecast._core.digest import digest
from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.problem import Problem, cached, criterion_of, teacher_intercept_of
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast.losses import UserFunction
from saddlecast.spectra import InfiniteRandom, InfiniteSpectrum, InfiniteTeacher


def fingerprint(problem: Problem) -> str:
    """Of all that a grid does not vary, apart from the user's functions."""
    return cached(problem, "fingerprint", lambda: _hashed(_fixed_parts(problem)))


def functions_digest(problem: Problem) -> str | None:
    """Of the user's loss and link, if any: their code, and their values, which also show a library's edits."""
    parts = *vars(problem.loss).values(), criterion_of(problem).link
    functions = [part for part in parts if isinstance(part, UserFunction)]
    code: list[object] = [one.function for one in functions]
    if not type(problem.loss).__module__.startswith("saddlecast."):
        code.append(problem.loss)
    if not code:
        return None
    sizes = np.geomspace(1e-6, 1e9, 47)
    points = list(itertools.product([*-sizes, *sizes], (-1.0, 0.5, 1.0)))
    return digest((digest(code), [_probe(one, *point) for one in functions for point in points]))


def _fixed_parts(problem: Problem) -> list[object]:
    parts: list[object] = [problem.loss, problem.fit_intercept, teacher_intercept_of(problem)]
    parts += [problem.teacher, problem.start]
    for one in gaussians_in(problem.data):
        parts += [one.covariance, one.mean, one.weight, one.label]
    for samples in (problem.data, problem.validation):
        if isinstance(samples, Samples):
            parts += [samples.features, numeric_targets(problem, samples)]
    if not criterion_of(problem).isotropic:
        parts += [problem.norm, problem.budgets]
    if np.any(problem.start_intercept):
        parts.append(problem.start_intercept)
    return parts


def _hashed(parts: list[object]) -> str:
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, InfiniteSpectrum | InfiniteTeacher | InfiniteRandom):
            state.update(f"_{part!r}".encode())
        else:
            state.update(repr(getattr(part, "shape", part)).encode())
        if isinstance(part, np.ndarray):
            state.update(np.ascontiguousarray(part).data)
    return state.hexdigest()


def _probe(function: UserFunction, first: float, second: float) -> str:
    try:
        return f"{function(first, second):.6g}"
    except Exception:  # The function need not be defined this far out.
        return "undefined"
