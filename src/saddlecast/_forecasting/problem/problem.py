"""`Problem`: data, a loss and an attack, checked against each other once."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, choice, finite_array, real
from saddlecast._core.outcome import warn
from saddlecast._norms import as_norm
from saddlecast.losses import Loss, Softmax, UserFunction, as_loss
from saddlecast.spectra import InfiniteRandom, InfiniteTeacher

from .consistency import check_parts_fit, refuse_unused_noise
from .criterion import Criterion
from .data import Data, Gaussian, Samples, names_of, vector
from .heavy_rows import HeavyRows
from .targets import check_targets, class_id_warning, class_labels
from .training_radius import RadiusSchedule, TrainingRadius, checked_training_radius

T = TypeVar("T")
_Infinite = TypeVar("_Infinite", InfiniteTeacher, InfiniteRandom)

# The second of each is for d = ∞.
Teacher = Array | InfiniteTeacher
Start = Array | InfiniteRandom

SETTINGS = ("radius", "training_radius", "clean_share", "ridge", "noise_std")
"""The arguments on which no work on the data depends."""


class _Default(str):
    """A loss that the user did not choose."""


_SQUARED = _Default("squared")


@dataclass(frozen=True)
class Origin:
    """What a problem remembers of the table that it stands for, as its Gaussian fit or as a sample of its rows."""

    heavy_rows: HeavyRows
    teacher_intercept: float = 0.0
    rows: "Problem | None" = None  # Of a Gaussian fit, until its targets are changed: the problem that was fitted.


class Problem:
    """Adversarial training of a linear model: minimise E max f(⟨a + attack, X⟩, target) + ½·ridge·‖X‖².

    A problem cannot be changed once made. `replace` gives a copy with other settings.

    Args:
        data: A `Gaussian`, a list of them (a mixture), or `Samples`.
        radius: δ, the size of the attack on each sample, in its `norm`. Every curve is measured at it.
        training_radius: The size of the attack that training sees. None is `radius`. It may be a schedule or a function
            of the time t = steps/d, or of the step inside `schedules.PerStep`.
        clean_share: c, with which training minimises c·(the clean loss) + (1 − c)·(the attacked loss).
        loss: `"squared"`, `"huber"`, `"absolute"`, `"logistic"`, `"hinge"`, `"softmax"`, or an object from
            `saddlecast.losses`. Under softmax, each Gaussian without a label is a class of its own.
        teacher: X*, which gives Gaussian classes without labels their targets.
        link: `link(score, noise)` makes a target from the teacher's score and the label noise. None is their sum.
        noise_std: η, the standard deviation of the normal label noise.
        ridge: λ, the weight of the penalty.
        start: X₀. None is zero. Under softmax its shape is (d, classes), or (classes, d) like the `weights` of a run.
            Where those are the same, give it as (1, classes, d).
        start_intercept: Where a fitted intercept starts: a number, or under softmax one for each class.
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
        training_radius: RadiusSchedule | None = None,
        clean_share: float = 0.0,
        loss: str | Loss | Softmax = _SQUARED,
        teacher: ArrayLike | InfiniteTeacher | None = None,
        link: Callable[[float, float], float] | None = None,
        noise_std: float = 0.0,
        ridge: float = 0.0,
        start: ArrayLike | InfiniteRandom | None = None,
        start_intercept: ArrayLike = 0.0,
        fit_intercept: bool = False,
        validation: Samples | None = None,
        norm: str = "l2",
        budgets: ArrayLike | None = None,
    ) -> None:
        self.data = _data(data)
        self.dimension: float = self.data[0].dimension if isinstance(self.data, tuple) else self.data.dimension
        self.radius = real("radius", radius, low=0)
        self.training_radius = checked_training_radius(training_radius, self.dimension)
        self.clean_share = _clean_share(clean_share)
        self.norm = as_norm(norm).name
        self.budgets = _budgets(budgets, self.dimension)
        self.loss: Loss | Softmax = as_loss(loss)
        self.classes = class_labels(self.data) if self.loss._multiclass else []
        self.teacher: Teacher | None = _weights("teacher", teacher, self.dimension, InfiniteTeacher)
        self.link = link
        self.noise_std = real("noise_std", noise_std, low=0)
        self.ridge = real("ridge", ridge, low=0)
        self.start = _start(start, self.dimension, len(self.classes))
        self.start_intercept = _start_intercept(start_intercept, len(self.classes))
        self.fit_intercept = bool(fit_intercept)
        self.validation = validation

        # Only this file reads these four. The functions below the class give the rest of the package what it needs.
        self._link = None if link is None else UserFunction("link", link)
        self._origin: Origin | None = None
        self._cache: dict[Hashable, object] = {}
        check_parts_fit(self)
        self._classifies = check_targets(self, self._link)
        self._sealed = True

        if loss is _SQUARED and isinstance(data, Samples) and not self._classifies:
            warning = class_id_warning(data.targets)
            if warning:
                warn(warning)

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some arguments changed.

        One that changes only the radii, the clean share, the ridge or the noise shares all work on the data.
        """
        names = list(inspect.signature(Problem).parameters)
        for name in changes:
            choice("argument", name, names)
        if changes.keys() <= set(SETTINGS):
            changed = self._with(**{name: self._checked_setting(name, value) for name, value in changes.items()})
            if changed.noise_std == self.noise_std:
                return changed
            refuse_unused_noise(changed)
            origin = self._origin and dataclasses.replace(self._origin, rows=None)
            return changed._with(_classifies=check_targets(changed, self._link), _origin=origin)
        arguments = {name: getattr(self, name) for name in names}
        if self.classes and isinstance(self.start, np.ndarray):
            arguments["start"] = self.start.T[None]  # The shape that cannot be misread.
        arguments |= changes
        if self._origin is None or changes.keys() & {"data", "fit_intercept"}:
            return Problem(**arguments)
        arguments["fit_intercept"] = False
        retargeted = changes.keys() & {"teacher", "link"} or arguments["noise_std"] != self.noise_std
        origin = dataclasses.replace(self._origin, rows=None) if retargeted else self._origin
        return with_origin(Problem(**arguments), origin, fit_intercept=self.fit_intercept)

    def __repr__(self) -> str:
        shown = [repr(self.data), f"radius={self.radius:g}", f"loss={self.loss!r}"]
        if self.training_radius is not None:
            shown.append(f"training_radius={self.training_radius!r}")
        if self.clean_share:
            shown.append(f"clean_share={self.clean_share:g}")
        if self.noise_std:
            shown.append(f"noise_std={self.noise_std:g}")
        if self.ridge:
            shown.append(f"ridge={self.ridge:g}")
        if self.norm != "l2":
            shown.append(f"norm={self.norm!r}")
        if self.budgets is not None:
            shown.append("budgets=…")
        return f"Problem({', '.join(shown)})"

    def __setattr__(self, name: str, value: object) -> None:
        if "_sealed" in vars(self):
            raise AttributeError(f"A Problem cannot be changed. Use problem.replace({name}=...) for a changed copy.")
        vars(self)[name] = value

    def _checked_setting(self, name: str, value: object) -> RadiusSchedule | None:
        if name == "training_radius":
            return checked_training_radius(value, self.dimension)
        return _clean_share(value) if name == "clean_share" else real(name, value, low=0)

    def _with(self, **attributes: object) -> "Problem":
        """An unchecked copy, which shares the cache."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed


def check_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a saddlecast.Problem, not {type(problem).__name__}.")


def criterion_of(problem: Problem) -> Criterion:
    """The problem without its data."""
    schedule = problem.radius if problem.training_radius is None else problem.training_radius
    return Criterion(
        loss=problem.loss,
        outputs=len(problem.classes) or 1,
        classifies=problem._classifies,
        norm=as_norm(problem.norm),
        radius=problem.radius,
        training_radius=TrainingRadius(schedule, problem.dimension),
        clean_share=problem.clean_share,
        budgets=problem.budgets,
        ridge=problem.ridge,
        has_teacher=problem.teacher is not None,
        link=problem._link,
        noise_std=problem.noise_std,
    )


def attack_and_ridge_of(problem: Problem) -> dict[str, RadiusSchedule | None]:
    """The arguments of `replace` that give another problem this one's radii, clean share and ridge."""
    return {name: getattr(problem, name) for name in SETTINGS if name != "noise_std"}


def cached(problem: Problem, key: Hashable, compute: Callable[[], T]) -> T:
    """Work on the data, done once for all copies of the problem that differ only in their `SETTINGS`."""
    if key not in problem._cache:
        problem._cache[key] = compute()
    return cast(T, problem._cache[key])


def origin_of(problem: Problem) -> Origin | None:
    return problem._origin


def with_origin(problem: Problem, origin: Origin, *, fit_intercept: bool) -> Problem:
    """A new problem as the stand-in for a table. Only so can a Gaussian problem have an intercept."""
    return problem._with(_origin=origin, fit_intercept=fit_intercept)


def teacher_intercept_of(problem: Problem) -> float:
    return problem._origin.teacher_intercept if problem._origin else 0.0


def heavy_rows_of(problem: Problem) -> HeavyRows | None:
    """Those of the whole table that the problem stands for, or else of its own samples. Gaussians have none."""
    if problem._origin:
        return problem._origin.heavy_rows
    samples = problem.data
    if not isinstance(samples, Samples):
        return None
    return cached(problem, "heavy rows", lambda: HeavyRows.of(samples.features, names_of(samples)))


def _data(data: Gaussian | Sequence[Gaussian] | Samples) -> Data:
    if isinstance(data, Samples | Gaussian):
        return data
    if not isinstance(data, list | tuple) or not data or not all(isinstance(one, Gaussian) for one in data):
        raise TypeError("data must be a Gaussian, a non-empty list of Gaussians, or Samples(features, targets).")
    dimensions = {one.dimension for one in data}
    if len(dimensions) > 1:
        raise ValueError(f"The classes of a mixture must have one dimension, but they have {sorted(dimensions)}.")
    return tuple(data)


def _clean_share(value: object) -> float:
    return real("clean_share", value, low=0, high=1)


def _budgets(value: ArrayLike | None, dimension: float) -> Array | None:
    """None where every column has the whole radius."""
    if value is None:
        return None
    budgets = vector("budgets", value, dimension)
    if budgets.min() < 0:
        raise ValueError(f"budgets[{budgets.argmin()}] is {budgets.min():g}, but a budget must be at least 0.")
    return None if np.all(budgets == 1) else budgets


def _start(value: ArrayLike | InfiniteRandom | None, dimension: float, classes: int) -> Start | None:
    if value is None or not classes or isinstance(value, InfiniteRandom):
        return _weights("start", value, dimension, InfiniteRandom)
    start = finite_array("start", value)
    shape = (dimension, classes)
    if start.shape == (1, classes, dimension):
        return start[0].T.copy()
    if start.shape not in (shape, shape[::-1]):
        raise ValueError(f"start needs a column for each class, shape {shape}, but its shape is {start.shape}.")
    if classes == dimension and not np.array_equal(start, start.T):
        raise ValueError(
            "start is square, so its classes could be its rows or its columns. Pass start[None] if they are its rows, "
            "as in the weights of a run, or start.T[None] if they are its columns, as in those of an optimum."
        )
    return start if start.shape == shape else start.T.copy()


def _start_intercept(value: ArrayLike, classes: int) -> float | Array:
    if not classes or np.ndim(value) == 0:
        return real("start_intercept", value)
    intercepts = finite_array("start_intercept", value, ndim=1)
    if intercepts.size != classes:
        raise ValueError(f"start_intercept has {intercepts.size} entries, but there are {classes} classes.")
    return intercepts


def _weights(
    name: str, value: ArrayLike | _Infinite | None, dimension: float, infinite_kind: type[_Infinite]
) -> Array | _Infinite | None:
    """A vector with an entry for each dimension, or at d = ∞ what stands for one."""
    if value is None:
        return None
    if dimension < math.inf:
        if isinstance(value, InfiniteTeacher | InfiniteRandom):
            raise ValueError(f"{name} has d = ∞, but the data has {dimension} dimensions.")
        return vector(name, value, dimension)
    if not isinstance(value, infinite_kind):
        maker = "power_law_teacher" if name == "teacher" else "random_vector"
        raise TypeError(f"At d = ∞, {name} must come from saddlecast.spectra.{maker}(math.inf, ...).")
    return value
