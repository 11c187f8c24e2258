"""Signs that a model defeats the attacks without being robust (Athalye, Carlini and Wagner, 2018)."""

from functools import partial

import torch
from torch import Tensor

from saddlecast.torch._attacks import ascend, margin_weights
from saddlecast.torch._threat import Threat
from saddlecast.torch._victim import Victim, is_correct

_MEND = "robust_accuracy is probably too high. Try attacks=['autoattack'], which includes one that needs no gradient."


def probe(victim: Victim, threat: Threat, images: Tensor, labels: Tensor, logits: Tensor) -> None:
    """Test a batch for random answers, zero gradients, and an attack that fails even with no limit."""
    if not torch.allclose(victim.logits(images), logits, rtol=1e-3, atol=1e-4):
        victim.doubt(
            "The model gives different answers for the same images, even in evaluation mode. Random gradients "
            "mislead these attacks, so robust_accuracy cannot be trusted. Average the model over its noise."
        )
    right = is_correct(logits, labels)
    images, labels = images[right][:32], labels[right][:32]
    if len(labels) < 4:
        return
    slope = victim.gradient(images, partial(margin_weights, labels=labels))[1]
    if (flat := int((slope.flatten(1) == 0).all(1).sum())) > len(labels) / 4:
        victim.doubt(f"The gradient is masked: it is zero or NaN for {flat} of {len(labels)} images, so {_MEND}")
    elif threat.bounds is not None:
        anything = Threat(threat.bounds[1] - threat.bounds[0], "linf", threat.bounds)
        attacked = ascend(victim, anything, images, labels, [anything.radius / 8] * 24, stop_when_fooled=True)
        if (left := int(is_correct(victim.logits(attacked), labels).sum())) > len(labels) / 4:
            victim.doubt(
                f"The gradient may be masked: {left} of {len(labels)} images withstood an attack that could change "
                f"them at will, so {_MEND}"
            )


def withstands_noise(
    victim: Victim, threat: Threat, images: Tensor, labels: Tensor, generator: torch.Generator | None
) -> Tensor:
    """Which images keep their class at eight random points on the edge of the ball."""
    region, standing = threat.around(images), torch.ones_like(labels, dtype=torch.bool)
    for _ in range(8):
        direction = torch.empty_like(images).normal_(generator=generator)
        standing &= is_correct(victim.logits(region.moved(images, direction, threat.radius)), labels)
    return standing


def compare(victim: Victim, standing: dict[str, Tensor]) -> None:
    """Warn where a weak attack broke more than a few images that the iterative ones could not."""
    strong = [flags for name, flags in standing.items() if name not in ("clean", "fgsm", "noise")]
    if not strong:
        return
    held = torch.stack(strong).all(0)
    for name, words in (("fgsm", "a single step"), ("noise", "random noise")):
        if name in standing and (broken := int((held & ~standing[name]).sum())) > max(2, 0.02 * len(held)):
            victim.doubt(
                f"The gradient may be masked: {words} broke {broken} images that the iterative attacks could not, "
                f"so {_MEND}"
            )
