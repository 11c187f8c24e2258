"""Functions written in PyTorch, with their derivatives from autograd. Only a user's tensor ever causes the import."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array

if TYPE_CHECKING:
    from torch import Tensor

TensorGradient = Callable[["Tensor", "Tensor"], "Tensor"]
Pullback = Callable[[Array], "Tensor"]
"""From weights to the gradient of the weighted values, at the point where those were computed."""


def is_tensor(value: object) -> TypeGuard["Tensor"]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def without_tensors(value: object) -> ArrayLike:
    """A tensor as a float64 array, also inside a list or a tuple. Anything else is left for NumPy to judge."""
    if is_tensor(value):
        return value.detach().cpu().double().numpy()
    if isinstance(value, list | tuple) and any(map(is_tensor, value)):
        value = [without_tensors(each) for each in value]
    return cast(ArrayLike, value)


def tensor_like(start: "Tensor", array: np.ndarray) -> "Tensor":
    """The array on the start's device and in its precision. A start of whole numbers gives torch's default one."""
    import torch

    dtype = start.dtype if start.is_floating_point() else torch.get_default_dtype()
    return torch.tensor(array, dtype=dtype, device=start.device)


def taking_arrays(function: Callable[..., object], start: "Tensor", arrays: int) -> Callable[..., object]:
    """The function, with its first arguments turned from arrays into tensors like `start`."""

    def call(*arguments: Array) -> object:
        return function(*(tensor_like(start, each) for each in arguments[:arrays]), *arguments[arrays:])

    return call


def traced(name: str, function: Callable[..., object], start: "Tensor") -> Callable[..., tuple["Tensor", Pullback]]:
    """A vector function of a tensor, as one of an array that returns its values and their pullback."""
    import torch

    def call(x: Array, *args: object) -> tuple["Tensor", Pullback]:
        with torch.enable_grad():
            variables = tensor_like(start, x).requires_grad_()
            output = function(variables, *args)
            if isinstance(output, list | tuple) and output and all(map(is_tensor, output)):
                output = torch.stack(list(output))
            if not is_tensor(output):
                raise TypeError(f"x0 is a tensor, so {name} must return one, not {output!r:.80}.")
            values = torch.atleast_1d(output)
        return values, lambda weights: _gradient(name, values, variables, tensor_like(values, weights))

    return call


def gradients(f: Callable[["Tensor", "Tensor"], "Tensor"]) -> tuple[TensorGradient, TensorGradient]:
    """∇ₓf and ∇ᵧf of a PyTorch function, by autograd, as the first two arguments of `solve`.

    Args:
        f: `f(x, y)` takes two tensors and returns one number. It may draw a new minibatch at each call.

    Returns:
        `grad_x` and `grad_y`. Call `solve(*gradients(f), x0, y0)` with a tensor as x0.
    """
    import torch

    def partial_gradient(player: int) -> TensorGradient:
        def gradient(x: "Tensor", y: "Tensor") -> "Tensor":
            point = [torch.as_tensor(x).detach(), torch.as_tensor(y).detach()]
            with torch.enable_grad():
                point[player].requires_grad_()
                value = f(*point)
            if not (is_tensor(value) and value.numel() == 1):
                raise TypeError(f"f must return a tensor that holds one number, not {value!r:.80}.")
            return _gradient("f", value, point[player], torch.ones_like(value))

        return gradient

    return partial_gradient(0), partial_gradient(1)


def _gradient(name: str, output: "Tensor", variables: "Tensor", weights: "Tensor") -> "Tensor":
    import torch

    gradient = None
    if output.requires_grad:
        (gradient,) = torch.autograd.grad(output, variables, weights, retain_graph=True, allow_unused=True)
    if gradient is None:
        raise ValueError(
            f"Autograd finds no path to {name}'s value from its argument. Keep to torch's operations, with no detach, "
            "and give a module its parameters through torch.func.functional_call."
        )
    return gradient
