"""Exact fits along a range of radii: the trade-off between clean and robust error."""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier

from saddlecast._core.checks import Array, count, finite_array, real
from saddlecast._core.estimators import ConvergenceWarning
from saddlecast._core.outcome import Status, warn
from saddlecast._core.progress import progress_bar

from .base import AdversarialModel
from .evaluation import robust_error
from .fitters import ExactFitter
from .inputs import TableLike, refuse_by_column

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class RadiusPath:
    """One exactly fitted model for each radius. Errors are mean squared errors, or error rates."""

    radii: Array
    """The training radii, increasing."""
    models: list[AdversarialModel]
    """A fitted estimator for each radius."""
    clean_error: Array
    """Each model's error without an attack."""
    robust_error: Array
    """Each model's error under `attack_radius`, or under its own radius if that is None."""
    attack_radius: float | None
    held_out: bool
    """Whether the errors are those of validation rows, rather than of the training rows."""
    status: Status
    """`"converged"` if every fit did. Otherwise the status of a fit that did not, which `message` explains."""
    message: str

    @property
    def success(self) -> bool:
        """Whether every fit is certified."""
        return self.status.success

    @property
    def coef(self) -> Array:
        """The models' `coef_`, stacked along a first axis."""
        return np.array([model.coef_ for model in self.models])

    @property
    def duality_gap(self) -> Array:
        """The models' `duality_gap_`."""
        return np.array([model.duality_gap_ for model in self.models])

    def to_frame(self) -> pd.DataFrame:
        """One row a radius."""
        return pd.DataFrame(
            {
                "radius": self.radii,
                "clean_error": self.clean_error,
                "robust_error": self.robust_error,
                "columns_used": [np.atleast_2d(model.coef_).any(axis=0).sum() for model in self.models],
                "objective": [model.objective_ for model in self.models],
                "duality_gap": self.duality_gap,
                "status": [str(model.status_) for model in self.models],
            }
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw both errors against the training radius, and return the axes."""
        from matplotlib import ticker

        from saddlecast._io import style

        ax = style.axes_or_new(ax)
        attack = "the training radius" if self.attack_radius is None else f"radius {self.attack_radius:g}"
        ax.plot(self.radii, self.robust_error, ".-", color=style.ORANGE, label=f"attacked at {attack}")
        ax.plot(self.radii, self.clean_error, ".-", color=style.BLUE, label="clean")
        if self.radii[0] > 0:
            ax.set_xscale("log")
            ax.xaxis.set_major_locator(
                ticker.LogLocator(subs=(1, 2, 5) if self.radii[-1] < 300 * self.radii[0] else (1,))
            )
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        error = "error rate" if is_classifier(self.models[0]) else "mean squared error"
        measure = self.models[0].norm_ if self.models[0].threat is None else "multiples of the threat"
        ax.set_xlabel(f"training radius ({measure})")
        ax.set_ylabel(f"{'held-out' if self.held_out else 'training'} {error}")
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        return f"RadiusPath({len(self.radii)} radii from {self.radii[0]:.3g} to {self.radii[-1]:.3g}, {self.status})"


def radius_path(
    estimator: AdversarialModel,
    X: TableLike,
    y: ArrayLike,
    *,
    radii: ArrayLike | int | None = None,
    sample_weight: ArrayLike | None = None,
    validation: tuple[TableLike, ArrayLike] | None = None,
    attack_radius: float | None = None,
    progress: bool = True,
) -> RadiusPath:
    """Fit exactly at many radii, from the largest down, starting each fit from the one before.

    Args:
        estimator: An `AdversarialRegressor` or `AdversarialClassifier`. It supplies every parameter but the radius, and
            is left unchanged.
        X: The training rows.
        y: Their targets or labels.
        radii: The radii, or how many (20 by default) to space logarithmically over two decades, up to the radius at
            which every attacked coefficient is zero, or in a multinomial model close to it. Under a threat they go up
            to 2.
        sample_weight: A weight for each training row.
        validation: Held-out `(X, y)` on which to measure the errors. Without it they are training errors.
        attack_radius: One attack for all of the models to meet. By default each meets the attack it was trained for.
        progress: Whether to show a bar on a terminal.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from saddlecast import AdversarialRegressor
        >>> path = radius_path(AdversarialRegressor(norm="linf"), *load_diabetes(return_X_y=True), radii=4)
        >>> path.to_frame()["columns_used"].tolist()
        [8, 7, 4, 0]
    """
    if not isinstance(estimator, AdversarialModel):
        raise TypeError(f"estimator must be an AdversarialRegressor or AdversarialClassifier, not {estimator!r}.")
    if estimator.solver != "exact":
        raise ValueError(f"A path is fitted exactly, so it needs solver='exact', not {estimator.solver!r}.")
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise TypeError("validation must be a pair (X, y) of held-out rows.")
    if attack_radius is not None:
        attack_radius = real("attack_radius", attack_radius, low=0)
    refuse_by_column("radii", radii, X)
    template = clone(estimator).set_params(radius=1.0)  # Any number: each fit has a given radius.
    training = template._training_set(X, y, sample_weight)
    fitter = template._fitter(template._prepared(training))
    grid = _grid(20 if radii is None else radii, fitter)

    rows, weights = ((X, y), sample_weight) if validation is None else (validation, None)
    models: list[AdversarialModel] = []
    errors: list[Array] = []
    with progress_bar(len(grid), "Fitting", unit="radius", show=progress) as bar:
        for radius in grid[::-1].tolist():
            model = copy.copy(template).set_params(radius=radius)
            model._store(fitter.fit(radius), training)
            models.insert(0, model)
            attacks = [0.0, radius if attack_radius is None else attack_radius]
            errors.insert(0, robust_error(model, *rows, radius=attacks, sample_weight=weights))
            bar.update()

    status, message = Status.CONVERGED, f"All {len(grid)} fits are certified to tol={template.tol:g}."
    if failed := [model for model in models if not model.status_.success]:
        worst = next((model for model in failed if model.status_ != Status.UNBOUNDED), failed[-1])
        status, message = worst.status_, f"{len(failed)} of {len(grid)} fits are not certified. {worst.message_}"
        warn(message, ConvergenceWarning)
    clean, robust = np.transpose(errors)
    return RadiusPath(grid, models, clean, robust, attack_radius, validation is not None, status, message)


def _grid(radii: ArrayLike | int, fitter: ExactFitter) -> Array:
    if np.ndim(radii) == 0:
        return np.unique(fitter.largest_radius * np.logspace(0, -2, count("radii, as a count,", radii)))
    grid = np.unique(finite_array("radii", radii, ndim=1))
    real("radii", grid[0], low=0)
    return grid
