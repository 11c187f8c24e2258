"""Linear functions of a node's entries, which bounds carry backwards through a graph."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

Sides = tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """How a convolution or a pool slides over a feature map of this shape, (channels, height, width)."""

    shape: Sides
    size: Sides
    stride: Sides
    padding: Sides
    dilation: Sides

    def reach(self, axis: int, outputs: int) -> int:
        """How many inputs along an axis lie under that many neighbouring outputs."""
        return (outputs - 1) * self.stride[axis] + (self.size[axis] - 1) * self.dilation[axis] + 1

    def under(self, axis: int, place: int, outputs: int) -> slice:
        """The inputs along an axis that one place of the kernel meets for that many neighbouring outputs."""
        start = place * self.dilation[axis]
        return slice(start, start + (outputs - 1) * self.stride[axis] + 1, self.stride[axis])


@dataclass(frozen=True, eq=False)
class Window:
    """For each form, a rectangle of a feature map, through all channels. It may overhang the map's edges.

    A unit of a convolutional layer depends on one such rectangle of each earlier layer. Its bound then costs the same
    whatever the size of the image.

    Attributes:
        shape: The map's channels, height and width.
        top: The rectangle's first line, of shape (rows, forms).
        left: Its first column.
        height: The same for all forms.
        width: Likewise.
    """

    shape: Sides
    top: Tensor
    left: Tensor
    height: int
    width: int

    @property
    def inside(self) -> Tensor:
        """Which places lie on the map, of shape (height, width, rows × forms)."""
        _, height, width = self.shape
        lines = self.top.flatten() + torch.arange(self.height, device=self.top.device)[:, None, None]
        columns = self.left.flatten() + torch.arange(self.width, device=self.top.device)[:, None]
        return ((lines >= 0) & (lines < height)) & ((columns >= 0) & (columns < width))

    @cached_property
    def entries(self) -> Tensor:
        """Where each coefficient lies in the flattened map. One off the map, which is 0, gets some place on it."""
        channels, height, width = self.shape
        planes, lines, columns = (torch.arange(n, device=self.top.device) for n in (channels, self.height, self.width))
        offsets = (planes[:, None, None] * height + lines[:, None]) * width + columns
        corners = self.top * width + self.left
        return (corners[..., None] + offsets.flatten()).clamp_(0, channels * height * width - 1)

    def before(self, kernel: Kernel) -> "Window":
        """The rectangle of a layer's input that this rectangle of its output depends on."""
        top = self.top * kernel.stride[0] - kernel.padding[0]
        left = self.left * kernel.stride[1] - kernel.padding[1]
        return Window(kernel.shape, top, left, kernel.reach(0, self.height), kernel.reach(1, self.width))


@dataclass(frozen=True, eq=False)
class Forms:
    """Several linear functions a·h of one node's entries h, for each row of a batch.

    Attributes:
        coefficients: Of shape (rows, forms, entries). With a window, these are the window's entries alone.
        window: Outside it, every coefficient is 0.
    """

    coefficients: Tensor
    window: Window | None = None

    @classmethod
    def of_units(cls, units: Tensor, signs: Tensor, shape: Sides) -> "Forms":
        """The functions sign·h[unit], for units and signs of shape (rows, forms), on a node of this shape."""
        if len(shape) != 3:
            zeros = signs.new_zeros(*units.shape, torch.Size(shape).numel())
            return cls(zeros.scatter_(2, units[..., None], signs[..., None]))
        channels, height, width = shape
        window = Window((channels, height, width), units // width % height, units % width, 1, 1)
        channel = units // (height * width)
        zeros = signs.new_zeros(*units.shape, channels)
        return cls(zeros.scatter_(2, channel[..., None], signs[..., None]), window)

    def like(self, coefficients: Tensor) -> "Forms":
        """Other coefficients on the same entries."""
        return Forms(coefficients, self.window)

    def pick(self, table: Tensor) -> Tensor:
        """A table with a value for each entry, and perhaps for each row, lined up with the coefficients."""
        table = table[None] if table.ndim == 1 else table.flatten(1)
        if self.window is None:
            return table[:, None]
        entries = self.window.entries
        return table.expand(len(entries), -1).gather(1, entries.flatten(1)).view(entries.shape)

    def at(self, table: Tensor) -> Tensor:
        """The functions' values a·table, of shape (rows, forms)."""
        if self.window is None and table.ndim == 1:
            return self.coefficients @ table
        if self.window is None and self.coefficients.shape[1] > 1:
            return (self.pick(table) @ self.coefficients.mT)[:, 0]
        return torch.linalg.vecdot(self.coefficients, self.pick(table))

    def abs(self) -> "Forms":
        return self.like(self.coefficients.abs())

    def dense(self) -> Tensor:
        """The coefficients of all the entries."""
        if self.window is None:
            return self.coefficients
        zeros = self.coefficients.new_zeros(*self.coefficients.shape[:2], torch.Size(self.window.shape).numel())
        return zeros.scatter_add_(2, self.window.entries, self.coefficients)

    def compact(self) -> "Forms":
        """Without the window, once that covers most of the map and so saves nothing."""
        if self.window is None or 2 * self.coefficients.shape[2] <= torch.Size(self.window.shape).numel():
            return self
        return Forms(self.dense())

    def __add__(self, other: "Forms") -> "Forms":
        """The sum, where two paths of a residual network meet."""
        if self.window is other.window:
            return self.like(self.coefficients + other.coefficients)
        inner, outer = sorted((self, other), key=lambda forms: forms.coefficients.shape[2])
        padded = inner._padded_to(outer.window)
        if padded is None:
            return Forms(self.dense() + other.dense())
        return replace(outer, coefficients=outer.coefficients + padded)

    def _padded_to(self, outer: Window | None) -> Tensor | None:
        """The coefficients on a larger window, if this one has the same place in it for every form."""
        inner = self.window
        if inner is None or outer is None or inner.shape != outer.shape:
            return None
        top, most_top = map(int, (inner.top - outer.top).aminmax())
        left, most_left = map(int, (inner.left - outer.left).aminmax())
        margins = (left, outer.width - inner.width - left, top, outer.height - inner.height - top)
        if top != most_top or left != most_left or min(margins) < 0:
            return None
        return functional.pad(self.coefficients.unflatten(2, (-1, inner.height, inner.width)), margins).flatten(2)
