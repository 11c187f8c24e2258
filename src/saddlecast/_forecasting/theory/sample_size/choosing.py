"""`sample_size_curve`: check the question, and choose how to answer it at each size."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import choice, count, finite_array
from saddlecast._core.outcome import ComputationError, warn
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.population import mixture_of
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem, check_problem, criterion_of
from saddlecast._forecasting.problem.targets import numeric_targets

from .curve import Point, SampleSizeCurve, curve_of
from .drawn_fits import AFFORDABLE, MOST_WORK, DrawnFits
from .exact_fit import Objective
from .real_rows import points_on_rows
from .state_equations import StateEquations

_MOST_DOUBT = 0.03  # Tuned: on random problems, no error of over 2% came with a smaller doubt.
_MOST_SIZES = 1000
_MOST_ROWS = 10**15


def sample_size_curve(problem: Problem, rows: ArrayLike, *, method: str = "auto", seed: int = 0) -> SampleSizeCurve:
    """How the exact adversarial fit to n rows does on new rows and on its own, for each n in `rows`.

    On Gaussian data the figures come from state equations, in milliseconds. Where those do not apply or are doubted,
    they are the mean of seeded exact fits. On `Samples` they come from one exact fit and approximate leave-one-out,
    and reach to 50 times the rows in hand, or less if the fit has nearly memorised them.

    Args:
        problem: Any problem with a convex loss and a finite d. Its `start` and `validation` play no part.
        rows: The numbers of rows.
        method: For Gaussian data, `"equations"` or `"fits"` insists on one of the two.
        seed: Seeds any samples and folds.

    Examples:
        >>> import saddlecast as sc
        >>> data = sc.Gaussian(sc.spectra.power_law(200, 1.25))
        >>> problem = sc.Problem(data, radius=0.1, teacher=sc.spectra.power_law_teacher(200, 1.25, 0.75), noise_std=0.5)
        >>> curve = sc.sample_size_curve(problem, rows=[400, 4000])
        >>> curve.adversarial_risk.round(3), curve.training.adversarial_risk.round(3)
        (array([0.312, 0.208]), array([0.13 , 0.194]))
    """
    check_problem(problem)
    sizes = _checked_sizes(rows)
    seed = count("seed", seed, low=0)
    choice("method", method, ("auto", "equations", "fits"))
    if not problem.loss._convex:
        raise ValueError(
            "sample_size_curve needs a convex loss, or there is no one exact fit. "
            "If yours is convex, make it with losses.Custom(..., convex=True)."
        )
    if problem.dimension == math.inf:
        raise ValueError("At d = ∞ no number of rows is enough. Use a finite d: the curve depends mostly on rows/d.")
    objective = Objective.of(problem)
    if isinstance(problem.data, Samples):
        if method != "auto":
            raise ValueError(f"method={method!r} is for Gaussian data, and this problem has Samples. Leave it out.")
        points = points_on_rows(objective, problem.data.features, numeric_targets(problem, problem.data), sizes, seed)
    else:
        points = _points_on_gaussians(problem, objective, sizes, method, seed)
    curve = curve_of(sizes, points, classifies=objective.classifies)
    if not curve.success:
        warn(curve.message)
    return curve


def _checked_sizes(rows: ArrayLike) -> NDArray[np.int64]:
    sizes = np.atleast_1d(finite_array("rows", rows, ndim=(0, 1)))
    if sizes.size > _MOST_SIZES:
        raise ValueError(f"rows has {sizes.size:,} sizes, and the limit is {_MOST_SIZES:,}. It lists numbers of rows.")
    if not 2 <= sizes.min() <= sizes.max() <= _MOST_ROWS:
        wrong = sizes.min() if sizes.min() < 2 else sizes.max()
        raise ValueError(f"Each entry of rows must be a number of rows from 2 to 10**15, not {wrong:g}.")
    return np.rint(sizes).astype(np.int64)


def _points_on_gaussians(
    problem: Problem, objective: Objective, sizes: NDArray[np.int64], method: str, seed: int
) -> list[Point]:
    obstacle = _why_no_equations(problem)
    if obstacle and method == "equations":
        raise ValueError(f"{obstacle} Leave out method, and exact fits will answer.")
    fits = DrawnFits(problem, objective, seed)
    equations = None if obstacle or method == "fits" else _equations(problem, objective)
    if equations is None and fits.least_work(sizes.max()) > MOST_WORK:
        raise ValueError(
            f"Exact fits to {sizes.max():,} rows of {problem.dimension:,} columns would take too long. "
            f"Ask for fewer rows, or scale the rows and d down together. {obstacle or ''}".strip()
        )
    points = {}
    doubted = []
    descending = np.unique(sizes)[::-1].tolist()  # The equations are easiest with many rows.
    with progress_bar(len(descending), "Sizes") as bar:
        for size in descending:
            solved = equations.solve(size) if equations else None
            trusted = solved is not None and solved.doubt <= _MOST_DOUBT
            if solved and (trusted or method == "equations" or fits.least_work(size) > AFFORDABLE):
                points[size] = solved.point
                if not trusted:
                    doubted.append(size)
            elif method == "equations" or fits.least_work(size) > MOST_WORK:
                raise ComputationError(f"The equations found no solution at {size:,} rows. Try a small ridge.")
            else:
                points[size] = fits.mean(size)
            bar.update()
    if doubted:
        warn(
            f"At {', '.join(f'{size:,}' for size in doubted[::-1])} rows the fit varies so much from sample to sample "
            "that the equations may be more than 2% off. method='fits' gives the mean of exact fits."
        )
    return [points[size] for size in sizes.tolist()]


def _why_no_equations(problem: Problem) -> str | None:
    if problem.classes:
        return "The state equations are for one score, and softmax has one for each class."
    mixture = mixture_of(problem)
    if not mixture.diagonal:
        return "The state equations need covariances that are diagonal: in one basis for ℓ2, and as given otherwise."
    if not mixture.spectra.any():
        return "The state equations need a covariance that is not zero."
    return None


def _equations(problem: Problem, objective: Objective) -> StateEquations:
    criterion = criterion_of(problem)
    mixture = mixture_of(problem)
    if criterion.isotropic:  # The sums are smooth in the eigenvalues, so a few hundred nodes stand for any number.
        mixture, _ = next(mixture.resolutions())
    return StateEquations(objective, mixture, criterion.supervision())
