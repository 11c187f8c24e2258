"""A user's function of two numbers, as kernels can call it."""

import ctypes
import math
import threading
from collections.abc import Callable

import numba
import numpy as np
from numba import types

from saddlecast._kernels.jit import caller

_SIGNATURE = types.float64(types.float64, types.float64)
_COMPILING = threading.Lock()
call_user_function = caller(_SIGNATURE)


class UserFunction:
    """Compiles its function on first use. It pickles as plain Python, and compiles again in the new process."""

    def __init__(self, name: str, function: Callable[[float, float], float]) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be a function of two numbers, not {function!r}.")
        self.name = name
        self.function = function
        self._callback: object = None  # Its address is good only while it lives.
        self._address = 0

    def __call__(self, first: float, second: float) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(self.function(np.float64(first), np.float64(second)))
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ValueError(
                f"{self.name}({first:g}, {second:g}) must give a number, but it failed: {error}"
            ) from error

    def __reduce__(self) -> tuple[object, ...]:
        return UserFunction, (self.name, self.function)

    @property
    def address(self) -> int:
        with _COMPILING:
            if not self._address:
                self._compile()
        return self._address

    def _compile(self) -> None:
        try:
            compiled = numba.cfunc(_SIGNATURE, error_model="numpy")(getattr(self.function, "py_func", self.function))
            self._callback = compiled
            self._address = compiled.address or 0
        except Exception:  # Numba refuses in many ways. The interpreter gives the same numbers, more slowly.
            interpreted = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_double)(self._value_or_nan)
            self._callback, self._address = interpreted, ctypes.cast(interpreted, ctypes.c_void_p).value or 0

    def _value_or_nan(self, first: float, second: float) -> float:
        try:
            return self(first, second)
        except Exception:  # An exception cannot pass through a kernel. NaN can, and ends the computation.
            return math.nan
