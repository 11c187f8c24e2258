"""The threat model: from an image x, an attack may reach any x′ with ‖(x′ − x)/ε‖ ≤ 1 and low ≤ x′ ≤ high.

Each of ε, low and high is a number, or an array whose axes are the first axes of one image. So a vector has an entry
for each channel of an image, or for each feature of a row. Where ε is 0, the attack changes nothing.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from saddlecast._core.checks import Array, choice, finite_array, real

from ._norms import NORMS

Radius = ArrayLike
Bounds = tuple[ArrayLike, ArrayLike] | None


@dataclass(frozen=True, eq=False)
class ThreatModel:
    """ε, the name of the norm, and (low, high). Without bounds, pixels may take any value.

    An array given for `radius` is split into its largest entry, which `radius` then holds, and `scales`, the array
    over that entry. Step sizes and ramps can therefore treat every radius as one number.
    """

    radius: Any
    norm: str
    bounds: Any
    scales: Array | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        radii = _numbers("radius", self.radius)
        real("radius", radii.min(), low=0)
        object.__setattr__(self, "radius", float(radii.max()))
        if radii.ndim and self.radius:
            object.__setattr__(self, "scales", radii / self.radius)
        choice("norm", self.norm, NORMS)
        if self.bounds is None:
            return
        if not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2:
            raise TypeError(f"bounds must be a pair (low, high) or None, not {self.bounds!r}.")
        low, high = (_numbers("Each of bounds", side) for side in self.bounds)
        if low.ndim and high.ndim and low.shape != high.shape:
            raise ValueError(f"The two bounds must have one shape, not {low.shape} and {high.shape}.")
        if (low > high).any() or (low == high).all():
            raise ValueError(f"bounds must be (low, high) with low below high, not {self.bounds!r}.")
        object.__setattr__(self, "bounds", (plain(low), plain(high)))
        least, most = self.limits
        if NORMS[self.norm].per_pixel and self.radius > most - least:
            raise ValueError(
                f"radius {self.radius:g} is more than the whole range [{least:g}, {most:g}] of a pixel. "
                f"For {self.radius:g} grey levels out of 255, write {self.radius * (most - least) / 255:.4g}."
            )

    @property
    def radii(self) -> Radius:
        """ε in plain numbers: one, or nested tuples."""
        return self.radius if self.scales is None else plain(self.radius * self.scales)

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest value of any pixel."""
        if self.bounds is None:
            return -math.inf, math.inf
        return float(np.min(self.bounds[0])), float(np.max(self.bounds[1]))

    def widened(self, factor: float) -> "ThreatModel":
        """The threat at a multiple of its radius, as far as the range of a pixel allows."""
        low, high = self.limits
        most = high - low if NORMS[self.norm].per_pixel else math.inf
        return replace(self, radius=min(factor * self.radius, most))

    def limits_for(self, images: Tensor) -> tuple[Any, Any]:
        """The lowest and highest value of each pixel: two numbers, or two tensors that broadcast against `images`."""
        if self.bounds is None:
            return self.limits
        if all(isinstance(side, float) for side in self.bounds):
            return self.bounds
        return _aligned("bounds", self.bounds[0], images), _aligned("bounds", self.bounds[1], images)

    def scales_for(self, images: Tensor) -> float | Tensor:
        """Each pixel's share of `radius`: 1, or a tensor that broadcasts against `images`."""
        return 1.0 if self.scales is None else _aligned("radius", self.scales, images)

    def checked(self, images: Tensor) -> Tensor:
        """The images in float32 or better, with rounding errors at the bounds removed and larger excesses refused."""
        if not images.is_floating_point():
            advice = "Divide 8-bit pixels by 255." if images.dtype == torch.uint8 else "Convert them with float()."
            raise TypeError(f"images must be floating point, not {images.dtype}. {advice}")
        rounding = max(1e-5, torch.finfo(images.dtype).eps)
        images = images.detach().to(torch.promote_types(images.dtype, torch.float32))
        if not math.isfinite(sum(map(float, images.aminmax()))):
            raise ValueError("images hold NaN or infinity; every pixel must be finite.")
        self.scales_for(images)
        low, high = self.limits_for(images)
        least, most = images.amin(0, keepdim=True), images.amax(0, keepdim=True)
        excess = torch.maximum(low - least, most - high)
        if (excess > rounding * (high - low)).any():
            raise ValueError(self._outside(least, most, excess))
        return images.clamp(low, high) if (excess > 0).any() else images

    def sample(self, images: Tensor, generator: torch.Generator | None) -> Tensor:
        """A random feasible point for each image."""
        offsets = NORMS[self.norm].sample(images, self.radius, generator).mul_(self.scales_for(images))
        return offsets.add_(images).clamp_(*self.limits_for(images))

    def step(self, images: Tensor, points: Tensor, gradient: Tensor, size: float) -> Tensor:
        """A steepest ascent step of this length from `points`, brought back into the feasible set of `images`."""
        norm = NORMS[self.norm]
        limits = self.limits_for(images)
        if self.scales is None:
            moved = points.add(norm.direction(gradient, points, limits), alpha=size).clamp_(*limits)
            return norm.project(moved, images, self.radius).clamp_(*limits)
        # In the coordinates (x′ − x)/scales, the set is an ordinary ball.
        scales = _aligned("radius", self.scales, images)
        moved = points.add(scales * norm.direction(scales * gradient, points, limits), alpha=size).clamp_(*limits)
        offsets = torch.where(scales > 0, (moved - images) / scales, 0)
        return (images + scales * norm.project(offsets, images.new_zeros(()), self.radius)).clamp_(*limits)

    def _outside(self, least: Tensor, most: Tensor, excess: Tensor) -> str:
        """Say which values are out of bounds, with the advice that fits them."""
        low, high = self.limits_for(least)
        if isinstance(low, Tensor):
            place = tuple(map(int, torch.unravel_index(excess.argmax(), excess.shape)))
            first, last, low, high = (float(each.expand_as(excess)[place]) for each in (least, most, low, high))
            return f"Input {list(place[1:])} ranges from {first:.4g} to {last:.4g}, outside bounds [{low:g}, {high:g}]."
        first, last = float(least.min()), float(most.max())
        if least.ndim < 4:
            advice = "For rows of a table, pass their range as bounds=(low, high), or bounds=None for no limit."
            advice += " Divide 8-bit pixels by 255." if first >= 0 and 10 * high < last <= 255 else ""
        elif first >= 0 and 10 * high < last <= 255:
            advice = "Divide 8-bit pixels by 255."
        else:
            advice = (
                "If they were normalised, pass the raw images and start the model with saddlecast.torch.Normalize. "
                "Otherwise scale them, or in Python give their range as bounds."
            )
        return f"images range from {first:.4g} to {last:.4g}, outside [{low:g}, {high:g}]. {advice}"


def plain(values: Array) -> Any:
    """A number, or nested tuples of numbers, which can be compared and stored."""
    return tuple(map(plain, values)) if values.ndim else float(values)


def radius_text(radius: Radius) -> str:
    """A radius for a sentence, in grey levels where that is exact and shorter."""
    radii = np.asarray(radius, dtype=float)
    if radii.ndim:
        return f"{radius_text(radii.min())} to {radius_text(radii.max())}"
    decimal = f"{radii:g}"
    levels = round(255 * radii.item())
    return f"{levels}/255" if math.isclose(255 * radii, levels) and len(decimal) > 6 else decimal


def _numbers(name: str, value: ArrayLike) -> Array:
    value = value.tolist() if isinstance(value, Tensor) else value
    return finite_array(name, value) if np.ndim(value) else np.array(real(name, value))


def _aligned(name: str, values: ArrayLike, images: Tensor) -> Tensor:
    """The values as a tensor whose axes line up with the first axes of one image."""
    tensor = torch.as_tensor(values, dtype=images.dtype, device=images.device)
    shape = images.shape[1:]
    if tensor.ndim > len(shape) or any(own not in (1, side) for own, side in zip(tensor.shape, shape, strict=False)):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, which does not fit inputs of shape {tuple(shape)}. Give one "
            f"number, {shape[0]} for the first axis, or an array of the inputs' shape in which any axis may be 1."
        )
    return tensor.reshape(*tensor.shape, *[1] * (len(shape) - tensor.ndim))
