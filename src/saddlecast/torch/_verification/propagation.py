"""A model's own `forward`, run on intervals, and from its result lower bounds on the margins between logits.

The model gets a tensor that holds no data, so nothing can be computed from an image except through a rule.
"""

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from saddlecast.torch._model import Classifier
from saddlecast.torch._norms import NORMS
from saddlecast.torch._outputs import scores_in, two_logits
from saddlecast.torch._threat import ThreatModel

from .interval import Interval, UnsupportedOperationError
from .interval_rules import RULES, SHARES_MEMORY, Operation, spellings

_METADATA = {"shape", "ndim", "dtype", "layout", "requires_grad", "is_nested", "is_sparse", "grad_fn"}
_METADATA |= {"size", "sym_size", "dim", "ndimension", "numel", "__len__", "is_floating_point", "is_complex"}
_PLACEMENT = {"device", "is_cpu", "is_cuda", "is_mps"}
_SOFTMAX = set(spellings("softmax log_softmax"))
_STALE = "that may have been changed in place through a view"
_FOLDED_ENTRIES = 2**23  # How many differences of weights to hold at once.


class _Bounded(Tensor):
    """Stands for every tensor in an interval."""

    interval: Interval
    home: torch.device  # Where the model believes it to be.
    memory: list[int]  # How often its memory was overwritten. Tensors that may share memory share this list.
    writes: int  # That count, when `interval` was last right.
    is_softmax: bool = False

    @staticmethod
    def of(interval: Interval, home: torch.device, memory: list[int] | None = None) -> "_Bounded":
        dtype = interval.precision or interval.centre.dtype
        tensor = torch.empty(interval.centre.shape, dtype=dtype, device="meta").as_subclass(_Bounded)
        tensor.interval, tensor.home, tensor.memory = interval, home, memory or [0]
        tensor.writes = tensor.memory[0]
        return tensor

    @property
    def is_stale(self) -> bool:
        return self.writes != self.memory[0]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = getattr(func, "overloadpacket", func)
        name = (op.__self__ if op.__name__ == "__get__" else op).__name__
        if name in _PLACEMENT:
            return getattr(torch.empty(0, device=args[0].home), name)
        if name in _METADATA:
            return super().__torch_function__(func, (cls,), args, kwargs)
        if name == "_assert_tensor_metadata":  # A guard that `torch.export` adds.
            return None
        try:
            return _apply(op, args, dict(kwargs or {}))
        except UnsupportedOperationError as error:
            raise _refusal(f"`{name.strip('_')}` {error}".rstrip()) from None
        except (TypeError, AttributeError) as error:
            raise _refusal(f"`{name.strip('_')}` with these arguments") from error


def _apply(op: Operation, args: Any, options: dict[str, Any]) -> Any:
    inputs = [leaf for leaf in tree_leaves((args, options)) if isinstance(leaf, _Bounded)]
    first = inputs[0]
    if first.interval.precision is not None and torch.is_autocast_enabled(first.home.type):
        raise UnsupportedOperationError("under the model's own autocast")
    if options.pop("out", None) is not None or options.pop("dtype", None) not in (None, first.dtype):
        raise UnsupportedOperationError("with `out` or another `dtype`")
    if first.is_softmax and op is Tensor.__getitem__ and isinstance(args[1], int):  # A look at its width.
        return torch.empty(first.shape[1], device="meta")
    if any(tensor.is_softmax for tensor in inputs):
        raise UnsupportedOperationError("after a softmax")
    if any(tensor.is_stale for tensor in inputs):
        raise UnsupportedOperationError(f"of values {_STALE}")
    if op in _SOFTMAX:
        return _softmax(first, *args[1:], **options)
    if op not in RULES:
        raise UnsupportedOperationError
    in_place = options.pop("inplace", False) or (op.__name__.endswith("_") and not op.__name__.endswith("__"))
    if in_place and args[0] is not first:
        raise UnsupportedOperationError("in place on a constant")
    arguments, options = tree_map_only(_Bounded, lambda tensor: tensor.interval, (args, options))
    result = RULES[op](*arguments, **options)
    if not in_place:
        memory = first.memory if op in SHARES_MEMORY else None
        return tree_map_only(Interval, lambda part: _Bounded.of(part, first.home, memory), result)
    if result.centre.shape != first.shape:
        raise UnsupportedOperationError("in place")
    first.memory[0] += 1
    first.interval, first.writes = result, first.memory[0]
    return first


def _softmax(logits: _Bounded, dim: int | None = None, *, _stacklevel: int = 3) -> _Bounded:
    """A last softmax keeps the order of the logits, and so they stand in for its result."""
    if logits.ndim != 2 or dim not in (1, -1, None) or logits.shape[1] < 2:
        raise UnsupportedOperationError("except over the classes, at the end")
    result = _Bounded.of(logits.interval, logits.home)
    result.is_softmax = True
    return result


def _refusal(what: str) -> UnsupportedOperationError:
    return UnsupportedOperationError(
        f"Interval bounds cannot follow {what}. They cover linear and convolutional layers, batch norm, pooling, "
        "the usual activations, reshapes, sums and products."
    )


def bound_logits(
    classifier: Classifier, model: nn.Module, images: Tensor, threat: ThreatModel, *, sound: bool
) -> Interval:
    """The logits over each image's whole ball. `sound` computes in float64 and allows for rounding.

    `model` is the classifier's own, or a wrapper around it. The classifier must have seen a real batch.
    """
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
        raise _refusal("a TorchScript module, which hides its operations")
    dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), images.dtype)
    if sound and torch.finfo(dtype).bits < 32:
        raise UnsupportedOperationError(f"Rounding in {dtype} is too coarse for a proof. Certify model.float().")
    home = images.device
    images = images.to("cpu" if images.is_mps else home).double() if sound else images.to(dtype)  # MPS has no float64.
    if images.ndim == 4 and images.is_cpu:
        images = torch.empty_like(images, memory_format=torch.channels_last).copy_(images)
    radius, limits = threat.radius * threat.scales_for(images), threat.limits_for(images)
    ball = Interval(images, images, dtype if sound else None)
    ball = ball.between((images - radius).clamp(*limits), (images + radius).clamp(*limits)).rounded(2)
    with torch.autocast(home.type, enabled=False), _uncompiled():
        output = scores_in(model(_Bounded.of(ball, home)), classifier.warn_once)
    if not isinstance(output, _Bounded):
        raise _refusal("this model, whose logits are not computed from the image by PyTorch's operations")
    if output.is_stale:
        raise _refusal(f"logits {_STALE}")
    logits, shape = output.interval, (len(images), -1)
    if logits.centre.ndim != 2:
        logits = logits.like(logits.centre.reshape(shape), logits.radius.reshape(shape))
    if logits.centre.shape[1] > 1:
        return logits
    if classifier.gives_probabilities:
        logits = logits.between(*(end.logit(torch.finfo(dtype).eps) for end in (logits.lower, logits.upper)))
    return logits.like(two_logits(logits.centre), logits.radius.expand(-1, 2) / 2)


def _uncompiled() -> AbstractContextManager[Any]:
    """Run compiled parts as plain Python, in the releases of PyTorch that can."""
    stance = getattr(torch.compiler, "set_stance", None) if "torch._dynamo" in sys.modules else None
    return nullcontext() if stance is None else stance("force_eager")


def require_box(threat: ThreatModel) -> None:
    """Refuse a norm whose balls are not boxes."""
    if not NORMS[threat.norm].per_pixel:
        raise UnsupportedOperationError(f"Interval bounds are for norm='linf', not {threat.norm!r}.")


def margin_bounds(logits: Interval, labels: Tensor) -> Tensor:
    """Lower bounds on z[label] − z[j], of shape (images, classes), with 0 in the label's place.

    Where a linear layer gave the logits, the bound is (w[label] − w[j])·c − |w[label] − w[j]|·r + b[label] − b[j],
    which is exact for that layer, and tighter than the difference of two intervals.
    """
    own = labels.to(logits.centre.device)[:, None]
    radius = logits.radius.gather(1, own) + logits.radius
    if logits.linear is not None:
        features, weight, _ = logits.linear
        size = max(1, _FOLDED_ENTRIES // weight.numel())
        parts = zip(own.split(size), features.radius.split(size), strict=True)
        folded = torch.cat([((weight[rows] - weight).abs() @ part[:, :, None])[:, :, 0] for rows, part in parts])
        if logits.precision is not None:
            rounding = logits.radius - features.radius @ weight.abs().T
            folded = folded + rounding.gather(1, own) + rounding
        radius = folded
    margins = logits.like(logits.centre.gather(1, own) - logits.centre, radius)
    # A last softmax or sigmoid must not round two different logits to a tie.
    return margins.rounded(8, margins, 1 + math.log(radius.shape[1])).lower.scatter(1, own, 0.0)
