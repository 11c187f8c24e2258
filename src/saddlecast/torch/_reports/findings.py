"""From a trained network and its test images to the findings that its report shows."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from saddlecast._core.outcome import warn
from saddlecast.torch._attacks.accuracy import Evaluation
from saddlecast.torch._attacks.diagnostics import MASKING
from saddlecast.torch._attacks.evaluation import evaluate
from saddlecast.torch._data.image_folder import ImageFolder
from saddlecast.torch._data.samples import Data, is_pair
from saddlecast.torch._norms import NORMS
from saddlecast.torch._threat import Bounds, Radius, ThreatModel, radius_text
from saddlecast.torch._verification.certificate import Certificate
from saddlecast.torch._verification.certification import certify

_TIGHT_BRACKET = 0.02  # Heuristic: about the sampling error of 1,000 images.


class Bracket(NamedTuple):
    """At one radius, the true robust accuracy lies between what is proved and what the attacks leave."""

    attacked: Evaluation
    proved: Certificate | None

    @property
    def is_tight(self) -> bool:
        """Whether the proof leaves too little room for any stronger attack to matter."""
        return bool(self.proved and self.attacked.robust_accuracy - self.proved.certified_accuracy <= _TIGHT_BRACKET)


class Findings(NamedTuple):
    """Every attack at one radius, FGSM and PGD over several, and proofs at each if the model can be bounded."""

    main: Bracket
    by_radius: list[Bracket]
    threat: ThreatModel
    why_unproved: str | None
    is_ordered: bool
    """Whether every pass met the images in one order, so that their proofs and attacks can be matched."""
    warnings: list[str]
    masking: list[str]
    """Those of the attacks' warnings that are of masked gradients. They are moot if the main bracket is tight."""


def examine(
    model: nn.Module,
    data: Data,
    *,
    radius: Radius,
    norm: str,
    bounds: Bounds = (0, 1),
    radii: Sequence[Radius] | None = None,
    **options: Any,
) -> Findings:
    """Run every attack and proof that the report shows. `options` are those of `evaluate`."""
    if isinstance(data, Iterator):
        raise TypeError("data is read several times, so it cannot be an iterator.")
    threat = ThreatModel(radius, norm, bounds)
    table = [ThreatModel(other, norm, bounds) for other in (_multiples(threat) if radii is None else radii)]
    others = {other.radius: other for other in table if not math.isclose(other.radius, threat.radius)}.values()
    shared = {name: options[name] for name in ("batch_size", "progress") if name in options}
    refusal = None

    def bracket(at: ThreatModel, **changes: Any) -> Bracket:
        nonlocal refusal
        attacked = evaluate(model, data, radius=at.radii, norm=norm, bounds=bounds, **options | changes)
        try:
            proved = None if refusal else certify(model, data, radius=at.radii, norm=norm, bounds=bounds, **shared)
        except (ValueError, TypeError, RuntimeError, AssertionError) as error:  # The attacks' figures still stand.
            proved, refusal = None, str(error).partition("\n")[0] or repr(error)
        return Bracket(attacked, proved)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", MASKING)
        main = bracket(threat)
        rows = [main, *(bracket(other, attacks=("fgsm", "pgd")) for other in others)]
    masking = list(dict.fromkeys(text for row in rows for text in row.attacked.warnings if re.match(MASKING, text)))
    is_ordered = is_pair(data) or isinstance(data, ImageFolder)
    contradictions = [text for row in rows for text in _contradiction(row, is_ordered)]
    for text in contradictions if main.is_tight else masking + contradictions:
        warn(text)
    rows.sort(key=lambda row: np.max(row.attacked.radius))
    return Findings(main, rows, threat, refusal, is_ordered, contradictions, masking)


def _multiples(threat: ThreatModel) -> list[Any]:
    """Radii from 0 to twice the threat's, as far as they make sense within its bounds."""
    low, high = threat.limits
    most = high - low if NORMS[threat.norm].per_pixel else math.inf
    shares = [share for share in (0, 0.5, 1, 1.5, 2) if share * threat.radius <= most]
    return [np.multiply(share, threat.radii) for share in shares]


def _contradiction(row: Bracket, is_ordered: bool) -> list[str]:
    """A sentence if an image that is proved robust was broken, which no deterministic model allows."""
    if row.proved is None:
        return []
    proved, robust = row.proved.certified, row.attacked.robust
    if (proved & ~robust).any() if is_ordered else proved.sum() > robust.sum():
        cause = "The model or the data change between passes, so trust neither figure."
        return [f"At radius {radius_text(row.attacked.radius)}, an attack broke a proof. {cause}"]
    return []
