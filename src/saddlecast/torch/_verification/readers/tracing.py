"""A model's own `forward`, run on a stand-in that records a graph.

The stand-in holds no data, so nothing can be computed from an input except through a translation. Whatever reaches
PyTorch's kernels another way is refused.
"""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from saddlecast.torch._verification.graph.operation import UnsupportedOperationError

from .tape import MIXES_ROWS, Function, Symbol, Tape
from .translation import ONLY_MOVES, PROPERTIES, SHARES_MEMORY, TRANSLATIONS, detach, spellings

Arguments = Sequence[Any]  # Whatever the model passed.
Options = dict[str, Any]

_METADATA = {"shape", "ndim", "dtype", "layout", "requires_grad", "is_nested", "is_sparse", "grad_fn"}
_METADATA |= {"size", "sym_size", "dim", "ndimension", "numel", "__len__", "is_floating_point", "is_complex"}
_METADATA |= {"device", "is_cpu", "is_cuda", "is_mps"}
_FACTORIES = set(spellings("zeros_like ones_like full_like new_zeros new_ones new_full"))
_CASTS = set(spellings("to type_as"))
_SOFTMAX = set(spellings("softmax log_softmax"))
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_STALE = "that may have been changed in place through a view"
_CUSTOM_APPLY = torch.autograd.Function.apply.__code__


class _StandIn(Tensor):
    """Stands for a tensor that depends on the input."""

    symbol: Symbol
    memory: list[int]  # How often its memory was overwritten. Tensors that may share memory share this list.
    writes: int  # That count, when `symbol` was last right.

    @staticmethod
    def of(symbol: Symbol, memory: list[int] | None = None) -> "_StandIn":
        tape = symbol.tape
        tensor = Tensor._make_wrapper_subclass(_StandIn, symbol.shape, dtype=tape.dtype, device=tape.device)
        tensor.symbol = symbol
        tensor.memory = memory or [0]
        tensor.writes = tensor.memory[0]
        return tensor

    @property
    def is_stale(self) -> bool:
        return self.writes != self.memory[0]

    @classmethod
    def __torch_function__(
        cls, func: Any, types: object, args: Arguments = (), kwargs: Options | None = None
    ) -> object:
        function = getattr(func, "overloadpacket", func)
        name = (function.__self__ if function.__name__ in ("__get__", "__set__") else function).__name__
        if function.__name__ == "__get__":
            function = PROPERTIES.get(name, function)
        if name in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        if name == "_assert_tensor_metadata":  # A guard that `torch.export` adds.
            return None
        inputs = _stand_ins(args, kwargs)
        tape = inputs[0].symbol.tape
        _refuse_custom_function(tape)
        try:
            options = {_NUMPY_NAMES.get(key, key): value for key, value in (kwargs or {}).items()}
            return _apply(function, inputs, args, options)
        except UnsupportedOperationError as error:
            _refuse(tape, f"`{name.strip('_')}` {error}".rstrip())
        except (TypeError, AttributeError, RuntimeError, IndexError, NotImplementedError):
            _refuse(tape, f"`{name.strip('_')}` with these arguments")

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: object, args: Arguments = (), kwargs: Options | None = None
    ) -> object:
        tape = _stand_ins(args, kwargs)[0].symbol.tape
        _refuse_custom_function(tape)
        name = func.overloadpacket.__name__
        _refuse(tape, f"`{name}` where they cannot see it: in TorchScript, or in an alias such as Variable(x)")


class _NoRandomDraws(TorchDispatchMode):
    """Refuses any draw, from whichever of PyTorch's generators."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports the compiler, which takes seconds.

    def __torch_dispatch__(
        self, func: Any, types: object, args: Arguments = (), kwargs: Options | None = None
    ) -> object:
        if torch.Tag.nondeterministic_seeded in func.tags:
            _refuse(self.tape, f"`{func.overloadpacket.__name__.strip('_')}`, which makes the model random")
        return func(*args, **kwargs or {})


def trace(forward: Callable[[Tensor], object], tape: Tape) -> Symbol:
    """Record what `forward` does to a batch, and return its result, in which the rows follow one another."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(tape.device.type, enabled=False))
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if tape.for_proof:
            stack.enter_context(_NoRandomDraws(tape))
            stack.enter_context(_no_python_draws(tape))
        output = forward(_StandIn.of(tape.input()))
    if tape.refusal is not None:
        raise tape.refusal
    if not isinstance(output, _StandIn):
        _refuse(tape, "this model, whose logits are not computed from the input by PyTorch's operations")
    if output.is_stale:
        _refuse(tape, f"logits {_STALE}")
    symbol = output.symbol
    if symbol.flaw and not symbol.is_softmax:
        _refuse(tape, f"logits {symbol.flaw}")
    if symbol.run != symbol.size:
        _refuse(tape, f"logits {MIXES_ROWS}")
    return symbol


@contextmanager
def keeping_no_stand_ins(model: nn.Module) -> Iterator[None]:
    """Where `forward` keeps one in an attribute, as in `self.features = x`, put back what was there before."""
    stores = [(store, dict(store)) for module in model.modules() for store in (vars(module), module._buffers)]
    try:
        yield
    finally:
        for store, before in stores:
            changed = [name for name, value in store.items() if value is not before.get(name)]
            for name in changed:
                if not _stand_ins(store[name], None):
                    continue
                if name in before:
                    store[name] = before[name]
                else:
                    del store[name]


def refusal(what: str) -> UnsupportedOperationError:
    return UnsupportedOperationError(
        f"The bounds cannot follow {what}. They cover linear and convolutional layers, batch norm, pooling, "
        "the usual activations, reshapes, sums and products, on each row by itself."
    )


def _apply(function: Function, inputs: list[_StandIn], args: Arguments, options: Options) -> object:
    first = inputs[0]
    tape = first.symbol.tape
    if function in (_FACTORIES if args and args[0] is first else _CASTS) and len(inputs) == 1:
        # As in zeros_like(x) and constant.to(x), which read only its type and shape.
        blank = torch.empty(first.shape, dtype=tape.dtype, device=tape.device)
        return function(*(blank if argument is first else argument for argument in args), **options)
    if function not in TRANSLATIONS and function not in _SOFTMAX:
        raise UnsupportedOperationError
    if tape.for_proof and torch.is_autocast_enabled(tape.device.type):
        raise UnsupportedOperationError("under the model's own autocast")
    if options.pop("out", None) is not None or options.pop("dtype", None) not in (None, tape.dtype):
        raise UnsupportedOperationError("with `out` or another `dtype`")
    for tensor in inputs:
        if tensor.is_stale:
            raise UnsupportedOperationError(f"of values {_STALE}")
        if tensor.symbol.flaw and function not in ONLY_MOVES:
            raise UnsupportedOperationError(tensor.symbol.flaw)
    if function in _SOFTMAX:
        return _StandIn.of(_softmax(first.symbol, *args[1:], **options))

    name = function.__name__
    in_place = options.pop("inplace", False) or (name.endswith("_") and not name.endswith("__"))
    if in_place and args[0] is not first:
        raise UnsupportedOperationError("in place on a constant")
    arguments, options = tree_map_only(_StandIn, lambda tensor: tensor.symbol, (args, options))
    result = TRANSLATIONS[function](*arguments, **options)
    if not torch.is_grad_enabled():
        result = tree_map_only(Symbol, lambda symbol: detach(function, symbol), result)
    if not in_place:
        memory = first.memory if function in SHARES_MEMORY else None
        return tree_map_only(Symbol, lambda symbol: _StandIn.of(symbol, memory), result)
    if result.shape != first.shape:
        raise UnsupportedOperationError("in place")
    first.memory[0] += 1
    first.symbol = result
    first.writes = first.memory[0]
    return first


def _softmax(logits: Symbol, dim: int | None = None, *, _stacklevel: int = 3) -> Symbol:
    """A last softmax keeps the order of the logits, and so they stand in for its result."""
    if logits.shape != (logits.tape.rows, logits.run) or dim not in (1, -1, None) or logits.run < 2:
        raise UnsupportedOperationError("except over the classes, at the end")
    return replace(logits, flaw="after a softmax", is_softmax=True)


def _stand_ins(args: object, options: object) -> list[_StandIn]:
    return [leaf for leaf in tree_leaves((args, options)) if isinstance(leaf, _StandIn)]


def _refuse(tape: Tape, what: str) -> NoReturn:
    tape.refusal = tape.refusal or refusal(what)
    raise tape.refusal from None


def _refuse_custom_function(tape: Tape) -> None:
    """Its `backward` would be lost, and its `forward` may act on whether gradients are needed."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not trace.__code__:
        if frame.f_code is _CUSTOM_APPLY:
            _refuse(tape, f"`{frame.f_locals['cls'].__name__}`, a custom autograd Function")
        frame = frame.f_back


@contextmanager
def _no_python_draws(tape: Tape) -> Iterator[None]:
    def states() -> tuple[object, ...]:
        _, key, position, *_ = np.random.get_state()  # noqa: NPY002
        return random.getstate(), np.asarray(key).tobytes(), position

    before = states()
    yield
    if states() != before:
        _refuse(tape, "a draw from `random` or `numpy.random`, which makes the model random")
