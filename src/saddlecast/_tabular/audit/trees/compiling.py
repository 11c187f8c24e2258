"""How the solver's inner functions are compiled.

Only kernels call them, and they allocate nothing. So they do without a Python entry point, whose unpacking of large
named tuples would take most of the time to compile, and without reference counts. For that reason none of them may
return an array.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from saddlecast._kernels.jit import OPTIONS, Function

_OPTIONS: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}

unsigned = cast(Callable[[int], int], np.uint32)
"""An index that is not negative, and that Numba then does not test for it."""


def routine(function: Function) -> Function:
    """A function that its callers call."""
    return cast(Function, numba.njit(forceinline=False, **_OPTIONS)(function))


def piece(function: Function) -> Function:
    """A function that is compiled into its callers."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))
