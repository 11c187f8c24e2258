"""The norms of `saddlecast._norms`, on batches of tensors. A new one is a subclass of `TensorNorm`, in `NORMS`."""

from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor

Limits = tuple[float, float] | tuple[Tensor, Tensor]
"""The lowest and highest value of each pixel: two numbers, or two tensors that broadcast against the images."""


class TensorNorm(ABC):
    """What projected gradient ascent needs of a norm. Each method acts on each image of a batch."""

    autoattack_name: str
    per_pixel: bool  # Whether the radius bounds each pixel by itself, so that none above a pixel's range makes sense.

    @abstractmethod
    def sample(self, like: Tensor, radius: float, generator: Generator | None) -> Tensor:
        """A random perturbation e with ‖e‖ ≤ radius."""

    @abstractmethod
    def direction(self, gradient: Tensor, points: Tensor, limits: Limits) -> Tensor:
        """The direction of steepest ascent at `points`: the argmax of ⟨gradient, e⟩ over ‖e‖ ≤ 1."""

    @abstractmethod
    def project(self, points: Tensor, centres: Tensor, radius: float) -> Tensor:
        """The Euclidean projection onto the balls about `centres`. It may overwrite `points`."""


class _TensorLinf(TensorNorm):
    autoattack_name = "Linf"
    per_pixel = True

    def sample(self, like: Tensor, radius: float, generator: Generator | None) -> Tensor:
        return torch.empty_like(like).uniform_(-radius, radius, generator=generator)

    def direction(self, gradient: Tensor, points: Tensor, limits: Limits) -> Tensor:
        return gradient.sign()

    def project(self, points: Tensor, centres: Tensor, radius: float) -> Tensor:
        return points.clamp_(centres - radius, centres + radius)


class _TensorL2(TensorNorm):
    autoattack_name = "L2"
    per_pixel = False

    def sample(self, like: Tensor, radius: float, generator: Generator | None) -> Tensor:
        direction = _normalised(torch.empty_like(like).normal_(generator=generator))
        return torch.empty_like(_lengths(direction)).uniform_(0, radius, generator=generator) * direction

    def direction(self, gradient: Tensor, points: Tensor, limits: Limits) -> Tensor:
        # A pixel at an active bound would waste its share of the step.
        return _normalised(gradient.masked_fill(torch.where(gradient < 0, points <= limits[0], points >= limits[1]), 0))

    def project(self, points: Tensor, centres: Tensor, radius: float) -> Tensor:
        offsets = points.sub_(centres)
        return offsets.mul_((radius / _lengths(offsets)).nan_to_num_(0).clamp_(max=1)).add_(centres)


NORMS: dict[str, TensorNorm] = {"linf": _TensorLinf(), "l2": _TensorL2()}


def _normalised(rows: Tensor) -> Tensor:
    """Each row scaled to length 1, without underflow. Zero stays zero."""
    tiny = torch.finfo(rows.dtype).tiny
    scaled = rows / rows.abs().amax(tuple(range(1, rows.ndim)), keepdim=True).clamp_(min=tiny)
    return scaled.div_(_lengths(scaled).clamp_(min=tiny))


def _lengths(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=tuple(range(1, rows.ndim)), keepdim=True)
