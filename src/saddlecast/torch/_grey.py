"""A faster gradient through a convolution of grey images on a CPU, for attacks, which need none for the weights.

oneDNN's own pass spreads its vector lanes over the input's channels, so with one channel most lanes are idle, and it
takes a third of an attack on the MNIST network. Convolving each output channel back by itself fills them all.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


def grey_convolutions(model: nn.Module) -> list[nn.Conv2d]:
    """The model's plain convolutions of one channel. A layer that was hooked or patched may compute anything."""
    return [
        layer
        for layer in model.modules()
        if type(layer) is nn.Conv2d
        and (layer.in_channels, layer.stride, layer.dilation, layer.padding_mode) == (1, (1, 1), (1, 1), "zeros")
        and not isinstance(layer.padding, str)
        and all(pad < side for pad, side in zip(layer.padding, layer.kernel_size, strict=True))
        and not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))
        and layer.weight.is_cpu
        and torch.backends.mkldnn.is_available()
    ]


@contextmanager
def shortcut(layers: list[nn.Conv2d]) -> Iterator[None]:
    """Within the block, these layers pass gradients to their input by the fast route, and none to their weights."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(_reroute))
        yield


def _reroute(layer: nn.Conv2d, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if not inputs or output.ndim != 4 or output.dtype != torch.float32 or torch.compiler.is_compiling():
        return output
    return _Rerouted.apply(inputs[0], output.detach(), layer)


class _Rerouted(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, output: Tensor, layer: nn.Conv2d) -> Tensor:
        context.layer = layer
        context.mark_dirty(output)  # So that it is no view, which a ReLU that works in place could not change.
        return output

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        layer = context.layer
        padding = [side - 1 - pad for side, pad in zip(layer.kernel_size, layer.padding, strict=True)]
        parts = conv2d(slope, layer.weight.flip(2, 3), padding=padding, groups=layer.out_channels)
        return parts.sum(1, keepdim=True), None, None
