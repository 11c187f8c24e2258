"""How the package uses Numba: one set of options, a disk cache that notices edits, and calls through addresses.

Cached kernels take arrays, scalars and named tuples of them. A function reaches a kernel as its address, because
a compiled function as an argument would be compiled afresh in every process.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.ccallback import CFunc
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import overload_method
from numpy.typing import NDArray

from saddlecast._core.digest import digest

from .cache import attach_cache

# Without NumPy's error model every division is checked, and loops stay scalar. The two fast-math flags let sums
# vectorise, and still leave NaN and infinity their meaning.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_INLINED_LINES = 16  # Chosen to cover the methods that run once a sample, and none that loops over samples.

# Callers leave out the typing context, which the library's type keeps.
intrinsic: Callable[[Any], Any] = numba.extending.intrinsic


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call. It releases the GIL, and is cached on disk wherever that is possible."""
    # Left unset, `forceinline` is inherited from the first caller, and inlined loops reload their constants each turn.
    options: dict[str, Any] = OPTIONS | {"nogil": True, "forceinline": False}
    return attach_cache(numba.njit(**options)(_uniquely_named(function)), function, options)


def inlined(function: Callable[..., Any]) -> Any:
    """A small piece of a kernel, always compiled into its caller so that the loops around it vectorise."""
    return numba.njit(forceinline=True, **OPTIONS)(function)


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, so that no vector load or store has to straddle two."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@intrinsic
def borrowed(typing_context: Any, value: Any) -> Any:
    """A kernel's argument, with its arrays no longer reference-counted. The caller keeps them alive.

    Otherwise every pass of a named tuple to a function costs two atomic operations for each array in it.
    """

    def strip(context: Any, builder: Any, kind: Any, held: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, held)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for i, member in enumerate(getattr(kind, "types", ())):
            held = builder.insert_value(held, strip(context, builder, member, builder.extract_value(held, i)), i)
        return held

    return value(value), lambda context, builder, _, values: strip(context, builder, value, values[0])


@functools.cache
def address_of(function: Callable[..., Any], signature: Any) -> int:
    """Compile one of the package's own functions as a callback, and return the address that `caller` needs."""
    callback = CFunc(_uniquely_named(function), (signature.args, signature.return_type), {}, dict(OPTIONS))
    attach_cache(callback, function, OPTIONS).compile()
    _CALLBACKS.append(callback)
    return _CALLBACKS[-1].address


def caller(signature: Any) -> Any:
    """A function `call(address, arguments)` for kernels, which calls a callback on a tuple of arguments."""
    packed = types.BaseTuple.from_types(signature.args)

    @intrinsic
    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            function_type = context.get_function_pointer_type(types.ExternalFunctionPointer(signature, get_pointer=id))
            unpacked = [builder.extract_value(values[1], i) for i in range(len(signature.args))]
            return builder.call(builder.inttoptr(values[0], function_type), unpacked)

        return signature.return_type(types.int64, packed), generate

    return call


def method(function: Callable[..., Any]) -> Any:
    """Let kernels call this method of a `NamedTuple`. A short one is always compiled into its caller."""
    lines = {line for _, _, line in function.__code__.co_lines()}
    options = vars(function)["numba_options"] = OPTIONS | {"forceinline": len(lines) <= _INLINED_LINES}

    # Numba attaches a method to every named tuple in the process, so it gets a name that no field can have.
    @overload_method(types.BaseNamedTuple, _full_name(function), jit_options=options)  # type: ignore[call-arg]
    @functools.wraps(function)
    def implementation(*_: Any, **__: Any) -> Any:
        return function

    return function


@infer_getattr
class _Methods(AttributeTemplate):
    """Resolves `instance.name` to the `method` of that instance's own class, if it has one."""

    key = types.BaseNamedTuple

    def generic_resolve(self, instance: Any, name: str) -> Any:  # type: ignore[override]
        function = getattr(instance.instance_class, name, None)
        if hasattr(function, "numba_options"):
            return self.context.resolve_getattr(instance, _full_name(function))
        return None


def _full_name(function: Any) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _uniquely_named(function: Any) -> Any:
    # Symbols and cache files are named after the function, so closures from one factory must not share a name.
    origin = digest((_full_name(function), function.__closure__), compiled=True)
    function.__qualname__ = f"{function.__name__}_{origin[:10]}"
    return function


_CALLBACKS: list[Any] = []  # An address is good only while its callback lives.
