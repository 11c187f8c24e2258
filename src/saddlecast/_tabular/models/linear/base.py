"""What the regressor and the classifier share: checking their input, choosing a solver, and keeping the fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_X_y, validate_data

from saddlecast._core.checks import Array, choice, count, positive, real
from saddlecast._core.estimators import ConvergenceWarning, LinearEstimator
from saddlecast._core.outcome import Status, warn
from saddlecast._norms import as_norm
from saddlecast._solvers.design.matrix import Matrix
from saddlecast._solvers.exact.problem import StoppingRule
from saddlecast._solvers.smooth_losses import SmoothLoss
from saddlecast._tabular.models.training_record import TrainingRecord
from saddlecast._tabular.threats import EncodedThreat, Threat, attacking_rows, refuse_norm

from . import evaluation as _evaluation
from .automatic import needs_ridge, standardised, with_ridge
from .categories import CategoryEncoder
from .fitters import ExactFitter
from .inputs import Columns, TableLike, attacked_columns, on_features, refuse_by_column, row_weights
from .training import LinearFit, SGDSettings, TrainingSet
from .units import refuse_scaled_columns

if TYPE_CHECKING:
    from .sgd.fitting import SGDFitter

Number = TypeVar("Number", int, float)

_LARGEST = 1e100  # The solver squares the cells, and multiplies the squares by large weights.
_FIXED_IN_A_RUN = ("radius", "norm", "fit_intercept", "exempt", "epochs", "stream_rows", "learning_rate")


@dataclass(frozen=True)
class Targets:
    """The target vectors, the class that each one marks if any, and the rows' final weights."""

    vectors: Sequence[Array]
    labels: Sequence[object] | None
    weights: Array


class ChunkContext(NamedTuple):
    """What `partial_fit` knows about its rows, beyond the rows themselves."""

    first: bool
    classes: ArrayLike | None


@dataclass(eq=False, repr=False)
class AdversarialModel(LinearEstimator, ABC):
    """A linear model trained against the strongest attack of a given radius."""

    radius: float | str = "auto"
    _: KW_ONLY
    norm: str | None = None
    fit_intercept: bool = True
    solver: str = "exact"
    tol: float = 1e-6
    exempt: Columns | None = None
    max_iter: int = 200
    epochs: int | str = "auto"
    stream_rows: int | None = None
    learning_rate: float | str | Callable[[float], float] = "auto"
    random_state: int | np.random.RandomState | None = None
    threat: Threat | EncodedThreat | None = None
    ridge: float | str = "auto"

    _loss: ClassVar[SmoothLoss]
    _categories = None  # A CategoryEncoder, once fitted to a DataFrame's categories under a threat.

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: The rows: an array, a DataFrame or a sparse matrix. A given radius is in the units of its columns.
            y: One target or label a row.
            sample_weight: A weight for each row. A weight of 2 acts as two copies of the row.
        """
        training = self._training_set(X, y, sample_weight)
        if self.solver == "sgd":
            stream = self._new_stream()
            return self._finish(stream.fit(training), training, stream)
        fit = self._fit_exactly(self._prepared(training))
        if fit.status in (Status.UNBOUNDED, Status.STALLED) and self._may_add_ridge and not fit.training.ridge:
            fit = self._fit_exactly(with_ridge(training))
        return self._finish(fit, training, None)

    def _supports_partial_fit(self) -> bool:
        if self.solver != "sgd":
            raise AttributeError(f"partial_fit needs solver='sgd', not {self.solver!r}.")
        return True

    @available_if(_supports_partial_fit)
    def partial_fit(
        self, X: TableLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take one step of SGD for each of these rows, in random order. It needs `solver="sgd"`.

        Each chunk should be a random sample of the stream. The first 1,000 rows, or the first chunk if that is longer,
        set the default radius and the schedule. Afterwards `objective_` is that of the chunk, and `duality_gap_` is
        NaN, since a certificate needs all of the rows.

        Args:
            X: The next rows.
            y: One target or label a row.
            classes: Every label in the stream. A classifier needs it in the first call, unless `y` holds them all.
            sample_weight: A weight for each row.
        """
        stream = getattr(self, "_stream", None)
        if stream is None and self.__sklearn_is_fitted__():
            raise ValueError("partial_fit can only continue a run of SGD. To start one, use sklearn.base.clone(model).")
        for name in _FIXED_IN_A_RUN if stream else ():
            if not np.array_equal(getattr(self, name), self._started_with[name]):
                raise ValueError(f"{name} cannot change during a run of SGD. Call fit, or start afresh with a clone.")
        training = self._training_set(X, y, sample_weight, ChunkContext(first=stream is None, classes=classes))
        stream = stream or self._new_stream()
        return self._finish(stream.add(training), training, stream)

    def robust_score(
        self, X: TableLike, y: ArrayLike, *, radius: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Any:
        """`score` under the strongest attack of this radius, by default `radius_`. An array of radii gives an array."""
        return _evaluation.robust_score(self, X, y, radius=radius, sample_weight=sample_weight)

    def attack(self, X: TableLike, y: ArrayLike, *, radius: float | None = None) -> TableLike:
        """The worst inputs within this radius of each row, by default `radius_`."""
        return _evaluation.attack(self, X, y, radius=radius)

    @abstractmethod
    def _encode(self, y: np.ndarray, weights: Array, chunk: ChunkContext | None) -> Targets:
        """Check `y`, and put it in the form that the loss takes."""

    @property
    def _may_add_ridge(self) -> bool:
        """With numeric columns and a given radius, the objective is exactly the one that was asked for."""
        return self.ridge == "auto" and (self.radius == "auto" or self._categories is not None)

    def _prepared(self, training: TrainingSet) -> TrainingSet:
        """In the units and with the ridge that the automatic settings call for."""
        if self._may_add_ridge and needs_ridge(training):
            return with_ridge(training)
        return standardised(training) if self.radius == "auto" and training.threat is None else training

    def _fit_exactly(self, training: TrainingSet) -> LinearFit:
        radius = training.default_radius(len(training.weights)) if isinstance(self.radius, str) else float(self.radius)
        return self._fitter(training).fit(radius)

    def _fitter(self, training: TrainingSet) -> ExactFitter:
        return ExactFitter(training, self._stopping_rule())

    def _training_set(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None, chunk: ChunkContext | None = None
    ) -> TrainingSet:
        refuse_by_column("radius", self.radius, X)
        self._check_parameters()
        table, y = self._table(X, y, reset=not chunk or chunk.first)
        if chunk is None:
            self.training_record_ = TrainingRecord.of(X)
        rows, width = table.shape
        threat = self._encoded_threat(X, table)
        if threat is None:
            attacked = attacked_columns(self.exempt, width, getattr(self, "feature_names_in_", None))
        else:
            attacked = threat.attacked
        targets = self._encode(y, row_weights(sample_weight, rows), chunk)
        attacking = attacking_rows(threat.attackers if threat else None, y, getattr(self, "classes_", None))
        kept = targets.weights > 0
        return TrainingSet(
            table=table if kept.all() else table[kept],
            targets=[vector[kept] for vector in targets.vectors],
            labels=targets.labels,
            weights=targets.weights[kept],
            attacked=attacked,
            intercept=self._fits_intercept(),
            loss=self._loss,
            norm=as_norm("linf" if threat else self.norm or "l2"),
            ridge=0.0 if isinstance(self.ridge, str) else float(self.ridge),
            threat=threat,
            attacking=attacking[kept],
        )

    def _check_parameters(self) -> None:
        """Bad parameters are refused before any work, whichever solver they are for."""
        self._settings()
        self._stopping_rule()
        if self.norm is not None:
            as_norm(self.norm)
        ridge = _unless_auto(partial(real, low=0), "ridge", self.ridge)
        if self.threat is not None:
            refuse_norm(self.norm, self.exempt)
        if choice("solver", self.solver, ("exact", "sgd")) == "sgd" and (ridge or self.threat is not None):
            raise ValueError(f"A {'ridge' if ridge else 'threat'} needs solver='exact', not 'sgd'.")

    def _encoded_threat(self, X: TableLike, table: Matrix) -> EncodedThreat | None:
        if self.threat is None:
            return None
        encoded = on_features(self.threat, X, table.shape[1], self._categories.columns if self._categories else None)
        if isinstance(self.threat, Threat):
            refuse_scaled_columns(table, encoded)
        return encoded

    def _features(self, X: TableLike) -> Matrix:
        if self._categories is None:
            return super()._features(X)
        return self._categories.transform(validate_data(self, X, skip_check_array=True, reset=False))

    def _table(self, X: TableLike, y: ArrayLike, *, reset: bool) -> tuple[Matrix, np.ndarray]:
        self._categories = CategoryEncoder.fit(X, self.threat)
        if self._categories is None:
            table, labels = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, reset=reset)
        else:
            table, labels = check_X_y(self._categories.transform(validate_data(self, X, skip_check_array=True)), y)
        if sparse.issparse(table):
            table = sparse.csr_array(table, copy=not table.has_canonical_format)
            table.sum_duplicates()
        elif not table.flags.forc:  # BLAS cannot read a strided view.
            table = np.ascontiguousarray(table)
        cells = table.data if sparse.issparse(table) else table
        if (largest := max(cells.max(initial=0), -cells.min(initial=0))) > _LARGEST:
            raise ValueError(
                f"X holds a value of size {largest:.3g}, and the limit is {_LARGEST:g}. Rescale its column."
            )
        return table, np.asarray(labels)

    def _settings(self) -> SGDSettings:
        rate = self.learning_rate
        return SGDSettings(
            radius=_unless_auto(partial(real, low=0), "radius", self.radius),
            learning_rate=rate if callable(rate) else _unless_auto(positive, "learning_rate", rate),
            epochs=_unless_auto(count, "epochs", self.epochs),
            stream_rows=None if self.stream_rows is None else count("stream_rows", self.stream_rows),
        )

    def _new_stream(self) -> "SGDFitter":
        from .sgd.fitting import SGDFitter  # The exact solver does without Numba, which is slow to import.

        return SGDFitter(self._settings(), int(check_random_state(self.random_state).randint(2**31 - 1)))

    def _stopping_rule(self) -> StoppingRule:
        return StoppingRule(positive("tol", self.tol), count("max_iter", self.max_iter))

    def _finish(self, fit: LinearFit, training: TrainingSet, stream: "SGDFitter | None") -> Self:
        self._store(fit, training)
        self._stream = stream
        self._started_with = self.get_params(deep=False)
        self.learning_rate_ = stream and stream.run and stream.run.schedule
        if not fit.status.success:
            warn(fit.message, ConvergenceWarning)
        return self

    def _store(self, fit: LinearFit, given: TrainingSet) -> None:
        """Keep the fit, in the units of the columns as they were given."""
        scales = fit.training.scales * np.ones(len(given.attacked))
        self._set_coefficients(fit.coefficients / scales, fit.intercepts)
        self.norm_ = given.norm.name
        self.threat_ = given.threat
        self.attacked_ = given.attacked
        self.radius_ = fit.radius
        if given.threat is None and given.attacked.any():  # The largest ball inside the attack on the scaled columns.
            self.radius_ *= float(scales[given.attacked].min())
        self.scales_ = scales
        self.ridge_ = fit.training.ridge
        self.objective_ = fit.objective
        self.duality_gap_ = fit.gap
        self.n_iter_ = fit.iterations
        self.status_ = fit.status
        self.message_ = fit.message


def _unless_auto(check: Callable[[str, object], Number], name: str, value: object) -> Number | None:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be a number or 'auto', not {value!r}.")
    return None if isinstance(value, str) else check(name, value)
