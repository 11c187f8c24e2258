"""`Problem`: data, a loss and an attack, checked against each other once."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, choice, finite_array, real
from saddlecast._core.outcome import warn
from saddlecast._core.phrases import listing, plural
from saddlecast._norms import as_norm
from saddlecast.losses import Loss, Softmax, Supervision, UserFunction, as_loss, supervision
from saddlecast.spectra import _InfiniteRandom, _InfiniteTeacher

from .data import Gaussian, Samples, vector
from .heavy_rows import HeavyRows

T = TypeVar("T")


class _Default(str):
    """A loss that the user did not choose."""


_SQUARED = _Default("squared")
_MOST_CLASSES = 500  # The attack has a term for every pair of classes.


class Problem:
    """Adversarial training of a linear model: minimise E max f(⟨a + attack, X⟩, target) + ½·ridge·‖X‖².

    A problem cannot be changed once made. `replace` gives a copy with other settings.

    Args:
        data: A `Gaussian`, a list of them (a mixture), or `Samples`.
        radius: δ, the size of the attack on each sample, in its `norm`.
        loss: `"squared"`, `"huber"`, `"absolute"`, `"logistic"`, `"hinge"`, `"softmax"`, or an object from
            `saddlecast.losses`. Under softmax, each Gaussian without a label is a class of its own.
        teacher: X*, which gives Gaussian classes without labels their targets.
        link: `link(score, noise)` makes a target from the teacher's score and the label noise. None is their sum.
        noise_std: η, the standard deviation of the normal label noise.
        ridge: λ, the weight of the penalty.
        start: X₀. None is zero. Under softmax it has a column for each class. An intercept starts at zero.
        fit_intercept: For `Samples`, add a bias that is neither attacked nor penalised. d does not count it.
        validation: Held-out `Samples`, on which every curve is measured too.
        norm: `"l2"` or `"linf"`.
        budgets: A factor on the radius for each column, so that the attack e has ‖e/budgets‖ ≤ δ. 0 exempts a column.

    Attributes:
        classes: Under softmax, the labels in the order of the weights' columns. Otherwise empty.

    Examples:
        >>> import saddlecast as sc
        >>> data = sc.Gaussian(sc.spectra.power_law(800, 1.25))
        >>> sc.Problem(data, radius=0.3, teacher=sc.spectra.power_law_teacher(800, 1.25, 0.75))
        Problem(Gaussian(d=800, weight=1), radius=0.3, loss=Squared())
    """

    def __init__(
        self,
        data: Gaussian | Sequence[Gaussian] | Samples,
        *,
        radius: float,
        loss: str | Loss | Softmax = _SQUARED,
        teacher: ArrayLike | _InfiniteTeacher | None = None,
        link: Callable[[float, float], float] | None = None,
        noise_std: float = 0.0,
        ridge: float = 0.0,
        start: ArrayLike | _InfiniteRandom | None = None,
        fit_intercept: bool = False,
        validation: Samples | None = None,
        norm: str = "l2",
        budgets: ArrayLike | None = None,
    ) -> None:
        self._classes = () if isinstance(data, Samples) else _classes(data)
        self.data = data if isinstance(data, Samples | Gaussian) else self._classes
        self.dimension = data.dimension if isinstance(data, Samples) else self._classes[0].dimension
        self.radius = real("radius", radius, low=0)
        self.norm, self._norm = norm, as_norm(norm)
        self.budgets = None if budgets is None else self._budgets(budgets)
        self.loss = as_loss(loss)
        self.classes = self._class_labels() if self.loss._multiclass else []
        self.teacher: Any = self._vector("teacher", teacher, _InfiniteTeacher, "power_law_teacher")
        self.link = link
        self.noise_std = real("noise_std", noise_std, low=0)
        self.ridge = real("ridge", ridge, low=0)
        self.start: Any = self._start(start)
        self.fit_intercept = bool(fit_intercept)
        self.validation = validation
        self._link = None if link is None else UserFunction("link", link)
        self._teacher_intercept = 0.0  # Only the Gaussian fit of samples has these two.
        self._heavy_rows: HeavyRows | None = None
        self._cache: dict[Any, Any] = {}
        if isinstance(data, Samples):
            self._check_samples(data)
        else:
            self._check_classes()
        self._classifies = self._check_targets()
        if loss is _SQUARED and isinstance(data, Samples) and not self._classifies:
            _warn_of_class_ids(data.targets)
        self._sealed = True

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some arguments changed. One that changes only the radius or ridge shares all work on the data."""
        names = list(inspect.signature(Problem).parameters)
        for name in changes:
            choice("argument", name, names)
        if changes.keys() <= {"radius", "ridge", "noise_std"}:
            changed = self._with(**{name: real(name, value, low=0) for name, value in changes.items()})
            if changed.noise_std != self.noise_std:
                changed._refuse_unused()
                changed = changed._with(_classifies=changed._check_targets())
            return changed
        arguments: dict[str, Any] = {name: getattr(self, name) for name in names} | changes
        if self._heavy_rows is not None and not changes.keys() & {"data", "fit_intercept"}:
            inherited = {name: getattr(self, name) for name in ("fit_intercept", "_teacher_intercept", "_heavy_rows")}
            arguments["fit_intercept"] = False
            return Problem(**arguments)._with(**inherited)
        return Problem(**arguments)

    def __repr__(self) -> str:
        extras = "".join(f", {name}={getattr(self, name):g}" for name in ("noise_std", "ridge") if getattr(self, name))
        extras += f", norm={self.norm!r}" * (not self._norm.rotation_invariant) + ", budgets=…" * (
            self.budgets is not None
        )
        return f"Problem({self.data!r}, radius={self.radius:g}, loss={self.loss!r}{extras})"

    def __setattr__(self, name: str, value: Any) -> None:
        if "_sealed" in vars(self):
            raise AttributeError(f"A Problem cannot be changed. Use problem.replace({name}=...) for a changed copy.")
        vars(self)[name] = value

    def _with(self, **attributes: Any) -> "Problem":
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def _cached(self, key: Any, reduce: Callable[[], T]) -> T:
        """Work on the data that does not depend on the radius, the ridge or the noise, done once."""
        if key not in self._cache:
            self._cache[key] = reduce()
        return self._cache[key]

    @property
    def _isotropic(self) -> bool:
        """Whether the objective is the same in every orthonormal basis."""
        return self._norm.rotation_invariant and self.budgets is None

    @property
    def _class_targets(self) -> Array:
        """Each Gaussian's numeric target, or 0 where the teacher gives it."""
        labels = [i if one.label is None and self.classes else one.label for i, one in enumerate(self._classes)]
        return np.array([self.classes.index(label) + 1.0 if self.classes else label or 0.0 for label in labels])

    def _supervision(self) -> Supervision:
        return supervision(self.loss, soft=self.teacher is not None, link=self._link, noise_std=self.noise_std)

    def _numeric_targets(self, samples: Samples) -> Array:
        """The targets as numbers. Sorted class labels become −1 and +1, or 1, 2, 3… under softmax."""
        assert isinstance(self.data, Samples)
        if not self.loss._needs_labels and self.data.targets.dtype.kind == samples.targets.dtype.kind == "f":
            return samples.targets.copy()
        labels = np.unique(self.data.targets).tolist()
        if len(labels) != 2 and not self.classes:
            need = f"The {self.loss.name} loss needs" if self.loss._needs_labels else "Targets that are text must be"
            raise ValueError(
                f"{need} two class labels, but targets has {plural(len(labels), 'distinct value')}: "
                f"{listing(labels, 4)}. Use loss='softmax' for more classes, or a regression loss on numbers."
            )
        if unknown := set(np.unique(samples.targets).tolist()) - set(labels):
            raise ValueError(
                f"validation has the label {min(unknown)!r}, but the training labels are {listing(labels)}. "
                "Drop those rows, or train on some of them."
            )
        places = np.searchsorted(labels, samples.targets).astype(np.float64)
        return places + 1 if self.classes else 2.0 * places - 1

    def _class_labels(self) -> list[Any]:
        if isinstance(self.data, Samples):
            labels = np.unique(self.data.targets).tolist()
            if self.data.targets.dtype.kind == "f":
                if any(label != round(label) for label in labels):
                    raise ValueError(
                        "The softmax loss needs class labels, and targets has fractions. Use a regression loss."
                    )
                labels = [round(label) for label in labels]
        elif len({one.label is None for one in self._classes}) > 1:
            raise ValueError("Under the softmax loss, give every Gaussian a label, or none of them.")
        else:
            labels = sorted({i if one.label is None else one.label for i, one in enumerate(self._classes)})
        if not 2 <= len(labels) <= _MOST_CLASSES:
            raise ValueError(f"The softmax loss takes 2 to {_MOST_CLASSES} classes, and there are {len(labels):,}.")
        return labels

    def _budgets(self, value: ArrayLike) -> Array | None:
        budgets = vector("budgets", value, self.dimension)
        if budgets.min() < 0:
            raise ValueError(f"budgets[{budgets.argmin()}] is {budgets.min():g}, but a budget must be at least 0.")
        return None if np.all(budgets == 1) else budgets

    def _start(self, value: Any) -> Any:
        if value is None or not self.classes:
            return self._vector("start", value, _InfiniteRandom, "random_vector")
        start, shape = finite_array("start", value), (self.dimension, len(self.classes))
        if start.shape != shape:
            raise ValueError(f"start needs a column for each class, shape {shape}, but its shape is {start.shape}.")
        return start

    def _vector(self, name: str, value: Any, infinite_kind: type, maker: str) -> Any:
        if value is None:
            return None
        if isinstance(value, _InfiniteTeacher | _InfiniteRandom) and self.dimension < math.inf:
            raise ValueError(f"{name} has d = ∞, but the data has {self.dimension} dimensions.")
        if self.dimension < math.inf:
            return vector(name, value, self.dimension)
        if not isinstance(value, infinite_kind):
            raise TypeError(f"At d = ∞, {name} must come from saddlecast.spectra.{maker}(math.inf, ...).")
        return value

    def _check_samples(self, samples: Samples) -> None:
        if self.teacher is not None:
            raise ValueError("teacher is for Gaussian data. Samples bring their own targets, so leave it out.")
        self._refuse_unused()
        if not samples.features.any():
            raise ValueError("features is zero everywhere, so there is nothing to learn from.")
        if self.validation is None:
            return
        if not isinstance(self.validation, Samples):
            raise TypeError(f"validation must be Samples(features, targets), not {type(self.validation).__name__}.")
        if self.validation.dimension != samples.dimension:
            raise ValueError(f"validation has {self.validation.dimension} columns, but the data has {self.dimension}.")
        if samples._columns and self.validation._columns not in ([], samples._columns):
            raise ValueError("validation must have the data's columns, with the same names and in the same order.")
        self._numeric_targets(self.validation)

    def _check_classes(self) -> None:
        if self.fit_intercept or self.validation is not None:
            name = "fit_intercept" if self.fit_intercept else "validation"
            raise ValueError(f"{name} is for Samples, and this data is Gaussian. Leave it out.")
        labelled = [one.label is not None or bool(self.classes) for one in self._classes]
        if self.teacher is None and not all(labelled):
            raise ValueError("The targets are not defined. Give the problem a teacher, or every Gaussian a label.")
        if self.teacher is not None and any(labelled):
            raise ValueError("The targets are defined twice. Give either a teacher, or Gaussians that are classes.")
        self._refuse_unused()
        if self.dimension == math.inf:
            if not self._isotropic:
                raise ValueError("At d = ∞ the attack must be ℓ2. Use a finite d.")
            if len(self._classes) > 1 or self.teacher is None:
                raise ValueError("At d = ∞ the data must be one class with a teacher. Use a large finite d instead.")
            if self.teacher.alpha != self._classes[0].covariance.alpha:
                raise ValueError("At d = ∞ the teacher and the spectrum must have the same alpha.")
        elif not any(one.covariance.any() or (one.mean is not None and one.mean.any()) for one in self._classes):
            raise ValueError("Every covariance and mean is zero, so there is nothing to learn from.")

    def _refuse_unused(self) -> None:
        if self.teacher is None and (self.link is not None or self.noise_std):
            name = "link" if self.link is not None else "noise_std"
            raise ValueError(
                f"{name} acts on a teacher's score, and this problem has no teacher. "
                "To flip hard labels, add a copy of each class with the other label and a small weight."
            )

    def _check_targets(self) -> bool:
        """Check that typical targets suit the loss, and say whether they are all class labels."""
        if self.classes:
            return True
        if isinstance(self.data, Samples):
            targets = self._numeric_targets(self.data)
        elif self.teacher is None:
            targets = np.array([one.label for one in self._classes])
        else:
            scores, noises = np.linspace(-2.1, 2.3, 9), self.noise_std * np.array([-1.3, 0.1, 0.9])
            link = self._link or np.add
            targets = np.array([link(score, noise) for score in scores for noise in noises])
            if not np.isfinite(targets).all():
                raise ValueError("link must give a finite target for every score, and it gave NaN or infinity.")
        are_labels = bool(np.all(np.abs(targets) == 1))
        if self.loss._needs_labels and not are_labels:
            raise ValueError(
                f"The {self.loss.name} loss needs targets of +1 and -1, and this teacher gives other numbers. "
                "Label the Gaussians, use a link that returns ±1, or write a loss for soft labels with losses.Custom."
            )
        self.loss._check_against(targets)
        return are_labels


def check_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a saddlecast.Problem, not {type(problem).__name__}.")


def _warn_of_class_ids(targets: Array) -> None:
    """A few consecutive whole numbers from 0 or 1, each on several rows, are more likely classes than amounts."""
    values = np.unique(targets)
    if 2 <= values.size <= targets.size / 5 and values[0] in (0, 1) and np.all(np.diff(values) == 1):
        instead = f"Give loss={'logistic' if values.size == 2 else 'softmax'!r}"
        warn(
            f"The targets are the whole numbers {values[0]:g} to {values[-1]:g}, which look like class ids, and the "
            f"default loss treats them as amounts. {instead}, or loss='squared' if they are amounts."
        )


def _classes(data: Any) -> tuple[Gaussian, ...]:
    classes = tuple(data) if isinstance(data, list | tuple) else (data,)
    if not classes or not all(isinstance(one, Gaussian) for one in classes):
        raise TypeError("data must be a Gaussian, a non-empty list of Gaussians, or Samples(features, targets).")
    if len(sizes := {one.dimension for one in classes}) > 1:
        raise ValueError(f"The classes of a mixture must have one dimension, but they have {sorted(sizes)}.")
    return classes
