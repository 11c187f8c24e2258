"""Where samples come from: a Gaussian class, or the rows of a real data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array, finite_array, positive, real
from saddlecast.spectra import InfiniteSpectrum

# A covariance that was computed in single precision misses symmetry and definiteness by about this much.
_ROUNDING = 1e-6

Covariance = Array | InfiniteSpectrum  # The second is for d = ∞.
RowNumbers = NDArray[np.int64]
_AnyArray = TypeVar("_AnyArray", bound=np.ndarray)


@dataclass(frozen=True)
class CellNames:
    """What a warning calls the columns and the rows of some samples. Where they have no names, it counts from 0."""

    columns: Sequence[str] = ()
    rows: RowNumbers | None = None  # As a file numbers them.

    def of_column(self, j: int) -> str:
        return repr(self.columns[j]) if self.columns else str(j)

    def of_rows(self, places: RowNumbers) -> RowNumbers:
        return places if self.rows is None else self.rows[places]


class Gaussian:
    """One class of normal samples, a ~ N(mean, covariance).

    Args:
        covariance: The eigenvalues, shape (d,), or a full matrix, shape (d, d). It may be singular.
        mean: Shape (d,). None is zero.
        weight: The class's share of a mixture. `Problem` scales the weights to sum to 1.
        label: +1 or −1 for a hard label. None takes the targets from the problem's teacher.
    """

    def __init__(
        self,
        covariance: ArrayLike | InfiniteSpectrum,
        *,
        mean: ArrayLike | None = None,
        weight: float = 1.0,
        label: float | None = None,
    ) -> None:
        self.covariance = _covariance(covariance)
        self.dimension: float = len(self.covariance) if isinstance(self.covariance, np.ndarray) else math.inf
        if self.dimension == math.inf and mean is not None:
            raise ValueError("At d = ∞ a class cannot have a mean. Use a large finite d, such as 10**6.")
        self.mean = None if mean is None else vector("mean", mean, self.dimension)
        self.weight = positive("weight", weight)
        self.label = None if label is None else real("label", label)
        if self.label not in (None, 1, -1):
            raise ValueError(f"label must be +1 or -1, not {label!r}.")

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label:+g}"
        return f"Gaussian(d={self.dimension}, weight={self.weight:g}{label})"


class Samples:
    """A real data set, used as given, with no scaling. SGD draws its rows with replacement.

    Args:
        features: Shape (rows, d). A DataFrame's column names are used in warnings.
        targets: Shape (rows,). Any two values can be class labels, and the one that sorts last counts as +1.
    """

    def __init__(self, features: ArrayLike, targets: ArrayLike) -> None:
        if hasattr(features, "toarray"):
            raise TypeError("features is a sparse matrix, and a forecast needs it dense. Pass features.toarray().")
        self.features = _frozen(finite_array("features", features, ndim=2))
        self.targets = _frozen(_targets(targets))
        if len(self.targets) != len(self.features):
            raise ValueError(f"features has {len(self.features)} rows but targets has {len(self.targets)}.")
        self.dimension: float = self.features.shape[1]
        self._names = CellNames([str(name) for name in getattr(features, "columns", ())])

    def __len__(self) -> int:
        return len(self.targets)

    def __repr__(self) -> str:
        return f"Samples(rows={len(self)}, d={self.dimension})"


Data = Gaussian | tuple[Gaussian, ...] | Samples


def gaussians_in(data: Data) -> tuple[Gaussian, ...]:
    """The classes of a mixture. One Gaussian is a mixture of one, and samples have none."""
    if isinstance(data, Samples):
        return ()
    return (data,) if isinstance(data, Gaussian) else data


def named_samples(features: Array, targets: Array, names: CellNames) -> Samples:
    """Rows from a file, which warnings name as the file does."""
    samples = Samples(features, targets)
    samples._names = names
    return samples


def names_of(samples: Samples) -> CellNames:
    return samples._names


def vector(name: str, value: ArrayLike, dimension: float) -> Array:
    """A read-only vector with one entry for each dimension."""
    entries = finite_array(name, value, ndim=1)
    if entries.size != dimension:
        raise ValueError(f"{name} has {entries.size} entries, but the data has {dimension} dimensions.")
    return _frozen(entries)


def _frozen(array: _AnyArray) -> _AnyArray:
    array.flags.writeable = False
    return array


def _targets(value: ArrayLike) -> np.ndarray:
    """Finite numbers, or else labels that are all text."""
    targets = np.array(value)
    if targets.ndim == 2 and targets.shape[1] == 1:
        targets = targets[:, 0]
    if targets.ndim != 1:
        raise ValueError(f"targets must hold one value for each row, but its shape is {targets.shape}.")
    if targets.dtype.kind not in "OUS":
        return finite_array("targets", targets)
    is_text = np.array([isinstance(target, str | bytes) for target in targets])
    if not is_text.any():
        return finite_array("targets", targets)
    if not is_text.all():
        row = int(np.argmin(is_text))
        raise ValueError(f"targets[{row}] is {targets[row]!r}, among labels that are text. Every row needs a label.")
    return targets.astype(str)


def _covariance(value: ArrayLike | InfiniteSpectrum) -> Covariance:
    if isinstance(value, InfiniteSpectrum):
        return value
    covariance = finite_array("covariance", value, ndim=(1, 2))
    if covariance.ndim == 1:
        if covariance.min() < -1e-12 * covariance.max():
            raise ValueError(
                f"covariance[{covariance.argmin()}] is {covariance.min():g}, but a covariance must be positive "
                "semi-definite, so its eigenvalues cannot be negative."
            )
        return _frozen(np.maximum(covariance, 0, out=covariance))
    if covariance.shape[0] != covariance.shape[1]:
        raise ValueError(f"covariance must be a square matrix or a spectrum, but its shape is {covariance.shape}.")
    skew = np.abs(covariance - covariance.T)
    if skew.max() > _ROUNDING * np.abs(covariance).max():
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise ValueError(
            f"covariance is not symmetric: [{i}, {j}] is {covariance[i, j]:g} and [{j}, {i}] is {covariance[j, i]:g}."
        )
    covariance = (covariance + covariance.T) / 2
    eigenvalues = np.linalg.eigvalsh(covariance)
    if eigenvalues[0] < -_ROUNDING * eigenvalues[-1]:
        raise ValueError(f"covariance is not positive semi-definite: it has the eigenvalue {eigenvalues[0]:g}.")
    return _frozen(covariance)
