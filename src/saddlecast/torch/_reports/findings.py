"""From a trained network and its test images to the findings that its report shows."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from saddlecast._core.checks import positive
from saddlecast._core.outcome import warn
from saddlecast.torch._attacks.accuracy import Evaluation
from saddlecast.torch._attacks.diagnostics import MASKING
from saddlecast.torch._attacks.evaluation import evaluate
from saddlecast.torch._data.image_folder import ImageFolder
from saddlecast.torch._data.samples import Data, in_batches, is_pair
from saddlecast.torch._threat import Bounds, Radius, ThreatModel, radius_text
from saddlecast.torch._verification.certificate import ROUNDING_NOTE, Certificate
from saddlecast.torch._verification.certification import certify
from saddlecast.torch._wrappers import cpu_copy

_TIGHT_BRACKET = 0.02  # Heuristic: about the sampling error of 1,000 images.
_TRIAL_IMAGES = 32  # Derived: if a tenth of the images can be proved, a trial misses them all 3% of the time.


@dataclass(frozen=True)
class Proofs:
    """For each image, whether it was proved robust, and whether the search for a proof broke it."""

    certified: NDArray[np.bool_]
    broken: NDArray[np.bool_]
    note: str = ""


@dataclass(frozen=True)
class Bracket:
    """At one radius, the true robust accuracy lies between what is proved and what the attacks leave.

    `is_ordered` says whether every pass met the images in one order, so that proofs and attacks can be matched.
    """

    attacked: Evaluation
    proofs: Proofs | None = None
    is_ordered: bool = False

    @property
    def proved(self) -> float | None:
        return None if self.proofs is None else float(self.proofs.certified.mean())

    @property
    def unbroken(self) -> float:
        """The share of images that neither an attack nor the search for a proof broke."""
        if self.proofs is None:
            return self.attacked.robust_accuracy
        if self.is_ordered:
            return float((self.attacked.robust & ~self.proofs.broken).mean())
        return min(self.attacked.robust_accuracy, float((~self.proofs.broken).mean()))

    @property
    def unknown(self) -> float:
        return max(0.0, self.unbroken - (self.proved or 0))

    @property
    def is_tight(self) -> bool:
        """Whether the proof leaves too little room for any stronger attack to matter."""
        return self.proved is not None and self.attacked.robust_accuracy - self.proved <= _TIGHT_BRACKET

    @property
    def is_contradictory(self) -> bool:
        """Whether an attack broke an image that is proved robust, which no deterministic model allows."""
        if self.proofs is None:
            return False
        if self.is_ordered:
            return bool((self.proofs.certified & ~self.attacked.robust).any())
        return bool(self.proofs.certified.sum() > self.attacked.robust.sum())


@dataclass(frozen=True)
class NetworkFindings:
    """Every attack at one radius, FGSM and PGD over several, and proofs at each if the model can be bounded."""

    main: Bracket
    by_radius: list[Bracket]
    why_unproved: str | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of_attacks(cls, evaluation: Evaluation) -> "NetworkFindings":
        """The findings of one evaluation, with no proofs."""
        return cls(Bracket(evaluation), [Bracket(evaluation)])

    @property
    def masking(self) -> list[str]:
        """Those of the attacks' warnings that are of masked gradients. They are moot if the main bracket is tight."""
        texts = (text for row in self.by_radius for text in row.attacked.warnings)
        return list(dict.fromkeys(text for text in texts if re.match(MASKING, text)))


def examine(
    model: nn.Module,
    data: Data,
    *,
    radius: Radius,
    norm: str,
    bounds: Bounds = (0, 1),
    radii: Sequence[Radius] | None = None,
    time_limit: float | None = None,
    **options: Any,
) -> NetworkFindings:
    """Run every attack and proof that the report shows. `options` are those of `evaluate`."""
    if isinstance(data, Iterator):
        raise TypeError("data is read several times, so it cannot be an iterator.")
    if time_limit is not None:
        positive("time_limit", time_limit)
    threat = ThreatModel(radius, norm, bounds)
    other_threats = _other_threats(threat, radii)
    is_ordered = is_pair(data) or isinstance(data, ImageFolder)
    prover = _Prover(model, data, {name: options[name] for name in ("batch_size", "progress") if name in options})

    def attack(at: ThreatModel, **changes: Any) -> Evaluation:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", MASKING)
            return evaluate(model, data, radius=at.radii, norm=norm, bounds=bounds, **options | changes)

    attacked = attack(threat)
    main = Bracket(attacked, prover.prove(threat, attacked, time_limit), is_ordered)
    rows = [main]
    for other in other_threats:
        attacked = attack(other, attacks=("fgsm", "pgd"))
        rows.append(Bracket(attacked, prover.prove_in_table(other, attacked), is_ordered))
    rows.sort(key=lambda row: np.max(row.attacked.radius))

    contradictions = [_contradiction(row) for row in rows if row.is_contradictory]
    findings = NetworkFindings(main, rows, prover.refusal, contradictions)
    for text in contradictions if main.is_tight else findings.masking + contradictions:
        warn(text)
    return findings


class _Prover:
    """Certifies a model at several radii, sparing the work that would prove nothing: it can take hours."""

    def __init__(self, model: nn.Module, data: Data, options: dict[str, Any]) -> None:
        self.refusal: str | None = None
        self._model = model
        self._data = data
        self._options = options
        self._fruitless_radius = math.inf

    def prove(self, threat: ThreatModel, attacked: Evaluation, time_limit: float | None = None) -> Proofs | None:
        """The proofs at one radius, or `None` if the model cannot be bounded. The attacks' figures still stand."""
        if self.refusal:
            return None
        try:
            proofs = self._prove(threat, attacked, time_limit)
        except (ValueError, TypeError, RuntimeError, AssertionError) as error:
            self.refusal = str(error).partition("\n")[0] or repr(error)
            return None
        if not proofs.certified.any():
            self._fruitless_radius = min(self._fruitless_radius, threat.radius)
        return proofs

    def prove_in_table(self, threat: ThreatModel, attacked: Evaluation) -> Proofs | None:
        """The same for a row of the table. Radius 0 needs no bounds, and a radius that is too large gets none."""
        if self.refusal is None and threat.radius == 0:
            return Proofs(attacked.correct, ~attacked.correct)
        if self.refusal is None and threat.radius > self._fruitless_radius:
            return _no_proofs(attacked)
        return self.prove(threat, attacked)

    def _prove(self, threat: ThreatModel, attacked: Evaluation, time_limit: float | None) -> Proofs:
        if time_limit is None and attacked.robust.sum() > 2 * _TRIAL_IMAGES:
            trial = self._certify(_spread_sample(self._data, attacked.robust), threat, None)
            if not trial.certified.any():
                note = f"The bounds proved none of {_TRIAL_IMAGES} images that the attacks left, and tried no others."
                return _no_proofs(attacked, f"{note} {_advice(trial)}")
        certificate = self._certify(self._data, threat, time_limit)
        is_loose = certificate.certified_accuracy < attacked.robust_accuracy / 2
        return Proofs(certificate.certified, certificate.broken, _advice(certificate) if is_loose else "")

    def _certify(self, data: Data, threat: ThreatModel, time_limit: float | None) -> Certificate:
        if not all(weight.is_cpu for weight in self._model.parameters()):
            self._model = cpu_copy(self._model)
        ball = {"radius": threat.radii, "norm": threat.norm, "bounds": threat.bounds}
        with torch.backends.nnpack.flags(enabled=False):  # Without oneDNN, PyTorch would pick it for large batches.
            return certify(self._model, data, time_limit=time_limit, **ball | self._options)


def _no_proofs(attacked: Evaluation, note: str = "") -> Proofs:
    return Proofs(np.zeros_like(attacked.robust), np.zeros_like(attacked.robust), note)


def _advice(certificate: Certificate) -> str:
    if certificate.limited_by_rounding:
        return ROUNDING_NOTE
    return "A smaller radius, more time for branching (--time-limit), or training on bounds ('ibp') would prove more."


def _spread_sample(data: Data, eligible: NDArray[np.bool_]) -> tuple[Tensor, Tensor]:
    """A few of the eligible images, evenly spaced, since the data may be sorted by class."""
    rows = np.flatnonzero(eligible)
    is_chosen = torch.zeros(len(eligible), dtype=torch.bool)
    is_chosen[rows[np.linspace(0, len(rows) - 1, _TRIAL_IMAGES).astype(int)]] = True
    chosen_images, chosen_labels = [], []
    for images, labels in in_batches(data, 128):
        in_batch, is_chosen = is_chosen[: len(labels)], is_chosen[len(labels) :]
        chosen_images.append(images[in_batch])
        chosen_labels.append(labels[in_batch])
    return torch.cat(chosen_images), torch.cat(chosen_labels)


def _other_threats(threat: ThreatModel, radii: Sequence[Radius] | None) -> list[ThreatModel]:
    """The table's other rows, in rising order. By default from 0 to twice the radius, as far as the bounds allow."""
    if radii is None:
        shares = [share for share in (0, 0.5, 1.5, 2) if threat.widened(share).radius == share * threat.radius]
        radii = [np.multiply(share, threat.radii) for share in shares]
    table = [ThreatModel(radius, threat.norm, threat.bounds) for radius in radii]
    by_radius = {other.radius: other for other in table if not math.isclose(other.radius, threat.radius)}
    return [by_radius[radius] for radius in sorted(by_radius)]


def _contradiction(row: Bracket) -> str:
    cause = "The model or the data change between passes, so trust neither figure."
    return f"At radius {radius_text(row.attacked.radius)}, an attack broke a proof. {cause}"
