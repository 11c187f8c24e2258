"""Attacks a model's raw inputs by the strongest method that applies to it."""

import math
import time
import warnings
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from saddlecast._core.checks import positive, real
from saddlecast._core.phrases import listing
from saddlecast._norms import as_norm
from saddlecast._tabular.models.encoder import TableEncoder
from saddlecast._tabular.threats import EncodedThreat, ResolvedThreat, Threat, attacking_rows, refuse_norm
from saddlecast._tabular.threats.region import Mask, Region

from .case import Case, Method, Outcome, UnprovedError
from .foreign import Inputs, Model, library_of
from .forms import as_table
from .inputs import ball_region, resolve_threat, threat_region, unknown_labels
from .linear import LINEAR
from .readers.xgboost import XGBoostReader
from .search import SEARCH
from .subject import Subject
from .wrappers import split

DEFAULT_TIME_LIMIT = 600.0


def _attack_trees(case: Case) -> Outcome:
    from .trees.attack import attack_trees  # Other methods do without its kernels.

    return attack_trees(case)


TREES = Method(
    "trees",
    lambda subject: subject.structure.reader is not None,
    _attack_trees,
    "every row's worst combination of leaves was found and proved",
)
METHODS = (LINEAR, TREES, SEARCH)
"""In the order in which they are tried."""


@dataclass(frozen=True, kw_only=True)
class Attacker:
    """What the attacker may do: a threat, whose amounts `radius` scales, or a ball."""

    threat: ResolvedThreat | None
    radius: float
    norm: str | None


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """An attack on every row of a table, and how it went."""

    subject: Subject
    region: Region
    is_polars: bool
    attacker: Attacker
    outcome: Outcome
    timed_out: bool
    method: str
    reason: str
    """Why the outcome is exact or, if it has no bounds, why not, as a clause."""


def attack_model(
    model: Model,
    X: Inputs,
    y: ArrayLike,
    *,
    threat: Threat | None,
    radius: float | None,
    norm: str | None = None,
    attacked: Mask | None = None,
    task: str | None = None,
    threshold: float | None = None,
    pos_label: object = None,
    time_limit: float | None = None,
    effort: float = 1.0,
    seed: int | None = 0,
    progress: bool = False,
) -> Campaign:
    """The arguments are those of `audit`, except that `attacked` marks the columns that a radius may move."""
    seconds = DEFAULT_TIME_LIMIT if time_limit is None else time_limit
    deadline = time.monotonic() + (seconds if seconds == math.inf else positive("time_limit", seconds))
    effort = positive("effort", effort)
    table, form = as_table(X)
    if threat is None and norm is None and attacked is None:
        threat = _own_threat(model)
        if threat is not None and radius is None:
            radius = getattr(split(model).final, "radius_", None)
    attackers = threat.attackers if isinstance(threat, Threat) else None
    subject = Subject(model, table, form, y, task=task, threshold=threshold, pos_label=pos_label, attackers=attackers)
    if sparse.issparse(X) and np.any(X.data == 0) and isinstance(subject.structure.reader, XGBoostReader):
        raise ValueError("The sparse X stores some zeros, which this model tells from absent ones. Audit dense rows.")
    if threat is None:
        attacker, region = _ball(subject, radius, norm, attacked)
    else:
        refuse_norm(norm, attacked)
        attacker, region = _threat(subject, threat, radius)

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The clean rows gave each one already.
        region = replace(region, width=subject.width, needs_index=subject.needs_index())
        rng = np.random.default_rng(seed)
        case = Case(subject=subject, region=region, deadline=deadline, effort=effort, rng=rng, progress=progress)
        method, outcome, reason = _strongest(case)
    names = unknown_labels(attacker.threat, table, subject.structure) if attacker.threat else []
    if names and outcome.bounds is not None:
        outcome = replace(outcome, bounds=None)
        reason = (
            f"the model does not say which labels it knows for {listing(names)}, so 'any' may have missed some; "
            "list the labels in the threat to make the audit exact"
        )
    return Campaign(
        subject=subject,
        region=region,
        is_polars=library_of(X) == "polars",
        attacker=attacker,
        outcome=outcome,
        timed_out=case.seconds_left <= 0,
        method=method.name,
        reason=reason,
    )


def _own_threat(model: Model) -> Threat | None:
    """The threat that the model was trained against, if it is stated in the raw columns' units."""
    steps, final, _ = split(model)
    own = getattr(final, "threat", None)
    if isinstance(own, EncodedThreat):
        return own.raw.threat
    is_raw = not steps or (len(steps) == 1 and isinstance(steps[0], TableEncoder))
    return own if isinstance(own, Threat) and is_raw else None


def _threat(subject: Subject, threat: Threat, radius: float | None) -> tuple[Attacker, Region]:
    radius = real("radius", 1.0 if radius is None else radius, low=0)
    resolved = resolve_threat(threat, subject)
    attacking = attacking_rows(threat.attackers, subject.true, subject.classes)
    region = threat_region(subject.table, resolved, radius, attacking, subject.structure)
    return Attacker(threat=resolved, radius=radius, norm=None), region


def _ball(subject: Subject, radius: float | None, norm: str | None, attacked: Mask | None) -> tuple[Attacker, Region]:
    """One of our models that was trained against a ball lends it whatever is not given."""
    structure, own = subject.structure, subject.structure.final
    if hasattr(own, "attacked_") and own.threat is None and (structure.roles or not structure.steps):
        radius = own.radius_ if radius is None else radius
        norm = norm or getattr(own, "norm_", "linf")  # Trees know only boxes.
        attacked = own.attacked_ if attacked is None and not structure.steps else attacked
    if radius is None:
        raise ValueError("Give a threat, or a radius in the columns' own units.")
    radius = real("radius", radius, low=0)
    measure = as_norm(norm or "l2")
    attacked = np.ones(subject.table.shape[1], dtype=bool) if attacked is None else attacked
    region = ball_region(subject.table, measure, radius, attacked, structure)
    return Attacker(threat=None, radius=radius, norm=measure.name), region


def _strongest(case: Case) -> tuple[Method, Outcome, str]:
    """The first method that succeeds, its outcome, and why that is exact or is not."""
    reason = f"{case.subject.structure.name} is not known to be linear or a sum of trees"
    for method in (method for method in METHODS if method.suits(case.subject)):
        try:
            return method, method.attack(case), method.proof or reason
        except UnprovedError as error:
            reason = str(error)
        except ValueError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(
                f"The model failed on a row that the attack allows: {cause}. "
                "Keep the attack to valid rows, with a threat's 'min', 'max' and lists of labels."
            ) from error
    raise AssertionError("The search suits every model.")
