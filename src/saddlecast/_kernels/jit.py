"""How the package uses Numba: one set of options, a disk cache that notices edits, and calls through addresses.

Cached kernels take arrays, scalars and named tuples of them. A function reaches a kernel as its address, because
a compiled function as an argument would be compiled afresh in every process.

                            compiled on its own    compiled into its caller
    a function              `kernel`               `inlined`
    a named tuple's method  `outlined_method`      `method`
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.typing import Context as TypingContext
from numba.core.typing.templates import AttributeTemplate, Signature, infer_getattr
from numba.extending import overload_method
from numpy.typing import NDArray

from saddlecast._core.digest import digest

from .cache import attach_cache

Function = TypeVar("Function", bound=Callable[..., object])
Result = TypeVar("Result")
Scalar = TypeVar("Scalar", bound=np.generic)

Lowering = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, list[ir.Value]], ir.Value | None]]
"""What an intrinsic returns: its signature, and the function that writes its LLVM code."""

# Without NumPy's error model every division is checked, and loops stay scalar. The two fast-math flags let sums
# vectorise, and still leave NaN and infinity their meaning.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}

_CACHE_LINE = 64  # In bytes.
_COMPILING = threading.Lock()
_CALLBACKS: dict[Callable[..., object], CFunc] = {}  # An address is good only while its callback lives.

# Callers leave out the typing context, which the library's type keeps.
intrinsic: Callable[[Callable[..., Lowering | None]], Callable[..., Any]] = numba.extending.intrinsic


def kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a function on its first call. It releases the GIL, and is cached on disk wherever that is possible."""
    # Left unset, `forceinline` is inherited from the first caller, and inlined loops reload their constants each turn.
    options: dict[str, Any] = OPTIONS | {"nogil": True, "forceinline": False}
    _name_uniquely(function)
    compiled = numba.njit(**options)(function)
    attach_cache(compiled, function, options)
    return compiled


def uncached(function: Function) -> Function:
    """A closure over other kernels, which only kernels call. It is kept on disk as a part of them."""
    _name_uniquely(function)
    return cast(Function, numba.njit(**OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A small piece of a kernel, always compiled into its caller so that the loops around it vectorise."""
    return cast(Function, numba.njit(forceinline=True, **OPTIONS)(function))


def method(function: Function) -> Function:
    """Let kernels call this method of a `NamedTuple`. It is compiled into its caller, as suits work on one sample."""
    return _attach_method(function, inline=True)


def outlined_method(function: Function) -> Function:
    """A `method` that is compiled on its own, as suits one that loops over samples or is called from several places."""
    return _attach_method(function, inline=False)


def aligned(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A copy that starts on a cache line, so that no vector load or store has to straddle two."""
    raw = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@intrinsic
def borrowed(typing_context: TypingContext, value: types.Type) -> Lowering:
    """A kernel's argument, with its arrays no longer reference-counted. The caller keeps them alive.

    Otherwise every pass of a named tuple to a function costs two atomic operations for each array in it.
    """

    def strip(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, held: ir.Value) -> ir.Value:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, held)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for i, member_kind in enumerate(getattr(kind, "types", ())):
            member = strip(context, builder, member_kind, builder.extract_value(held, i))
            held = builder.insert_value(held, member, i)
        return held

    def generate(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]) -> ir.Value:
        return strip(context, builder, value, values[0])

    return value(value), generate


def address_of(function: Callable[..., object], signature: Signature) -> int:
    """Compile one of the package's own functions as a callback, once, and return the address that `caller` needs."""
    with _COMPILING:
        if function not in _CALLBACKS:
            _name_uniquely(function)
            callback = CFunc(function, (signature.args, signature.return_type), {}, dict(OPTIONS))
            attach_cache(callback, function, OPTIONS)
            callback.compile()
            _CALLBACKS[function] = callback
    return cast(int, _CALLBACKS[function].address)


def caller(signature: Signature) -> Callable[[int, tuple[object, ...]], Any]:
    """A function `call(address, arguments)` for kernels, which calls a callback on a tuple of arguments."""
    packed = types.BaseTuple.from_types(signature.args)

    @intrinsic
    def call(typing_context: TypingContext, address: types.Type, arguments: types.Type) -> Lowering:
        def generate(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]) -> ir.Value:
            address, arguments = values
            function_type = context.get_function_pointer_type(types.ExternalFunctionPointer(signature, get_pointer=id))
            unpacked = [builder.extract_value(arguments, i) for i in range(len(signature.args))]
            return builder.call(builder.inttoptr(address, function_type), unpacked)

        return signature.return_type(types.int64, packed), generate

    return call


def _attach_method(function: Function, *, inline: bool) -> Function:
    options = OPTIONS | {"forceinline": inline}
    vars(function)["numba_options"] = options  # The mark by which `_Methods` and the cache's digest know it.

    # Numba attaches a method to every named tuple in the process, so it gets a name that no field can have.
    @overload_method(types.BaseNamedTuple, _full_name(function), jit_options=options)  # type: ignore[call-arg]
    @functools.wraps(function)
    def implementation(*_: types.Type, **__: types.Type) -> Function:
        return function

    return function


@infer_getattr
class _Methods(AttributeTemplate):
    """Resolves `instance.name` to the `method` of that instance's own class, if it has one."""

    key = types.BaseNamedTuple

    def generic_resolve(self, instance: types.NamedTuple, name: str) -> types.Type | None:  # type: ignore[override]
        function = getattr(instance.instance_class, name, None)
        if function is not None and hasattr(function, "numba_options"):
            return self.context.resolve_getattr(instance, _full_name(function))
        return None


def _full_name(function: Callable[..., object]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _name_uniquely(function: Callable[..., object]) -> None:
    """Symbols and cache files are named after the function, so closures from one factory must not share a name."""
    origin = digest((_full_name(function), function.__closure__), compiled=True)
    function.__qualname__ = f"{function.__name__}_{origin[:10]}"
