"""FGSM, PGD and the attack towards each wrong class."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from saddlecast._core.checks import count
from saddlecast.torch._threat import Bounds, Radius, ThreatModel

from .ascent import attacking, step_sizes, top_wrong_classes


class TargetedImages(NamedTuple):
    """What `attack_each_class` returns."""

    images: Tensor
    """Shape (images, targets, …)."""
    classes: Tensor
    """The class that each was pushed towards, likeliest first. Shape (images, targets)."""


def fgsm(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    radius: Radius,
    norm: str,
    bounds: Bounds = (0, 1),
    batch_size: int = 128,
) -> Tensor:
    """One step of length `radius` up the cross-entropy (Goodfellow, Shlens and Szegedy, 2015).

    The arguments are those of `pgd`.
    """
    threat = ThreatModel(radius, norm, bounds)
    with attacking(model, threat) as attacker:
        parts = [attacker.ascend(x, y, [threat.radius]) for x, y, _ in attacker.batches(images, labels, batch_size)]
        return _like(torch.cat(parts), images)


def pgd(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    radius: Radius,
    norm: str,
    bounds: Bounds = (0, 1),
    steps: int = 40,
    step_size: float | None = None,
    restarts: int = 1,
    seed: int | None = None,
    batch_size: int = 128,
) -> Tensor:
    """Projected ascent on the cross-entropy from a random start (Madry and others, 2018).

    An image is left alone once it is misclassified, so one that is wrong already comes back unchanged.

    Args:
        model: Gives logits. It is attacked in evaluation mode, on its own device and in its own precision.
        images: Shape (images, …), within `bounds`.
        labels: The true classes, from 0.
        radius: ε, the furthest that an image may move. An array gives one for each channel, feature or pixel: its axes
            are the first axes of an image, and the attack keeps ‖(x′ − x)/ε‖ ≤ 1.
        norm: `"linf"` or `"l2"`.
        bounds: The range of a pixel, or `None` for no limit. Either end may be such an array too.
        steps: The gradients taken from each start.
        step_size: A constant step, for the pixels of the largest radius. By default the steps start long and shrink to
            nothing, which is stronger.
        restarts: The number of starts.
        seed: By default, starts come from PyTorch's global generator.
        batch_size: How many images pass through the model at once.

    Returns:
        The attacked images, with the shape, type and device of `images`.
    """
    threat = ThreatModel(radius, norm, bounds)
    sizes = step_sizes(threat, steps, step_size)
    count("restarts", restarts)
    with attacking(model, threat) as attacker:
        generator, batches = attacker.generator(seed, images), attacker.batches(images, labels, batch_size)
        parts = [attacker.with_restarts(batch, sizes, [None] * restarts, generator) for batch in batches]
        return _like(torch.cat(parts), images)


def attack_each_class(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    radius: Radius,
    norm: str,
    bounds: Bounds = (0, 1),
    targets: int | None = None,
    steps: int = 40,
    step_size: float | None = None,
    random_start: bool = True,
    seed: int | None = None,
    batch_size: int = 128,
) -> TargetedImages:
    """For each wrong class j, projected ascent on logit j minus the true class's logit (Nouiehed and others, 2019).

    `targets` keeps to that many of the likeliest wrong classes. Zhang, Xiao, Sun and Luo (2020) use `steps=40,
    step_size=0.01, random_start=False`. The other arguments are those of `pgd`.
    """
    threat = ThreatModel(radius, norm, bounds)
    sizes = step_sizes(threat, steps, step_size)
    with attacking(model, threat) as attacker:
        parts, target_classes = [], []
        attack = partial(attacker.ascend, random_start=random_start, generator=attacker.generator(seed, images))
        for x, y, logits in attacker.batches(images, labels, batch_size):
            target_classes.append(top_wrong_classes(logits, y, targets))
            parts.append(torch.stack([attack(x, y, sizes, target) for target in target_classes[-1].T], dim=1))
        return TargetedImages(_like(torch.cat(parts), images[:, None]), torch.cat(target_classes).to(images.device))


def _like(attacked: Tensor, images: Tensor) -> Tensor:
    """The attacked images on the device and in the type of the originals, rounded so as to stay in the ball."""
    attacked, images = attacked.to(images.device), images.detach()
    if attacked.dtype == images.dtype:
        return attacked
    rounded = attacked.to(images.dtype)
    overshot = (rounded.float() - images).abs() > (attacked - images).abs()
    return torch.where(overshot, rounded.nextafter(images), rounded)
