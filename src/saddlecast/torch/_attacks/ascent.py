"""Projected gradient ascent on a margin of the logits, which every attack here is made of."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from saddlecast._core.checks import count, positive
from saddlecast._core.outcome import warn
from saddlecast.torch._data.samples import check_labels, checked_pair
from saddlecast.torch._model import Classifier, is_correct
from saddlecast.torch._threat import ThreatModel


class CleanBatch(NamedTuple):
    """Images before any attack, with their labels and logits, on the model's device."""

    images: Tensor
    labels: Tensor
    logits: Tensor


class Attacker(NamedTuple):
    """A classifier under a threat model. `attacking` makes one."""

    classifier: Classifier
    threat: ThreatModel

    def prepare(self, images: Tensor, labels: Tensor, rows: int | None = None) -> CleanBatch:
        """Check a batch, and add the logits of all the images or of the first few rows."""
        images = self.classifier.placed(self.threat.checked(images))
        labels = labels.to(images.device, copy=True)  # The copy frees labels that were made in inference mode.
        logits = self.classifier.logits(images[:rows])
        check_labels(labels, logits.shape[1])
        return CleanBatch(images, labels, logits)

    def batches(self, images: Tensor, labels: Tensor, batch_size: int) -> Iterator[CleanBatch]:
        """Prepare each batch in turn, refusing a model whose logits for a clean image are not finite."""
        if not isinstance(images, Tensor):
            raise TypeError(f"images must be a tensor, not {type(images).__name__}. Convert them with torch.as_tensor.")
        images, labels = checked_pair(images, labels)
        size = count("batch_size", batch_size)
        for batch in map(self.prepare, self.threat.checked(images).split(size), labels.split(size)):
            if not batch.logits.amax(1).isfinite().all():
                raise ValueError("The model returns NaN or infinity for clean images. Its training may have diverged.")
            yield batch

    def generator(self, seed: int | None, images: Tensor) -> Generator | None:
        """A generator of its own for a seed, and otherwise `None`, which stands for the global one."""
        device = self.classifier.device or images.device
        return None if seed is None else Generator(device).manual_seed(count("seed", seed, low=0))

    def ascend(
        self,
        images: Tensor,
        labels: Tensor,
        sizes: Sequence[float],
        target: Tensor | None = None,
        *,
        random_start: bool = False,
        generator: Generator | None = None,
        stop_early: bool = False,
    ) -> Tensor:
        """x ← P(x + size·d) for each size, where d is the steepest direction for the margin of `margin_gradient`."""
        points = self.threat.sample(images, generator) if random_start else images
        result = torch.empty_like(images)
        rows = torch.arange(len(images), device=images.device)
        for size in sizes:
            logits, gradient = self.classifier.gradient(points, partial(margin_gradient, labels=labels, target=target))
            if stop_early and not (correct := is_correct(logits, labels)).all():
                result[rows] = points
                if not correct.any():
                    return result
                rows = rows[correct]
                images, labels = images[correct], labels[correct]
                points, gradient = points[correct], gradient[correct]
                if target is not None:
                    target = target[correct]
            points = self.threat.step(images, points, gradient, size)
        result[rows] = points
        return result

    def with_restarts(
        self, batch: CleanBatch, sizes: Sequence[float], targets: Sequence[Tensor | None], generator: Generator | None
    ) -> Tensor:
        """For each target in turn, attack from a random start the images that are still classified correctly."""
        images, labels, logits = batch
        result = images.clone()
        rows = is_correct(logits, labels).nonzero()[:, 0]
        attack = partial(self.ascend, random_start=True, generator=generator, stop_early=True)
        for restart, target in enumerate(targets):
            if restart:
                rows = rows[self.classifier.is_correct(result[rows], labels[rows])]
            if not len(rows):
                break
            result[rows] = attack(images[rows], labels[rows], sizes, None if target is None else target[rows])
        return result


@contextmanager
def attacking(model: nn.Module, threat: ThreatModel) -> Iterator[Attacker]:
    """An attacker of this model, which stays in evaluation mode for the block."""
    classifier = Classifier(model, threat)
    with classifier.evaluating():
        yield Attacker(classifier, threat)


def margin_gradient(logits: Tensor, labels: Tensor, target: Tensor | None = None) -> Tensor:
    """The gradient in the logits z of z[target] − z[label], or with no target of logsumexp(z[wrong]) − z[label].

    The latter is parallel to the cross-entropy's gradient, but does not underflow when the model is confident.
    """
    if target is None:
        weights = logits.scatter(1, labels[:, None], -math.inf).softmax(1)
    else:
        weights = torch.zeros_like(logits).scatter_(1, target[:, None], 1.0)
    return weights.scatter_(1, labels[:, None], -1.0)


def top_wrong_classes(logits: Tensor, labels: Tensor, targets: int | None) -> Tensor:
    """For each row, that many wrong classes in falling order of their logits."""
    wrong = logits.shape[1] - 1
    scores = logits.nan_to_num().scatter(1, labels[:, None], -math.inf)
    return scores.topk(wrong if targets is None else min(count("targets", targets), wrong)).indices


def step_sizes(threat: ThreatModel, steps: int, step_size: float | None) -> list[float]:
    """Constant steps if a size is given, and otherwise cosine annealing from the radius: ε·(1 + cos(πk/K))/2."""
    count("steps", steps)
    if step_size is None:
        first = threat.radius * min(2, max(1, 4 / steps))  # Derived: the steps must sum to the diameter, 2ε.
        return [first * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]
    if steps * positive("step_size", step_size) < threat.radius * (1 - 1e-9):
        warn(
            f"{steps} steps of {step_size:g} cannot reach the edge of a ball of radius {threat.radius:g}, so the "
            "model will look more robust than it is. Take more or longer steps."
        )
    return [step_size] * steps
