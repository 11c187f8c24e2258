"""Signs of gradient masking (Athalye, Carlini and Wagner, 2018), and of a model at chance level.

The sample sizes and thresholds are heuristic.
"""

from functools import partial

import torch
from torch import Generator, Tensor

from saddlecast.torch._model import Classifier, is_correct
from saddlecast.torch._threat import ThreatModel

from .ascent import Attacker, margin_gradient

MASKING = "The gradient (is|may be) masked"
"""A pattern for the start of each warning of gradient masking."""
_HINT = (
    "robust_accuracy is probably too high. Unless it ran, try attacks=['autoattack'] (for a command, "
    "--autoattack full), which includes an attack that needs no gradient."
)


def check_gradients(attacker: Attacker, images: Tensor, labels: Tensor, logits: Tensor) -> None:
    """Test a batch for random or batch-dependent outputs, zero gradients, and the failure of an unbounded attack."""
    classifier, threat = attacker
    rounding = 0.05 * float(logits.nan_to_num(0, 0, 0).abs().max())  # Half precision may round other batches otherwise.
    if not torch.allclose(classifier.logits(images), logits, rtol=1e-3, atol=1e-4):
        classifier.warn_once(
            "The model gives different answers for the same images, even in evaluation mode. Random gradients "
            "mislead these attacks, so robust_accuracy cannot be trusted. Average the model over its noise."
        )
    elif len(images) >= 4 and not torch.allclose(classifier.logits(images[::2]), logits[::2], rtol=0, atol=rounding):
        classifier.warn_once(
            "The model's answer for an image depends on the rest of its batch, so robust_accuracy cannot be trusted. "
            "Look for batch norm with no running statistics, or a model exported or traced in training mode."
        )
    correct = is_correct(logits, labels)
    images, labels = images[correct][:32], labels[correct][:32]
    if len(labels) < 4:
        return
    gradient = classifier.gradient(images, partial(margin_gradient, labels=labels))[1]
    if (zeros := int((gradient.flatten(1) == 0).all(1).sum())) > len(labels) / 4:
        classifier.warn_once(
            f"The gradient is masked: it is zero or NaN for {zeros} of {len(labels)} images, so {_HINT}"
        )
    elif threat.bounds is not None:
        low, high = threat.limits_for(images)
        unbounded = ThreatModel(high - low, "linf", threat.bounds)
        attacked = Attacker(classifier, unbounded).ascend(images, labels, [unbounded.radius / 8] * 24, stop_early=True)
        if (unbroken := int(classifier.is_correct(attacked, labels).sum())) > len(labels) / 4:
            classifier.warn_once(
                f"The gradient may be masked: {unbroken} of {len(labels)} images withstood an attack that could change "
                f"them at will, so {_HINT}"
            )


def noise_attack(attacker: Attacker, images: Tensor, labels: Tensor, generator: Generator | None) -> Tensor:
    """For each image, one that is misclassified of eight random points on the boundary of the ball, or else itself."""
    classifier, threat = attacker
    result = images.clone()
    for _ in range(8):
        noisy = threat.step(images, images, torch.empty_like(images).normal_(generator=generator), threat.radius)
        wrong = ~classifier.is_correct(noisy, labels)
        result[wrong] = noisy[wrong]
    return result


def compare_attacks(classifier: Classifier, correct: dict[str, Tensor]) -> None:
    """Warn where a weak attack broke more than a few images that the iterative ones could not."""
    iterative = [flags for name, flags in correct.items() if name not in ("clean", "fgsm", "noise")]
    if not iterative:
        return
    robust = torch.stack(iterative).all(0)
    for name, words in (("fgsm", "a single step"), ("noise", "random noise")):
        if name in correct and (broken := int((robust & ~correct[name]).sum())) > max(2, 0.02 * len(robust)):
            classifier.warn_once(
                f"The gradient may be masked: {words} broke {broken} images that the iterative attacks could not, "
                f"so {_HINT}"
            )


def check_above_chance(classifier: Classifier, predictions: Tensor, labels: Tensor) -> None:
    """Warn of a model that does little better than predictions that are independent of the labels."""
    classes = int(max(predictions.max(), labels.max())) + 1
    chance = float(predictions.bincount(minlength=classes).double() @ labels.bincount(minlength=classes).double())
    chance /= len(labels) ** 2
    accuracy = float((predictions == labels).double().mean())
    if len(labels) >= 20 and chance < 1 and accuracy - chance < 0.1 * (1 - chance):
        classifier.warn_once(
            f"Clean accuracy is {accuracy:.1%}, where blind guessing would reach {chance:.1%}. The model may be "
            "untrained, may have collapsed under too large a radius, or may expect images scaled another way: "
            "normalise them once, inside the model."
        )
