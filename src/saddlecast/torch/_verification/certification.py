"""Proofs of robustness by interval bounds."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from saddlecast._core.checks import Array, count
from saddlecast._core.progress import progress_bar
from saddlecast.torch._attacks.ascent import Attacker, CleanBatch, attacking
from saddlecast.torch._data.samples import Data, in_batches
from saddlecast.torch._model import is_correct
from saddlecast.torch._threat import Bounds, Radius, ThreatModel, radius_text
from saddlecast.torch._wrappers import fixed_batch_size, unwrapped

from .interval import UnsupportedOperationError
from .propagation import bound_logits, margin_bounds, require_box

ROUNDING_NOTE = (
    "Even at radius 0 the bounds fail on most images, since each layer amplifies the allowance for the model's own "
    "rounding. That is far smaller for model.double(), but interval bounds prove little of a network that was not "
    "trained on them."
)
_PROBED_IMAGES = 8  # Heuristic: enough to tell whether the bounds fail at radius 0.


@dataclass(frozen=True, repr=False, eq=False)
class Certificate:
    """What interval bounds prove. An image that is not certified may still be robust.

    Attributes:
        radius: ε.
        norm: Its norm, which is `"linf"`.
        margins: For each image, a lower bound over its whole ball on the true class's logit minus the largest other.
        clean_accuracy: The accuracy with no attack.
        limited_by_rounding: Whether the allowance for rounding alone defeats most proofs, as in a deep network.
    """

    radius: Radius
    norm: str
    margins: Array
    clean_accuracy: float
    limited_by_rounding: bool

    @property
    def certified(self) -> NDArray[np.bool_]:
        """For each image, whether every point of its ball is proved to get its label."""
        return self.margins > 0

    @property
    def certified_accuracy(self) -> float:
        """The share of images certified: a lower bound on the accuracy under any attack."""
        return float(self.certified.mean())

    @property
    def message(self) -> str:
        """The result in a sentence."""
        return (
            f"On {len(self.margins):,} images: {self.clean_accuracy:.1%} clean, and {self.certified_accuracy:.1%} "
            f"proved robust at {self.norm} radius {radius_text(self.radius)}."
        ) + f" {ROUNDING_NOTE}" * self.limited_by_rounding

    def __repr__(self) -> str:
        return f"<Certificate: {self.message}>"


def certify(
    model: nn.Module,
    data: Data,
    *,
    radius: Radius,
    norm: str = "linf",
    bounds: Bounds = (0, 1),
    batch_size: int = 128,
    progress: bool = True,
) -> Certificate:
    """Prove, image by image, that no attack within the radius can change the model's answer.

    Intervals pass through the model's own `forward`: W·c + b ± |W|·r for an affine layer, and [f(l), f(u)] for an
    increasing one. They are computed in float64, and widened by the most that the model's own rounding can add. They
    are tight only for a network that was trained on them, as with `Recipe(method="ibp")`.

    The arguments are those of `evaluate`. `norm` must be `"linf"`.

    Raises:
        ValueError: If the model uses an operation that cannot be bounded. The message names it.

    Examples:
        >>> images, labels = torch.tensor([[0.9, 0.2], [0.6, 0.5]]), torch.tensor([0, 0])
        >>> certify(nn.Identity(), (images, labels), radius=0.2).certified
        array([ True, False])
    """
    threat = ThreatModel(radius, norm, bounds)
    require_box(threat)
    margins, correct = [], []
    with attacking(model, threat) as attacker, progress_bar(None, "Proving", unit="image", show=progress) as bar:
        for images, labels in in_batches(data, count("batch_size", batch_size)):
            for batch in attacker.batches(images, labels, batch_size):
                margins.append(least_margins(attacker, batch).cpu())
                if len(margins) == 1:
                    _require_repeatable(attacker, batch)
                    limited = not (margins[0] > 0).any() and _fails_at_radius_zero(attacker, batch)
                correct.append(is_correct(batch[2], batch[1]).cpu())
                bar.update(len(batch[1]))
    least = torch.cat(margins).numpy()
    accuracy = torch.cat(correct).double().mean().item()
    return Certificate(threat.radii, threat.norm, least, accuracy, limited and bool((least > 0).mean() < accuracy / 2))


def _fails_at_radius_zero(attacker: Attacker, batch: CleanBatch) -> bool:
    """Whether the model's own answers for most of a few images go unproved with no attack at all."""
    images, _, logits = (part[:_PROBED_IMAGES] for part in batch)
    unattacked = attacker._replace(threat=ThreatModel(0, attacker.threat.norm, attacker.threat.bounds))
    best = logits.topk(2).values
    unproved = least_margins(unattacked, (images, logits.argmax(1), logits)).cpu() <= 0
    return bool((unproved & (best[:, 0] > best[:, 1]).cpu()).double().mean() > 0.5)


def _require_repeatable(attacker: Attacker, batch: CleanBatch) -> None:
    """Refuse a model whose bounds would hold for only one draw of its noise, or only in this batch."""
    images, _, logits = batch
    tolerance = 1e-2 * float(logits[0].max() - logits[0].min()) + 1e-5  # Heuristic, and above TF32's rounding.
    if not torch.allclose(attacker.classifier.logits(images[:1]), logits[:1], rtol=1e-2, atol=tolerance):
        raise UnsupportedOperationError(
            "The model's answer for an image is random, or depends on the rest of its batch, so nothing can be proved."
        )


@torch.no_grad()
def least_margins(attacker: Attacker, batch: CleanBatch) -> Tensor:
    """Each image's proved margin, which is −∞ where the bounds overflow."""
    (classifier, threat), (images, labels, logits) = attacker, batch
    model, parts = unwrapped(classifier.model), []
    size = fixed_batch_size(model) or max(2, len(labels))  # As in `Classifier.forward`.
    for start in range(0, len(labels), size):
        rows = torch.arange(start, start + size, device=labels.device) % len(labels)
        margins = margin_bounds(bound_logits(classifier, model, images[rows], threat, sound=True), labels[rows])
        parts.append(margins.scatter(1, labels[rows, None].to(margins.device), math.inf).amin(1))
    least = torch.cat(parts)[: len(labels)].nan_to_num(-math.inf, neginf=-math.inf)
    # Code that inspects its input's type can take another path for a real image than it did for the interval.
    return least.where(is_correct(logits, labels).to(least.device), least.clamp(max=0))
