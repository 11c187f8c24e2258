"""AutoAttack (Croce and Hein, 2020) through the `pyautoattack` package, with no side effect on the caller."""

import importlib.util
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from saddlecast.torch._norms import NORMS
from saddlecast.torch._threat import ThreatModel

from .ascent import Attacker, margin_gradient

SUITES = {"apgd": ["apgd-ce", "apgd-t"], "autoattack": ["apgd-ce", "apgd-t", "fab-t", "square"]}


def require_autoattack(threat: ThreatModel) -> None:
    """Refuse now what would fail after the other attacks had run."""
    if importlib.util.find_spec("pyautoattack") is None:
        raise ValueError("The attacks 'apgd' and 'autoattack' need another package: pip install pyautoattack")
    if threat.bounds is None:
        raise ValueError("AutoAttack needs bounds. Give bounds=(low, high) that are wide enough not to matter.")
    if threat.scales is not None and not threat.scales.all():
        raise ValueError("AutoAttack cannot hold a feature fixed, as a radius of 0 asks. Use 'pgd' and 'targeted'.")


def autoattack(attacker: Attacker, images: Tensor, labels: Tensor, *, suite: str, seed: int) -> Tensor:
    """The images after the attacks of one of `SUITES`. Only Square runs on a model with no gradient."""
    classifier = attacker.classifier
    classes = classifier.gradient(images[:2], partial(margin_gradient, labels=labels[:2]))[0].shape[1]
    # The targeted DLR loss divides by a gap to the fourth logit, and the untargeted one to the third.
    replaced = {"apgd-t": {2: [], 3: ["apgd-dlr"]}.get(classes, ["apgd-t"]), "square": []}
    names = [each for name in SUITES[suite] for each in replaced.get(name, [name])]
    run, attacked = partial(_run, attacker, classes=classes, seed=seed), images.clone()
    with _without_side_effects(classifier.model):
        if classifier.has_gradient:
            attacked = run(images, labels, names, images.shape[1:] if images.ndim == 4 else (1, 1, images[0].numel()))
        if "square" in SUITES[suite] and (left := classifier.is_correct(attacked, labels)).any():
            attacked[left] = run(images[left], labels[left], ["square"], _square_canvas(images, attacker.threat))
    return attacked


def _run(
    attacker: Attacker, images: Tensor, labels: Tensor, names: list[str], canvas: Sequence[int], classes: int, seed: int
) -> Tensor:
    """Run attacks in AutoAttack's own coordinates: one radius, the range [0, 1], and the shape `canvas`."""
    from pyautoattack import AutoAttack

    classifier, threat = attacker
    (low, high), scales = threat.limits_for(images), threat.scales_for(images)
    span = float(torch.as_tensor((high - low) / scales).max())
    shape, size = images.shape[1:], images[0].numel()
    # Where on the canvas each value lies. The model never sees the rest of it.
    places = torch.arange(math.prod(canvas), device=images.device).view(*canvas)
    if len(shape) == 3 and all(side <= room for side, room in zip(shape, canvas, strict=True)):
        places = places[:, : shape[1], : shape[2]]
    places = places.flatten()[:size]

    def decoded(points: Tensor) -> Tensor:
        values = low + span * scales * points.flatten(1)[:, places].view(-1, *shape)
        # A pixel with less range than the widest can pass its bound. It keeps its gradient, so that it can return.
        return values.detach().clamp(low, high) + (values - values.detach())

    def logits(points: Tensor) -> Tensor:
        return classifier.forward(decoded(points)).float() if len(points) else points.new_zeros(0, classes)

    norm = NORMS[threat.norm].autoattack_name
    adversary = AutoAttack(
        logits, attacks=names, device=images.device, eps=threat.radius / span, norm=norm, seed=seed, version="custom"
    )
    adversary.apgd.n_restarts = 1  # As in its standard version.
    adversary.apgd_targeted.n_target_classes = adversary.fab.n_target_classes = min(9, classes - 1)
    points = images.new_zeros(len(images), math.prod(canvas), dtype=torch.float32)
    points[:, places] = ((images - low) / (span * scales)).flatten(1).float()
    attacked, _ = adversary.run_standard_evaluation(points.view(-1, *canvas), labels, batch_size=len(points))
    return decoded(attacked.detach()).to(images.dtype)


def _square_canvas(images: Tensor, threat: ThreatModel) -> tuple[int, int, int]:
    """The image's own shape if Square takes it, and otherwise a slightly larger one that it does take.

    Under ℓ2 it starts from tiles of a fifth of the height, and fails if the last tile of a row or column sticks out.
    """
    channels, height, width = images.shape[1:] if images.ndim == 4 else (1, 1, images[0].numel())
    if NORMS[threat.norm].per_pixel:
        return channels, height, width
    if height < 5:
        side = 5 * math.ceil(math.sqrt(height * width) / 5)
        return channels, side, side
    tile, margin = height // 5, height % 5 // 2
    if all(margin <= side % tile for side in (height, width)):
        return channels, height, width
    tile = math.ceil(height / 5)
    return channels, 5 * tile, tile * math.ceil(width / tile)


@contextmanager
def _without_side_effects(model: nn.Module) -> Iterator[None]:
    """AutoAttack seeds every device's generator, removes a debugger's trace function, and calls `backward`."""
    with ExitStack() as restore:
        restore.callback(sys.settrace, sys.gettrace())
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        for backend in (torch.cuda, torch.mps, torch.xpu):
            for device in range(backend.device_count()):
                restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        for parameter in model.parameters():
            restore.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        yield
