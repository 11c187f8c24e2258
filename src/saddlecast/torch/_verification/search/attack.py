"""An attack on a query over boxes, through its graph."""

import math

import torch
from torch import Tensor

from saddlecast.torch._verification.bounds.query import Query

_ENTRIES = 2**22  # Of all values, over the points that are tried at once.
_MOST_SAMPLES = 8192
_MOST_STARTS = 128
_STEPS = 40


def attack(query: Query, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The least margin that is found for a query of one row, and its input.

    Random points come first, with many on the box's faces and edges. The best of them then descend.
    """
    hull = query.region.hull
    samples = min(_MOST_SAMPLES, max(8, _ENTRIES // sum(query.graph.sizes)))
    places = 3 * torch.rand(samples, hull.lower.shape[1], generator=generator, dtype=torch.float64) - 1.5
    points = hull.centre + places.clamp(-1, 1) * hull.radius
    margins = query.margins_at(query.graph(points)[None])[0].nan_to_num(math.inf)
    best = margins.topk(min(_MOST_STARTS, max(4, samples // 16)), largest=False).indices
    return descend(query, points[best], first_step=0.3)


def descend(query: Query, points: Tensor, *, first_step: float) -> tuple[Tensor, Tensor]:
    """Projected descent on the margin by the gradient's signs. Steps are shares of the box's radius, and shrink."""
    hull = query.region.hull
    least, best = points.new_tensor(math.inf), points[0]
    for step in range(_STEPS):
        with torch.enable_grad():
            points = points.detach().requires_grad_()
            margins = query.margins_at(query.graph(points)[None])[0]
            (gradient,) = torch.autograd.grad(margins.sum(), points)
        points = points.detach()
        margin, place = margins.detach().nan_to_num(math.inf).min(0)
        if margin < least:
            least, best = margin, points[place]
        points = (points - first_step * 0.85**step * hull.radius * gradient.sign()).clamp(hull.lower, hull.upper)
    return least, best
