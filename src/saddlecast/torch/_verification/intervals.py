"""Interval bounds for training (Gowal and others, 2018): differentiable, and with no allowance for rounding."""

import math

import torch
from torch import Tensor, nn

from saddlecast.torch._attacks.ascent import Attacker, CleanBatch
from saddlecast.torch._model import Classifier
from saddlecast.torch._norms import NORMS
from saddlecast.torch._outputs import two_logits
from saddlecast.torch._threat import ThreatModel
from saddlecast.torch._wrappers import layers_of, unwrapped

from .bounds.regions import hull_of
from .graph.affine import Linear
from .graph.operation import UnsupportedOperationError
from .recording import model_dtype, record

_FOLDED_ENTRIES = 2**23  # How many differences of weights to hold at once.


def require_box(threat: ThreatModel) -> None:
    """Refuse a norm whose balls are not boxes."""
    if not NORMS[threat.norm].per_pixel:
        raise UnsupportedOperationError(f"Interval bounds are for norm='linf', not {threat.norm!r}.")


def interval_margins(
    classifier: Classifier, model: nn.Module, images: Tensor, labels: Tensor, threat: ThreatModel
) -> Tensor:
    """Lower bounds on z[label] − z[j] over each image's ball, of shape (images, classes), with 0 in the label's place.

    Where a linear layer gives the logits, the bound is (w[label] − w[j])·c − |w[label] − w[j]|·r + b[label] − b[j],
    which is exact for that layer, and tighter than the difference of two intervals.
    """
    if any(isinstance(layer, nn.DataParallel) for layer in layers_of(model)):
        model = unwrapped(model)  # Its copies to other devices cannot be recorded, so one device does the work.
    with torch.enable_grad():
        graph = record(classifier, model, images, for_proof=False).graph
    images = images.to(model_dtype(model, images))
    if images.ndim == 4 and images.is_cpu:
        images = torch.empty_like(images, memory_format=torch.channels_last).copy_(images)
    with torch.autocast(images.device.type, enabled=False):
        ranges = graph.intervals(hull_of(threat, images))
        centre, radius = ranges[-1].centre.flatten(1), ranges[-1].radius.flatten(1)
        own = labels.to(centre.device)[:, None]
        last = graph.nodes[graph.output].operation if graph.nodes else None
        if graph.sizes[-1] == 1:
            centre = two_logits(centre)
        elif isinstance(last, Linear) and len(last.weight) == graph.sizes[-1]:
            radius = _folded_radius(last.weight, ranges[graph.features].radius.flatten(1), own)
        else:
            radius = radius.gather(1, own) + radius
        return (centre.gather(1, own) - centre - radius).scatter(1, own, 0.0)


@torch.no_grad()
def least_margins(attacker: Attacker, batch: CleanBatch) -> Tensor:
    """Each image's least margin by intervals. This is a score to choose weights by, and no proof."""
    classifier, threat = attacker
    margins = interval_margins(classifier, unwrapped(classifier.model), batch.images, batch.labels, threat)
    return margins.scatter(1, batch.labels[:, None], math.inf).amin(1)


def _folded_radius(weight: Tensor, radius: Tensor, own: Tensor) -> Tensor:
    """|w[label] − w[j]|·r."""
    size = max(1, _FOLDED_ENTRIES // weight.numel())
    parts = zip(own.split(size), radius.split(size), strict=True)
    return torch.cat([((weight[labels] - weight).abs() @ part[:, :, None])[:, :, 0] for labels, part in parts])
