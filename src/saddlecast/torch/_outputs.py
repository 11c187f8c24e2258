"""Logits from whatever a model returns: a tensor, a tuple, a dictionary, one logit or probabilities."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

# The names of autograd's nodes.
_RESHAPES = (
    "View",
    "UnsafeView",
    "ReshapeAlias",
    "Squeeze",
    "Unsqueeze",
    "Select",
    "Slice",
    "Clone",
    "ToCopy",
    "Alias",
)
_SQUASHES = ("Sigmoid", "Hardsigmoid", "Softmax", "Reciprocal", "Exp")
_SCALINGS = ("Mul", "Div")
_MIXTURES = ("Add", "Rsub", "Clamp", "Mean", "Sum", "Stack", "Cat")


def scores_in(output: object, warn: Callable[[str], None]) -> object:
    """The item named `logits`, or else the first that could be logits."""
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    if hasattr(output, "logits") or not isinstance(output, Mapping | tuple | list):
        return getattr(output, "logits", output)
    items = output.values() if isinstance(output, Mapping) else output
    candidates = [
        item for item in items if isinstance(item, Tensor) and item.ndim in (1, 2) and item.is_floating_point()
    ]
    if not candidates:
        raise TypeError(f"The model returns a {type(output).__name__} that holds no logits of shape (images, classes).")
    widths = [item[0].numel() for item in candidates]
    if any(1 < width < widths[0] or widths[0] == 1 < width for width in widths):
        warn(
            f"The model returns outputs of widths {widths}, and the first is taken for the logits. "
            "If that is wrong, return the logits first, or in a dictionary under 'logits'."
        )
    return candidates[0]


def as_matrix(scores: object, rows: int) -> Tensor:
    """The scores with shape (rows, outputs), though the model may have squeezed an axis or left some of length 1."""
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        kind = scores.dtype if isinstance(scores, Tensor) else type(scores).__name__
        raise TypeError(f"The model must return a floating-point tensor of logits, not {kind}.")
    if rows == 1 and scores.ndim < 2:
        return scores.reshape(1, -1)
    if scores.shape[:1] != (rows,) or scores.shape[2:].numel() != 1:
        raise ValueError(f"The model must return logits of shape ({rows}, classes), not {tuple(scores.shape)}.")
    return scores.reshape(rows, -1)


def two_logits(logit: Tensor) -> Tensor:
    """(−z/2, z/2), whose softmax is (1 − σ(z), σ(z))."""
    return torch.cat([-logit, logit], dim=1) / 2


def are_probabilities(scores: Tensor) -> bool:
    """Whether every row is a probability distribution, or with one output a probability."""
    if scores.shape[1] == 1:
        return not ((scores < 0) | (scores > 1)).any()
    tolerance = max(1e-5, 2 * torch.finfo(scores.dtype).eps)
    return bool((scores >= 0).all() and ((scores.float().sum(1) - 1).abs() < tolerance).all())


def may_be_squashed(scores: Tensor) -> bool:
    """Whether sigmoids or the like computed these scores, or else no gradient shows what did.

    Their values alone cannot tell: small logits also lie in [0, 1].
    """
    return scores.grad_fn is None or _is_squashed(scores.grad_fn)


def _is_squashed(node: torch.autograd.graph.Node | None) -> bool:
    """A constant has no node. It may scale a probability, but one that is added makes a logit."""
    if node is None:
        return False
    name = node.name().partition("Backward")[0]
    sources = [source for source, _ in node.next_functions]
    if name in _SCALINGS:
        sources = [source for source in sources if source is not None]
    return name in _SQUASHES or (name in _RESHAPES + _SCALINGS + _MIXTURES and all(map(_is_squashed, sources)))
